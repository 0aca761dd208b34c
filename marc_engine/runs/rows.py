"""Questions and verdicts as the rows that a run stores, and back."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from marc_engine.panel.verdict import Configs, Decision, Verdict, specialist_from_json
from marc_engine.questions.question import first_letters

TEXTS = ("reply", "explanation", "checks")
"""The fields of a specialist that hold the model's text. They are stored compressed, apart from the rest."""
NO_VOTE = "-"

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=vars).encode


class Outcome(NamedTuple):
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
    texts: bytes | None = None


def pack_question(question: str, options: Sequence[str]) -> tuple[str, str]:
    """The stored text of a question, and its hash."""
    body = to_json([question, *options])
    return body, hashlib.sha256(body.encode()).hexdigest()[:32]


def unpack_question(body: str) -> tuple[str, tuple[str, ...]]:
    question, *options = json.loads(body)
    return question, tuple(options)


def accepted_letters(options: Sequence[str], gold: str | None) -> str | None:
    if gold is None:
        return None
    same = first_letters(options)
    return "".join(letter for letter, first in same.items() if first == same[gold])


def pack(verdict: Verdict) -> Outcome:
    same = first_letters(verdict.options)
    signals = [_present(each) for each in verdict.specialists]
    texts = [{name: fields.pop(name) for name in TEXTS if name in fields} for fields in signals]
    return Outcome(
        mode=verdict.mode,
        votes="".join(same[each.answer] if each.answer else NO_VOTE for each in verdict.specialists),
        signals=to_json(signals),
        calibrated=verdict.calibrated,
        answer_set=None if verdict.answer_set is None else "".join(verdict.answer_set),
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
    }


def unpack(outcome: Outcome, options: tuple[str, ...]) -> Verdict | None:
    """The verdict, or None for a failed question. Without `texts`, its specialists have no text."""
    if outcome.signals is None or outcome.configs is None:
        return None
    specialists = json.loads(outcome.signals)
    if outcome.texts is not None:
        for fields, texts in zip(specialists, json.loads(zlib.decompress(outcome.texts)), strict=True):
            fields.update(texts)
    return Verdict(
        answer=outcome.answer,
        confidence=outcome.confidence,
        deferred=bool(outcome.deferred),
        specialists=tuple(specialist_from_json({"checks": (), "cut": (), **each}) for each in specialists),
        configs=Configs(**{name: Decision(*pair) for name, pair in json.loads(outcome.configs).items()}),
        mode=outcome.mode,  # type: ignore[arg-type]
        options=options,
        calibrated=bool(outcome.calibrated),
        answer_set=None if outcome.answer_set is None else tuple(outcome.answer_set),
    )


def _present(record: object) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None and value != ()}
