"""The workload over HTTP: `marc serve` against our engine in process, and against vLLM's own server."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.comparison import same_first_token
from bench.conditions import Conditions
from bench.drivers import Settings, Terms
from bench.engine_process import EngineProcess
from bench.peers import Ours, System, Vllm
from bench.server_process import MODEL
from bench.tune import Tuning
from marc_engine.bench.command import Parser, one_line_errors, positive
from marc_engine.bench.subject import SMALL
from marc_engine.bench.workload import Size, panel_trace


class Served(System):
    """The client runs in this Python, whichever server it calls."""

    driver = "served:HttpDriver"

    def __init__(self, name: str) -> None:
        self.name = name


def marc_serve(model: Path, terms: Terms) -> Settings:
    flags = {
        "model": model,
        "name": MODEL,
        "device": "cpu",
        "dtype": terms.dtype,
        "threads": len(terms.cores),
        "kv-tokens": terms.kv_tokens,
        "store": Served("marc-serve").home / "cases",
    }
    return {
        "command": [sys.executable, "-m", "marc_engine.cli", "serve", *_spelled(flags)],
        "environment": {},
    }


def vllm_serve(model: Path, terms: Terms) -> Settings:
    """With the best settings of the search, as `bench.drivers.vllm` applies them, and no logging."""
    vllm = Vllm()
    weights, best = vllm.prepare(model, terms), Tuning().settings(vllm)
    flags = {
        "model": weights,
        "served-model-name": MODEL,
        "dtype": terms.dtype,
        "generation-config": "vllm",
        "kv-cache-memory-bytes": terms.kv_bytes,
        "max-num-seqs": 256,
        "block-size": best["block"],
        "max-num-batched-tokens": best["step_tokens"],
    }
    switches = ["--enable-prefix-caching", "--disable-log-stats", "--disable-uvicorn-access-log"]
    switches += [] if best["compile"] else ["--enforce-eager"]
    # This is `vllm serve`. That command does not start from the CPU package, which has another name.
    command = [
        str(vllm.python),
        "-m",
        "vllm.entrypoints.launchers.api_server.entry",
        *_spelled(flags),
        *switches,
    ]
    environment = vllm.environment(terms, best)
    if "KMP_AFFINITY" in environment:  # Or the engine's process would inherit one core from the API's.
        environment["KMP_AFFINITY"] = f"norespect,{environment['KMP_AFFINITY']}"
    return {"command": command, "environment": environment}


def _spelled(flags: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items()]


def compare(model: str, dtype: str, size: Size, *, vllm: bool, stream: bool) -> dict[str, Any]:
    """One repetition each, and one engine in memory at a time."""
    conditions = Conditions.of(model, dtype)
    questions, shorten = size.on("cpu", conditions.dtype)
    calls = panel_trace(questions, shorten=shorten)
    terms, sampled = conditions.terms(calls), {}
    result: dict[str, Any] = {"machine": conditions.machine, "model": model, "questions": questions}
    result |= {"shorten": shorten, "stream": stream, "output_tokens": sum(call.max_tokens for call in calls)}
    systems: list[tuple[System, Settings]] = (
        [(Served("vllm-serve"), vllm_serve(conditions.folder, terms))] if vllm else []
    )
    systems += [(Served("marc-serve"), marc_serve(conditions.folder, terms)), (Ours(), {"speculation": True})]
    for system, settings in systems:
        with closing(EngineProcess(system, conditions.folder, terms, settings)) as process:
            outputs, seconds = process.ask("run", calls, *[stream] * isinstance(system, Served))
            sampled[system.name] = outputs
            entry = {"seconds": seconds, "start_up_seconds": process.start_up_seconds}
            if system.name == "marc-serve":  # The workload is to owe nothing to speculation.
                entry["guessed_tokens"], _ = process.ask("metric", "marc_accepted_tokens_total")
        result[system.name] = entry
        print(system.name, json.dumps(entry), file=sys.stderr)
    for name in sampled.keys() - {"ours"}:
        result[name]["same_first_token"] = same_first_token(calls, sampled["ours"], sampled[name])
    result["share_kept"] = result["ours"]["seconds"] / result["marc-serve"]["seconds"]
    result["ratio"] = result["vllm-serve"]["seconds"] / result["marc-serve"]["seconds"] if vllm else None
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--model", default=SMALL, metavar="NAME|DIR")
    parser.add_argument("--dtype", default="auto", choices=("auto", "float32", "bfloat16"))
    parser.add_argument("--questions", type=positive, metavar="N", help="default: 16")
    parser.add_argument("--shorten", type=positive, metavar="N", help="divides the output lengths")
    parser.add_argument("--stream", action="store_true", help="stream every reply")
    parser.add_argument("--no-vllm", action="store_true", help="measure only what HTTP costs us")
    args = parser.parse_args(arguments)
    with one_line_errors():
        size = Size(args.questions, args.shorten)
        result = compare(args.model, args.dtype, size, vllm=not args.no_vllm, stream=args.stream)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
