"""Compares the engines on rows of one model and precision, with one engine in memory at a time."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import mean
from zlib import crc32

from bench.conditions import Conditions
from bench.engine_process import EngineProcess
from bench.peers import ALL_PEERS, CannotRunError, Ours
from bench.results import Entry, RowResult, write_json
from bench.rows import Real, SpeedRow, slice_of
from bench.tune import HOPELESS, Tuning
from marc_engine.bench.cost import Limit, Work
from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import TraceCall

CLOSE = 1.15
"""A peer runs the whole row if its time on the slice is within this factor of the best so far."""
NOT_YET = "the comparison stopped before its turn"


@dataclass(frozen=True)
class CompareOptions:
    """What the rows of one command have in common."""

    tuning: Tuning
    out: Path
    data: Mapping[str, Path]
    """The file of each data set."""
    repetitions: int = 1
    peers: Sequence[str] = ()
    """Where none is named, all that `tuning` ranks."""
    resume: bool = False


class RowComparison:
    """One row. It is saved after each engine's part, with the calls that the peers are to make."""

    def __init__(self, name: str, row: SpeedRow, conditions: Conditions, options: CompareOptions) -> None:
        self._name, self._row, self._conditions, self._options = name, row, conditions, options
        self._file, self._calls_file = options.out / f"{name}.json", options.out / f"{name}.calls"
        self._peers = [row.against] if row.against else [*(options.peers or options.tuning.ranking())]
        if not (options.resume and self._load()):
            self._time_ours()

    def _load(self) -> bool:
        if not (self._file.exists() and self._calls_file.exists()):
            return False
        self.result, saved = RowResult.load(self._file), json.loads(self._calls_file.read_bytes())
        self.traces = [[TraceCall(**call) for call in calls] for calls in saved["traces"]]
        self._outputs = saved["outputs"]
        wanted = self._row.title, self._row.model, self._conditions.machine, self._target
        result = self.result
        done = {*result.slices, *(peer.name for peer in result.peers)}
        self.result = replace(result, absent={name: NOT_YET for name in self._peers if name not in done})
        return (result.title, result.model, result.machine, result.target) == wanted

    @property
    def _target(self) -> float | None:
        """It is set against the fastest peer, so a comparison that leaves one out has none."""
        is_whole = self._row.against or self._options.tuning.ranking().keys() <= set(self._peers)
        return self._row.target if is_whole else None

    def _time_ours(self) -> None:
        work, conditions = self._row.work, self._conditions
        self._file.unlink(missing_ok=True)
        # Each row and repetition has its own tokens, so it finds nothing of another in a peer's cache.
        seeds = (crc32(f"{work} {number}".encode()) for number in range(self._options.repetitions))
        self.traces = [] if isinstance(work, Real) else list(map(work.calls, seeds))
        terms, settings = conditions.terms(*self.traces), {"speculation": isinstance(work, Real)}
        with closing(EngineProcess(Ours(), conditions.folder, terms, settings)) as us:
            if isinstance(work, Real):
                file = str(self._options.data[work.data].resolve())
                drawn, seconds = us.ask("sweep", file, work.mode, work.questions, work.seed)
                (calls, self._outputs), _ = us.ask("recorded")
                self.traces, laps = [calls], [seconds]
                # Labels and drafts need no step of their own, so only the arithmetic is a limit.
                least = replace(Work.of(calls), sampled_rows=drawn, steps=0, kv_reads=0)
            else:
                timings = list(map(us.run, self.traces))
                self._outputs, laps = timings[0].outputs, [timed.seconds for timed in timings]
                least = Work.of(self.traces[0])
            ours = self._entry(us, laps, None)  # before the rates are measured, on a large array
            (prices, weight_bytes), _ = us.ask("facts")
            # A shared machine's rates come and go, and a slow reading would flatter our share of the limit.
            rates = [us.ask("rates")[0] for _ in range(3)]
        limit = Limit(least, prices, Rates(max(r.flops for r in rates), max(r.bytes for r in rates)))
        self.result = RowResult(
            row=self._name,
            title=self._row.title,
            model=self._row.model,
            machine=conditions.machine,
            target=self._target,
            output_tokens=sum(call.max_tokens for call in self.traces[0]),
            weight_bytes=weight_bytes,
            kv_bytes=terms.kv_bytes,
            limit_seconds=limit.seconds,
            limit_arithmetic=str(limit),
            ours=ours,
            peers=[],
            absent=dict.fromkeys(self._peers, NOT_YET),
        )
        traces = [list(map(asdict, calls)) for calls in self.traces]
        write_json(self._calls_file, {"traces": traces, "outputs": self._outputs})
        self.result.save(self._options.out)

    def time_peer(self, peer: EngineProcess) -> None:
        """On the row's slice, and then on the row itself unless an earlier peer was clearly faster."""
        result, calls = self.result, self.traces[0]
        best = min(filter(None, result.slices.values()), default=None)
        seconds = None
        if has_rivals := len(self._peers) > 1:
            try:
                seconds = peer.run(slice_of(calls), best and HOPELESS * best).seconds
            except TimeoutError:
                peer.close()
            print(f"{self._name}: {peer.name}, the slice: {seconds or 'too slow'}", file=sys.stderr)
        if best is None or not has_rivals or (seconds and seconds <= CLOSE * best):
            timings = list(map(peer.run, self.traces))
            same = same_first_token(calls, self._outputs, timings[0].outputs)
            result.peers.append(self._entry(peer, [timed.seconds for timed in timings], same))
        if has_rivals:
            result.slices[peer.name] = seconds
        del result.absent[peer.name]
        result.save(self._options.out)

    def pass_over(self, peer: str, error: CannotRunError) -> None:
        print(f"{self._name}: {peer} cannot run: {error}", file=sys.stderr)
        self.result.absent[peer] = str(error).replace(str(Path.home()), "~")
        self.result.save(self._options.out)

    def _entry(self, process: EngineProcess, laps: list[float], same: float | None) -> Entry:
        print(f"{self._name}: {process.name}: {', '.join(f'{s:.2f} s' for s in laps)}", file=sys.stderr)
        start_up, memory = process.start_up_seconds, process.peak_memory()
        return Entry(process.name, process.version, process.settings, laps, start_up, memory, same)


def time_peers(rows: Sequence[RowComparison], conditions: Conditions, tuning: Tuning) -> None:
    """A peer takes minutes to start, so one process runs all the rows that it has yet to."""
    terms = conditions.terms(*(row.traces[0] for row in rows))
    for name in dict.fromkeys(name for row in rows for name in list(row.result.absent)):
        system, left = ALL_PEERS[name], [row for row in rows if name in row.result.absent]
        while left:
            try:
                process = EngineProcess(system, conditions.folder, terms, tuning.settings(system))
            except CannotRunError as error:
                for row in left:
                    row.pass_over(name, error)
                break
            with closing(process):
                while left and not process.closed:
                    row = left.pop(0)
                    try:
                        row.time_peer(process)
                    except CannotRunError as error:
                        row.pass_over(name, error)
                        process.close()


def same_first_token(
    calls: Sequence[TraceCall], ours: Sequence[list[int]], theirs: Sequence[list[int]]
) -> float:
    return mean(
        float(a[0] == b[0]) for call, a, b in zip(calls, ours, theirs, strict=True) if not call.temperature
    )
