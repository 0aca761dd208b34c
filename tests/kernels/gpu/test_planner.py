"""Attention's work list, read back with plain loops."""

import random
from collections import Counter
from itertools import count

import numpy as np
import pytest

from marc_kernels.ops import PAGE

pytest.importorskip("triton")

from marc_kernels.gpu.planner import NARROW, WIDE, Planner

pytestmark = pytest.mark.triton


def random_step(rng):
    """(pages, first position, end position) for each slot. A sequence starts with part of an earlier one."""
    fresh, sequences = count(), []
    for _ in range(rng.choice([1, 3, 30])):
        pages, start, _ = rng.choice(sequences[-rng.choice([1, 30]) :]) if sequences else ([], 0, 0)
        pages = pages[: start // PAGE - rng.choice([0, 0, rng.randint(0, start // PAGE)])]
        start = len(pages) * PAGE + rng.choice([0, PAGE - 1, PAGE, rng.randrange(12 * PAGE)])
        end = start + rng.choice([1, 1, 1, 2, 9, 40])
        sequences.append((pages + [next(fresh) for _ in range(len(pages), -(-end // PAGE))], start, end))
    rng.shuffle(sequences)
    return sequences


def plan(sequences, group, enough_items, **options):
    width = max(len(pages) for pages, _, _ in sequences) + 1
    table = np.array([pages + [0] * (width - len(pages)) for pages, _, _ in sequences], np.int32)
    rows = [(slot, p) for slot, (_, start, end) in enumerate(sequences) for p in range(start, end)]
    planner = Planner(group, **{"max_rows": len(rows), "enough_items": enough_items} | options)
    return planner, rows, planner.plan(table, *np.array(rows, np.int32).T)


@pytest.mark.parametrize("seed", range(100))
def test_each_lane_reads_its_own_context_exactly_once_within_the_room(seed):
    rng = random.Random(seed)
    sequences, group = random_step(rng), rng.choice([1, 3, 7, 7, 71 if seed < 20 else 2])
    window, wide = rng.choice([None, None, 5, 100]), rng.choice([WIDE, WIDE, 32, NARROW])
    options = {"shared": rng.random() < 0.9, "window": window, "wide": wide}
    planner, rows, work = plan(sequences, group, rng.choice([1, 8, 132]), **options)

    runs = [{} for _ in range(len(rows) * group)]
    for index, (first_lane, end_lane, offset, start, end, piece) in enumerate(work.items.tolist()):
        assert 0 < end_lane - first_lane <= (wide if index < work.bounds[1] else NARROW)
        assert start % PAGE == 0
        pages = work.pages[offset + start // PAGE : offset - (-end // PAGE)].tolist()
        for lane in range(first_lane, end_lane):
            assert piece not in runs[lane]
            runs[lane][piece] = start, end, pages

    assert sorted(work.rows[:, 0]) == list(range(len(rows)))
    used = 0
    for index, (row, position, first_piece, pieces) in enumerate(work.rows.tolist()):
        assert (position, first_piece) == (rows[row][1], used)
        used += pieces
        for lane in runs[index * group : (index + 1) * group]:
            assert sorted(lane) == list(range(pieces))
            seen = first = max(position + 1 - window, 0) if window else 0
            for start, end, pages in (lane[piece] for piece in range(pieces)):
                if start <= position and end > max(first, start):
                    assert max(start, first) == seen
                    assert pages == sequences[rows[row][0]][0][start // PAGE :][: len(pages)]
                    seen = end
            assert seen > position
    assert used <= planner.max_pieces
    assert work.bounds[2] == len(work.items) <= planner.max_items


def reads(work):
    """How often each page is read."""
    spans = (work.pages[at + start // PAGE : at - (-end // PAGE)] for _, _, at, start, end, _ in work.items)
    return Counter(page for span in spans for page in span.tolist())


def test_a_shared_page_is_read_once_for_each_tile_of_lanes_under_it():
    """Eight questions, with four specialists each, decode under one set of instructions."""
    sequences = [([0, 1, 10 + slot % 8, 100 + slot], 3 * PAGE + 5, 3 * PAGE + 6) for slot in range(32)]
    shared, apart = (reads(plan(sequences, 2, 8, shared=shared)[2]) for shared in (True, False))
    assert shared == dict.fromkeys(apart, 1)
    assert (apart[0], apart[10], apart[100]) == (32, 4, 1)
    assert reads(plan(sequences, 7, 8)[2]) == {**shared, 0: 4, 1: 4}


def test_each_tile_of_a_prompt_reads_only_the_pages_in_its_rows_windows():
    work = plan([(list(range(40)), 8 * PAGE, 40 * PAGE)], 2, enough_items=1, window=2 * PAGE + 1)[2]
    assert reads(work) == {6: 1, 7: 2, **dict.fromkeys(range(8, 38), 3), 38: 2, 39: 1}


def test_a_long_context_is_split_to_fill_the_device():
    work = plan([(list(range(128)), 128 * PAGE - 1, 128 * PAGE)], 7, enough_items=16)[2]
    assert (work.items[:, 4] - work.items[:, 3]).tolist() == [8 * PAGE] * 16
