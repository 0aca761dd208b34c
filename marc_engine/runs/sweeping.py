"""Answers a selection of questions into a run, or resumes doing so."""

from collections.abc import Callable
from os import PathLike

from marc_engine.panel.settings import Settings
from marc_engine.runs.model import Model
from marc_engine.runs.progress import Tally, Watcher
from marc_engine.runs.reader import Result
from marc_engine.runs.selection import Selection


def sweep(
    out: str | PathLike[str],
    selection: Selection,
    model: Model,
    settings: Settings | None = None,
    *,
    workers: int | None = None,
    ray: str | None = None,
    max_hours: float | None = None,
    until: Callable[[Result], bool] | None = None,
    watcher: Watcher | None = None,
) -> Tally:
    """Commits each verdict to the run `out` as it finishes. No model is loaded if there is nothing to do.

    `until` sees the finished questions in input order, those of earlier sittings too, and stops the sweep
    by returning True. What it sees is the same for any batch size; the run may also hold later questions.
    """
    raise NotImplementedError
