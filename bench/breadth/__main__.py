"""Times every command, Python call and endpoint: `python -m bench.breadth FOLDER [PATTERN...]`."""

import gc
import random
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import transformers

from bench.breadth import calls, commands, endpoints, soak
from bench.breadth.inputs import Inputs
from bench.breadth.timing import Cost, Timing
from marc_engine.bench.command import Parser, positive
from marc_engine.markdown import markdown

ROWS = [*commands.ROWS, *calls.ROWS, *endpoints.ROWS]
HEAVY = [*commands.HEAVY, *calls.HEAVY, soak.ROW, *endpoints.HEAVY]  # Playwright's event loop comes last
HEADER = ("Work", "Sizes", "Time", "Growth of time / size", "Peak memory, MB", "Notes")
BRIEF = 0.05
"""Work of fewer seconds is timed three times."""


def timed(row: Timing, inputs: Inputs, sizes: Sequence[int], repetitions: int) -> list[str]:
    inputs.dice = random.Random(f"{inputs.seed} {row.name}")
    if row.warm_up:
        row.cost(inputs, sizes[0])
    costs = [best(row, inputs, size, repetitions) for size in sizes]
    return [
        row.name,
        row.unit and f"{' and '.join(f'{size:,}' for size in sizes)} {row.unit}",
        " and ".join(duration(cost.seconds) for cost in costs),
        f"{costs[-1].seconds / costs[0].seconds:.1f} / {sizes[-1] / sizes[0]:,.0f}" if costs[1:] else "",
        " and ".join(f"{cost.peak_mb:,.0f}" for cost in costs if cost.peak_mb),
        "; ".join(cost.note for cost in costs if cost.note),
    ]


def best(row: Timing, inputs: Inputs, size: int, repetitions: int) -> Cost:
    costs = [row.cost(inputs, size)]
    while len(costs) < max(repetitions, 3 if costs[0].seconds < BRIEF else 1):
        costs.append(row.cost(inputs, size))
    return min(costs, key=lambda cost: cost.seconds)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.0995 else f"{1000 * seconds:.2g} ms"


def main() -> None:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="keeps the inputs, which take 1 GB, or 5 GB more with --heavy")
    add("patterns", nargs="*", help="only the rows whose name holds one of these expressions")
    add("--heavy", action="store_true", help="the rows that take minutes each, in place of the others")
    add("--small", action="store_true", help="only the smaller of each row's sizes")
    add("--size", type=positive, metavar="N", help="in place of each row's own sizes")
    add("--medmcqa", type=Path, metavar="FILE", help="MedMCQA's dev.json, in place of made-up questions")
    add("--repetitions", "--laps", type=positive, default=1, metavar="N", help="take the best of this many")
    add("--seed", type=int, default=0)
    args = parser.parse_intermixed_args()
    pattern = "|".join(args.patterns)
    rows = [row for row in (HEAVY if args.heavy else ROWS) if re.search(pattern, row.name)]
    if not rows:
        parser.error(f"no row's name holds {pattern!r}")
    transformers.logging.set_verbosity_error()
    table = []
    with ExitStack() as stack:
        stack.callback(gc.unfreeze)  # or Triton reports its frozen objects as leaks
        inputs = Inputs(args.folder, args.seed, args.medmcqa, stack)
        for row in rows:
            sizes = [args.size] if args.size else row.sizes[: 1 if args.small else None]
            table.append(timed(row, inputs, sizes, args.repetitions))
            print(*table[-1], sep=" | ", file=sys.stderr)
    print(markdown(HEADER, table))


if __name__ == "__main__":
    main()
