"""Rows of question files, and what is read from them."""

from marc_engine.questions import BrokenRow, read_questions

DRUGS = ["Aspirin", "Heparin", "Warfarin", "Alteplase"]


def medmcqa(*cops, options=DRUGS) -> list[dict]:
    columns = dict(zip(("opa", "opb", "opc", "opd"), options, strict=True))
    return [{"question": f"Question {n}?", **columns, "cop": cop} for n, cop in enumerate(cops)]


def listed(*answers, options=DRUGS, name="answer") -> list[dict]:
    return [{"question": f"Question {n}?", "options": options, name: each} for n, each in enumerate(answers)]


def golds(path, **flags) -> list[str | None]:
    """Each row's gold answer in canonical form, or "!" and the cause if it is broken."""
    rows = read_questions(path, **flags)
    return [f"!{row.cause}" if isinstance(row, BrokenRow) else row.gold_answer for row in rows]
