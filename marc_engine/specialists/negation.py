"""Whether an English sentence denies a term that it names.

The method is NegEx's (Chapman et al. 2001): a cue before or after the term denies it, unless the cue only
looks like one, or a word between them ends its scope. The cues are model-written. A finding that is only
possible counts as stated. A specialist writes no commas or colons, so the rules use them but need none.
"""

import re

REACH = 300
"""Characters that a cue may be from its term. It keeps the time linear in a text with no full stop."""

_ADVERBS = r"(?:(?:\w+ly|well|now|been|be|yet|since|also|x{4}) )*"  # XXXX is a word lost to anonymising.
_VERB = r"(?:is|are|was|were|has|have|had|appears?|remains?)"
_NOT = r"(?:not|\w+n['\u2019]t)"
_SEEN = (
    "(?:seen|identified|present|visuali[sz]ed|visible|evident|apparent|demonstrated|appreciated|noted"
    "|detected|found|observed|shown|suspected|confirmed)"
)
_GONE = "(?:resolved|cleared|removed|withdrawn|discontinued|disappeared|gone)"
_DEGREE = (
    "(?:significant|substantial|appreciable|definite|interval|further|major|marked|gross|real|obvious"
    "|apparent|measurable|notable|any|an?|much|evidence (?:of|for)|x{4})"
)
_CHANGE = (
    "(?:change|increase|decrease|reduction|improvement|progression|worsening|resolution|growth|difference"
    "|(?:enlargement|shift)(?= (?:of|in) (?!the (?:heart|cardi|left))))s?"
)
_NEW_CLAUSE = (
    r"\b(?:but|however|although|though|yet|while|whereas|except|besides|despite|(?:apart|aside) from"
    r"|other than|there (?:is|are|remains?)|(?<!consistent )(?<!compatible )(?<!associated )with)\b"
)

_PSEUDO = re.compile(
    rf"\b(?:(?:no|without|not|if any)(?: {_DEGREE})* {_CHANGE}(?: n?or {_CHANGE})?\b(?! or\b|,[^,]*,? or\b)"
    rf"|{_NOT} {_ADVERBS}(?:changed?|increased?|decreased?|improved?|progressed|worsened|only|{_GONE})"
    rf"|(?:{_NOT}|cannot|difficult to|unable to) {_ADVERBS}(?:excluded?|ruled? out)"
    r"|(?:partial|incomplete|near|almost|most|large)(?:ly)?[ -](?:complete(?:ly)? )?(?:interval )?"
    rf"(?:{_GONE}|resolution|clearing)"
    r"|no (?:larger|smaller|bigger|less|worse|better|doubt)|with or without|gram[ -]negative"
    rf"|{_NOT} previously {_SEEN}"
    rf"|{_NOT} {_ADVERBS}{_SEEN} (?:previously|before"
    r"|(?:on|in) (?:the )?(?:prior|previous|comparison|last)))\b"
)
"""Looks like a denial, and leaves the finding there: "no change in", "not excluded", "nearly resolved"."""

_BEFORE = re.compile(
    rf"\b(?:no(?! longer {_ADVERBS}{_SEEN})|{_NOT}(?! {_ADVERBS}(?:{_SEEN}|recurred)\b)"
    r"|without|w/o|neither|nor|never|negative(?= for)|rather than|(?:argu\w+|evidence) against"
    r"|(?:free|devoid|clear|absence|lack|resolution|removal|clearing) of"
    rf"|(?:absent|{_GONE})(?= (?!and\b|with\b)\w)|rule[ -]out|r/o|to exclude|(?:evaluat|assess)\w* for"
    r"|(?:could|may|might) obscure|history of|if(?: there (?:is|are))?)\b"
)
_ENDS_SCOPE = re.compile(
    rf"{_NEW_CLAUSE}|\b(?:which|after|following|post|because|from|around|(?:due|secondary|adjacent) to)\b"
    rf"|(?:,|\band) (?:an?|the|{_VERB}|shows?)\b|\w {_SEEN},"
    r"|\b(?:displacement|migration|complications?|cause|positive) (?:of|for)\b"
)
_AFFIRMS = re.compile(
    r"(?<! or)(?<! of)(?<! to)(?<! for)(?<! any)(?<=[\w,]) (?:stable|unchanged|persistent|chronic|old|known"
    r"|normal|preserved|(?:mild|moderate|severe)(?:ly)?|small|tiny|minimal|trace|increas\w+|worsening)\b"
)
"""Opens a statement, in the middle of a list: "no pneumothorax, small effusion"."""
_STILL_THERE = re.compile(
    rf":? (?:{_VERB} )?{_ADVERBS}(?:persists?|unchanged|stable|again|still|yes|in place|present)\b"
)

_AFTER = re.compile(
    rf"(?:\b(?P<verb>{_VERB}|may|can) {_ADVERBS})?\b(?:(?:{_NOT}|no longer|neither) {_ADVERBS}{_SEEN}"
    rf"|{_NOT} recurred|ruled out|excluded|unlikely"
    rf"|(?:absent|{_GONE})(?(verb)|(?=$|[,)]| (?:and|with|since)\b)))\b"
)
_LEAVES_SUBJECT = re.compile(rf"{_NEW_CLAUSE}|\b(?:no|not|without|{_VERB}|persists?)\b")

_NO = (
    rf"(?:no|none|nil|neg|negative|absent|false)(?: {_SEEN}|(?: (?:definite|acute|significant|evidence|of))*)"
)
_ANSWER = re.compile(
    rf"[^:?=]{{0,40}}(?:[:?=]| [-\u2013\u2014]) ?(?:there (?:is|are) )?(?:{_NO}|n|0)(?:$|[,)]| \(| [\w ]+:)"
    rf"|(?:[ /-]+(?:or|and) [\w ]{{1,30}}?)?[ ,(-]+(?:{_NO}(?:$|[,)])|none\b|no(?= [\w ]+ (?:no|yes)$))"
    rf"|-free\b| ?\([-\u2212]\)| -ve\b| removal\b| {_VERB} (?:only )?no$"
)
"""A form's "no", with its colon or as a specialist writes it."""


def is_denied(sentence: str, start: int, end: int) -> bool:
    """Of the term at `sentence[start:end]`, in lower case.

    >>> is_denied("no mass", 3, 7), is_denied("no change in the mass", 17, 21), is_denied("mass: no", 0, 4)
    (True, False, True)
    """
    head, tail = (
        _PSEUDO.sub("but", part)
        for part in (sentence[max(start - REACH, 0) : end], sentence[end : end + REACH])
    )
    return bool(_ANSWER.match(tail)) or _denied_before(head, tail) or _denied_after(tail)


def _denied_before(head: str, tail: str) -> bool:
    """`head` ends with the term, in which a cue may stand: "heart is not enlarged"."""
    cues = list(_BEFORE.finditer(head))
    if not cues:
        return False
    between = head[cues[-1].end() :]
    if _ENDS_SCOPE.search(between):
        return False
    if tail.startswith(":") and head[: cues[-1].start()].endswith(": "):
        return False  # The cue answers the form's previous field.
    if re.match(r"[\w ,/-]*?\bn?or\b", tail) or re.search(r"\bn?or(?: [\w-]+){1,4}$", between):
        return True  # A list that ends in "or" is denied whole.
    is_next_clause = between.count(",") + between.count(" and ") == 1  # More make a list.
    if is_next_clause and (cues[-1][0] == "not" or _STILL_THERE.match(tail)):
        return False
    return not _AFFIRMS.search(between)


def _denied_after(tail: str) -> bool:
    """The term must be the cue's subject, or one in a list of them."""
    cue = _AFTER.search(tail)
    if not cue or _LEAVES_SUBJECT.search(between := tail[: cue.start()]):
        return False
    if re.search(r"\b(?:and|or)\b", between):
        return cue["verb"] not in ("is", "was", "has") or " or " in between
    return "," not in between.rstrip(", ") or between.endswith(", ")
