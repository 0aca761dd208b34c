"""A question's options, from columns, a list, a mapping or one lettered string."""

import ast
import re
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from marc_engine.errors import InputError
from marc_engine.questions.layout import option_columns
from marc_engine.questions.listings import without_answer_cue
from marc_engine.questions.question import LETTERS
from marc_engine.tables.json_rows import DECODER
from marc_engine.tables.records import Shown, column_name

# "A. ", "(a) ", "A: ", "1) " and their full-width forms. "1.5" and "1:2" are numbers.
LABEL = re.compile(
    r"([(\[\uff08]?)([A-Za-z]|\d\d?(?![.:]\d))([)\]:\uff09\uff1a\uff0e\u3001]|\.| -(?= ))\s*(?=\S)", re.ASCII
)
_QUOTED = re.compile(r"'(?:[^'\\]|\\.)*+'?" + r'|"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_NEVER_PRINTED = re.compile(r'"\s*"|0[box]|#', re.IGNORECASE)  # Python would join, convert or drop these.
_MAX_LITERAL = 100_000  # Characters. Python's parser takes hundreds of bytes for each.
_ANSWER_LINE = re.compile(r"\n[ \t]*(?:correct )?ans(?:wer)? ?:", re.IGNORECASE)
MARKS = dict.fromkeys(("1", "1.0", "true", "yes", "x", "*"), True)
MARKS |= dict.fromkeys(("0", "0.0", "false", "no", ""), False)
_NUMBERS = [str(number) for number in range(1, 28)]
_LABEL_KEYS = ("label", "key", "letter", "aid", "id", "option_id", "choice_id")
_TEXT_KEYS = ("text", "value", "atext", "content", "option")
_MARK_KEYS = frozenset(
    {"correct", "is_correct", "isCorrect", "is_answer", "isAnswer", "right", "is_right", "isRight"}
    | {"fraction", "weight"}
)
_STAR = re.compile(r"\*[^*\d][^*]*")  # "*2" is an allele, and "*E. coli*" Markdown.
_STARRED_AMOUNT = re.compile(r"\*\d[\d.,-]*[ %][^*]*")
# In one line: a space, or in Chinese and Japanese none.
_BEFORE_LABEL = r"(?:,? or (?=\(?[a-z]\))|[,;|\uff0c\uff1b] ?|\s|(?<=[\u3001-\u9fff])|(?=\uff08))"


class Options(NamedTuple):
    texts: tuple[str, ...]
    """As typed."""
    bare: tuple[str, ...]
    """The same without their letters, if each starts with its own; otherwise empty."""
    labels: tuple[str, ...] = ()
    """What the file calls them, if not A, B, C."""
    disorder: str = ""
    """Their own letters, if those skip one or are out of order."""
    mask: str = ""
    """If each says whether it is right: "false true false"."""


def as_text(value: Any) -> str:
    if type(value) is str:
        return value.strip()
    if value is None or value != value:  # NaN is a missing value.
        return ""
    if isinstance(value, int | float) or type(value).__name__ == "Decimal":
        return str(value)
    if isinstance(value, InputError):
        raise value
    if isinstance(value, Shown) and isinstance(value.value, float):
        return str(value)
    if isinstance(value, Shown) and value.value is None:
        raise InputError(f"a cell shows the error {value}")
    if isinstance(value, Shown) or hasattr(value, "isoformat"):
        raise InputError(f"a cell holds the date or time {value}: Excel does that to 1/2 unless it is text")
    raise InputError(f"text was expected, not {value!s:.60}")


def is_marked(value: Any) -> bool:
    """Whether an option is marked as right. Moodle marks it with a share of the points."""
    mark = as_text(value).lower()
    if mark not in MARKS and not re.fullmatch(r"-?\d+(\.\d+)?", mark):
        raise InputError(f"an option is marked {mark!r:.40}, which is neither true nor false")
    return MARKS[mark] if mark in MARKS else float(mark) > 0


def from_list(values: Sequence[Any], labels: tuple[str, ...] = ()) -> Options:
    texts = tuple([value.strip() if type(value) is str else as_text(value) for value in values])
    while texts and not texts[-1]:
        texts = texts[:-1]
    if len(texts) < 2 or not LABEL.match(texts[0]):
        return Options(texts, (), labels)
    marks = [mark for text in texts if (mark := LABEL.match(text))]
    found = [mark[2].upper() for mark in marks]
    count = len(texts)
    if found not in (list(LETTERS[:count]), _NUMBERS[:count]) or len(found) < count:
        near = {*LETTERS[: count + 2], *_NUMBERS[: count + 2]}.intersection(found)
        return Options(texts, (), labels, ", ".join(found) if len(near) == count else "")
    bare = tuple([mark.string[mark.end() :] for mark in marks])
    return Options(texts, bare, tuple(found) if found[0] == "1" else labels)


def has_star(texts: Sequence[str]) -> bool:
    """Some question banks have no answer column, and put a star before the right option."""
    starred = [text for text in texts if text.startswith("*")]
    is_amount = len(starred) == 1 and _STARRED_AMOUNT.fullmatch(starred[0])
    return bool(is_amount) or any(map(_STAR.fullmatch, starred))


def without_star(texts: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """The options, and the letters of those that had a star."""
    starred = [letter for letter, text in zip(LETTERS, texts, strict=False) if text.startswith("*")]
    plain = from_list([text.removeprefix("*") for text in texts])
    return plain.bare or plain.texts, "".join(starred) or None


def from_cell(value: Any) -> Options:
    """All the options in one value, which in a CSV file may be a list or a mapping written out."""
    if isinstance(value, str):
        value = value.strip()
        if not value.startswith(("[", "{")) or LABEL.match(value):
            return _from_string(value)
        value = written_out(value)
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        if not isinstance(value.get("label"), list):
            return from_list(value["text"])
        if len(value["label"]) != len(value["text"]):
            raise InputError("the options and their labels differ in number")
        return _from_pairs(list(zip(value["label"], value["text"], strict=True)))
    if isinstance(value, dict):
        return _from_pairs(list(value.items()))
    if isinstance(value, InputError):
        raise value
    if not isinstance(value, list) or not value:
        raise InputError("the row has no options")
    if all(isinstance(item, tuple) and len(item) == 2 for item in value):  # A Parquet map.
        return _from_pairs(value)
    if all(isinstance(item, dict) for item in value):
        labels = [next((item[key] for key in _LABEL_KEYS if key in item), None) for item in value]
        texts = [next((item[key] for key in _TEXT_KEYS if key in item), item) for item in value]

        def in_order(parts: list[Any]) -> Options:
            return from_list(parts) if None in labels else _from_pairs(list(zip(labels, parts, strict=True)))

        if all(map(_MARK_KEYS.isdisjoint, value)):
            return in_order(texts)
        marks = [any(is_marked(item[key]) for key in _MARK_KEYS & item.keys()) for item in value]
        return in_order(texts)._replace(mask=" ".join(in_order([*map(str, marks)]).texts))
    return from_list(value)


def from_question(text: str) -> tuple[str, Options] | None:
    """Split off the lettered lines that end a question, if two or more do."""
    starts = [line.end() for line in re.finditer(r"\n[ \t]*(?=[(\[\uff08]?[Aa]\W)", text)]
    starts = [start for start in starts if LABEL.match(text, start)]
    if not starts:
        return None
    options = text[starts[-1] :]
    if cue := _ANSWER_LINE.search(options):
        options = options[: cue.start()] + without_answer_cue(options[cue.start() :])
    found = _from_string(options)
    return (text[: starts[-1]].strip(), found) if len(found.texts) > 1 else None


def written_out(text: str) -> Any:
    """A list or a mapping as JSON, Python or NumPy prints it."""
    try:
        try:
            return DECODER.decode(text)
        except ValueError:
            if len(text) > _MAX_LITERAL:
                raise
            outline = _QUOTED.sub('"', text)
            with warnings.catch_warnings(action="ignore"):
                if re.fullmatch(r'\[[\s"]*\]', outline):  # NumPy writes no commas.
                    return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
                if _NEVER_PRINTED.search(outline):
                    raise
                return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{text!r:.60} is not a complete list or mapping") from None


def _from_pairs(pairs: list[tuple[Any, Any]]) -> Options:
    """Keys that are letters or numbers give the order. Others, such as 甲 and 乙, keep the file's."""
    texts = {column_name(key): text for key, text in pairs}
    if len(texts) < len(pairs):
        raise InputError("two options have the same label")
    order = option_columns(list(texts))
    are_ids = order[:2] == ("?", "?") and order[-1].isdigit()  # They count on from the question before.
    if are_ids or not texts.keys() <= set(order):
        return from_list(list(texts.values()), tuple(texts))
    return from_list([texts.get(key) for key in order], () if order[:1] == ("a",) else order)


def _from_string(text: str) -> Options:
    """Cut at each label in the first one's style: at the starts of lines, if the second stands at one."""
    first = LABEL.match(text)
    if not first or first[2] not in "Aa1":
        raise InputError(f"the options {text!r:.60} are not lettered, as in '(A) ... (B) ...'")
    labels = {"A": LETTERS, "a": LETTERS.lower(), "1": _NUMBERS}[first[2]]
    styled = [re.escape(first[1] + label + first[3]) + r"(?!\d)" * label.isdigit() for label in labels]
    on_lines = re.search(rf"\n[ \t]*{styled[1]}", text)
    before = r"\n[ \t]*" if on_lines else _BEFORE_LABEL
    cuts = [(0, first.end())]
    for label, pattern in zip(labels[1:], styled[1:], strict=True):
        found = list(re.compile(before + pattern).finditer(text, cuts[-1][1]))
        if len(found) > 1:
            raise InputError(f"option {label} could start in {len(found)} places; put each on its own line")
        if not found:
            break
        cuts.append(found[0].span())
    cuts.append((len(text), len(text)))
    texts = tuple(text[start:end].strip().rstrip(",;|").strip() for (_, start), (end, _) in pairwise(cuts))
    if len(texts) + 1 < len(styled) and re.search(before + styled[len(texts) + 1], texts[-1]):
        raise InputError(f"option {labels[len(texts)]} is missing")
    lower = [bool(re.match("[a-z]{4}", each)) for each in texts]
    if (
        not on_lines and first[0].startswith("A.") and lower[-1] and not any(lower[:-1])
    ):  # "... D. Due to E. coli"
        name = f"{labels[len(texts) - 1]}. {texts[-1]:.30}"
        raise InputError(f"{name!r} could be an option or a species; put each option on its own line")
    return Options(texts, (), tuple(labels[: len(texts)]) if first[2] == "1" else ())
