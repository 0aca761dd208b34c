import random

import pytest

from marc_engine.panel import Scoring, Specialist, judge
from marc_engine.panel.curation import Mix, distinct_answers, subset
from marc_engine.questions import Question


@pytest.mark.parametrize(
    ("votes", "expected"),
    [("AAAA", 1), ("AAAB", 2), ("ABCA", 3), ("AADD", 1), ("AB--", 2), ("AAA-", None), ("----", None)],
)
def test_equal_options_agree_and_a_blank_is_no_answer(votes, expected):
    panel = [Specialist(str(n), vote.strip("-") or None, 0.5) for n, vote in enumerate(votes)]
    assert (
        distinct_answers(
            judge(panel, Question.of("Which?", ["Iron", "Zinc", "Lead", "Iron"]), "vote", Scoring())
        )
        == expected
    )


def test_a_fifth_of_a_subset_agrees():
    assert [Mix.of_subset(size) for size in (250, 100, 1)] == [Mix(200, 50), Mix(80, 20), Mix(1, 0)]


@pytest.mark.parametrize("seed", range(10))
def test_a_subset_takes_the_most_disputed_and_holds_every_smaller_one(seed):
    pool = list(enumerate(random.Random(seed).choices([1, 2, 3, 4], k=400)))
    small, large = (subset(pool, Mix.of_subset(size), seed) for size in (100, 250))
    assert (len(set(small)), len(set(large))) == (100, 250)
    assert set(small) < set(large)
    disputed = [count for _, count in large if count > 1]
    assert sorted(disputed) == sorted(count for _, count in pool)[-200:]
    assert disputed != sorted(disputed, reverse=True)
    assert subset(pool, Mix(80, 20), seed) == small
    assert set(subset(pool, Mix(80, 20), seed + 1)) != set(small)
