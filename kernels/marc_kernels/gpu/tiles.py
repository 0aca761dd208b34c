"""Which tile a kernel is launched with: the first that it offers, or the one that was fastest on the card."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import triton
from triton.runtime.errors import OutOfResources
from triton.testing import do_bench

ROW_CLASSES = (16, 64, 256, 1024, 4096)
"""Steps of up to each size share their tiles. Larger steps take the last."""
WORTH_A_CHANGE = 1.02
"""Timings differ by less than this from one run to the next."""


class Tile(NamedTuple):
    """A program's block of a matmul, and how the block is compiled."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "marc-engine")


class Tiles:
    """The choices for one kind of card. A saved tile counts only for as long as its kernel offers it."""

    def __init__(self, device: torch.device) -> None:
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else "none"
        self.file = cache_folder() / "tiles" / re.sub(r"[^\w.]+", "-", f"{card} {triton.__version__}.json")
        self.saved: dict[str, Tile] = {}
        self.timings: dict[str, dict[Tile, float]] | None = None
        """Set this to a dict, and the next launch of each kind times every tile, in seconds."""
        with suppress(OSError, ValueError, TypeError, AttributeError):  # only speed depends on the file
            self.saved = {key: Tile(*tile) for key, tile in json.loads(self.file.read_bytes()).items()}
        self.chosen = dict(self.saved)

    def launch(self, kind: str, rows: int, offered: Sequence[Tile], launch: Callable[[Tile], None]) -> None:
        """A tile that is too large for the card is passed over. Tuning repeats `launch`, on the same data."""
        key = f"{kind}, {row_class(rows)} rows"
        if self.timings is not None and key not in self.timings:
            self.timings[key] = seconds = _timed(offered, launch)
            first, fastest = next(iter(seconds)), min(seconds, key=seconds.__getitem__)
            self.chosen[key] = fastest if seconds[first] > WORTH_A_CHANGE * seconds[fastest] else first
        *preferred, last = sorted(offered, key=lambda tile: tile != self.chosen.get(key))
        for tile in preferred:
            with suppress(OutOfResources):
                launch(tile)
                self.chosen[key] = tile
                return
        launch(last)


def row_class(rows: int) -> int:
    return next((limit for limit in ROW_CLASSES if rows <= limit), ROW_CLASSES[-1])


def _timed(offered: Sequence[Tile], launch: Callable[[Tile], None]) -> dict[Tile, float]:
    seconds = {}
    for tile in offered:
        with suppress(OutOfResources):
            seconds[tile] = do_bench(partial(launch, tile), warmup=5, rep=15, return_mode="median") / 1e3
    return seconds
