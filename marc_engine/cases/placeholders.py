"""Telling a finding from what is written where there is none yet."""

import re

_NOTHING = re.compile(r"|x+|n ?a|n ?d|nan|nil|none|null|unk|unknown|missing|empty|blank|error|todo|tb[acd]")
_STATUS = re.compile(
    r"\b(pending|awaiting|awaited|outstanding|ordered|requested|scheduled|booked|cancell?ed|deferred"
    r"|declined|refused|unavailable|unreported|unread(able)?|uninterpretable|non ?diagnostic|ha?emoly[sz]ed"
    r"|tb[acd]|in (progress|process)|to (follow|come|be (done|read|reported|determined|confirmed|dictated))"
    r"|not (yet )?(been )?(done|performed|available|applicable|reported|read|obtained|recorded|provided|given"
    r"|taken|back|ready|resulted|interpretable)|no (results?|reports?|data|study)|(un|not )able to \w+|n a"
    r"|sent (off|away|to (the )?lab\w*)|(sample|specimen) (lost|clotted|rejected)"
    r"|(sample|specimen) (sent|collected|received)(?=$| (today|yesterday|this|and|at|by|for|from|in|on|to)\b)"
    r"|(insufficient|inadequate) (sample|specimen|study)|see (the )?(attach\w+|report|above|below|notes?))\b"
)
MAX_WORDS = 8


def is_placeholder(text: str) -> bool:
    """Whether it has no finding: each of its clauses is short, and gives only the examination's status.

    >>> [is_placeholder(each) for each in ("N/A", "?", "Echo report to follow.", "Not done, patient refused")]
    [True, True, True, True]
    >>> [is_placeholder(each) for each in ("No findings", "Negative", "0", "Sinus rhythm; troponin pending")]
    [False, False, False, False]
    """
    clauses = [re.findall(r"[^\W_]+", each) for each in re.split(r"[.,;](?:\s|$)|\n", text.casefold())]
    return all(
        _NOTHING.fullmatch(clause := " ".join(words)) or (len(words) <= MAX_WORDS and _STATUS.search(clause))
        for words in clauses
    ) and not re.fullmatch(r"\s*\++\s*", text)
