"""An echocardiography report, as text."""

from marc_engine.errors import InputError
from marc_engine.specialists.inputs.files import check_size, format_of, reading
from marc_engine.specialists.inputs.prepared import PREPROCESSING, Prepared
from marc_engine.specialists.interface import Examination
from marc_engine.specialists.vocabulary import source_tokens

MAX_TOKENS, MAX_BYTES = 1800, 100_000


def prepare(examination: Examination, version: int = PREPROCESSING) -> Prepared:
    return Prepared("text", source_tokens(report_of(examination)))


def report_of(examination: Examination) -> str:
    with reading(examination):
        text = _text(examination)
        if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
            raise InputError("not plain UTF-8 text; the echo specialist reads a report saved as text")
        tokens = source_tokens(text[:MAX_BYTES])
        if len(text) > MAX_BYTES or len(tokens) > MAX_TOKENS:
            raise InputError(f"the report is over the limit of {MAX_TOKENS:,} words and digits")
        if not any(map(str.isalpha, tokens)):
            raise InputError("the report has no words")
    return text


def _text(examination: Examination) -> str:
    if len(examination.files) + (examination.text is not None) != 1:
        raise InputError("an echo report is one text, or one text file")
    if examination.text is not None:
        return examination.text
    file = examination.files[0]
    if format_of(file) != "other":
        raise InputError("a signal or an image; the echo specialist reads a report saved as text")
    check_size(file, MAX_BYTES)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text; the echo specialist reads a report saved as UTF-8") from None
