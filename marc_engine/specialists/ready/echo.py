"""The ready echo reader: a language model names a report's findings, and quotes the words for each."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from marc_engine.errors import InputError
from marc_engine.specialists.findings import NONE_LISTED, beyond_terms, terms
from marc_engine.specialists.inputs.echo import report_of
from marc_engine.specialists.interface import Examination, Finding, Placement
from marc_engine.specialists.negation import is_denied
from marc_engine.specialists.vocabulary import sentences

if TYPE_CHECKING:
    from marc_engine.llm import Generator

INSTRUCTIONS = (
    "You write the conclusion of an echocardiography report. Give the left ventricle's systolic function, "
    "and then every abnormal finding, with its valve or chamber. Leave out all that is normal, absent or "
    "only trace. After each finding, copy the words of the report that show it, in quotes."
)
EXAMPLE = (
    "Report: The left ventricle is mildly hypertrophied, with an ejection fraction of 35%. The right "
    "ventricle and the left atrium are normal. The aortic valve opens well, with moderate insufficiency. "
    "Trace TR. No thrombus is seen. The aortic root is dilated.",
    'FUNCTION: reduced systolic function "ejection fraction of 35%"\n'
    'ABNORMAL: mild left ventricular hypertrophy "mildly hypertrophied"; moderate aortic regurgitation '
    '"moderate insufficiency"; dilated aortic root "root is dilated"',
)
"""Model-written."""
FUNCTION_TOKENS, FINDINGS_TOKENS = 48, 320
REDUCED_BELOW = 50
"""The ejection fraction, in percent, under which systolic function is reduced."""

_QUOTED = re.compile(r'([^";]*)"([^"]+)"')
_WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_GRADE = re.compile(r"\b(?:trace|trivial|mild|moderate|severe|small|large)")
_FILLER = frozenset(["a", "an", "and", "are", "in", "is", "of", "the", "to", "valve", "with"])
_FRACTION = re.compile(r"\b(?:ejection fraction|lvef|ef)\b[^%]{0,40}?(\d+)(?:\.\d+)? ?%")
_NORMAL_VENTRICLE = re.compile(
    r"\b(?:left ventric\w+|lv) (?:(?:is|was) normal in size and function|size and function (?:are|is) normal)"
)
_MEASURED = re.compile(r"\d ?(?:%|cm|mm|m/s)")


async def read(examination: Examination, placement: Placement, generator: "Generator | None") -> Finding:
    """A finding that its words do not bear out is dropped. A measurement among them is kept as it stands."""
    from marc_engine.llm import Message, Sampling, Text

    if generator is None:
        raise InputError(f"{examination}: the ready echo reader needs a language model")
    report = report_of(examination)
    chat = [
        Message("system", INSTRUCTIONS),
        Message("user", EXAMPLE[0]),
        Message("assistant", EXAMPLE[1]),
        Message("user", f"Report: {report.strip()}"),
    ]
    function, abnormal = Text("function", FUNCTION_TOKENS, ("\n", ";")), Text("abnormal", FINDINGS_TOKENS)
    form = ("FUNCTION:", function, "\nABNORMAL:", abnormal)
    try:
        fields = (await generator.chat(chat, form, Sampling(temperature=0))).fields
    except InputError as error:
        raise InputError(f"{examination}: {error}") from error

    said = sentences(report)
    kept: dict[str, str] = {}
    dropped, measured = dict[str, None](), dict[str, None]()
    for finding, words in (pair for field in fields.values() for pair in _pairs(field.text)):
        sources = [each for each in said if _words(words) and _words(words) <= _words(each)]
        if source := next((each for each in sources if bears_out(each, finding, words)), None):
            kept.setdefault(finding, source)
        else:
            dropped[finding] = None
        if _MEASURED.search(words) and any(f" {words} " in f" {each.replace(',', ' ')} " for each in sources):
            measured[words] = None

    text = " ".join(f"{each[0].upper()}{each[1:]}." for each in kept)
    missed = sorted(terms("echo", report) - terms("echo", text) - {NONE_LISTED, "normal systolic function"})
    left_out = [f"what the report says of {', '.join(missed)}"] if missed else []
    if "abnormal" not in fields or fields["abnormal"].cut:
        left_out.append("the whole report")
    return Finding(
        text or "No finding was extracted.",
        None,
        beat_constant=True,
        warnings=() if kept else ("the model gave no finding that the report's words bear out",),
        notes=(
            *(f"{finding}: “{source}”" for finding, source in kept.items()),
            *(f"dropped, as no words bear it out: {each}" for each in dropped if each not in kept),
        ),
        left_out=tuple(left_out),
        measurements=", ".join(measured),
        unseen=", ".join(["the images", *left_out]),
        ready=True,
    )


def bears_out(sentence: str, finding: str, words: str) -> bool:
    """Whether the report's `sentence`, from which `words` are quoted, states `finding`. All are lower case.

    The sentence must state the finding's terms and its grade. It must have the finding's other words too,
    and deny them just where the finding does.

    >>> [bears_out(each, "mild mitral regurgitation", "mr") for each in ("mild mr", "no mr", "severe mr")]
    [True, False, False]
    """
    stated = {*terms("echo", sentence), *_function(sentence), NONE_LISTED}
    grades = set(_GRADE.findall(words) or _GRADE.findall(sentence))
    if not (terms("echo", finding) <= stated and set(_GRADE.findall(finding)) <= grades):
        return False
    rest = _words(beyond_terms("echo", finding))
    if not re.search(r"\b(?:right|rv)\b", sentence):
        rest -= {"left", "ventricular", "lv"}
    return all(_denials(finding, word) & _denials(sentence, word) for word in rest)


def _pairs(written: str) -> Iterator[tuple[str, str]]:
    """Each finding and its words. One with none has the empty text."""
    text = " ".join(re.sub("[“”]", '"', written).lower().split())
    unquoted = ((each, "") for each in _QUOTED.sub(";", text).split(";"))
    for finding, words in (*_QUOTED.findall(text), *unquoted):
        if _words(finding := finding.strip(' ,.:()-"')) - {"none", "normal"}:
            yield finding, words.strip(" ,.")


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text)) - _FILLER


def _function(sentence: str) -> list[str]:
    """The ejection fraction is the one measurement that is graded: a model grades the others too badly."""
    if found := _FRACTION.search(sentence):
        return [f"{'reduced' if int(found[1]) < REDUCED_BELOW else 'normal'} systolic function"]
    return ["normal systolic function"] if _NORMAL_VENTRICLE.search(sentence) else []


def _denials(text: str, word: str) -> set[bool]:
    """For each mention of the word, or of one with its first four letters, whether it is denied."""
    stem = word[:4] if word.isalpha() and len(word) > 3 else None
    mentions = (m for m in _WORD.finditer(text) if (m[0].startswith(stem) if stem else m[0] == word))
    return {is_denied(text, *each.span()) for each in mentions}
