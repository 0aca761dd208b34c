"""The fuzzers' checks on seeded dice, with no coverage to guide them and no clock."""

import random

import pytest

from tests.fuzz import cases, questions, replies
from tests.fuzz.inputs import Dice


@pytest.mark.parametrize("target", [questions, replies, cases], ids=["questions", "replies", "cases"])
def test_random_inputs_are_read_rightly_or_refused_in_one_line(target, tmp_path):
    for seed in range(300):
        target.check(Dice(random.Random(seed).randbytes(400)), tmp_path)
