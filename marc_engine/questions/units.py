"""Units under their many spellings. None is converted into one of another size."""

import re
import unicodedata
from functools import lru_cache


def _spellings(table: str) -> dict[str, str]:
    """Each spelling, mapped to the first of its group."""
    return {each: group.split()[0] for group in table.split(",") for each in group.split()}


_PREFIXES = {"": ""} | _spellings("k kilo, d deci, c centi, m milli, μ micro mc u, n nano, p pico")
_METRIC = _spellings(
    "g gram gramme gm, l liter litre, m meter metre, s second sec, mol mole, eq equivalent, "
    "osm osmole osmol, u unit iu, v volt, j joule, cal calorie, gy gray, sv sievert, pa pascal, hz hertz"
)
_WORDS = {
    prefix + name: short + symbol for prefix, short in _PREFIXES.items() for name, symbol in _METRIC.items()
} | _spellings(
    "min minute, h hr hour, d day, wk week, mo month, y yr year, % percent, / per, ° deg degree, "
    "c celsius centigrade, f fahrenheit, ml cc, fl femtoliter femtolitre, lb pound, oz ounce, "
    "in inch inches, ft foot feet, hg mercury, mmhg torr, cmh2o, h2o water, db decibel, ppm, point pt, "
    "tablet tab, capsule, drop gtt, dose, puff, vial, time, fold, beat, breath, cell, copy copies, patient"
)
_WORD = re.compile(r"(?:cm)?h2o|[^\W\d_]+")
_PHRASES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\bper cent\b", "%"),
        (r"\binternational (?=unit)", ""),
        (r"\bof (?=mercury|hg|water|h2o)", ""),
        (r"\bsquare (\w+)|(\w+) squared\b", r"\1\2 2"),
        (r"\bcubic (\w+)", r"\1 3"),
        (r"\bbpm\b", "/min"),
    )
]
# As in "mg of heparin" and "years old". In "mg of iron per kg", the unit goes on.
_REMARK = re.compile(r"\b(?:of|for|on|as|by|based|using|according|old|in(?= \w))\b(?!.*(?:/|\bper\b)).*")
_IMPLIED = re.compile(r"(?<=kg) h2o|^(?:beat|breath|cell) ?(?=/)|° ?(?=[cf])|[ ^]")


def same_unit(a: str | None, b: str | None) -> bool:
    """Whether the two spell one unit, or one is absent.

    >>> same_unit("msec", "ms"), same_unit("mcg/hr", "micrograms per hour"), same_unit("mg", "g")
    (True, True, False)
    """
    first, second = _form(a or ""), _form(b or "")
    return not first or not second or first == second


def is_unit(text: str) -> bool:
    """Whether it holds no word but known units.

    >>> is_unit("mL/min/1.73 m²"), is_unit("hydroxylase"), is_unit("mg of heparin")
    (True, False, False)
    """
    return all(map(_symbol, _WORD.findall(_folded(text))))


def _symbol(word: str) -> str | None:
    return _WORDS.get(word) or _WORDS.get(word.removesuffix("s"))


def _folded(unit: str) -> str:
    text = re.sub(r"\b([mμun])M\b", r"\1mol/L", unicodedata.normalize("NFKC", unit)).casefold()
    for phrase, replacement in _PHRASES:
        text = phrase.sub(replacement, text)
    return text


@lru_cache(maxsize=1024)
def _form(unit: str) -> str:
    text = _REMARK.sub("", _folded(unit))
    text = _WORD.sub(lambda word: _symbol(word[0]) or word[0].removesuffix("s"), text)
    return _IMPLIED.sub("", text).replace("mm3", "μl").replace("cm3", "ml")
