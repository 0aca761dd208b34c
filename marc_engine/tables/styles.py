"""What a workbook's fonts and number formats make of a stored value.

A value that no text stands for, such as one that is struck out, raises InputError.
"""
# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, from_excel
from xlfmt import format_value

from marc_engine.errors import InputError
from marc_engine.tables.records import Shown

_WHITE, _BLACK = "FFFFFF", "000000"
_COLOURS = {"theme 0": _WHITE, "indexed 1": _WHITE, "indexed 9": _WHITE}
_COLOURS |= {"theme 1": _BLACK, "indexed 0": _BLACK, "indexed 8": _BLACK}
# East Asian and Thai versions of Excel number their own date formats, and do not write them out.
_FORMATS = dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd") | BUILTIN_FORMATS
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')
_PLAIN_NUMBER = re.compile(r"[#,]*0*(\.[0#]+)?(%|E\+0+)?")
_UNQUOTED_UNIT = re.compile(r"g|e(?![+-])", re.IGNORECASE)  # Excel's codes for an era and its year.
# xlfmt takes these for codes even in quotes, so characters for private use stand in for them.
_MASK, _UNMASK = str.maketrans("/@", "\ue000\ue001"), str.maketrans("\ue000\ue001", "/@")
_UNDERLINED = {"<": "≤", ">": "≥", "+": "±"}
_ORNAMENTS = re.compile("wingdings|webdings|dingbats|marlett|mt extra")
_ORDINALS = ("st", "nd", "rd", "th")


def _named(pattern: str, names: str) -> str:
    return "".join(unicodedata.lookup(pattern.format(name)) for name in names.split(","))


_SIGNS = "ZERO,ONE,TWO,THREE,FOUR,FIVE,SIX,SEVEN,EIGHT,NINE,PLUS SIGN,MINUS,MINUS,MINUS"
_SHIFTED = {
    position: dict(zip("0123456789+-\u2212\u2013", _named(position.upper() + " {}", _SIGNS), strict=True))
    for position in ("superscript", "subscript")
}
# What the Symbol font draws for each character. Those in neither table are pieces of large brackets.
_SYMBOL = dict(
    zip(
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" "£³¹»´¸¬\xad®¯«¥¢·×µÖ¶Þ@",
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ" "≤≥≠≈×÷←↑→↓↔∞′•⋅∝√∂⇒≅",
        strict=True,
    )
)  # fmt: skip
_SAME_IN_SYMBOL = frozenset("0123456789 \t\n!#%&()*+,-./:;<=>?[]_{|}~°±")


class Font(NamedTuple):
    name: str = ""
    position: str = "baseline"
    struck: bool = False
    colour: str = _BLACK
    underlined: bool = False

    @classmethod
    def of(cls, element: Iterable[Element]) -> "Font":
        found = {each.tag.rpartition("}")[2]: each for each in element}
        values = {name: each.get("val", "1") for name, each in found.items()}
        return cls(
            (values.get("name") or values.get("rFont", "")).lower(),
            values.get("vertAlign", "baseline"),
            is_set(values.get("strike")),
            _colour(found.get("color")) or _BLACK,
            values.get("u", "none") != "none",
        )

    @property
    def is_plain(self) -> bool:
        special = self.name == "symbol" or _ORNAMENTS.search(self.name)
        return not (special or self.struck or self.position in _SHIFTED)

    def shows(self, text: str) -> str:
        """
        >>> [Font(position="superscript").shows(text) for text in ("-5", "0.5", "nd")]
        ['⁻⁵', '^(0.5)', 'nd']
        """
        if not (core := text.strip()):
            return text
        if self.struck:
            raise InputError(f"has text that is struck out ({core!r:.40}); delete it, or remove the line")
        if _ORNAMENTS.search(self.name):
            raise InputError(f"has a sign in the font {self.name!r:.40}; type it in an ordinary font")
        shown = "".join(map(_in_symbol, core)) if self.name == "symbol" else core
        if self.underlined:
            shown = _UNDERLINED.get(shown, shown)
        if signs := _SHIFTED.get(self.position):
            if signs.keys() >= set(shown):
                shown = "".join(map(signs.__getitem__, shown))
            elif self.position == "subscript":
                shown = f"_({shown})"
            elif shown not in _ORDINALS and any(map(str.isalnum, shown)):
                shown = f"^({shown})"
        return text.replace(core, shown)


Runs = tuple[tuple[str, Font | None], ...]
"""Text in several fonts. None is the cell's own."""


def _in_symbol(character: str) -> str:
    if "\uf020" <= character <= "\uf0ff":  # Word's codes for the same signs.
        character = chr(ord(character) - 0xF000)
    if character > "\xff" or character in _SAME_IN_SYMBOL:
        return character
    if character not in _SYMBOL:
        raise InputError("has an unknown sign in the font 'symbol'; type it in an ordinary font")
    return _SYMBOL[character]


@dataclass(frozen=True, slots=True)
class Style:
    font: Font
    background: str | None
    """None if it is not one colour."""
    number_format: str
    epoch: datetime

    @property
    def keeps_text(self) -> bool:
        """Whether plain text shows as it is stored."""
        formats_text = self.number_format != "@" and (
            "@" in self.number_format or self.number_format.count(";") > 2
        )
        return self.font.is_plain and self.font.colour != self.background and not formats_text

    def hides(self, stored: str | Runs) -> bool:
        """Whether any of it has the colour of its background."""
        runs = ((stored, None),) if isinstance(stored, str) else stored
        return any(text.strip() and (font or self.font).colour == self.background for text, font in runs)

    def text(self, stored: str | Runs) -> str:
        runs = ((stored, None),) if isinstance(stored, str) else stored
        text = "".join((font or self.font).shows(text) for text, font in runs)
        return _formatted(text, self.number_format) if text.strip() else text

    def number(self, stored: str) -> str | datetime:
        shown = _number(stored, self.number_format, self.epoch)
        return shown if self.font.is_plain or not isinstance(shown, str) else self.font.shows(shown)


def read_styles(sheet: Element, epoch: datetime) -> list[Style]:
    """The styles that cells name by their index."""
    formats = _FORMATS | {
        int(each.attrib["numFmtId"]): each.get("formatCode", "")
        for each in sheet.iterfind("{*}numFmts/{*}numFmt")
    }
    fonts = dict(enumerate(map(Font.of, sheet.iterfind("{*}fonts/{*}font"))))
    fills = dict(enumerate(map(_background, sheet.iterfind("{*}fills/{*}fill"))))
    return [
        Style(
            fonts.get(int(each.get("fontId", 0)), Font()),
            fills.get(int(each.get("fillId", 0)), _WHITE),
            formats.get(int(each.get("numFmtId", 0))) or "General",
            epoch,
        )
        for each in sheet.findall("{*}cellXfs/{*}xf") or [Element("xf")]
    ]


def is_set(flag: str | None) -> bool:
    return flag in ("1", "true")


def _colour(element: Element | None) -> str | None:
    if element is None or is_set(element.get("auto")):
        return None
    name = next((f"{key} {element.get(key)}" for key in ("theme", "indexed") if key in element.attrib), "")
    name = _COLOURS.get(name, name) or element.get("rgb", "")[-6:].upper()
    return f"{name} {tint}" if (tint := float(element.get("tint", 0))) else name


def _background(fill: Element) -> str | None:
    pattern = fill.find("{*}patternFill")
    if pattern is None:
        return None if len(fill) else _WHITE
    kind = pattern.get("patternType", "none")
    return _colour(pattern.find("{*}fgColor")) if kind == "solid" else _WHITE if kind == "none" else None


@lru_cache(4096)
def _number(stored: str, code: str, epoch: datetime) -> str | datetime:
    if code.lower() in ("general", "@"):
        return _general(stored)
    value = float(stored)
    if not is_date_format(code):
        shown, codes = _formatted(value, code), _LITERALS.sub("", code).lower().replace("general", "0")
        if _UNQUOTED_UNIT.search(codes) or not _is_near(shown, value, codes):
            raise InputError(f"holds {value:.15g} under the number format {code!r:.40}; type it as text")
        return Shown(shown, value) if _PLAIN_NUMBER.fullmatch(code) else shown
    try:
        moment = from_excel(value, epoch, timedelta=is_timedelta_format(code))
        if isinstance(moment, datetime) and {*"ymd"} <= {*_LITERALS.sub("", code).lower()}:
            return moment
        return Shown(format_value(value, code, date1904=epoch == MAC_EPOCH), moment)
    except (ValueError, OverflowError):
        raise InputError(f"is formatted as a date, and {value:.15g} is none") from None


def _general(stored: str) -> str:
    """As the formula bar shows it, since what the cell shows depends on the column's width.

    >>> [_general(each) for each in ("0.30000000000000004", "1E-5", "2.0", "6.02E+23")]
    ['0.3', '0.00001', '2', '6.02E+23']
    """
    if stored.isdecimal():
        return stored.lstrip("0") or "0"
    rounded = Decimal(f"{float(stored):.15g}")
    return f"{rounded:f}" if -10 < rounded.adjusted() < 20 else f"{rounded:E}"


@lru_cache(256)
def _for_xlfmt(code: str) -> str:
    """With its literals masked, and without a locale such as `[$-409]`, which xlfmt shows as a dollar."""
    return _LITERALS.sub(lambda part: "" if part[0].startswith("[$-") else part[0].translate(_MASK), code)


def _formatted(value: Any, code: str) -> str:
    try:
        shown = format_value(value, _for_xlfmt(code)).translate(_UNMASK).strip()
    except (ValueError, ArithmeticError, LookupError):
        raise InputError(f"has the number format {code!r:.40}, which cannot be read") from None
    if not shown:
        raise InputError(f"holds {value!r:.40}, which its number format hides")
    return shown if isinstance(value, str) else " ".join(shown.split())


def _is_near(shown: str, value: float, code: str) -> bool:
    """False where only a colour shows the sign, and for the fractions and powers that xlfmt gets wrong."""
    if value < 0 and re.search("[1-9]", shown) and not re.search("[-(\u2212]", shown):
        return False
    if power := "E" in code.upper() and re.search(r"[\d.]+E[-+]?\d+", shown, re.IGNORECASE):
        return abs(float(power[0]) - abs(value)) <= abs(value) / 2
    if parts := "/" in code and re.search(r"(?:(\d+) )?(\d+) ?/ ?([1-9]\d*)", shown):
        return abs(int(parts[1] or 0) + Fraction(int(parts[2]), int(parts[3])) - abs(value)) <= 0.5
    return True
