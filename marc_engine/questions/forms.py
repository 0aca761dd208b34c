"""Numbers and short texts as they are written, reduced to forms that can be compared."""
# ruff: noqa: RUF001

import math
import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

from marc_engine.questions.units import same_unit

_QUANTITY = re.compile(
    r"(?:[~≈=]|about|approximately|approx\.?)? ?(?:(?P<minus>[-–]|minus|negative)|\+)? ?"
    r"(?:(?P<grouped>[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?(?!\d))|(?P<plain>\d+(?:[.,]\d+)?|\.\d+))"
    r"(?:(?:e| ?[x×*] ?10\^)(?P<power>[-+]?\d{1,3})| (?P<scale>thousand|million|billion)s?\b)?"
    r" ?(?P<unit>.{0,40})",
    re.IGNORECASE | re.ASCII,
)
_POWERS = {"thousand": 3, "million": 6, "billion": 9}
_SECOND_NUMBER = re.compile(
    r"^[-–—/:.,+±*= ]*\d|(?<!per)[ ,(]\d++(?!\.73)|^(to|or|and)\b|(^| )([-+*/×÷x]|plus|minus)$", re.ASCII
)
_RAISED = re.compile("(?<=10)[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_DATES = ("%m %d %Y", "%Y %m %d", "%d %m %Y", "%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")
_WEEKS = re.compile(r"\W*(\d{1,3}) ?w(?:eeks?|ks?)?\W*(?:(?:and )?(\d) ?d(?:ays?)?\W*)?")
_NOT_COMPARED = re.compile(r"^an? (?!(pos|neg|rh|wave|band|fib))(?=\w)|\bthe\b|['’]s\b|[\u0300-\u036f]")
_PIECE = re.compile(r"((?:(?<!\w)-)?\d*\.?\d+|(?<=\w)-(?!\w)|(?<=\d)/(?=\d)|%)|(.)")


def read_quantity(written: str) -> tuple[float, str] | None:
    """One number and its unit, which may be empty. None for a range, a ratio, a date or any other text.

    >>> read_quantity("about 1,250.5 mL/day."), read_quantity("2,5"), read_quantity("120/80 mmHg")
    ((1250.5, 'mL/day'), (2.5, ''), None)
    """
    text = _RAISED.sub(lambda power: "^" + unicodedata.normalize("NFKC", power[0]), written)
    found = _QUANTITY.fullmatch(" ".join(text.replace("−", "-").split()).rstrip(". "))
    if not found or _SECOND_NUMBER.search(found["unit"]):
        return None
    digits = re.sub("[, ]", "", found["grouped"]) if found["grouped"] else found["plain"].replace(",", ".")
    power = found["power"] or _POWERS.get((found["scale"] or "").lower(), 0)
    value = float(f"{'-' if found['minus'] else ''}{digits}e{power}")
    return (value, found["unit"]) if math.isfinite(value) else None


def write_quantity(value: float, unit: str | None = None) -> str:
    return f"{value + 0.0:.15g} {unit or ''}".rstrip()  # adding 0.0 turns -0.0 into 0.0


def in_unit(quantity: tuple[float, str], unit: str | None) -> tuple[float, str]:
    """Where `unit` holds a power of ten, the bare number of such units. Any other quantity stays as it is.

    >>> in_unit((4.2e9, "/L"), "x10^9/L"), in_unit((4.2, "mg"), "mg")
    ((4.2, ''), (4.2, 'mg'))
    """
    scale, rest = read_quantity("1 " + re.sub(r"^[x×* ]*(?=10)", "x ", unit or "")) or (1, "")
    if scale != 1 and quantity[1] and same_unit(quantity[1], rest):
        return quantity[0] / scale, ""
    return quantity


@lru_cache(maxsize=4096)
def text_form(text: str) -> str:
    """Equal for texts that differ only in case, accents, spacing, punctuation, articles or a date's format.

    >>> text_form("The Guillain-Barré syndrome.") == text_form("guillain barre syndrome")
    True
    >>> text_form("March 4th, 2021"), text_form("03/04/2021"), text_form("A+") == text_form("A-")
    ('2021-03-04', '2021-03-04', False)
    """
    text = _RAISED.sub(lambda power: "^" + power[0], text)
    text = " ".join(unicodedata.normalize("NFKD", text).casefold().replace("−", "-").split())
    if day := _read_date(text):
        return day.isoformat()
    if weeks := _WEEKS.fullmatch(text):
        return f"{int(weeks[1])} weeks {weeks[2] or 0} days"
    pieces = _PIECE.findall(_NOT_COMPARED.sub("", text))
    kept = (f" {whole} " if whole else one * _is_compared(one) for whole, one in pieces)
    return "".join(kept) or text


def _is_compared(character: str) -> bool:
    """Letters, marks, digits and symbols are."""
    return unicodedata.category(character)[0] in "LMNS"


def _read_date(text: str) -> date | None:
    """Where day and month could be either way round, the month is first."""
    if len(text) < 30 and re.search(r"\d{4}|^\d\d?/\d\d?/\d\d$", text):
        words = " ".join(re.findall(r"\w+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|[ t]00:00[0:.z]*$", "", text)))
        for form in (*_DATES, "%m %d %y", "%d %m %y"):
            with suppress(ValueError):
                return datetime.strptime(words, form).date()
    return None
