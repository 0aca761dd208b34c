"""Recognises utility requests: those that a chat front end sends by itself, for a chat's title or tags.

They quote the user's question. A question that is mistaken for one would get an unverified reply, so only a
text that opens with such a request, and asks for no answer, counts.
"""

import re
from collections.abc import Sequence

from marc_engine.questions.pasted import find_question

_OPENING = r"\W*+(?:task\W++)?(?:please |you will |your (?:task|job) is to )?"
_THE_CHAT = r"(?:the|this|our|a) (?:user's |following |first |above ){0,2}(?:chat|conversation|message|query)"
_WRITE = r"(?:come up with|create|generate|give|make|propose|provide|suggest|write)\b[^.?:\n]{0,60}"
_CLAUSE_ENDS = r"(?:[.:,\n]|\Z| (?:above|a user|below|history|in|using|without)\b)"
_OF_THE_CHAT = rf"(?:for|from|based|summari[sz]ing|with|that)\b[^.?:\n]{{0,40}}\b{_THE_CHAT}{_CLAUSE_ENDS}"
_TITLE = rf"{_WRITE}(?<!job)\stitle (?:{_OF_THE_CHAT}|for(?: this| the following)?:)"
_SUMMARY = rf"summari[sz]e {_THE_CHAT} (?:in|into|as) [^.?:\n]{{0,30}}\b(?:words?|title)\b"
_ROLE = r"you are an? (?:chat |conversation )?\W?title (?:generator|maker)"
_REQUEST = re.compile(f"{_OPENING}(?:{_TITLE}|{_SUMMARY}|{_ROLE})", re.IGNORECASE)
_AND_AN_ANSWER = re.compile(r"\b(?:after|also|and|before|then),? answer", re.IGNORECASE)
_ABOUT_A_HISTORY = re.compile(r"\b(?:title|tags|follow-up|search queries)\b", re.IGNORECASE)


def is_utility_request(message: str, system_messages: Sequence[str] = ()) -> bool:
    task, _, quoted = message.partition("<chat_history>")
    if quoted.rstrip().endswith("</chat_history>"):
        return bool(_ABOUT_A_HISTORY.search(task)) and not (
            _AND_AN_ANSWER.search(task) or find_question(task)
        )
    return any(
        _REQUEST.match(text) and not _AND_AN_ANSWER.search(text) for text in (message, *system_messages)
    )
