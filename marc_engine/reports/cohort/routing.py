"""How well escalation picks out the wrong decisions: AIR (Eq. 13), and its ablations (Table 19)."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from marc_engine.cases.calibration import error_log_odds
from marc_engine.cases.equations import PARTS, Threshold, composite
from marc_engine.reports.cohort.cohort import Answers, Cohort, Column, Mask
from marc_engine.reports.cohort.scores import scores


@dataclass(frozen=True)
class Ratio:
    f1_autonomous: float | None
    f1_escalated: float | None
    air: float | None


@dataclass(frozen=True)
class Split:
    """One way to divide the cohort between the model and a clinician."""

    escalated: int
    share: float
    threshold: float | None
    """Where it ended, if it learns."""
    tasks: dict[str, Ratio]
    air: float | None
    """The mean over the tasks, if each has one."""
    p: float | None
    """Mann-Whitney, one-sided: that a case which is not escalated has more of its decisions right."""


def ratio(answers: Answers, escalated: Mask) -> Ratio:
    """Eq. 13."""
    autonomous, intervention = (scores(answers.of(rows))["f1"] for rows in (~escalated, escalated))
    air = autonomous / intervention if autonomous is not None and intervention else None
    return Ratio(autonomous, intervention, air)


def split(cohort: Cohort, escalated: Mask, threshold: float | None = None) -> Split:
    tasks = {task: ratio(answers, escalated) for task, answers in cohort.answers.items()}
    airs = [each.air for each in tasks.values()]
    columns = cohort.answers.values()
    right = 1 - np.sum([each.wrong for each in columns], 0) / np.sum([each.labelled for each in columns], 0)
    p = mann_whitney(right[~escalated], right[escalated])
    mean = None if None in airs else composite(airs)
    return Split(int(escalated.sum()), float(escalated.mean()), threshold, tasks, mean, p)


def mann_whitney(higher: Column, lower: Column) -> float | None:
    from scipy.stats import mannwhitneyu

    if not (len(higher) and len(lower) and np.ptp(np.r_[higher, lower])):
        return None
    return float(mannwhitneyu(higher, lower, alternative="greater").pvalue)


def uncertainty(cohort: Cohort, parts: Collection[str] = PARTS) -> Column:
    """Eq. 10 over `parts`. NaN for a case that has none of them, which is then always escalated."""
    return np.array(
        [composite(getattr(each.uncertainty, p) for p in parts) for each in cohort.outcomes], float
    )


def by_decision(cohort: Cohort, share: float) -> dict[str, Split]:
    """By the margins, and by a calibration's chance of an error. The paper's uncertainty is the baseline."""
    odds = np.array([error_log_odds(each.decisions) for each in cohort.outcomes], float)
    columns = {
        "margin": 1 / (1 + np.exp(-odds)),
        "chance of an error": np.array([each.error_chance for each in cohort.outcomes], float),
    }
    return {
        name: fixed(cohort, values, threshold)
        for name, values in columns.items()
        if (threshold := escalating(values, share)) is not None
    }


def escalating(values: Column, share: float) -> float | None:
    """The threshold that puts this share of the measured cases over it. It uses no label."""
    measured = values[~np.isnan(values)]
    return float(np.quantile(measured, 1 - share)) if len(measured) else None


def fixed(cohort: Cohort, values: Column, threshold: float) -> Split:
    return split(cohort, ~(values <= threshold), threshold)


def adaptive(cohort: Cohort, values: Column, threshold: Threshold, seed: int) -> Split:
    """The cases come in a random order, and the labels stand in for the review of each escalated one."""
    escalated = np.zeros(len(values), bool)
    for row in np.random.default_rng(seed).permutation(len(values)):
        if not values[row] <= threshold.value:
            escalated[row] = True
            threshold = threshold.after(bool(cohort.wrong[row]), bool(values[row] > threshold.value))
    return split(cohort, escalated, threshold.value)


def by_parts(cohort: Cohort, threshold: float) -> dict[str, Split]:
    """The parts differ in scale, so each variant's threshold escalates the share that the whole does."""
    present = [part for part in PARTS if any(part in each.uncertainty.parts for each in cohort.outcomes)]
    if len(present) < 2:
        return {}
    variants = {f"without {part}": [each for each in present if each != part] for part in present}
    if len(present) > 2:
        variants |= {f"{part} only": [part] for part in present}
    whole = uncertainty(cohort)
    share = float((whole[~np.isnan(whole)] > threshold).mean())
    splits = {"every part": fixed(cohort, whole, threshold)}
    for name, parts in variants.items():
        values = uncertainty(cohort, parts)
        if (matched := escalating(values, share)) is not None:
            splits[name] = fixed(cohort, values, matched)
    return splits
