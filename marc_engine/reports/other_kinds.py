"""A table's rows of any kind but `choice`, as questions again, so that the one grader scores them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from marc_engine.questions import Question
from marc_engine.questions.forms import read_quantity
from marc_engine.runs.grades import Grades
from marc_engine.tables import cells
from marc_engine.tables.writer import unmarked

COLUMNS = ("kind", "gold", "options", "unit", "limits", "tolerance", "accepted_answers", "judge", "grades")


def written(cell: object) -> str | None:
    """Without the mark that an export to CSV sets before a minus sign."""
    return unmarked(cells.text(cell) or "") or None


def question_of(row: Mapping[str, Any]) -> Question:
    """From the cells of `COLUMNS`. It has all that grading takes, and no text of its own."""
    kind, text, tolerance = str(cells.text(row["kind"])), written(row["gold"]), cells.text(row["tolerance"])
    limits: Any = tuple(map(float, cells.texts(row["limits"]))) or None
    unit = written(row["unit"])
    question = Question(
        "",
        "?",
        cells.texts(row["options"]),
        None,
        None,
        kind,
        unit,
        limits,
        float(tolerance) if tolerance else None,
    )
    if text is None:
        return question
    if kind == "text":
        return replace(question, gold=cells.texts(row["accepted_answers"]) or (text,))
    if (gold := question.canonical(text)) is None:
        raise ValueError(f"gold {text!r:.60} is no answer of the kind {kind}")
    if quantity := kind == "number" and read_quantity(gold):
        return replace(question, gold=quantity[0], unit=unit or quantity[1])
    return replace(question, gold=tuple(gold))


def grades_of(row: Mapping[str, Any], question: Question) -> Grades | None:
    """An export names the judge only where it graded the verdict."""
    answers = cells.nested(row["grades"])
    if not (isinstance(answers, dict) and question.kind == "text" and question.gold):
        return None
    return Grades(written(row["judge"]) or "a model", {text: each is True for text, each in answers.items()})
