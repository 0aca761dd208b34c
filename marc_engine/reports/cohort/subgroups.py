"""Scores by sex and age (appendix J)."""

from dataclasses import dataclass

import numpy as np

from marc_engine.cases.case import SEXES
from marc_engine.reports.cohort.cohort import Answers, Cohort, Mask
from marc_engine.reports.cohort.scores import scores

AGES = {"under 65": (0, 65), "65 to 74": (65, 75), "75 to 84": (75, 85), "85 and over": (85, np.inf)}


@dataclass(frozen=True)
class Subgroup:
    n: int
    auroc: float | None
    f1: float | None
    accuracy: float | None
    p: float | None
    """Fisher's exact test of right and wrong decisions, against the other groups of its kind together."""


def subgroups(cohort: Cohort, answers: Answers) -> dict[str, Subgroup]:
    sex = np.array([each.sex for each in cohort.cases])
    age = np.array([each.age for each in cohort.cases], float)
    kinds: dict[str, dict[str, Mask]] = {
        "sex": {name: sex == name for name in SEXES},
        "age": {f"age {name}": (low <= age) & (age < high) for name, (low, high) in AGES.items()},
    }
    found = {}
    for kind, groups in kinds.items():
        known = np.any([*groups.values()], axis=0)
        for name, rows in (groups | {f"{kind} missing": ~known}).items():
            if (rows := rows & answers.labelled).any():
                others = known & ~rows & answers.labelled & known[rows].all()
                found[name] = _subgroup(answers, rows, others)
    return found


def _subgroup(answers: Answers, rows: Mask, others: Mask) -> Subgroup:
    from scipy.stats import fisher_exact

    table = [np.bincount(answers.wrong[each], minlength=2) for each in (rows, others)]
    p = float(fisher_exact(table).pvalue) if others.any() else None
    values = scores(answers.of(rows))
    return Subgroup(int(rows.sum()), values["auroc"], values["f1"], values["accuracy"], p)
