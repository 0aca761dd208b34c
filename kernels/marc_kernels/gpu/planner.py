"""Turns a step's page tables into attention's work list. Integers only: no device is involved.

A *lane* is one query head of one row, among the heads that read one KV head. Rows are reordered so that
the sequences under each node of the prefix tree are adjacent, which makes a node's lanes one range. An
*item* is a tile of those lanes and a run of the node's tokens. A row's context is thereby cut into
*pieces*, whose results are merged.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from marc_kernels.ops import PAGE

Integers = NDArray[np.signedinteger]

NARROW = 16
"""Lanes in the tile of a node that has no more than that: the least that a tensor core multiplies."""
WIDE = 64
"""Lanes in the tiles of every other node, for heads of up to 128."""
MAX_DEPTH = 8
"""Shared nodes above one sequence. Below them, each sequence reads for itself."""
PIECES_PER_ROW = 4
"""The room for shared nodes' results, as an average over a full step."""
MIN_SPLIT_PAGES = 4
MAX_SPLITS = 32


@dataclass(frozen=True)
class WorkList:
    bounds: Integers  # [3]: the wide items are bounds[0]:bounds[1], the narrow ones bounds[1]:bounds[2]
    items: Integers  # [items, 6]: first lane, end lane, offset in `pages`, first token, end token, piece
    rows: Integers  # [rows, 4], reordered: index in the step, position, first piece's index, pieces
    pages: Integers  # each sequence's pages


class _Level(NamedTuple):
    """One depth of the tree, as runs of sequences. A run with no pages is not a node."""

    first: Integers
    size: Integers
    start: Integers  # in pages
    stop: Integers


@dataclass(frozen=True)
class Planner:
    group: int
    """Query heads to a KV head."""
    max_rows: int
    enough_items: int
    """Items that fill the device. Contexts are split until no item exceeds that share of the work."""
    shared: bool = True
    window: int | None = None
    wide: int = WIDE

    @property
    def max_pieces(self) -> int:
        return PIECES_PER_ROW * self.max_rows + ceil_div(self.enough_items * self.wide, self.group)

    @property
    def max_items(self) -> int:
        return self.max_pieces * ceil_div(self.group, self.wide)

    def plan(self, page_table: Integers, slot: Integers, position: Integers) -> WorkList:
        if not len(slot):
            return WorkList(np.zeros(3, int), np.zeros((0, 6), int), np.zeros((0, 4), int), np.zeros(0, int))
        first_row = np.flatnonzero(np.diff(slot, prepend=-1))
        length = np.diff(first_row, append=len(slot))
        page_count = position[first_row + length - 1] // PAGE + 1
        table = page_table[slot[first_row], : page_count.max()]

        # A sequence that fills tiles by itself gains nothing from company.
        sociable = self.shared & (length * self.group < self.wide)
        order, common = _sort_by_prefix(table, np.where(sociable, position[first_row] // PAGE, 0))
        length = length[order]
        sequence, offset = _expand(length)
        row = first_row[order][sequence] + offset

        levels = self._levels(common, length, page_count[order])
        items, pieces = self._items(levels, length, position[row], order * table.shape[1])
        pieces = pieces[sequence]

        # Longest first, so that the short items fill the gaps at the end of a launch.
        narrow = items[:, 1] - items[:, 0] <= NARROW
        items = items[np.lexsort((items[:, 3] - items[:, 4], narrow))]
        return WorkList(
            bounds=np.array([0, len(items) - narrow.sum(), len(items)]),
            items=items,
            rows=np.stack([row, position[row], pieces.cumsum() - pieces, pieces], axis=1),
            pages=table.ravel(),
        )

    def _levels(self, common: Integers, length: Integers, page_count: Integers) -> list[_Level]:
        """The shared nodes from the root down, for as long as there is room, and then the leaves."""
        levels = []
        done = np.zeros_like(common)
        room = PIECES_PER_ROW * self.max_rows - length.sum()
        for _ in range(MAX_DEPTH):
            joins = common > done
            first = np.flatnonzero(~joins)
            size = np.diff(first, append=len(common))
            room -= length[np.repeat(size > 1, size)].sum()
            if room < 0 or not joins.any():
                break
            reach = np.minimum.reduceat(np.where(joins, common, common.max()), first)
            stop = np.where(size > 1, reach, done[first])
            levels.append(_Level(first, size, done[first], stop))
            done = np.repeat(stop, size)
        return [*levels, _Level(np.arange(len(done)), np.ones_like(done), done, page_count)]

    def _items(
        self, levels: list[_Level], length: Integers, position: Integers, page_offset: Integers
    ) -> tuple[Integers, Integers]:
        """Cuts nodes into tiles of lanes and runs of pages. Also returns each sequence's count of pieces."""
        first, size, start, stop = map(np.concatenate, zip(*levels, strict=True))
        lane = np.append(0, length.cumsum()) * self.group
        if self.window:  # A node starts at the first page that any of its rows sees.
            first_page = np.maximum(position - self.window + 1, 0) // PAGE
            by_sequence = first_page[length.cumsum() - length]
            earliest = np.concatenate([np.minimum.reduceat(by_sequence, level.first) for level in levels])
            start = earliest.clip(start, stop)
        tiles = ceil_div(lane[first + size] - lane[first], self.wide)
        pages = stop - start
        longest = max(MIN_SPLIT_PAGES, ceil_div(tiles @ pages, self.enough_items))
        splits = np.minimum(ceil_div(pages, longest), MAX_SPLITS)

        # Every level covers every sequence once, so a node's first piece follows those of its ancestors.
        by_level = np.repeat(splits, size).reshape(len(levels), -1)
        before = (by_level.cumsum(axis=0) - by_level).ravel()[size.cumsum() - size]

        node, index = _expand(tiles * splits)
        split, tile = np.divmod(index, tiles[node])
        first_lane = lane[first[node]] + tile * self.wide
        end_lane = np.minimum(first_lane + self.wide, lane[(first + size)[node]])
        first_token, end_token = (
            (start[node] + edge * pages[node] // splits[node]) * PAGE for edge in (split, split + 1)
        )
        end_token = np.minimum(end_token, position[(end_lane - 1) // self.group] + 1)
        if self.window:  # Within one sequence, a tile starts where its own first row does.
            own = np.where(size[node] == 1, first_page[first_lane // self.group], 0)
            first_token = np.maximum(first_token, own * PAGE)
        columns = first_lane, end_lane, page_offset[first[node]], first_token, end_token, before[node] + split
        return np.stack(columns, axis=1), by_level.sum(axis=0)


def ceil_div[Count: (int, Integers)](a: Count, b: int) -> Count:
    return -(-a // b)


def _sort_by_prefix(table: Integers, shareable: Integers) -> tuple[Integers, Integers]:
    """An order that keeps equal prefixes together, and the pages that each then shares with the one before.

    Only a sequence's first `shareable` pages count, which must leave one column of the table over.
    """
    width = shareable.max() + 1
    keys = np.where(np.arange(width) < shareable[:, None], table[:, :width], -1)
    order = keys.view(f"S{width * keys.itemsize}").ravel().argsort()
    keys = keys[order]
    same = (keys[1:] == keys[:-1]) & (keys[1:] >= 0)
    return order, np.append(0, same.argmin(axis=1))


def _expand(counts: Integers) -> tuple[Integers, Integers]:
    """Every pair (i, j) with j < counts[i], in order."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
