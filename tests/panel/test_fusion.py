import csv
import random
from fractions import Fraction

import numpy as np
import pytest

from bench.confidence.rule import recorded, simulated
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
        published = Decision(row["c3_answer"], pytest.approx(float(row["c3_confidence"]), abs=1e-9))
        assert fuse(answers, confidences, n_options=5, rule="paper") == published, row[
            "row"
        ]  # One answer is E.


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
    assert fuse(list(answers), scores, rule="paper") == expected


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
        assert fuse(answers, list(map(float, scores)), rule="paper") == Decision(
            winner, pytest.approx(float(confidence))
        )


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


@pytest.mark.parametrize(
    ("name", "auroc", "ece", "skill"), [("medqa", 0.728, 0.067, 0.132), ("medmcqa", 0.644, 0.07, 0.043)]
)
def test_the_default_rule_beats_c4_on_the_paper_s_records(shared_data, name, auroc, ece, skill):
    c4, ours = (card.scores for card in recorded(shared_data / f"marc_paper/{name}_250_recorded.csv"))
    assert ours["auroc"].value > auroc - 0.02
    assert ours["ece"].value < ece + 0.02
    assert ours["brier_skill"].value > max(skill - 0.02, c4["brier_skill"].value)


@pytest.mark.parametrize(
    ("answers", "scores", "n_options", "expected"),
    [
        ("AAAA", [1, 1, 1, 1], 4, ("A", 4.5 / 6)),
        ("ABBC", [0.9, 0.5, 0.6, 0.9], 4, ("B", 1.6 / 6)),
        (["A", "A", None, "B"], [0.9, 0.9, 0.9, None], 4, ("A", 2.3 / 6)),
        ("BAAB", [0.9] * 4, 2, ("B", 2.3 / 6)),
        ("AAAB", [0.1, 0.1, 0.1, 0.9], 4, ("A", 0.8 / 6)),
        ("BAAB", [0.8, 0.9, 0.9, 0.8], 4, ("A", 2.3 / 6)),
        (["A", None, None, None], [0.9] * 4, 4, ("A", 0.5 / 6)),
        ("BAAB", [0.1] * 4, 2, ("B", 0.7 / 6)),
        ([None, "A"], [0.9, None], 4, (None, None)),
    ],
)
def test_worked_cases_of_the_default_rule(answers, scores, n_options, expected):
    assert fuse(list(answers), scores, n_options) == Decision(expected[0], pytest.approx(expected[1]))


def test_neither_more_options_nor_more_agreement_lowers_the_confidence():
    rng = random.Random(0)
    for _ in range(500):
        scores = [rng.choice([0, 1, rng.random()]) for _ in range(rng.randint(1, 9))]
        unanimous = [fuse(["A"] * len(scores), scores, n).confidence for n in (2, 3, 4, 10, 26)]
        assert unanimous == sorted(unanimous)
        n_options, answers = rng.randint(2, 26), rng.choices("AB", k=len(scores))
        split = fuse(answers, scores, n_options)
        answers[rng.randrange(len(answers))] = split.answer
        assert 0 < split.confidence <= fuse(answers, scores, n_options).confidence <= unanimous[0] < 1


@pytest.mark.parametrize("n_options", [2, 4, 10])
def test_independent_guessers_who_state_certainty_stay_near_chance(n_options):
    rng = random.Random(0)
    panels = (rng.choices("ABCDEFGHIJ"[:n_options], k=4) for _ in range(500))
    assert np.mean([fuse(each, [0.95] * 4, n_options).confidence for each in panels]) < 1 / n_options + 0.25


@pytest.mark.parametrize("accuracy", [0.3, 0.6])
def test_on_fallible_simulated_panels_the_default_rule_has_the_lower_brier_score(accuracy):
    ours, paper = (simulated(accuracy, 4, rule, 300).scores["brier"].value for rule in ("majority", "paper"))
    assert ours < paper
