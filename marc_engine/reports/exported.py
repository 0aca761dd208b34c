"""The whole verdicts in a file from `marc export`, read again for the few rows that a page shows."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from marc_engine.panel.verdict import Verdict, implied_reasons
from marc_engine.questions.kinds import letters_for
from marc_engine.reports.other_kinds import written
from marc_engine.tables import BrokenRow, cells, read_table

EXPORT_COLUMNS = frozenset({"deferred", "mode", "configs", "specialists"})


def exported_verdicts(path: str, rows: Collection[int]) -> dict[int, Verdict]:
    """By row. One that has been edited out of shape is absent, and the page shows its plain columns."""
    if not rows or not Path(path).is_file():
        return {}
    from pydantic import TypeAdapter

    wanted, found, validate = set(rows), {}, TypeAdapter(Verdict).validate_python
    for row, record in enumerate(islice(read_table(path, EXPORT_COLUMNS), max(wanted) + 1)):
        if row in wanted and not isinstance(record, BrokenRow):
            with suppress(ValueError):
                found[row] = _lettered(validate(_fields(record.fields)))
    return found


def _fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a `Verdict`. A table gives its numbers as text, which pydantic converts."""
    plain = ("answer", "confidence", "threshold", "mode", "subject")
    data: dict[str, Any] = {name: written(fields.get(name)) for name in plain}
    data |= {name: bool(cells.truth(fields.get(name))) for name in ("deferred", "calibrated")}
    data |= {name: cells.nested(fields.get(name)) for name in ("options", "configs", "specialists")}
    data["kind"] = cells.text(fields.get("kind")) or "choice"
    data["has_images"] = cells.label(fields.get("n_images")) not in (None, "0")
    data["answer_set"] = cells.texts(fields.get("answer_set")) or None
    data["reasons"] = cells.texts(fields.get("reasons")) or implied_reasons(data)
    return data


def _lettered(verdict: Verdict) -> Verdict:
    if verdict.kind != "choice":
        return verdict
    answers = {verdict.answer, *(each.answer for each in verdict.specialists)}
    answers.update(letter for each in verdict.specialists for letter in each.letters_before or ())
    if not answers <= {None, *letters_for(len(verdict.options))}:
        raise ValueError("an answer is no option")
    return verdict
