"""Questions and verdicts as the rows that a run stores, and back."""

import hashlib
import json
import zlib
from typing import Any, NamedTuple

from marc_engine.panel.verdict import Configs, Decision, Verdict, implied_reasons, specialist_from_json
from marc_engine.questions.question import Question, first_letters

TEXTS = ("reply", "explanation", "checks", "thinking")
"""The fields of a specialist that hold the model's text. They are stored compressed, apart from the rest."""
NO_VOTE = "-"
FAILED = ("failed",)
"""The reasons of a question that has an error, and no verdict."""
QUESTION = "id, body, gold, subject"

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=vars).encode


class VerdictRow(NamedTuple):
    """A row of `scores`, less its keys, and then its row of `replies`."""

    error: str | None = None
    mode: str | None = None
    answer: str | None = None
    confidence: float | None = None
    deferred: bool = True
    votes: str | None = None
    configs: str | None = None
    signals: str | None = None
    calibrated: bool = False
    answer_set: str | None = None
    reasons: str | None = None
    texts: bytes | None = None


def pack_question(question: Question) -> tuple[str, str]:
    """The stored text of a question, and its hash."""
    body = to_json([question.question, *question.options])
    return body, hashlib.sha256(body.encode()).hexdigest()[:32]


def unpack_question(id: str, body: str, gold: str | None, subject: str | None) -> Question:
    """From the columns that `QUESTION` names."""
    text, *options = json.loads(body)
    return Question(id, text, tuple(options), gold, subject)


def pack(verdict: Verdict) -> VerdictRow:
    same = first_letters(verdict.options)
    signals = [_present(each) for each in verdict.specialists]
    texts = [{name: fields.pop(name) for name in TEXTS if name in fields} for fields in signals]
    return VerdictRow(
        mode=verdict.mode,
        votes="".join(same[each.answer] if each.answer else NO_VOTE for each in verdict.specialists),
        signals=to_json(signals),
        calibrated=verdict.calibrated,
        texts=zlib.compress(to_json(texts).encode(), 3) if any(texts) else None,
        **conclusion(verdict),
    )


def conclusion(verdict: Verdict) -> dict[str, Any]:
    """The columns that a report reads, and that another way of scoring changes."""
    configs = {name: (each.answer, each.confidence) for name, each in _present(verdict.configs).items()}
    return {
        "answer": verdict.answer,
        "confidence": verdict.confidence,
        "deferred": verdict.deferred,
        "configs": to_json(configs),
        "answer_set": None if verdict.answer_set is None else "".join(verdict.answer_set),
        "reasons": " ".join(verdict.reasons),
    }


def unpack(row: VerdictRow, question: Question, threshold: float | None) -> Verdict | None:
    """The verdict, or None for a failed question. Without `texts`, its specialists have no text."""
    if row.signals is None or row.configs is None:
        return None
    specialists = json.loads(row.signals)
    if row.texts is not None:
        for fields, texts in zip(specialists, json.loads(zlib.decompress(row.texts)), strict=True):
            fields.update(texts)
    reasons = implied_reasons(row._asdict()) if row.reasons is None else tuple(row.reasons.split())
    return Verdict(
        answer=row.answer,
        confidence=row.confidence,
        deferred=bool(row.deferred),
        specialists=tuple(specialist_from_json({"checks": (), "cut": (), **each}) for each in specialists),
        configs=Configs(**{name: Decision(*pair) for name, pair in json.loads(row.configs).items()}),
        mode=row.mode,  # type: ignore[arg-type]
        options=question.options,
        calibrated=bool(row.calibrated),
        answer_set=None if row.answer_set is None else tuple(row.answer_set),
        reasons=reasons,  # type: ignore[arg-type]
        threshold=None if "out_of_scope" in reasons else threshold,
        subject=question.subject,
        has_images=question.has_images,
    )


def _present(record: object) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None and value != ()}
