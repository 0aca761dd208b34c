"""A form's fields, from what a model wrote. A field that it left out, or got wrong, is absent."""

import re
from collections.abc import Callable, Sequence

from marc_engine.llm.formats import Choice, Field, Number, Text
from marc_engine.llm.numbers import read_probability
from marc_engine.llm.remote.choices import read_choice
from marc_engine.llm.remote.form import GAP, Line
from marc_engine.llm.remote.labels import Span, phrase, sections

Probabilities = Callable[[Choice, int], dict[str, float] | None]
"""A choice's probabilities at an offset in the text."""

_SETTLES = re.compile(r"\n|[.!?;](?=\s)|\b(?:because|since)\b")
_BLANKED = "\0"


def read_fields(
    text: str, lines: Sequence[Line], is_cut: bool = False, probabilities: Probabilities = lambda *_: None
) -> dict[str, Field]:
    """`is_cut` says that the reply ran into its budget. A choice or a number in its last, unfinished
    sentence is then not read: `A or B` and `15 out of 20` begin as other values do.
    """
    settled = max((end.end() for end in _SETTLES.finditer(text)), default=0) if is_cut else len(text)
    if is_cut:
        text = _without_stub(text, lines)
    for blank in {line.blank for line in lines} - {GAP}:
        text = text.replace(blank, _BLANKED * len(blank))  # A copied blank is no value; offsets stay.
    is_alone = sum(isinstance(line.field, Choice) for line in lines) == 1
    fields: dict[str, Field | None] = {}
    for line, spans in zip(lines, sections(text, lines), strict=True):
        part, stretches = line.field, [_after_start(text, line.start, span) for span in spans]
        after = [(start, min(end, settled)) for start, end in stretches if start <= settled]
        if isinstance(part, Choice):
            chosen = read_choice(text[:settled], part, after, is_alone)
            odds = probabilities(part, chosen.offset) if chosen.option and chosen.offset is not None else None
            fields[part.name] = Field(chosen.option, probabilities=odds) if chosen.option else None
        elif isinstance(part, Number):
            numbers = (read_probability(text[start:end]) for start, end in reversed(after))
            fields[part.name] = next((Field(each) for each in numbers if each), None)
        else:
            fields[part.name] = next(
                filter(None, (read_text(text, line, part, span, is_cut) for span in spans)), None
            )
    return {name: field for name, field in fields.items() if field}


def _without_stub(text: str, lines: Sequence[Line]) -> str:
    """A cut reply may end inside a label, which would pass for the value above it, or inside a word."""

    def letters(words: str) -> str:
        return re.sub(r"[\W_]+", "", words).casefold()

    last = text.rpartition("\n")[2]
    labels = [letters(label) for line in lines for label in (line.above, line.head + line.start, line.start)]
    if (stub := letters(last)) and any(label.startswith(stub) for label in labels):
        return text.removesuffix(last)
    return text if text[-1:].isspace() or not text else text.removesuffix(text.rsplit(maxsplit=1)[-1])


def _after_start(text: str, start: str, span: Span) -> Span:
    words = phrase(start)
    match = words and re.compile(rf"[\W_]{{0,12}}{words}(?![^\W_]|['\u2019])", re.I).match(text, *span)
    return (match.end(), span[1]) if match else span


def read_text(text: str, line: Line, part: Text, span: Span, is_cut: bool) -> Field | None:
    """A value that starts under its label, as a list does, runs to the end of its paragraph."""
    start, end = _after_start(text, line.start, span)
    section = text[start:end].replace("**", "").replace(_BLANKED, " ")
    value, stops = section.lstrip(), part.stop
    if not section.partition("\n")[0].strip() or span[0] == 0:
        stops = tuple("\n\n" if stop == "\n" else stop for stop in stops)
    kept = before_stop(value, stops)
    cut = is_cut and end == len(text) and kept == value
    kept = (" ".join(kept.split()) if "\n" in part.stop else kept).strip()
    if kept.endswith(f" {GAP}") or not re.search(r"[^\W_]", kept):
        return None
    whole = bool(line.start) and start == span[0] and kept[:1].isupper()
    return Field(kept, cut=cut, whole=whole)


def before_stop(text: str, stops: Sequence[str]) -> str:
    return text[: min((at for stop in stops if (at := text.find(stop)) >= 0), default=None)]
