"""Sets the peer engines up, and compares marc-engine with them. docs/benchmarks.md has the method."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench.comparison import CompareOptions, RowComparison
from bench.conditions import Conditions
from bench.peers import ALL_PEERS, PEERS
from bench.render import render, search
from bench.results import VERSION, RowResult
from bench.rows import ROWS, Plain, Real, SpeedRow
from bench.tune import RECORD, Tuning, tune
from marc_engine.bench.command import Parser, one_line_errors, positive
from marc_engine.bench.subject import SMALL
from marc_engine.errors import InputError

ROOT = RECORD.parent.parent
MEDMCQA = ROOT.parent / "shared" / "data" / "medmcqa" / "dev.json"


def parse(arguments: Sequence[str] | None) -> Namespace:
    parser = Parser(description=__doc__)
    number: dict[str, Any] = {"type": positive, "metavar": "N"}
    add = parser.add_argument
    add("--rows", nargs="+", choices=[*ROWS, "all"], default=["workload"], metavar="ROW", help="%(choices)s")
    add(
        "--peer",
        action="append",
        default=[],
        choices=ALL_PEERS,
        help="compare with this one, not the fastest; repeatable",
    )
    add("--out", type=Path, default=ROOT / "build" / "races", metavar="DIR", help="for each row's result")
    add("--json", action="store_true", help="print JSON, whose `ratio` is the first row's")
    add("--dtype", default="auto", choices=("auto", "float32", "bfloat16"))
    add("--model", metavar="NAME|DIR", help="in place of each row's own")
    add("--questions", **number, help="in place of each row's own")
    add("--repetitions", "--laps", **number, help="in place of each row's own")
    add("--shorten", **number, help="divides the output lengths; default: 4 in float32, else 1")
    add("--medmcqa", type=Path, default=MEDMCQA, metavar="FILE", help="the questions of the row medmcqa")
    add("--tuned", type=Path, default=RECORD, metavar="FILE", help="the record of the search")
    add("--trials", **number, help="stop the search after this many; it resumes")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--tune", action="store_true", help="search each peer's settings, and find the fastest peer")
    add("--table", action="store_true", help="print the saved results, and time nothing")
    return parser.parse_args(arguments)


def resized(row: SpeedRow, args: Namespace) -> SpeedRow:
    if args.questions and not isinstance(row.work, Plain):
        row = replace(row, work=replace(row.work, questions=args.questions))
    return replace(row, model=args.model or row.model, repetitions=args.repetitions or row.repetitions)


def compare(args: Namespace, tuning: Tuning) -> list[RowResult]:
    rows = {name: resized(ROWS[name], args) for name in (ROWS if "all" in args.rows else args.rows)}
    if any(isinstance(row.work, Real) for row in rows.values()) and not args.medmcqa.is_file():
        raise InputError(f"there is no {args.medmcqa}: name MedMCQA's dev.json with --medmcqa")
    if not (args.peer or tuning.ranking()):
        raise InputError(f"{args.tuned} names no fastest peer: run --tune, or name one with --peer")
    if args.out.is_file():
        raise InputError(f"{args.out} is a file, and --out names a folder")
    args.out.mkdir(parents=True, exist_ok=True)
    options = CompareOptions(tuning, args.out, args.medmcqa, args.dtype, args.shorten, args.peer)
    return [RowComparison(name, row, options).run() for name, row in rows.items()]


def saved(folder: Path) -> list[RowResult]:
    if results := [RowResult.load(path) for name in ROWS if (path := folder / f"{name}.json").exists()]:
        return results
    raise InputError(f"{folder} holds no results")


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse(arguments)
    with one_line_errors():
        tuning = Tuning(args.tuned)
        if args.tune:
            tune(tuning, Conditions.of(SMALL, args.dtype), args.peer or list(PEERS), args.trials)
            print(args.tuned.read_text() if args.json else search(tuning))
            return
        results = saved(args.out) if args.table else compare(args, tuning)
    if results[0].machine != tuning.machine:
        print(
            "The peers' settings were not searched on a machine like this: --tune does so.", file=sys.stderr
        )
    data = {"version": VERSION, "ratio": results[0].ratio, "rows": [result.to_json() for result in results]}
    print(json.dumps(data) if args.json else render(results, tuning))
    if any(result.ratio is None for result in results):
        sys.exit("error: a row has no ratio, since no peer could run it")


if __name__ == "__main__":
    main()
