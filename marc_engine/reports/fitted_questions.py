"""Finds the questions that a calibrator was fitted on, since its scores on them would flatter it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from marc_engine.errors import MarcError
from marc_engine.panel.calibrator import HASH_DIGITS, Calibrator, CalibratorSource
from marc_engine.reports.section import groups, present
from marc_engine.runs.calibration import labels_digest
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores

SEARCHED_HASHES = 500_000
"""Bounds the search among the beginnings of a run, which would be quadratic."""


def fitted_rows(
    calibrator: Calibrator, scores: Scores, given: CalibratorSource | None
) -> NDArray[np.bool_] | None:
    """The rows that hold those questions, or None where that cannot be known.

    `given` is how the user named the calibrator. A file of format 1 usually lies in the run that it was
    fitted on, where its questions can be found too.
    """
    hashes = set(calibrator.scope.questions) if calibrator.scope else _recovered(calibrator, scores)
    if hashes is None and isinstance(given, str | PathLike):
        with suppress(MarcError), Run(Path(given).resolve().parent) as run:
            hashes = _recovered(calibrator, run.scores())
    return None if hashes is None else np.array([each[:HASH_DIGITS] in hashes for each in scores.hash], bool)


def _recovered(calibrator: Calibrator, scores: Scores) -> set[str] | None:
    """Format 1 holds one digest of all its questions. A part of a run with that digest is exactly those."""
    for part in _parts(scores):
        if (
            labels_digest(replace(scores, hash=scores.hash[part], gold=scores.gold[part]))
            == calibrator.labels
        ):
            return {each[:HASH_DIGITS] for each in scores.hash[part & present(scores.gold)]}
    return None


def _parts(scores: Scores) -> Iterator[NDArray[np.bool_]]:
    """What the run may have held when it was calibrated, or what another run of the same files did."""
    assert scores.invocation is not None
    for invocation in np.unique(scores.invocation)[::-1]:
        yield scores.invocation <= invocation
    rows, files = np.arange(len(scores)), groups(scores.file).values()
    for each in files if len(files) > 1 else ():
        yield np.isin(rows, each)
        yield rows <= each[-1]
    for end in rows[::-1][: SEARCHED_HASHES // max(len(rows), 1)]:
        yield rows < end
