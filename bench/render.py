"""Results as the Markdown of docs/speed.md."""

import json
from collections.abc import Sequence
from pathlib import Path

from bench.peers import PEERS
from bench.quality import QuantizationLoss
from bench.results import Entry, RowResult
from bench.tune import Tuning
from marc_engine.markdown import markdown

MISSING = "n/a"


def render(results: Sequence[RowResult], losses: Sequence[QuantizationLoss], tuning: Tuning) -> str:
    machines = dict.fromkeys("{cpu}, {cores} cores, {dtype}.".format(**result.machine) for result in results)
    absent = [f"- {_name(r)}: {peer} did not run: {why}" for r in results for peer, why in r.absent.items()]
    parts = [" ".join(machines), ratios(results), "\n".join(absent), limits(results), entries(results)]
    parts = [*parts, slices(results), search(tuning)] if results else []
    return "\n\n".join(filter(None, [*parts, quality(losses)]))


def _name(result: RowResult) -> str:
    return f"{result.title}, {Path(result.model).name.removesuffix('-Instruct')}"


def ratios(results: Sequence[RowResult]) -> str:
    def pace(result: RowResult, entry: Entry) -> str:
        return f"{entry.seconds:.2f} s, {result.output_tokens / entry.seconds:,.0f} tokens/s"

    def line(r: RowResult) -> list[str]:
        peer = [f"{r.fastest.name}: {pace(r, r.fastest)}", f"{r.ratio:.2f}"] if r.fastest else [MISSING] * 2
        goal = [f"{r.target or MISSING}", {True: "yes", False: "no", None: MISSING}[r.met]]
        return [_name(r), pace(r, r.ours), *peer, f"{r.share_of_limit:.0%}", *goal]

    header = ["Work", "Ours", "Peer", "Ratio", "Our share of the limit", "Target", "Met"]
    return markdown(header, map(line, results))


def limits(results: Sequence[RowResult]) -> str:
    rows = (
        [_name(r), r.limit_arithmetic, f"{r.weight_bytes / 1e9:.2f}", f"{r.kv_bytes / 1e9:.2f}"]
        for r in results
    )
    return markdown(["Work", "The limit", "Weights, GB", "KV pool, GB"], rows)


def entries(results: Sequence[RowResult]) -> str:
    rows = (
        [
            _name(result) if entry is result.ours else "",
            entry.name,
            ", ".join(f"{seconds:.2f}" for seconds in entry.laps),
            f"{entry.start_up_seconds:.1f}",
            f"{entry.peak_memory / 1e9:.2f}",
            MISSING if entry.same_first_token is None else f"{entry.same_first_token:.0%}",
        ]
        for result in results
        for entry in (result.ours, *result.peers)
    )
    return markdown(
        ["Work", "Engine", "Repetitions, s", "Start-up, s", "Peak memory, GB", "First token as ours"], rows
    )


def slices(results: Sequence[RowResult]) -> str:
    names = list(dict.fromkeys(name for result in results for name in result.slices))

    def cell(result: RowResult, name: str) -> str:
        if name not in result.slices:
            return MISSING
        return "stopped" if (seconds := result.slices[name]) is None else f"{seconds:.1f} s"

    rows = ([_name(r), *(cell(r, name) for name in names)] for r in results if r.slices)
    return markdown(["The slice of", *names], rows) if names else ""


def quality(losses: Sequence[QuantizationLoss]) -> str:
    rows = (
        [each.engine, str(each.questions), f"{each.changed:.1%}", f"{each.divergence:.4f}"] for each in losses
    )
    return markdown(["Weights", "Questions", "Answers changed", "KL divergence"], rows) if losses else ""


def search(tuning: Tuning) -> str:
    """Each peer's best trial on the slice, or why it has none."""

    def line(name: str) -> list[str]:
        trials = str(len(tuning.trials.get(name, [])))
        if best := tuning.best(name):
            return [name, best["version"], trials, f"{best['seconds']:.1f} s", json.dumps(best["settings"])]
        return [name, MISSING, trials, tuning.unranked()[name], MISSING]

    return markdown(["Peer", "Version", "Trials", "Best on the slice", "Settings"], map(line, PEERS))
