import random

import numpy as np
import pytest

from marc_engine.cases import contradiction
from marc_engine.cases.contradiction import LOOSE, NEAREST, Statement
from marc_engine.cases.equations import unit


@pytest.mark.parametrize("seed", range(20))
def test_a_statement_meets_its_nearest_related_one_in_each_of_the_nearest_findings(seed, monkeypatch):
    monkeypatch.setattr(contradiction, "BLOCK", 7)
    dice, modalities = random.Random(seed), ["ecg", "echo", "cxr", "ct", "mri", "lab"]
    findings = dice.randint(2, 6)
    statements = [Statement(dice.randrange(findings), "", dice.choice(modalities)) for _ in range(30)]
    vectors = unit(np.random.default_rng(seed).normal(size=(30, 12)))
    expected = set()
    for one, mine in enumerate(statements):
        best = {}
        for other, theirs in enumerate(statements):
            cosine = vectors[one] @ vectors[other] + (theirs.modality == mine.modality)
            if theirs.finding != mine.finding and cosine >= LOOSE:
                best[theirs.finding] = max(best.get(theirs.finding, (-2, 0)), (cosine, other))
        expected |= {tuple(sorted((one, other))) for _, other in sorted(best.values())[-NEAREST:]}
    assert set(dict(contradiction._closest(statements, vectors))) == expected != set()
