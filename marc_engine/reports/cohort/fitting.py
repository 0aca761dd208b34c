"""Fits appendix C's mu and alpha, and the threshold, on a labelled cohort."""

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.cases import Calibration, Outcome
from marc_engine.cases.calibration import Population
from marc_engine.cases.equations import Uncertainty, adjusted, conflicts, unit
from marc_engine.cases.evidence import Embedder, load_embedder
from marc_engine.errors import InputError
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, check_rates
from marc_engine.reports.cohort.cohort import Cohort, Column, Mask

ALPHAS = (0.0, -0.25, 0.25, -0.5, 0.5, -0.75, 0.75, -0.9, 1.0)
"""A tie goes to the earlier. At -1, a finding that lies along mu would have no direction left."""
TUNING_SHARE = 3
"""One patient in this many tunes alpha, and takes no part in the threshold."""
DEFAULT_RISK = 0.1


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
    rows = _one_a_patient(cohort, seed)
    outcomes, wrong = [cohort.outcomes[row] for row in rows], cohort.wrong[rows]
    free = ~cohort.forced[rows] & np.array([each.uncertainty.total is not None for each in outcomes])
    if not free.any():
        raise InputError(
            "every case of this cohort goes to a clinician whatever the threshold, so there is none to fit; "
            "`marc report` counts the reasons"
        )

    texts = sorted({finding.text for each in outcomes for finding in each.findings})
    encoder = embedder or load_embedder(cohort.setup["embedder"] or "")
    vectors = dict(zip(texts, unit(encoder.embed(texts)), strict=True)) if texts else {}
    embeddings = [np.array([vectors[finding.text] for finding in each.findings]) for each in outcomes]
    mu = unit(sum(each.sum(0) for each in embeddings)) if texts else np.empty(0)

    def totals(chosen: Mask, alpha: float) -> Column:
        return np.array([_total(outcomes[row], embeddings[row], mu, alpha) for row in np.flatnonzero(chosen)])

    alpha = 0.0
    if any(len(each) > 1 for each in embeddings):
        tuning = free & (np.arange(len(rows)) % TUNING_SHARE == 0)
        if tuning.any():
            alpha = max(ALPHAS, key=lambda alpha: metrics.auroc(totals(tuning, alpha), wrong[tuning]) or 0)
        free &= ~tuning
    values = totals(free, alpha)
    try:
        least = metrics.risk_threshold(1 - values, ~wrong[free], risk, probability)
    except InputError as error:
        raise InputError(
            f"{free.sum():,} of the {len(rows):,} patients can fit a threshold: {error}"
        ) from None
    threshold = None if least is None else float(values[1 - values >= least].max())
    used = [(cohort.cases[row], cohort.outcomes[row]) for row in rows[free]]
    asked = {d.task.question for case, each in used for d in each.decisions if d.task.name in case.labels}
    parts = tuple(sorted({each.uncertainty.parts for _, each in used}))
    fitted = alpha, tuple(mu.tolist()), Population.of(used)
    return Calibration(cohort.setup, threshold, risk, probability, tuple(sorted(asked)), parts, *fitted)


def _one_a_patient(cohort: Cohort, seed: int) -> NDArray[np.intp]:
    """In a random order."""
    order = np.random.default_rng(seed % 2**64).permutation(len(cohort.cases)).tolist()
    return np.array([*{cohort.cases[row].patient or row: row for row in order}.values()])


def _total(outcome: Outcome, embeddings: Column, mu: Column, alpha: float) -> float | None:
    """The uncertainty that the case would have had with this alpha."""
    deltas = conflicts(adjusted(embeddings, mu, alpha)) if len(embeddings) > 1 else []
    return Uncertainty.of(
        (each.confidence for each in outcome.findings), deltas, outcome.uncertainty.coherence
    ).total
