"""Which question a text asks, and of which kind."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from marc_engine.errors import InputError, PromptTooLongError
from marc_engine.questions.listings import points_at_options
from marc_engine.questions.pasted.harness import Prompt, without_request
from marc_engine.questions.pasted.lettered import find_question
from marc_engine.questions.question import MAX_CHARACTERS, Question

_LABEL = re.compile(r"(?<!\S)[(\[]?(?:[1-9A-Za-z]|[ivIV]{2,3})[.):\]]\s")
_WANTS_A_SHORT_ANSWER = re.compile(
    r"\b(?:what(?! (?:about|if|else)\b)|which|who|whom|where|when|how (?:many|much|long|often))\b",
    re.IGNORECASE,
)
_WANTS_YES_OR_NO = re.compile(r"\b(?:yes(?: or |/)no|true(?: or |/)false)\b", re.IGNORECASE)
_COMMANDS = re.compile(r"(?:name|calculate|compute) (?:the|his|her|this)\b", re.IGNORECASE)
_WANTS_A_TALK = re.compile(
    r"^(?:why|how (?:do|does|is|are|can))\b|\b(?:you mean|are you|can you do|your name|explain|describe)\b",
    re.IGNORECASE,
)


class ChatQuestion(NamedTuple):
    question: Question
    wants_line: bool
    """Whether the reply must be `answer_line`'s."""


def read_typed(text: str, options: Sequence[str] = (), *, kind: str | None = None, **more: Any) -> Question:
    """`Question.of`, but the text may hold the options.

    >>> read_typed("Which are metals? Select all that apply.\\nA. Iron\\nB. Zinc").kind
    'several'
    """
    is_open = kind in ("number", "text") or more.get("unit") is not None or more.get("tolerance") is not None
    if not options and not is_open:
        if found := find_question(text):
            text, options = found
        elif kind in ("choice", "several") or _has_options(text):
            raise InputError(
                "the question seems to have options, but none were found: letter them A, B, C, each on its "
                "own line. If it has none, put what it asks last, or give its kind as text"
            )
    return Question.of(text, options, kind=kind, **more)


def read_message(text: str, images: Sequence[bytes] = ()) -> ChatQuestion | None:
    """A chat message's question, without a harness's instruction. None if it asks for no short answer."""
    if len(text) > MAX_CHARACTERS:
        raise PromptTooLongError(f"the message is over {MAX_CHARACTERS:,} characters long")
    prompt = without_request(text)
    if prompt is None and not (_asks(text) or find_question(text)):
        return None
    text, kind, options = prompt or Prompt(text.strip())
    return ChatQuestion(read_typed(text, options, kind=kind, images=images), prompt is not None)


def _has_options(text: str) -> bool:
    """Whether it points at options, or ends with what may be a list of them."""
    end = text.rfind("?") if "?" in text else text.rfind(":\n")
    after = text[end + 1 :] if end >= 0 else ""
    if "?" not in text and _COMMANDS.match(_last_sentence(text)):
        after = ""
    is_list = len(after.strip().splitlines()) > 1 or len(_LABEL.findall(after)) > 1
    return is_list or points_at_options(text)


def _last_sentence(text: str) -> str:
    return re.split(r"[.?!]\s+|\n(?=[A-Z])", text.strip()[-500:])[-1]


def _asks(text: str) -> bool:
    """By its last question, or with none, by its last sentence."""
    before, mark, _ = text.rpartition("?")
    sentence = _last_sentence(before if mark else text)
    if _WANTS_A_TALK.search(sentence):
        return False
    wanted = _WANTS_A_SHORT_ANSWER.search(sentence) if mark else _COMMANDS.match(sentence)
    return bool(wanted or _WANTS_YES_OR_NO.search(text)) or points_at_options(text)
