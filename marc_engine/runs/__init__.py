"""Stored results, the sweeps that make them, and their reports."""

from marc_engine.llm.factory import Model
from marc_engine.runs.counts import InputCounts
from marc_engine.runs.database import is_run
from marc_engine.runs.estimation import Estimate, estimate
from marc_engine.runs.exports import export
from marc_engine.runs.progress import Tally, Watcher
from marc_engine.runs.reader import Result, Run
from marc_engine.runs.selection import Selection
from marc_engine.runs.sweeping import sweep

__all__ = [
    "Estimate",
    "InputCounts",
    "Model",
    "Result",
    "Run",
    "Selection",
    "Tally",
    "Watcher",
    "estimate",
    "export",
    "is_run",
    "sweep",
]
