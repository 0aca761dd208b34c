"""A run's results as JSON Lines, CSV or Parquet, streamed in input order."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from marc_engine.errors import InputError
from marc_engine.files import replacing
from marc_engine.panel import Configs
from marc_engine.runs.outputs import check_output
from marc_engine.runs.reader import Result, Run
from marc_engine.runs.rows import FAILED

CONFIGS = [field.name for field in fields(Configs)]
FORMULA_STARTS = ("=", "+", "-", "@")
ROW_GROUP = 512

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
}
"""The columns of a table, with their types in Parquet. One of "json" is JSON text."""

_readable = json.JSONEncoder(ensure_ascii=False, default=vars).encode


def export(run: Run, to: str | PathLike[str], *, replies: bool = True) -> None:
    """Writes a run's results. The file appears whole, and replaces only an export.

    Args:
        run: An open run.
        to: A name that ends with `.jsonl`, `.csv` or `.parquet`.
        replies: Whether to include the specialists' text.
    """
    path = Path(to)
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"cannot tell the format of {path.name}: end it with {', '.join(_WRITERS)}")
    check_output(path, ("deferred", "configs", "specialists"), "export")
    with replacing(path) as draft:
        write(run.results(replies=replies), draft)


def write_lines(results: Iterable[Result], file: TextIO) -> None:
    """JSON Lines. They are ASCII, so no control character reaches a terminal."""
    encode = json.JSONEncoder(default=vars).encode
    for result in results:
        file.write(encode(_record(result)) + "\n")


def _record(result: Result) -> dict[str, Any]:
    question, verdict = result.question, result.verdict
    return {
        "id": question.id,
        "file": result.file,
        "subject": question.subject,
        "question": question.question,
        "options": question.options,
        "gold": question.gold,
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
        "configs": verdict.configs if verdict else Configs(),
        "specialists": verdict.specialists if verdict else (),
    }


def _table_rows(results: Iterable[Result]) -> Iterator[dict[str, Any]]:
    for record in map(_record, results):
        for name, decision in vars(record["configs"]).items():
            record[f"{name}_answer"] = decision and decision.answer
            record[f"{name}_confidence"] = decision and decision.confidence
        yield {
            name: _readable(record[name]) if kind == "json" else record[name] for name, kind in _TYPES.items()
        }


def _to_jsonl(results: Iterable[Result], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_lines(results, file)


def _to_csv(results: Iterable[Result], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(_TYPES)
        table.writerows(map(_as_text, row.values()) for row in _table_rows(results))


def _as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell


def _to_parquet(results: Iterable[Result], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({name: "string" if kind == "json" else kind for name, kind in _TYPES.items()})
    rows = _table_rows(results)
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as file:
        while group := list(islice(rows, ROW_GROUP)):
            file.write_table(pa.Table.from_pylist(group, schema))


_WRITERS: dict[str, Callable[[Iterable[Result], Path], None]] = {
    ".jsonl": _to_jsonl,
    ".ndjson": _to_jsonl,
    ".csv": _to_csv,
    ".parquet": _to_parquet,
}
