"""Times every command, Python call and endpoint: `python -m bench.breadth FOLDER [PATTERN...]`."""

import argparse
import gc
import random
import re
import sys
from contextlib import ExitStack
from pathlib import Path

from bench.breadth import calls, commands, endpoints
from bench.breadth.inputs import Inputs
from bench.breadth.row import Cost, Row
from marc_engine.markdown import markdown

HEADER = ("Work", "Sizes", "Small", "Large", "Growth of time / size", "Peak memory, MB")
BRIEF = 0.05
"""Work of fewer seconds is timed three times."""


def timed(row: Row, inputs: Inputs, laps: int) -> list[str]:
    inputs.dice = random.Random(f"{inputs.seed} {row.name}")
    if row not in commands.ROWS:
        row.cost(inputs, row.sizes[0])
    small, large = (best(row, inputs, size, laps) for size in row.sizes)
    return [
        row.name,
        row.unit and "{:,} and {:,} {}".format(*row.sizes, row.unit),
        duration(small.seconds),
        duration(large.seconds),
        f"{large.seconds / small.seconds:.1f} / {row.sizes[1] / row.sizes[0]:,.0f}",
        f"{small.peak_mb:,.0f} and {large.peak_mb:,.0f}" if small.peak_mb else "",
    ]


def best(row: Row, inputs: Inputs, size: int, laps: int) -> Cost:
    costs = [row.cost(inputs, size)]
    while len(costs) < max(laps, 3 if costs[0].seconds < BRIEF else 1):
        costs.append(row.cost(inputs, size))
    return min(costs, key=lambda cost: cost.seconds)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.0995 else f"{1000 * seconds:.2g} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the inputs, which take 1 GB")
    parser.add_argument("patterns", nargs="*", help="only the rows whose name holds one of these expressions")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--laps", type=int, default=1, help="take the best of this many")
    args = parser.parse_args()
    pattern = "|".join(args.patterns)
    rows = [row for row in (*commands.ROWS, *calls.ROWS, *endpoints.ROWS) if re.search(pattern, row.name)]
    if not rows:
        parser.error(f"no row's name holds {pattern!r}")
    table = []
    with ExitStack() as stack:
        stack.callback(gc.unfreeze)
        inputs = Inputs(args.folder.resolve() / f"seed-{args.seed}", args.seed, stack)
        for row in rows:
            table.append(timed(row, inputs, args.laps))
            print(*table[-1], sep=" | ", file=sys.stderr)
    print(markdown(HEADER, table))


if __name__ == "__main__":
    main()
