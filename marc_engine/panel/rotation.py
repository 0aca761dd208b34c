"""Rotated option orders, which cancel a model's liking for a position.

No text is rewritten. An option that might point at others holds them in place, so a false alarm, such as
"Hepatitis A and B", costs some rotation and never changes a meaning. Pointers are known by their shape and
place, in any language. Lists of words hold more options, or free those that they know to be harmless.
"""
# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Sequence
from itertools import groupby, pairwise

from marc_engine.questions.kinds import letters_for
from marc_engine.questions.listings import has_lettered_list
from marc_engine.questions.question import LETTERS

# Chinese, Japanese and Korean put no space beside a label, so their characters do not join one.
_WORD = r"0-9A-Za-z\u00c0-\u024f\u0370-\u052f\u1e00-\u1eff"
_LABEL = re.compile(
    rf"(?<![{_WORD}])(?<!\d\.)(?<![{_WORD}]['’])(?<![{_WORD}]{{2}}[-/])(?:[A-Za-z]|\d\d?)"
    rf"(?![{_WORD}%]|['’-][{_WORD}]{{2}}|(?<=\d)(?:\.|,\d)\d)"
)
_RUN = re.compile(rf"[^{_WORD}]*([A-Za-z]{{2,}})[^{_WORD}]*")
# The first labels in Cyrillic, Greek, Arabic, Hebrew, Korean, circles, Japanese, Chinese, Devanagari, Bengali
# and Thai.
_OTHER_LABEL = re.compile(
    r"(?<!\w)[А-ДабгдΑ-Ε\u0623\u0628\u062c\u062f\u05d0-\u05d3가나다라](?!\w)|[\u3131-\u3141①-⑳]"
    r"|(?<![ァ-ー])[アイウエ](?![ァ-ー])|[甲乙丙丁](?=[\W和与及或]|$)"
    r"|(?<![\u0900-\u0e7f])[कखगघকখগঘกขคง](?![\u0900-\u0e7f])"
)
_LISTS = re.compile(r"(?:[\s().,&+/、和与及或]|\b(?:and|or|nor|not|but|y|o|ni)\b)*", re.IGNORECASE)
"""Between two labels. Anything else may make a range of them, as "to" does."""
_NAMES_A_THING = re.compile(
    r"\b(vitamin|h[eé]patit|t[iy]p|gr[ou]+p|prot[eé]in|class|fa[ck]t|sta[gd]|gra[dn]|phase)\w*\s\Z",
    re.IGNORECASE,
)
_SPAN = r"\d[\d.]*+(?:\s?(?:[-\u2013/:x]|to|or)\s?\d[\d.]*+)?"
_NO_LABEL = re.compile(
    rf"(?<![\w.]){_SPAN}[\s-]?(?:[%°]|(?:sec(?:ond)?|min(?:ute)?|h(?:ou)?r(?:ly)?|day|w(?:ee)?k|month|y(?:ea)?r"
    r"|time|fold|dose|degree|unit|lit(?:er|re)|inch(?:es)?|[mk]?g|gm|mcg|[md]l|[cm]m|mmol|meq|ppm)s?\b)"
    r"|(?<![\d\s])\s?[<>=≤≥]\s?\d[\d.]*+(?!\s?[<>=])|\A\W?\d[\d.]*+\W?\Z"
    r"|\b[b-z][\s-](?:cell|lymphocyte|wave|chain|fib(?:er|re)|band|antigen|virus)s?\b"
    r"|\b(?:vit\.?|cyclin|interleukin|\w*toxin|inhibin|influenza|complex|chromosome|level|zone|day|week)"
    r"[\s-](?:[a-z]|\d\d?)\b",
    re.IGNORECASE,
)
"""In English: an amount, a bound, a number alone, and a name such as "B cell"."""
_NAMES_AN_OPTION = re.compile(r"\b(option|answer|choice)s?\W+\Z", re.IGNORECASE)
_GOES_ON = re.compile(r"\W*(\b(only|alone|is|are|and|or|but|both)\b|\Z)")
# Words that English has and its neighbours lack, and the reverse.
_ENGLISH = re.compile(
    r"\b(the|which|what|following|with|and|from|that|this|how|why|where|when|who|not|true|false|except"
    r"|seen|used|cause[sd]|common|include[sd]|should|does|into|than|only|after|during|done|called|shows"
    r"|contains|means|indicates)\b"
)
_PERHAPS_ENGLISH = re.compile(r"\b(of|is|are|for|by|in|to|as|has|have|can|most)\b")
_NOT_ENGLISH = re.compile(
    r"\b(de|het|een|van|welke|er|og|hvilke[nt]|hva|hvad|der|die|das|und|ist|bei|welche[rs]?|l[ae]s?|une?|que"
    r"|est|di|il|che|quale|del|el|qual|jest|je|se|este|care|yang|dan)\b(?![ -]?\d)"
    r"|[^\W\x00-\x7f\u00b2-\u00be\u0370-\u03ff\u2070-\u218f]"
)
_SWEEPING = (
    r"(?<!or )(?<!and )\b(above|below|foregoing|aforementioned)\W*$"
    r"|\b(all|none|both|neither|either|any|of|the|as|(answer|option|choice|statement)s?|listed|mentioned)"
    r"\W++(above|below|foregoing|aforementioned)\b|^\W*+above (all|both|two|three|are)\b"
    r"|\bof the (previous|preceding|following)\b|^\W*+(all|none|both|neither|either|any)"
    r"(\W++(of|the|these|those|them|two|three|four|options?|answers?|are|is|true|false|correct))*\W*$"
    r"|^\W*(tod[ao]s|ningun[ao]|amb[ao]s|nenhuma?|tou[st]|toutes|aucune?|les deux|alles?|keine?[rs]?|beides?"
    r"|weder|tutt[ei]|nessun[ao]|entramb[ei]|geen|wszystkie|żadn[eay]|hepsi|hiçbiri|semua|все|всё|оба|ни)\b"
    r"|\b(anteriores|acima|ci-dessus|précédentes|genannten|precedenti|bovenstaande|powyższ\w+)\b"
    r"|перечисленн|以上[都均皆全]|上述|上記|すべて|いずれ|모두"
)
_ORDINAL = (
    r"\b(first|second|third|last|previous|preceding|next)( \w+)? (option|answer|choice)s?\b"
    r"|\bthe (former|latter|(first|last) (two|three))\W*$"
)


def orders(question: str, options: Sequence[str], count: int) -> list[str]:
    """`count` evenly spaced rotations, each as the options' own letters in the order that they are shown.

    >>> orders("Which?", ["Iron", "Zinc", "Copper", "All of the above"], 3)
    ['ABCD', 'BCAD', 'CABD']
    """
    letters = letters_for(len(options))
    if has_lettered_list(question) or any(re.search(_ORDINAL, text, re.IGNORECASE) for text in options):
        return ["".join(letters)] * count
    texts = [unicodedata.normalize("NFKC", text) for text in options]
    english = (_english(question[-300:]) or _english(" ".join(text[:50] for text in texts))) > 0
    # Options that differ only in a number, as "Lead 1" and "Lead 2" do, leave it no other option to name.
    shapes = [re.sub(r"\d+", "_", text) for text in texts]
    pointing = shapes if len(set(shapes)) == 1 else texts
    held = _named_by_question(question, letters, english).union(
        *(_named(text, letters, english) for text in pointing)
    )
    if any(not text.isascii() and _OTHER_LABEL.search(text) for text in options):
        held = set(letters)
    # No rule finds "none of the above" in every language, but it stands last, or next to last beside "all".
    barriers = [bool(re.search(_SWEEPING, text, re.IGNORECASE)) for text in texts]
    for at in range(max(len(texts) - 2, 2), len(texts)):
        is_words = len(texts[at]) < 80 and any(map(str.isalpha, texts[at]))
        barriers[at] |= is_words and (not english or bool(_NOT_ENGLISH.search(texts[at].lower())))
    shown = [list(letters) for _ in range(count)]
    # Options rotate only between one "of the above" and the next, so each keeps the same ones above it.
    for sweeping, run in groupby(range(len(options)), barriers.__getitem__):
        free = [at for at in run if not sweeping and letters[at] not in held]
        for turn, order in enumerate(shown):
            shift = turn * len(free) // count
            for at, source in zip(free, free[shift:] + free[:shift], strict=True):
                order[at] = letters[source]
    return ["".join(order) for order in shown]


def _english(text: str) -> int:
    """The signs of English, less those of other languages."""
    text = text.lower()
    signs = len(_ENGLISH.findall(text)) + bool(_PERHAPS_ENGLISH.search(text))
    return signs - len(_NOT_ENGLISH.findall(text))


def _labels(text: str, letters: Sequence[str]) -> list[tuple[int, re.Match[str]]]:
    """Each lone letter, or number from 1, that an option could bear, with that option's position."""
    found = [
        (int(label[0]) - 1 if label[0].isdigit() else LETTERS.index(label[0].upper()), label)
        for label in _LABEL.finditer(text)
    ]
    return [(at, label) for at, label in found if 0 <= at < len(letters)]


def _follows(words: re.Pattern[str], label: re.Match[str]) -> bool:
    return bool(words.search(label.string, max(label.start() - 30, 0), label.start()))


def _named(option: str, letters: Sequence[str], english: bool) -> set[str]:
    """The letters that an option may name.

    >>> [sorted(_named(text, "ABCD", True)) for text in ("Nur B", "A bis C", "Vitamin D")]
    [['B'], ['A', 'B', 'C'], []]
    """
    run = match[1].upper() if (match := _RUN.fullmatch(option)) else ""
    if run and [*run] == sorted({*run} & {*letters}):  # "ACD"
        return {*run}
    labels = _labels(option, letters)
    if labels and english and len(option) < 1000:
        option = _NO_LABEL.sub("_", option)
        labels = _labels(option, letters)
    named: set[str] = set()
    for is_number in (False, True):
        alike = [(at, label) for at, label in labels if label[0].isdigit() == is_number]
        if len({at for at, _ in alike}) == 1 and all(_is_harmless(label, english) for _, label in alike):
            continue
        named.update(letters[at] for at, _ in alike)
        for (first, one), (last, other) in pairwise(alike):
            if not _LISTS.fullmatch(option, one.end(), other.start()):
                named.update(letters[first:last])
    return named


def _is_harmless(label: re.Match[str], english: bool) -> bool:
    """Whether an option's only label is part of a name, or in English an article or an amount."""
    if _follows(_NAMES_A_THING, label):
        return True
    if not english or _follows(_NAMES_AN_OPTION, label) or _GOES_ON.match(label.string, label.end()):
        return False
    words = len(label.string[:80].split())
    return label[0].isdigit() or label[0] == "a" or (label[0] == "A" and words > 3)


def _named_by_question(question: str, letters: Sequence[str], english: bool) -> set[str]:
    """In English, those after a word such as "option". In other languages, any capital but a name's."""
    if english and not any(map(question.lower().__contains__, ("option", "answer", "choice"))):
        return set()
    named, end = set(), None
    for at, label in _labels(question, letters):
        goes_on = end is not None and _LISTS.fullmatch(question, end, label.start())
        is_capital = not english and label[0].isupper() and label.start() > 0
        if (
            goes_on
            or _follows(_NAMES_AN_OPTION, label)
            or (is_capital and not _follows(_NAMES_A_THING, label))
        ):
            named.add(letters[at])
            end = label.end()
        else:
            end = None
    return named
