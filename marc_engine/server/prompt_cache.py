"""Which earlier prompts a request may share a prefix with.

A cache hit shows in `cached_tokens` and in the reply's time, so whoever shares a prefix tree can guess its
texts a token at a time. A request therefore starts with an empty tree, unless it holds a secret of an
earlier one: a salt, the cookie that the server gave out, or a whole chat with a reply drawn at random.
"""

import hashlib
import json
import secrets
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from weakref import WeakValueDictionary

from marc_engine.llm.prefix_tree import CacheScope, Page

COOKIE = "marc_cache"
KEPT_CHATS = 1024

Turn = tuple[str, str]
"""A message's role and text."""


@dataclass(frozen=True)
class Salt:
    value: str
    is_new: bool
    """The request brought none. Its client may keep this one, as a cookie."""


class PromptCaches:
    """Used only on the event loop. With `shared`, all requests that bring no salt have one tree."""

    def __init__(self, shared: bool) -> None:
        self._shared = shared
        self._roots: WeakValueDictionary[str, Page] = WeakValueDictionary()  # a root lives while it has pages
        self._chats: dict[bytes, CacheScope] = {}

    def salt(self, given: str | None, cookie: str | None) -> Salt:
        if given or self._shared:
            return Salt(given or "", False)
        return Salt(cookie or secrets.token_hex(16), not cookie)

    def scope(self, salt: Salt, chat: Iterable[Turn] = ()) -> CacheScope:
        """With no salt, a chat that goes on from an earlier one may reuse that one's tokens, and no more."""
        if salt.is_new:
            for digest in reversed(_digests(chat)):
                if digest in self._chats:
                    return self._chats[digest]
        return CacheScope(self._roots.setdefault(salt.value, Page(-1)))

    def remember(self, chat: Iterable[Turn], scope: CacheScope, tokens: Sequence[int]) -> None:
        """`chat` ends with the reply, which must be too random to guess."""
        self._chats[_digests(chat)[-1]] = CacheScope(scope.root, array("i", tokens))
        if len(self._chats) > KEPT_CHATS:
            del self._chats[next(iter(self._chats))]


def _digests(chat: Iterable[Turn]) -> list[bytes]:
    """One for each start of the chat. Front ends trim the texts that they send back."""
    turns = (json.dumps([role, text.strip()]).encode() for role, text in chat)
    return list(accumulate(turns, lambda before, turn: hashlib.sha256(before + turn).digest(), initial=b""))
