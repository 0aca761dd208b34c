"""The labelled cases of a store: their evaluation, and the calibration that is fitted on them."""

from marc_engine.reports.cohort.cohort import Cohort
from marc_engine.reports.cohort.evaluation import Evaluation, evaluate, to_json
from marc_engine.reports.cohort.fitting import fit

__all__ = ["Cohort", "Evaluation", "evaluate", "fit", "to_json"]
