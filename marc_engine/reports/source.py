"""What a report reads: a run, or anyone's table of answers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from marc_engine.errors import InputError
from marc_engine.panel import Scoring, Specialist, Verdict
from marc_engine.panel.calibrator import CalibratorSource
from marc_engine.reports.answer_table import read_answers
from marc_engine.reports.exported import exported_verdicts
from marc_engine.reports.fitted_questions import fitted_rows
from marc_engine.runs import InputCounts, Run
from marc_engine.runs.scores import Scores


@dataclass(frozen=True)
class QuestionRecord:
    """What a reader can open for one question. A table may hold none of it."""

    question: str | None
    options: tuple[str, ...] = ()
    specialists: tuple[Specialist, ...] = ()
    verdict: Verdict | None = None

    @classmethod
    def of(cls, question: str | None, verdict: Verdict) -> Self:
        return cls(question, verdict.options, verdict.specialists, verdict)


@dataclass(frozen=True)
class AnswerSource:
    """A run or a table of answers, from `open_source`."""

    path: str
    scores: Scores
    records: Callable[[Sequence[int]], Iterator[QuestionRecord]]
    """For these rows of `scores`, which have an answer. It works for as long as the source is open."""
    input_counts: InputCounts
    has_deferrals: bool = True
    run_config: dict[str, str] | None = None
    """A run's model, mode, formula and rule, and whether its confidence is calibrated. None for a table."""
    scoring: Scoring | None = None
    pending: int = 0
    fitted_on: int | None = 0
    """The questions that `scores` leaves out, since the calibrator was fitted on them. None if unknown."""
    chance_assumed: bool = False
    """The number of options is not known, so chance is that of guessing among the gold labels seen."""
    settings: dict[str, Any] = field(default_factory=dict)
    """A run's whole config, as it is now scored."""


@contextmanager
def open_source(
    path: str | PathLike[str],
    *,
    formula: str | None = None,
    rule: str | None = None,
    calibrator: CalibratorSource | None = None,
    threshold: float | None = None,
    n_options: int | None = None,
) -> Iterator[AnswerSource]:
    """Opens a run or a table of answers for `Report.of`.

    Args:
        path: A run's folder, or a table with the columns gold, answer and confidence.
        formula: Scores a run's stored replies with this formula for the S-score.
        rule: Scores them with this fusion rule.
        calibrator: Scores them with this calibrator, or with the one in this file.
        threshold: Defers them under this confidence.
        n_options: The number of options, for a table that does not give it.
    """
    scoring = {"formula": formula, "rule": rule, "calibrator": calibrator, "threshold": threshold}
    if Path(path).is_dir():
        with Run(path, **scoring) as run:
            yield _of_run(fspath(path), run, calibrator)
        return
    for flag, value in scoring.items():
        if value is not None:
            raise InputError(f"{path} is a table, and only a run holds the evidence that --{flag} needs")
    yield _of_table(fspath(path), n_options)


def _of_table(path: str, n_options: int | None) -> AnswerSource:
    table = read_answers(path, n_options)

    def records(rows: Sequence[int]) -> Iterator[QuestionRecord]:
        verdicts = exported_verdicts(path, rows) if table.is_export else {}
        for row in rows:
            if row in verdicts:
                yield QuestionRecord.of(table.questions[row], verdicts[row])
            else:
                yield QuestionRecord(table.questions[row], table.options[row], table.specialists(row))

    return AnswerSource(
        path,
        table.scores,
        records,
        table.input_counts,
        table.has_deferrals,
        chance_assumed=table.chance_assumed,
    )


def _of_run(path: str, run: Run, given: CalibratorSource | None) -> AnswerSource:
    scores, calibrator = run.scores(), run.scoring.calibrator
    fitted = fitted_rows(calibrator, scores, given) if calibrator else np.zeros(0, bool)
    if fitted is not None and fitted.any():
        scores = _rows(scores, ~fitted)
        if given is not None and not any(scores.gold):
            raise InputError(
                f"the calibrator was fitted on the questions of {path}, so its scores there flatter it: "
                "`marc calibrate` prints cross-validated ones"
            )

    def records(rows: Sequence[int]) -> Iterator[QuestionRecord]:
        for result in map(run.result, scores.id[list(rows)]):
            assert result.verdict
            yield QuestionRecord.of(result.question.question, result.verdict)

    config: dict[str, str] = {name: run.recipe[name] for name in ("model", "mode") if name in run.recipe}
    if config.get("mode") in ("full", "auto"):
        config["formula"] = run.scoring.formula
    config |= {"rule": run.scoring.rule, "confidence": "calibrated" if calibrator else "uncalibrated"}
    return AnswerSource(
        path,
        scores,
        records,
        run.input_counts,
        run_config=config,
        scoring=run.scoring,
        pending=run.pending,
        fitted_on=None if fitted is None else int(fitted.sum()),
        settings=run.settings
        | {"threshold": run.scoring.threshold, "calibrator": calibrator and calibrator.to_json()},
    )


def _rows(columns: Any, kept: NDArray[np.bool_]) -> Any:
    """Of one column, or of each in a dataclass or a dict."""
    if columns is None:
        return None
    if isinstance(columns, dict):
        return {name: _rows(each, kept) for name, each in columns.items()}
    return columns[kept] if isinstance(columns, np.ndarray) else type(columns)(**_rows(vars(columns), kept))
