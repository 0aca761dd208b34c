"""Questions and verdicts as the rows that a run stores, and back."""

import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from marc_engine.panel.signals import groups
from marc_engine.panel.verdict import Configs, Decision, Verdict, implied_reasons, specialist_from_json
from marc_engine.questions import Question
from marc_engine.questions.kinds import Accepted
from marc_engine.runs.grades import Grades, with_grades

TEXTS = ("reply", "explanation", "checks", "thinking")
"""The fields of a specialist that hold the model's text. They are stored compressed, apart from the rest."""
NO_VOTE = "-"
FAILED = ("failed",)
"""The reasons of a question that has an error, and no verdict."""
QUESTION = "id, body, gold, accepted, subject"
IS_OTHER_KIND = "accepted LIKE '{%'"
GRADES = "(SELECT grades FROM grades WHERE grades.key = scores.key)"
GRADING = (
    "accepted",
    "n_options",
    f"iif({IS_OTHER_KIND}, body, NULL)",
    f"iif({IS_OTHER_KIND}, {GRADES}, NULL)",
)
"""The columns that `unpack_grading` takes."""

to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=vars).encode


class VerdictRow(NamedTuple):
    """A row of `scores`, less its keys, and then its rows of `replies` and `grades`."""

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
    grades: str | None = None


class Grading(NamedTuple):
    """All that it takes to score an answer to one question."""

    kind: str
    accepted: Accepted
    """With those that a judge accepted."""
    chance: float
    grades: Grades | None

    @classmethod
    def of(cls, question: Question, grades: Grades | None) -> Grading:
        return cls(question.kind, with_grades(question.accepted, grades), question.chance, grades)


def pack_question(question: Question) -> tuple[str, str]:
    """What the panel is given of a question, as it is stored, and its hash."""
    if question.kind == "choice" and not question.images:
        body = to_json([question.question, *question.options])
    else:
        asked = {
            name: getattr(question, name) for name in ("question", "options", "kind", "unit", "tolerance")
        }
        body = to_json(asked | {"images": [*map(hash_of, question.images)]})
    return body, hash_of(body.encode())


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def pack_accepted(question: Question) -> str | None:
    if question.kind == "choice":
        return "".join(question.accepted) or None
    return to_json({"gold": question.gold, "limits": question.limits})


def unpack_question(
    id: str,
    body: str,
    gold: str | None,
    accepted: str | None,
    subject: str | None,
    *,
    image: Callable[[str], bytes] | None = None,
) -> Question:
    """From the columns that `QUESTION` names. `image` gives one by its hash; with None, they are left out."""
    fields = json.loads(body)
    if isinstance(fields, list):
        return Question(id, fields[0], tuple(fields[1:]), gold, subject)
    fields |= {"gold": gold} if fields["kind"] == "choice" else json.loads(accepted or "{}")
    fields["images"] = [*map(image, fields["images"])] if image else []
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return Question(id, subject=subject, **fields)


def unpack_grades(grades: str | None) -> Grades | None:
    return None if grades is None else Grades(**json.loads(grades))


def unpack_grading(accepted: str | None, n_options: int, body: str | None, grades: str | None) -> Grading:
    """From the columns that `GRADING` names. Where one option is right, its question need not be read."""
    if body is None:
        return Grading("choice", tuple(accepted or ()), len(accepted or "A") / n_options, None)
    return Grading.of(unpack_question("", body, None, accepted, None), unpack_grades(grades))


def pack(verdict: Verdict, grades: Grades | None = None) -> VerdictRow:
    same = groups(verdict, verdict.specialists)
    if verdict.kind != "choice":
        order = list(dict.fromkeys(same.values()))
        same = {answer: chr(ord("A") + order.index(group)) for answer, group in same.items()}
    signals = [_present(each) for each in verdict.specialists]
    texts = [{name: fields.pop(name) for name in TEXTS if name in fields} for fields in signals]
    return VerdictRow(
        mode=verdict.mode,
        votes="".join(same[each.answer] if each.answer else NO_VOTE for each in verdict.specialists),
        signals=to_json(signals),
        calibrated=verdict.calibrated,
        texts=zlib.compress(to_json(texts).encode(), 3) if any(texts) else None,
        grades=None if grades is None else to_json(grades._asdict()),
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
        kind=question.kind,
        has_images=question.has_images,
    )


def _present(record: object) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None and value != ()}
