"""Sets the peer engines up, and compares marc-engine with them. docs/benchmarks.md has the method."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench import quality, shapes
from bench.comparison import CompareOptions, RowComparison, time_peers
from bench.conditions import Conditions
from bench.peers import ALL_PEERS, PEERS
from bench.render import render, search
from bench.results import VERSION, RowResult
from bench.rows import ROWS, SMOLLM3, Real, SpeedRow
from bench.tune import RECORD, Tuning, tune
from marc_engine.bench.command import Parser, one_line_errors, positive
from marc_engine.bench.subject import SMALL
from marc_engine.errors import InputError, MarcError

ROOT = RECORD.parent.parent
DATA = ROOT.parent / "shared" / "data"
QUALITY = "quality"


def parse(arguments: Sequence[str] | None) -> Namespace:
    parser = Parser(description=__doc__)
    number: dict[str, Any] = {"type": positive, "metavar": "N"}
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        choices=[*ROWS, QUALITY, "all"],
        default=["workload"],
        metavar="ROW",
        help="%(choices)s",
    )
    add(
        "--peer",
        action="append",
        default=[],
        choices=ALL_PEERS,
        help="compare with this one alone; repeatable",
    )
    add("--out", type=Path, default=ROOT / "build" / "races", metavar="DIR", help="for each row's result")
    add("--resume", action="store_true", help="keep what --out already holds, and time the rest")
    add("--json", action="store_true", help="print JSON, whose `ratio` is the first row's")
    add("--dtype", default="auto", choices=("auto", "float32", "bfloat16"))
    add("--model", metavar="NAME|DIR", help="in place of each row's own")
    add("--questions", **number, help="in place of each row's own")
    add("--shorten", **number, help="divides the output lengths, in place of each row's own")
    add("--layers", **number, help="of a model of random weights, in place of each row's own")
    add("--repetitions", "--laps", **number, default=1, help="of each row but those on real questions")
    add("--medqa", type=Path, default=DATA / "medqa" / "phrases_no_exclude_test.jsonl", metavar="FILE")
    add("--medmcqa", type=Path, default=DATA / "medmcqa" / "dev.json", metavar="FILE")
    add("--tuned", type=Path, default=RECORD, metavar="FILE", help="the record of the search")
    add("--trials", **number, help="stop the search after this many; it resumes")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tune", action="store_true", help="search each peer's settings")
    add("--table", action="store_true", help="print the saved results, and time nothing")
    return parser.parse_args(arguments)


def resized(row: SpeedRow, args: Namespace, dtype: str) -> SpeedRow:
    """A CPU with no bfloat16 is much slower, and takes half as many questions."""
    work: Any = row.work
    if hasattr(work, "questions"):
        work = replace(work, questions=args.questions or -(-work.questions // (1 + (dtype == "float32"))))
    if hasattr(work, "shorten"):
        work = replace(work, shorten=args.shorten or work.shorten)
    return replace(row, work=work, model=args.model or row.model)


def checked_options(args: Namespace, names: Sequence[str], tuning: Tuning) -> CompareOptions:
    """Finds what would stop a long comparison before it starts."""
    data = {"MedQA": args.medqa, "MedMCQA": args.medmcqa}
    needed = [row.work.data for name, row in ROWS.items() if name in names and isinstance(row.work, Real)]
    for name in needed + ["MedMCQA"] * (QUALITY in names):
        if not data[name].is_file():
            raise InputError(f"there is no {data[name]}: name {name}'s questions with --{name.lower()}")
    if not (args.peer or tuning.ranking()):
        raise InputError(f"{args.tuned} ranks no peer: run --tune, or name one with --peer")
    if args.out.is_file():
        raise InputError(f"{args.out} is a file, and --out names a folder")
    args.out.mkdir(parents=True, exist_ok=True)
    return CompareOptions(tuning, args.out, data, args.repetitions, args.peer, args.resume)


def compare(args: Namespace, names: Sequence[str], tuning: Tuning) -> tuple[list[RowResult], list[str]]:
    """The rows' results, and the failures. A row that fails does not stop the others."""
    from marc_engine.llm.device import resolve

    options, (_, dtype) = checked_options(args, names, tuning), resolve("cpu", args.dtype)
    rows = {name: resized(ROWS[name], args, dtype) for name in names if name != QUALITY}
    results: list[RowResult] = []
    failures: list[str] = []

    @contextmanager
    def noting(what: str) -> Iterator[None]:
        try:
            yield
        except MarcError as error:
            failures.append(f"{what}: {error}")
            print(failures[-1], file=sys.stderr)

    for (model, bits), group in groupby(rows, lambda name: (rows[name].model, rows[name].bits)):
        with noting(model):
            folder = shapes.checkpoint(model, args.layers) if model in shapes.SHAPES else None
            conditions, started = Conditions.of(str(folder or model), dtype, bits), []
            for name in group:
                with noting(name):
                    row = replace(rows[name], model=folder.name if folder else model)
                    started.append(RowComparison(name, row, conditions, options))
            time_peers(started, conditions, tuning)
            results += [each.result for each in started]
    if QUALITY in names:
        with noting(QUALITY):
            conditions = Conditions.of(args.model or SMOLLM3, dtype)
            failures += quality.measure(conditions, args.questions or quality.QUESTIONS, options)
    return results, failures


def saved(folder: Path) -> list[RowResult]:
    results = [RowResult.load(path) for name in ROWS if (path := folder / f"{name}.json").exists()]
    if not (results or quality.losses(folder)):
        raise InputError(f"{folder} holds no results")
    return results


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse(arguments)
    names = [*ROWS, QUALITY] if "all" in args.rows or args.table else args.rows
    with one_line_errors():
        tuning = Tuning(args.tuned)
        if args.tune:
            tune(tuning, Conditions.of(SMALL, args.dtype), args.peer or list(PEERS), args.trials)
            print(args.tuned.read_text() if args.json else search(tuning))
            return
        results, failures = (saved(args.out), []) if args.table else compare(args, names, tuning)
    if results and results[0].machine != tuning.machine:
        print(
            "The peers' settings were not searched on a machine like this: --tune does so.", file=sys.stderr
        )
    losses = quality.losses(args.out) if QUALITY in names else []
    data = {"version": VERSION, "ratio": results[0].ratio if results else None}
    rows = {"rows": [result.to_json() for result in results], QUALITY: list(map(asdict, losses))}
    print(json.dumps(data | rows) if args.json else render(results, losses, tuning))
    if failures := failures + [f"{each.row}: no peer ran it" for each in results if each.ratio is None]:
        sys.exit(f"error: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
