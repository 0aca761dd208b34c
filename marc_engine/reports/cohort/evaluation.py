"""Everything that a report says about a cohort (section 4 of HetMedAgent, and appendices J, L and M)."""

from collections import Counter
from dataclasses import MISSING, dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from marc_engine.cases import Routing, ablations
from marc_engine.cases.calibration import Setup
from marc_engine.cases.equations import Threshold
from marc_engine.metrics.bootstrap import Difference
from marc_engine.reports.cohort import routing
from marc_engine.reports.cohort.cohort import Answers, Cohort
from marc_engine.reports.cohort.scores import TESTED, TaskScores, card, changes, scores
from marc_engine.reports.cohort.subgroups import Subgroup, subgroups
from marc_engine.reports.scorecard import Method

PAPER_SHARE = 114 / 613
"""What the paper's fixed threshold escalated."""
FULL = "all findings"


@dataclass(frozen=True)
class Variant:
    n: int
    scores: dict[str, float | None]
    changes: dict[str, Difference]
    """Against the table's reference; empty for the reference itself."""


@dataclass(frozen=True)
class TaskReport:
    card: TaskScores
    by_modality: dict[str, Variant]
    """Against the language model alone."""
    by_annotation: dict[str, Variant]
    """Against the weights as computed."""
    subgroups: dict[str, Subgroup]


@dataclass(frozen=True)
class Evaluation:
    n: int
    unlabelled: int
    left_out: int
    setup: Setup
    method: Method
    tasks: dict[str, TaskReport]
    reasons: dict[str, int]
    """How many cases each reason escalated. A case may have several."""
    escalation: dict[str, routing.Split]
    """As the cases were routed, and the forced escalations alone."""
    threshold: float | None
    threshold_source: str
    by_uncertainty: dict[str, routing.Split]
    """Routing by the threshold alone, as if nothing forced an escalation."""
    by_parts: dict[str, routing.Split]
    by_decision: dict[str, routing.Split]
    """Routing by the decisions' own probabilities, at the share of the fixed threshold."""
    uncertainty_p: float | None
    """Mann-Whitney, one-sided: that a case with a wrong decision has the higher uncertainty."""


def evaluate(cohort: Cohort, method: Method | None = None, threshold: float | None = None) -> Evaluation:
    method, values = method or Method(), routing.uncertainty(cohort)
    threshold, source = _threshold(cohort, Routing(threshold).threshold)
    by_uncertainty, by_parts = {}, {}
    if threshold is not None:
        by_parts = routing.by_parts(cohort, threshold)
        by_uncertainty = {
            "fixed": routing.fixed(cohort, values, threshold),
            "adaptive": routing.adaptive(cohort, values, Threshold(threshold, threshold), method.seed),
            "adaptive, no ceiling": routing.adaptive(cohort, values, Threshold(threshold, 1), method.seed),
        }
    names = dict.fromkeys(name for each in cohort.outcomes for name in each.ablations)
    variants = {name: cohort.variant(name) for name in names}
    measured = ~np.isnan(values)
    return Evaluation(
        n=len(cohort.cases),
        unlabelled=cohort.unlabelled,
        left_out=cohort.left_out,
        setup=cohort.setup,
        method=method,
        tasks={
            task: _task(cohort, task, {name: v[task] for name, v in variants.items() if task in v}, method)
            for task in cohort.answers
        },
        reasons=dict(
            sorted(Counter(c for o in cohort.outcomes for c in {r.code for r in o.reasons}).items())
        ),
        escalation={
            "as routed": routing.split(cohort, np.array([each.escalated for each in cohort.outcomes])),
            "forced": routing.split(cohort, cohort.forced),
        },
        threshold=threshold,
        threshold_source=source,
        by_uncertainty=by_uncertainty,
        by_parts=by_parts,
        by_decision=routing.by_decision(
            cohort, by_uncertainty["fixed"].share if by_uncertainty else PAPER_SHARE
        ),
        uncertainty_p=routing.mann_whitney(values[measured & cohort.wrong], values[measured & ~cohort.wrong]),
    )


def to_json(value: Any) -> Any:
    """An evaluation, or any part of one, as data for `json.dumps`. Fields at their defaults are left out."""
    if is_dataclass(value):
        given = ((each, getattr(value, each.name)) for each in fields(value) if each.repr)
        value = {each.name: held for each, held in given if each.default is MISSING or held != each.default}
    return {name: to_json(each) for name, each in value.items()} if isinstance(value, dict) else value


def _threshold(cohort: Cohort, given: float | None) -> tuple[float | None, str]:
    if given is not None:
        return given, "as given"
    if used := [
        each.threshold for each in cohort.outcomes if each.threshold is not None and each.error_chance is None
    ]:
        return float(np.median(used)), "the median of those that the cases were held to"
    source = f"the one that escalates {PAPER_SHARE:.1%} of these cases, as the paper's did of its own"
    return routing.escalating(routing.uncertainty(cohort), PAPER_SHARE), source


def _task(cohort: Cohort, task: str, variants: dict[str, Answers], method: Method) -> TaskReport:
    def against(reference: str, rows: dict[str, Answers]) -> dict[str, Variant]:
        return {
            name: Variant(
                int(each.labelled.sum()),
                {score: value for score, value in scores(each).items() if score in TESTED},
                {} if name == reference else changes(each, rows[reference], method),
            )
            for name, each in rows.items()
        }

    by_modality, by_annotation, full = {}, {}, cohort.uncalibrated[task]
    if ablations.ALONE in variants:
        partial = {name: variants[name] for name in sorted(variants) if name.startswith(ablations.ONLY)}
        by_modality = against(
            ablations.ALONE, {ablations.ALONE: variants[ablations.ALONE], **partial, FULL: full}
        )
        others = {name: variants[name] for name in (ablations.UNANNOTATED, ablations.INVERSE)}
        by_annotation = against("weighted", {"weighted": full, **others})
    decided = cohort.answers[task]
    return TaskReport(card(decided, method), by_modality, by_annotation, subgroups(cohort, decided))
