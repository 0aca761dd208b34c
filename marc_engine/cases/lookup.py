"""What an entry is found by. It has a narrow table of its own, which is quick to read from end to end."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from marc_engine.cases.store import Store
from marc_engine.digests import digest
from marc_engine.questions import Question

MAX_WORDS = 20
"""Of a search."""


def register(store: Store, key: int) -> None:
    """A case is found by its id and its patient's, and a question by its text, options and images."""
    query = "SELECT name, patient, iif(kind = 'question', body, NULL) FROM entries WHERE key = ?"
    [(name, patient, body)] = store.rows(query, key)
    parts, asked = [name, patient or ""], None
    if body:
        data = json.loads(body)
        parts = [data["question"], *data["verdict"]["options"]]
        asked = _asked(question_of(data), data.get("images", ()))
    store.add("lookups", entry=key, asked=asked, text="\n".join(["", *map(_folded, parts), ""]))


def question_of(body: Mapping[str, Any]) -> Question:
    """From an entry's body, which has only the digests of its images."""
    options, kind = tuple(body["verdict"]["options"]), body["verdict"].get("kind", "choice")
    return Question("", body["question"], options, kind=kind, unit=body.get("unit"))


def matching(store: Store, text: str, offset: int, limit: int) -> list[int]:
    """The entries that hold every word of `text`, in any letter case: whole ids first, then the newest."""
    words = _folded(text).split()
    words[MAX_WORDS:] = [" ".join(words[MAX_WORDS:])]
    holds = " AND ".join(["instr(text, ?)"] * len(words))
    rows = store.rows(
        f"SELECT entry FROM lookups WHERE ({holds} OR entry IN (SELECT key FROM entries WHERE name = ?)) "
        "AND entry NOT IN (SELECT key FROM entries WHERE status = 'replaced') "
        "ORDER BY instr(text, ?) = 0, entry DESC LIMIT ? OFFSET ?",
        *(*words, text, f"\n{_folded(text)}\n", limit, offset),
    )
    return [key for (key,) in rows]


def last_decided(store: Store, question: Question, images: Sequence[str], any_order: bool) -> int | None:
    """Among the entries of this question that are not withdrawn, the one with the latest review.

    `images` are their digests. With `any_order`, the options may have stood in another order.
    """
    rows = store.rows(
        "SELECT entries.key, json_extract(entries.body, '$.verdict.options') "
        "FROM lookups CROSS JOIN reviews USING (entry) CROSS JOIN entries ON entries.key = lookups.entry "
        "WHERE asked = ? AND status = 'reviewed' ORDER BY reviews.key DESC",
        _asked(question, images),
    )
    for key, stored in rows:
        if any_order or [*map(str.split, json.loads(stored))] == [*map(str.split, question.options)]:
            return key
    return None


def _asked(question: Question, images: Sequence[str]) -> str:
    """Spacing and the options' order do not count. Letter case does, as in `mg` and `Mg`."""
    options = sorted(each.split() for each in question.options)
    kind = [] if question.kind == "choice" else [question.kind, question.unit]
    return digest([question.question.split(), options, *images, *kind], 32)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
