"""How many of some labelled files' questions to answer for a calibrator.

The number is fixed before any is answered. Stopping once the outcomes look good would void the guarantee.
"""

from collections import Counter
from dataclasses import replace
from math import ceil

from marc_engine.errors import InputError
from marc_engine.metrics.deferral import DEFAULT_PROBABILITY, labels_for_power
from marc_engine.panel import Settings
from marc_engine.questions import Question
from marc_engine.runs.calibration import FIT_LABELS, MAX_LABELS, plan, require_random_sample
from marc_engine.runs.registration import is_curated
from marc_engine.runs.selection import Selection

PASSING = 0.25
"""The test of a risk is given the power to pass this share of the questions."""


def calibration_sample(
    selection: Selection,
    settings: Settings,
    models: int = 1,
    *,
    method: str | None = None,
    risk: float | None = None,
    coverage: float | None = None,
    probability: float = DEFAULT_PROBABILITY,
) -> Selection:
    """The selection with a `sample`, unless it has one. What `calibrate` is sure to refuse is refused now.

    Args:
        selection: The labelled files.
        settings: The panel's.
        models: How many the panel has.
        method: As in `calibrate`, and so are `risk`, `coverage` and `probability`.
    """
    name = ", ".join(selection.names)
    subjects = {each.casefold() for each in selection.subjects}
    counts = Counter(
        (each.kind, each.gold is not None)
        for file in selection.files
        for each in selection.read(file)
        if isinstance(each, Question) and (not subjects or (each.subject or "").casefold() in subjects)
    )
    labelled = Counter({kind: count for (kind, has_gold), count in counts.items() if has_gold})
    _, least = plan(name, models, settings.rule, labelled, method, risk, coverage, probability)
    if not counts:  # The sweep says why, before it loads a model.
        return replace(selection, sample=least)
    if (labels := min(labelled.total(), selection.sample or MAX_LABELS)) < least:
        raise InputError(
            f"too few labels: {labels:,} labelled questions are selected from {name}, "
            f"and this needs at least {least:,}"
        )
    wanted = FIT_LABELS
    if risk is not None or coverage is not None:
        require_random_sample(name, any(map(is_curated, selection.files)))
        wanted += max(FIT_LABELS, ceil(labels_for_power(risk, probability) / PASSING) if risk else 0)
    wanted = min(max(wanted, least), labels)
    return replace(selection, sample=selection.sample or ceil(wanted * counts.total() / labelled.total()))
