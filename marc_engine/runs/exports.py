"""A run's results as JSON Lines, CSV or Parquet, streamed in input order."""

from collections.abc import Iterable
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from marc_engine.errors import needs_extra
from marc_engine.files import replacing
from marc_engine.panel import Configs
from marc_engine.questions.kinds import f1_over_options
from marc_engine.runs.outputs import check_output
from marc_engine.runs.reader import Result, Run
from marc_engine.runs.rows import FAILED
from marc_engine.tables.writer import TableLayout, json_lines, suffix_of, write_table

if TYPE_CHECKING:
    from pandas import DataFrame

CONFIGS = [field.name for field in fields(Configs)]

_TYPES = {
    "id": "string",
    "file": "string",
    "subject": "string",
    "question": "string",
    "options": "json",
    "gold": "string",
    "answer": "string",
    "confidence": "double",
    "deferred": "bool",
    "calibrated": "bool",
    "answer_set": "json",
    "mode": "string",
    "correct": "bool",
    "error": "string",
    **{
        f"{name}_{part}": kind
        for name in CONFIGS
        for part, kind in (("answer", "string"), ("confidence", "double"))
    },
    "configs": "json",
    "specialists": "json",
    "reasons": "json",
    "threshold": "double",
    "kind": "string",
    "unit": "string",
    "limits": "json",
    "tolerance": "double",
    "accepted_answers": "json",
    "n_images": "int64",
    "f1": "double",
    "judge": "string",
    "grades": "json",
}


def export(run: Run, to: str | PathLike[str], *, replies: bool = True) -> None:
    """Writes a run's results. The file appears whole, and replaces only an export.

    Args:
        run: An open run.
        to: A name that ends with `.jsonl`, `.csv` or `.parquet`.
        replies: Whether to include the specialists' text.
    """
    path = Path(to)
    suffix = suffix_of(path)
    check_output(path, ("deferred", "configs", "specialists"), "export")
    with replacing(path) as draft:
        write_table(
            map(_record, run.results(replies=replies)), TableLayout(_TYPES, _flattened), suffix, draft
        )


def to_frame(results: Iterable[Result]) -> DataFrame:
    import pyarrow as pa

    with needs_extra("pandas", "Run.to_pandas"):
        from pandas import BooleanDtype

    layout = TableLayout(_TYPES, _flattened)
    table = pa.Table.from_batches(layout.batches(map(_record, results)), layout.schema)
    return table.to_pandas(types_mapper={pa.bool_(): BooleanDtype()}.get)  # `correct` may be missing


def write_lines(results: Iterable[Result], file: TextIO) -> None:
    file.writelines(json_lines(map(_record, results)))


def _record(result: Result) -> dict[str, Any]:
    question, verdict = result.question, result.verdict
    return {
        "id": question.id,
        "file": result.file,
        "subject": question.subject,
        "question": question.question,
        "options": question.options,
        "gold": question.gold_answer,
        "answer": verdict.answer if verdict else None,
        "confidence": verdict.confidence if verdict else None,
        "deferred": verdict.deferred if verdict else True,
        "reasons": verdict.reasons if verdict else FAILED,
        "threshold": verdict.threshold if verdict else None,
        "calibrated": verdict.calibrated if verdict else False,
        "answer_set": verdict.answer_set if verdict else None,
        "mode": verdict.mode if verdict else None,
        "correct": result.correct,
        "error": result.error,
        "kind": question.kind,
        "unit": question.unit,
        "limits": question.limits,
        "tolerance": question.tolerance,
        "accepted_answers": question.gold if question.kind == "text" else None,
        "n_images": len(question.images),
        "f1": f1_over_options(verdict.answer if verdict else None, result.accepted),
        "judge": result.judge,
        "grades": result.grades.answers if result.grades else None,
        "configs": verdict.configs if verdict else Configs(),
        "specialists": verdict.specialists if verdict else (),
    }


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    for name, decision in vars(record["configs"]).items():
        record[f"{name}_answer"] = decision and decision.answer
        record[f"{name}_confidence"] = decision and decision.confidence
    return record
