"""Reading a run, also while it is being written."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from marc_engine.errors import InputError
from marc_engine.panel.scoring import Scoring, conclude, scored
from marc_engine.panel.verdict import Verdict
from marc_engine.panel_settings import FITTED_FOR, RESCORED
from marc_engine.questions import Question
from marc_engine.questions.kinds import Accepted, is_right
from marc_engine.runs import database
from marc_engine.runs.config import FIRST_THRESHOLD
from marc_engine.runs.counts import InputCounts
from marc_engine.runs.grades import Grades, judge_of, with_grades
from marc_engine.runs.rows import (
    GRADES,
    QUESTION,
    VerdictRow,
    conclusion,
    unpack,
    unpack_grades,
    unpack_question,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from marc_engine.runs.scores import Scores

FINISHED = "questions JOIN scores USING (key) JOIN files ON files.key = file"
INPUT_ORDER = "ORDER BY file, position"


@dataclass(frozen=True)
class Result:
    """A finished question. It has either a verdict or an error."""

    question: Question
    file: str
    verdict: Verdict | None
    error: str | None
    grades: Grades | None = None
    """Of the panel's short texts that match no accepted text."""

    @property
    def accepted(self) -> Accepted:
        """The question's right answers, with those that the judge accepted."""
        return with_grades(self.question.accepted, self.grades)

    @property
    def correct(self) -> bool | None:
        """None for a question with no gold answer."""
        return is_right(self.verdict.answer if self.verdict else None, self.accepted)

    @property
    def judge(self) -> str | None:
        """The model that decided `correct`, if one did."""
        return judge_of(self.verdict.answer if self.verdict else None, self.grades)


class Run:
    """A stored run as it was when opened. Reading needs no model and changes nothing.

    Args:
        path: The run's folder.
        **scoring: Any of `Scoring`'s `formula`, `threshold`, `rule` and `calibrator`. They score the stored
            evidence anew, in all that is read. Another formula or rule sets the run's own calibrator aside,
            since it was not fitted for them.
    """

    def __init__(self, path: str | PathLike[str], **scoring: Any) -> None:
        self.path = Path(path)
        with database.explained(self.path, "read"):
            self._db = database.read(self.path)
            self.recipe: dict[str, Any] = database.fact(self._db, "recipe")
            """The run config: the model, its revision and precision, and the panel's settings."""
            began_with_first_defaults = database.began_in_format_2(self._db)
            registration = database.fact(self._db, "enrolment")
        self.curated: bool = registration["curated"]
        """Whether a file was chosen for disagreement."""
        self.input_counts = InputCounts.of(registration)
        """The rows that were skipped, and the repeats among the questions."""
        stored = {name: self.recipe[name] for name in RESCORED}
        given = {name: value for name, value in scoring.items() if value is not None}
        self._stored = Scoring(**stored)
        is_other = any(
            given.get(name, stored[name]) != stored[name] for name in RESCORED if name in FITTED_FOR
        )
        if "calibrator" in given or (is_other and self._stored.calibrator):
            stored |= {"calibrator": None, "threshold": None}
        if is_other and began_with_first_defaults and self._stored.threshold == FIRST_THRESHOLD:
            stored |= {"threshold": None}  # Nobody chose it, so no new verdict passes by it.
        self.scoring = Scoring(**stored | given)
        if self.scoring.calibrator:
            self.scoring.calibrator.require_model(self.recipe)
            self.scoring.calibrator.require_settings(self.settings)

    @property
    def settings(self) -> dict[str, Any]:
        """The run config, with the formula and the rule by which the run is now read."""
        return self.recipe | {"formula": self.scoring.formula, "rule": self.scoring.rule}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        """The number of finished questions."""
        return self._one("SELECT count(*) FROM scores")

    @property
    def pending(self) -> int:
        """The number of questions that are still to be answered."""
        return self._one("SELECT count(*) FROM questions") - len(self)

    @property
    def invocations(self) -> list[dict[str, Any]]:
        """For each start or resumption: when it was, our version, the files, and the engines' settings."""
        return [json.loads(facts) for (facts,) in self._query("SELECT facts FROM sittings ORDER BY key")]

    def scores(self) -> Scores:
        """Every finished question's scores. No reply is decompressed."""
        from marc_engine.runs.scores import COLUMNS, to_columns

        rows = self._query(f"SELECT {', '.join(COLUMNS)} FROM {FINISHED} {INPUT_ORDER}")
        if self.scoring == self._stored:
            return to_columns(rows)

        def rescored(row: Sequence[Any], result: Result) -> list[Any]:
            changed = {} if result.verdict is None else conclusion(result.verdict)
            return [changed.get(name, value) for name, value in zip(COLUMNS, row, strict=True)]

        return to_columns(map(rescored, rows, self.results(replies=False), strict=False))

    def results(self, *, replies: bool = True) -> Iterator[Result]:
        """Streams the finished questions in input order. Without `replies`, specialists have no text."""
        return self._results(INPUT_ORDER, (), replies)

    def to_pandas(self, *, replies: bool = True) -> DataFrame:
        """A row for each finished question, with the columns of an export to Parquet."""
        from marc_engine.runs.exports import to_frame

        return to_frame(self.results(replies=replies))

    def result(self, id: str) -> Result:
        """One question's whole record."""
        for found in self._results("WHERE id = ?", (id,), replies=True):
            return found
        raise InputError(f"{self.path} has no finished question with the id {id!r}")

    def _results(self, clause: str, values: Sequence[object], replies: bool) -> Iterator[Result]:
        with database.explained(self.path, "read"):
            for result in select_results(self._db, clause, values, replies, self._stored.threshold):
                if result.verdict is None or self.scoring == self._stored:
                    yield result
                else:
                    yield replace(result, verdict=self._rescored(result.verdict))

    def _rescored(self, verdict: Verdict) -> Verdict:
        """From the specialists' stored numbers, which need none of their text."""
        now, then = self.scoring, self._stored
        if (now.formula, now.rule, now.calibrator) == (then.formula, then.rule, then.calibrator):
            return now.decide(verdict)
        panel = [scored(each, now.formula) for each in verdict.specialists]
        return conclude(panel, verdict, verdict.mode, now)

    def _query(self, sql: str) -> Iterator[Any]:
        with database.explained(self.path, "read"):
            yield from self._db.execute(sql)

    def _one(self, sql: str) -> Any:
        return next(self._query(sql))[0]


def select_results(
    db: sqlite3.Connection, clause: str, values: Sequence[object], replies: bool, threshold: float | None
) -> Iterator[Result]:
    texts = "(SELECT texts FROM replies WHERE replies.key = scores.key)" if replies else "NULL"
    columns = ", ".join([QUESTION, "name", *VerdictRow._fields[:-2], texts, GRADES])
    image = partial(database.image, db)
    for id, body, gold, accepted, subject, file, *stored in db.execute(
        f"SELECT {columns} FROM {FINISHED} {clause}", values
    ):
        row = VerdictRow(*stored)
        question = unpack_question(id, body, gold, accepted, subject, image=image)
        try:
            verdict = unpack(row, question, threshold)
        except zlib.error as error:
            raise sqlite3.DatabaseError(f"the replies to question {id} are damaged") from error
        yield Result(question, file, verdict, row.error, unpack_grades(row.grades))
