import csv
import random
from fractions import Fraction

import numpy as np
import pytest

from marc_engine.errors import InputError
from marc_engine.panel import Decision, fuse
from tests.panel.scripted import SPECIALTIES


@pytest.mark.parametrize("name", ["medqa", "medmcqa"])
def test_the_paper_s_recorded_c3_is_reproduced(shared_data, name):
    with (shared_data / f"marc_paper/{name}_250_recorded.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if all(row[f"{each}_answer"] for each in SPECIALTIES)]
    assert len(rows) > 225
    for row in rows:
        answers = [row[f"{each}_answer"] for each in SPECIALTIES]
        confidences = [float(row[f"{each}_confidence"]) for each in SPECIALTIES]
        recorded = Decision(row["c3_answer"], pytest.approx(float(row["c3_confidence"]), abs=1e-9))
        assert fuse(answers, confidences, n_options=5) == recorded, row["row"]  # One answer is E.


@pytest.mark.parametrize(
    ("answers", "scores", "expected"),
    [
        ("AAAA", [0.2, 0.9, 0.4, 0.5], Decision("A", 0.9)),
        ("AAAB", [0.2, 0.2, 0.2, 0.9], Decision("B", 0.9)),
        ("BAAB", [0.3, 0.1, 0.2, 0.0], Decision("B", 0.075)),  # 0.1 + 0.2 does not beat 0.3.
        ("CABD", [0.0] * 4, Decision("C", 0.0)),
        (["A", "A", "A", None], [0.9, 0.6, 0.3, 1.0], Decision("A", 0.525)),
        ("AAAA", [0.9, 0.6, 0.3, None], Decision("A", 0.525)),
        ([None, None], [0.9, 0.9], Decision()),
        ([], [], Decision()),
        ("AB", np.array([0.25, 0.5], np.float32), Decision("B", 0.5)),
    ],
)
def test_worked_cases(answers, scores, expected):
    assert fuse(list(answers), scores) == expected


def test_random_panels_match_exact_arithmetic():
    rng = random.Random(0)
    for _ in range(2000):
        size = rng.randint(1, 7)
        answers, scores = rng.choices("ABC", k=size), [Fraction(rng.randint(0, 10), 10) for _ in range(size)]
        support = {a: [s for b, s in zip(answers, scores, strict=True) if a == b] for a in answers}
        winner = next(a for a in answers if sum(support[a]) == max(map(sum, support.values())))
        won = support[winner]
        v = Fraction(len(won), size)
        confidence = max(won) if v == 1 else v * sum(won) / len(won) + (1 - v) * min(won)
        assert fuse(answers, list(map(float, scores))) == Decision(winner, pytest.approx(float(confidence)))


@pytest.mark.parametrize(
    ("answers", "scores", "cause"),
    [
        (["E"], [0.5], "A to D"),
        ([""], [0.5], "A to D"),
        (["A"], [85], "0 to 1"),
        (["A"], [float("nan")], "0 to 1"),
        (["A", "B"], [0.5], "2 answers"),
    ],
)
def test_bad_input_is_named(answers, scores, cause):
    with pytest.raises(InputError, match=cause):
        fuse(answers, scores)
