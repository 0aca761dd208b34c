"""Finding a multiple-choice question in a chat message."""

import re
from itertools import pairwise
from typing import NamedTuple

from marc_engine.errors import InputError
from marc_engine.questions.options import LABEL, from_cell
from marc_engine.questions.pasted.last_option import split_last
from marc_engine.questions.question import LETTERS

# "- A. x", "**A.** x" and "**A**. x"
_DECORATED = re.compile(
    r"^[ \t]*+(?:[-*•][ \t]++)?(?:\*\*)?(\(?[A-Za-z])(?:\*\*)?([.):])(?:\*\*)?", re.MULTILINE
)
_ALL_BOLD = re.compile(r"^[ \t]*+(?:[-*•][ \t]++)?\*\*(\(?[A-Za-z][.):] [^*\n]++)\*\*", re.MULTILINE)
_NO_INITIALS = r"(?=[(\[\uff08]?[A-Za-z]\W(?![A-Z]\.))"
_ON_A_LINE = re.compile(rf"\n[ \t]*+{_NO_INITIALS}")
_IN_A_LINE = re.compile(
    rf"(?:[?:.][ \t]++|\n[ \t]*+|[\uff1f\uff1a\u3002]|[ \t](?=\([Aa]\)))(?=\W?[Aa]\W){_NO_INITIALS}"
)
_SECOND = re.compile(r"(?<![A-Za-z])[Bb]\W")
_CUE = re.compile(r"^(?:correct )?ans(?:wer)? ?:\s*\Z", re.IGNORECASE | re.MULTILINE)
_TWO_COLUMNS = re.compile(r"^[ \t]*+(\(?)[Aa]([.):]) .*(?:\n\s*+\1[B-Mb-m]\2 .*){1,12}", re.MULTILINE)
MAX_LISTS = 8
"""So many places within a line where option A could start are tried, from the end."""


class _Lettered(NamedTuple):
    before: str
    first_label: str
    options: tuple[str, ...]
    after: str


def find_question(text: str) -> tuple[str, tuple[str, ...]] | None:
    """The question and its lettered options, or None if the text has none.

    Whatever follows the options belongs to the question. What is ambiguous is an `InputError`.

    >>> find_question("Which is a vitamin? (A) Niacin (B) Iron\\n\\nBe brief.")
    ('Which is a vitamin?\\n\\nBe brief.', ('Niacin', 'Iron'))
    """
    text = _ALL_BOLD.sub(r"\1", "\n".join(text.strip().splitlines()))
    found = _last_list(_TWO_COLUMNS.sub(_one_column, _DECORATED.sub(r"\1\2", text)))
    if found is None:
        return None
    # A question may hold a list of its own, such as of findings, if that is lettered in another way.
    earlier = _last_list(found.before)
    if _last_list(found.after) or (
        earlier and ("?" in earlier.before or earlier.first_label == found.first_label)
    ):
        raise InputError("the message has two lists of options: send one question at a time")
    return f"{found.before}\n\n{_CUE.sub('', found.after)}".strip(), found.options


def _one_column(block: re.Match[str]) -> str:
    """Options in two columns that are read downwards, as in "A. x  C. z" above "B. y  D. w"."""
    lines = [line.strip() for line in block[0].splitlines() if line.strip()]
    labels = [re.escape(f"{block[1]}{letter}{block[2]}") for letter in LETTERS[len(lines) :]]
    cells = [
        re.split(rf"(?<=\S)(?<!^..)(?<!^\(..)([ \t]++)(?={label} )", line, maxsplit=1, flags=re.IGNORECASE)
        for line, label in zip(lines, labels, strict=False)
    ]
    gaps = [each[1] for each in cells if len(each) > 1]
    if any(len(each) == 1 for each in cells[:-1]) or gaps == [" "]:  # "Due to C. difficile"
        return block[0]
    if block[2] == "." and " " in gaps:
        raise _stray(cells[0][2][:2])
    return "\n".join([*(each[0] for each in cells), *(each[2] for each in cells if len(each) > 1)])


def _last_list(text: str) -> _Lettered | None:
    return _on_lines(text) or _in_a_line(text)


def _on_lines(text: str) -> _Lettered | None:
    """People mix `C.`, `c)` and `C -` in one list, so only the letters count."""
    runs: list[list[re.Match[str]]] = []
    for line in _ON_A_LINE.finditer(text):
        if label := LABEL.match(text, line.end()):
            if label[2] in "Aa":
                runs.append([])
            if runs:
                runs[-1].append(label)
    labels = next((run for run in reversed(runs) if any(label[2] in "Bb" for label in run)), None)
    if labels is None:
        return None
    for before, label in pairwise(labels):
        if (due := chr(ord(before[2].upper()) + 1)) != label[2].upper():
            raise InputError(
                f"option {due} is missing, or the line that starts with {label[0].strip()} is no option"
            )
    ends = [*(label.start() for label in labels[1:]), len(text)]
    texts = [text[label.end() : end] for label, end in zip(labels, ends, strict=True)]
    due = re.escape(chr(ord("A") + len(texts)))
    if stray := re.match(rf".*?(?:[ \t](\({due}\))|(?:\t|  )({due}[.):]))[ \t]", texts[-1]):
        raise _stray(stray[1] or stray[2])
    return _lettered(text, labels[0], texts, in_a_line=False)


def _in_a_line(text: str) -> _Lettered | None:
    labels = [label for gap in _IN_A_LINE.finditer(text) if (label := LABEL.match(text, gap.end()))]
    for label in reversed(labels[-MAX_LISTS:]):
        texts = from_cell(text[label.start() :]).texts if _SECOND.search(text, label.end()) else ()
        if len(texts) < 2:
            continue
        due = re.escape(chr(ord("A") + len(texts)))
        if stray := re.search(rf"\s(\(?{due}(?:[.):]| -))\s", texts[-1], re.IGNORECASE):
            raise _stray(stray[1])
        for letter, above in zip(LETTERS[1:], texts[:-1], strict=False):
            if label[0].startswith("A.") and above.lower().endswith(" vitamin"):
                raise _stray(f"the {letter} of 'vitamin {letter}.'")
        return _lettered(text, label, list(texts), in_a_line=True)
    return None


def _stray(label: str) -> InputError:
    return InputError(f"{label} could start an option: put each option on its own line")


def _lettered(text: str, first: re.Match[str], texts: list[str], in_a_line: bool) -> _Lettered:
    """The last of `texts` runs to the end of the message."""
    others, width = [each.strip() for each in texts[:-1]], max(map(len, text.splitlines()))
    last, after = split_last(texts[-1], others, in_a_line, width)
    return _Lettered(text[: first.start()].strip(), first[0].strip(), (*others, last), after)
