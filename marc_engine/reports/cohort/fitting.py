"""Fits appendix C's mu and alpha, each task's probability and the threshold, on a labelled cohort."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.cases import Calibration, Case, Outcome
from marc_engine.cases.calibration import Curves, Population, error_log_odds
from marc_engine.cases.equations import PARTS, Uncertainty, adjusted, conflicts, unit
from marc_engine.cases.evidence import Embedder, load_embedder
from marc_engine.defaults import DEFAULT_MARGIN
from marc_engine.errors import InputError
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, check_rates, labels_needed
from marc_engine.metrics.scaling import MIN_ROWS, logistic_curve
from marc_engine.reports.cohort.cohort import Cohort, Column

ALPHAS = (0.0, -0.25, 0.25, -0.5, 0.5, -0.75, 0.75, -0.9, 1.0)
"""A tie goes to the earlier. At -1, a finding that lies along mu would have no direction left."""
TUNING_SHARE = 3
"""One patient in this many fits alpha and the curves, and takes no part in the threshold's test."""
DEFAULT_RISK = 0.1

Labelled = Sequence[tuple[Case, Outcome]]


def fit(
    cohort: Cohort,
    risk: float = DEFAULT_RISK,
    probability: float = DEFAULT_PROBABILITY,
    seed: int = 0,
    embedder: Embedder | None = None,
) -> Calibration:
    """The threshold is fitted on the cases that it would decide: those that nothing else escalates.

    Each patient gives one case, since the guarantee needs independent ones.
    """
    check_rates(risk=risk, probability=probability)
    patients = [(cohort.cases[row], cohort.outcomes[row]) for row in _one_a_patient(cohort, seed)]
    tuning, tested = (
        [
            pair
            for row, pair in enumerate(patients)
            if (row % TUNING_SHARE == 0) == tunes and _is_free(pair[1])
        ]
        for tunes in (True, False)
    )
    if len(tested) < (needed := labels_needed(risk, probability)):
        raise InputError(
            f"too few labels: {len(tested):,} of the {len(patients):,} patients can test a threshold, "
            f"and this risk needs at least {needed:,}. A third fit the curves, and a case that goes to a "
            "clinician whatever the threshold does not count: `marc report` gives the reasons"
        )

    curves = Curves(_task_curves(tuning))
    wrong = _wrong(tuning, curves)
    vectors = _vectors(cohort, embedder)
    mu = unit(sum(vectors[f.text] for _, each in patients for f in each.findings)) if vectors else np.empty(0)

    def moved(pairs: Labelled, alpha: float) -> list[tuple[Case, Outcome]]:
        return [(case, _with_alpha(outcome, vectors, mu, alpha)) for case, outcome in pairs]

    def ranking(alpha: float) -> float:
        totals = [each.uncertainty.total or 0 for _, each in moved(tuning, alpha)]
        return metrics.auroc(totals, wrong) or 0

    alpha = max(ALPHAS, key=ranking) if tuning and vectors else 0.0
    tuning, tested = moved(tuning, alpha), moved(tested, alpha)
    curves = _with_parts(curves, [each for _, each in tuning], wrong)
    threshold = _threshold(_chances(tested, curves), _chances(tuning, curves), risk, probability)

    asked = {d.task.question for case, each in tested for d in each.decisions if d.task.name in case.labels}
    parts = tuple(sorted({each.uncertainty.parts for _, each in tested}))
    fitted = alpha, tuple(mu.tolist()), Population.of(tested), curves
    return Calibration(cohort.setup, threshold, risk, probability, tuple(sorted(asked)), parts, *fitted)


def _one_a_patient(cohort: Cohort, seed: int) -> list[int]:
    """In a random order."""
    order = np.random.default_rng(seed % 2**64).permutation(len(cohort.cases)).tolist()
    return [*{cohort.cases[row].patient or row: row for row in order}.values()]


def _is_free(outcome: Outcome) -> bool:
    """Of every forced escalation but `borderline`, which depends on the curves."""
    reasons = tuple(each for each in outcome.reasons if each.code != "borderline")
    return not replace(outcome, reasons=reasons).forced


def _task_curves(pairs: Labelled) -> dict[str, tuple[float, float]]:
    rows: dict[str, list[tuple[float | None, bool]]] = {}
    for case, outcome in pairs:
        for each in outcome.decisions:
            if each.task.name in case.labels:
                rows.setdefault(each.task.question, []).append(
                    (each.uncalibrated, case.labels[each.task.name])
                )
    columns = {question: np.array(found, float).T for question, found in rows.items()}
    return {
        question: logistic_curve(raw, label == 1)
        for question, (raw, label) in columns.items()
        if len(label) >= MIN_ROWS and np.ptp(label)
    }


def _wrong(pairs: Labelled, curves: Curves) -> NDArray[np.bool_]:
    """By the calibrated decisions, which are those that the guarantee is about."""
    if not pairs:
        return np.empty(0, bool)
    return Cohort([case for case, _ in pairs], [curves.applied(each) for _, each in pairs], {}).wrong


def _vectors(cohort: Cohort, embedder: Embedder | None) -> dict[str, Column]:
    """Each finding's embedding, if any case has two to compare."""
    if all(each.uncertainty.conflict is None for each in cohort.outcomes):
        return {}
    texts = sorted({finding.text for each in cohort.outcomes for finding in each.findings})
    encoder = embedder or load_embedder(cohort.setup["embedder"] or "")
    return dict(zip(texts, unit(encoder.embed(texts)), strict=True))


def _with_alpha(outcome: Outcome, vectors: dict[str, Column], mu: Column, alpha: float) -> Outcome:
    """With the uncertainty that the case would have had."""
    if outcome.uncertainty.conflict is None:
        return outcome
    deltas = conflicts(adjusted([vectors[each.text] for each in outcome.findings], mu, alpha))
    confidences = (each.confidence for each in outcome.findings)
    return replace(outcome, uncertainty=Uncertainty.of(confidences, deltas, outcome.uncertainty.coherence))


def _with_parts(curves: Curves, outcomes: Sequence[Outcome], wrong: NDArray[np.bool_]) -> Curves:
    """A logistic regression of the errors on the uncertainty's parts, with the margins as its offset.

    No part may make an error less likely. A ridge penalty keeps the few errors of a small cohort from
    outweighing the margins.
    """
    from scipy.optimize import minimize

    offset = np.array([error_log_odds(curves.applied(each).decisions) for each in outcomes], float)
    values = {name: np.array([getattr(each.uncertainty, name) for each in outcomes], float) for name in PARTS}
    scales = {
        name: (float(known.mean()), float(known.std()))
        for name, column in values.items()
        if len(known := column[~np.isnan(column)]) >= MIN_ROWS and np.ptp(known) > 1e-6
    }
    standard = (np.nan_to_num((values[name] - mean) / sd) for name, (mean, sd) in scales.items())
    design = np.column_stack([np.ones(len(outcomes)), *standard])

    def loss(weights: Column) -> float:
        odds = offset + design @ weights
        return float((np.logaddexp(0, odds) - wrong * odds).sum() + weights @ weights / 2)

    bounds = [(None, None), *[(0, None)] * len(scales)]
    intercept, *weights = minimize(loss, np.zeros(len(bounds)), bounds=bounds).x.tolist()
    parts = {name: (w / sd, mean) for w, (name, (mean, sd)) in zip(weights, scales.items(), strict=True)}
    return replace(curves, intercept=intercept, parts=parts)


def _chances(pairs: Labelled, curves: Curves) -> tuple[Column, NDArray[np.bool_]]:
    """For each case that is not borderline, its chance of an error, and whether it has one."""
    outcomes = [curves.applied(each) for _, each in pairs]
    kept = np.array([not any(d.is_borderline(DEFAULT_MARGIN) for d in o.decisions) for o in outcomes], bool)
    return np.array([each.error_chance for each in outcomes], float)[kept], _wrong(pairs, curves)[kept]


def _threshold(
    tested: tuple[Column, NDArray[np.bool_]],
    tuning: tuple[Column, NDArray[np.bool_]],
    risk: float,
    probability: float,
) -> float | None:
    """The tuning patients choose the candidates, and the others test them."""
    (chances, wrong), pilot = tested, (1 - tuning[0], ~tuning[1])
    if len(chances) < labels_needed(risk, probability) or not len(pilot[0]):
        return None
    least = metrics.risk_threshold(1 - chances, ~wrong, risk, probability, pilot=pilot)
    return None if least is None else float(chances[1 - chances >= least].max())
