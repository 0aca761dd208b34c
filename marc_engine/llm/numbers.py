"""A probability as a model writes it: `0.85`, `85%`, `8.5/10` or `1 in 4`. What is unclear is missing."""

import re

_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3}){1,3}(?!\d)"
_NUMBER = re.compile(
    r"(?:[\s*_$:~\u2248({\[<\"'`]|\\(?:boxed|approx|[(\[])"
    r"|(?:about|around|approximately|roughly|very|high|moderate|medium|low)\b(?:,| -(?= ))?){0,16}"
    rf"(?>(?P<value>{_THOUSANDS}|\d{{1,9}}(?:[.,]\d{{1,20}})?|\.\d{{1,20}})"
    r"(?:(?P<percent> ?(?:\\?[%\uff05]|per ?cent))"
    r"|(?P<over> ?/ ?|(?: times| chances?)? \(?(?:out of|of|in|per) )"
    rf"(?P<scale>{_THOUSANDS}|\d{{1,9}}(?:\.0)?))?)"
    # What follows would make it part of a range, of odds, or of another number.
    r"(?!\w|[.,:]\d| ?(?:[-\u2013\u2014~/]|to|or|in|and)? ?\.?\d"
    r"| ?(?:[/\u2030]|per\b|hundred|thousand|[mb]illion))",
    re.I,
)
_NAMES_A_SCALE = re.compile(r"[ (]{1,3}(?:in|of|on|out|times|chances?)\b", re.I)
_ENDS_LINE = re.compile(r"[^\w\n]{0,12}(?:\n|$)")
_JOINING_WORDS = ("in", "of", "on", "out", "to", "or", "and", "per", "cent", "percent", "times", "chances")


def read_probability(text: str) -> str | None:
    """The number that `text` starts with, from 0 to 1.

    A bare 85 can only be a percentage. A bare 4 could be out of 5 or of 10, and a range is no number.

    >>> [read_probability(each) for each in ("85%", "1 in 4", "1 in four", "4", "0.8-0.9")]
    ['0.85', '0.25', None, None, None]
    """
    if not (match := _NUMBER.match(text)):
        return None
    value = _float(match["value"])
    if match["scale"]:
        scale = _float(match["scale"])
        is_odds = "/" in match["over"] and value + scale == 100 and value > 0  # 50/50
        is_clear = not is_odds and ("/" in match["over"] or "of" in match["over"] or value.is_integer())
    elif match["percent"]:
        scale, is_clear = 100, True
    elif match["value"] == "1":  # Almost any word after it changes its meaning.
        scale, is_clear = 1, bool(_ENDS_LINE.match(text, match.end()))
    else:
        scale, is_clear = 100 if value > 10 else 1, value < 1 or not _NAMES_A_SCALE.match(text, match.end())
    return str(round(value / scale, 12)) if is_clear and scale and value <= scale else None


def may_go_on(text: str) -> bool:
    """Whether more text could change what `read_probability` makes of this."""
    if re.search(r"[^\w .,:/%\\(~\u2013\u2014\uff05-]", text):
        return False
    *words, last = re.split(r"[\W\d]+", text.lower())
    is_joining = all(word in ("", "chance", *_JOINING_WORDS) for word in words)
    return is_joining and any(word.startswith(last) for word in _JOINING_WORDS)


def _float(digits: str) -> float:
    return float(digits.replace(",", "" if re.fullmatch(_THOUSANDS, digits) else "."))
