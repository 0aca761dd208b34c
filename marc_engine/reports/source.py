"""What a report reads: a run, or anyone's table of answers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.panel.calibrator import CalibratorSource
from marc_engine.panel.verdict import Specialist
from marc_engine.reports.answer_table import read_answers
from marc_engine.runs.calibration import labels_digest
from marc_engine.runs.reader import Run
from marc_engine.runs.scores import Scores


@dataclass(frozen=True)
class QuestionRecord:
    """What a reader can open for one question. A table may hold none of it."""

    question: str | None
    options: tuple[str, ...] = ()
    specialists: tuple[Specialist, ...] = ()


@dataclass(frozen=True)
class AnswerSource:
    path: str
    scores: Scores
    evidence: Callable[[int], QuestionRecord]
    """By row of `scores`, for as long as the source is open."""
    run_config: dict[str, str] | None = None
    """A run's model, mode, formula and rule, and whether its confidence is calibrated. None for a table."""
    pending: int = 0
    chance_assumed: bool = False
    """The number of options is not known, so chance is that of guessing among the gold labels seen."""


@contextmanager
def open_source(
    path: str | PathLike[str],
    *,
    formula: str | None = None,
    rule: str | None = None,
    calibrator: CalibratorSource | None = None,
    n_options: int | None = None,
) -> Iterator[AnswerSource]:
    """Opens a run or a table of answers for `Report.of`.

    Args:
        path: A run's folder, or a table with the columns gold, answer and confidence.
        formula: Scores a run's stored replies with this formula for the S-score.
        rule: Scores them with this fusion rule.
        calibrator: Scores them with this calibrator, or with the one in this file.
        n_options: The number of options, for a table that does not give it.
    """
    if not Path(path).is_dir():
        for flag, value in {"formula": formula, "rule": rule, "calibrator": calibrator}.items():
            if value is not None:
                raise InputError(f"{path} is a table, and only a run holds the evidence that --{flag} needs")
        table = read_answers(fspath(path), n_options)

        def cells(row: int) -> QuestionRecord:
            return QuestionRecord(table.questions[row], table.options[row], table.specialists(row))

        yield AnswerSource(fspath(path), table.scores, cells, chance_assumed=table.chance_assumed)
        return
    with Run(path, formula=formula, rule=rule, calibrator=calibrator) as run:
        scores, fitted = run.scores(), run.scoring.calibrator
        if calibrator is not None and fitted and fitted.labels == labels_digest(scores):
            raise InputError(
                f"the calibrator was fitted on the questions of {path}, so its scores there flatter it: "
                "`marc calibrate` prints cross-validated ones"
            )

        def stored(row: int) -> QuestionRecord:
            result = run.result(scores.id[row])
            specialists = result.verdict.specialists if result.verdict else ()
            return QuestionRecord(result.question.question, result.question.options, specialists)

        run_config: dict[str, str] = {
            name: run.recipe[name] for name in ("model", "mode") if name in run.recipe
        }
        if run_config.get("mode") in ("full", "auto"):
            run_config["formula"] = run.scoring.formula
        run_config |= {"rule": run.scoring.rule, "confidence": "calibrated" if fitted else "uncalibrated"}
        yield AnswerSource(fspath(path), scores, stored, run_config, run.pending)
