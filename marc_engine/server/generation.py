"""Running a request's model calls side by side, and reading what they write on the event loop."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from marc_engine.llm import Completion, TokenLogprobs
from marc_engine.server.shapes import FinishReason

if TYPE_CHECKING:
    from marc_engine.llm.request import OnThought, OnToken

Start = Callable[["OnToken | None", "OnThought | None"], Future[Completion]]
"""Starts one call, which may report its tokens and its thought as they come. It may block, or raise."""
_Token = tuple[str, TokenLogprobs | None]
_News = _Token | str | Future[Completion]
"""A token of the reply, more of the thought, or the end."""


@dataclass(frozen=True)
class ReplyPiece:
    """What one call has written since its last piece. Its final one holds the completion."""

    index: int
    text: str
    logprobs: Sequence[TokenLogprobs]
    completion: Completion | None = None
    thinking: str = ""

    @property
    def finish_reason(self) -> FinishReason | None:
        if self.completion is None:
            return None
        return "length" if self.completion.finish_reason == "length" else "stop"


class Generation:
    """`with Generation(...) as pieces: async for piece in pieces`. Leaving the block stops every call.

    `interval` gives the seconds for which tokens gather after a piece; an ending never waits. With none,
    each call gives one piece, and costs the event loop nothing until it ends.
    """

    def __init__(self, starts: Sequence[Start], interval: Callable[[], float] | None) -> None:
        self._starts, self._interval, self._due = starts, interval, 0.0
        self._loop, self._arrived = asyncio.get_running_loop(), asyncio.Event()
        self._inbox: deque[tuple[int, _News]] = deque()
        self._futures: list[Future[Completion]] = []
        self._told = self._closed = False
        self._characters, self._tokens = [0] * len(starts), [0] * len(starts)
        self._thought_characters = [0] * len(starts)
        self.completions: list[Completion] = []
        """In the order of `starts`, once all have ended."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for future in self._futures:
            future.cancel()

    async def __aiter__(self) -> AsyncIterator[ReplyPiece]:
        await asyncio.to_thread(self._start)
        unfinished = len(self._starts)
        while unfinished:
            await self._arrived.wait()
            self._arrived.clear()
            self._told = False
            if self._interval:
                self._due = time.monotonic() + self._interval()
            for piece in self._pieces():
                unfinished -= piece.completion is not None
                yield piece
        self.completions = [future.result() for future in self._futures]

    def _start(self) -> None:
        for index, start in enumerate(self._starts):
            if self._interval:
                future = start(partial(self._on_token, index), partial(self._post, index))
            else:
                future = start(None, None)
            self._futures.append(future)
            if self._closed:  # `__exit__` may have come too early to see this one
                future.cancel()
                return
            future.add_done_callback(partial(self._post, index))

    def _on_token(self, index: int, token: int, text: str, logprobs: TokenLogprobs | None) -> None:
        self._post(index, (text, logprobs))

    def _post(self, index: int, news: _News) -> None:
        """From the engine's thread. The event loop is woken once for all that it has yet to read."""
        if self._closed:
            return
        self._inbox.append((index, news))
        if not self._told and (isinstance(news, Future) or time.monotonic() >= self._due):
            self._told = True
            self._loop.call_soon_threadsafe(self._arrived.set)

    def _pieces(self) -> list[ReplyPiece]:
        """At most one a call, so a client that reads slowly gets fewer and longer ones."""
        drawn: dict[int, list[_Token | str]] = defaultdict(list)
        ended: dict[int, Completion] = {}
        while self._inbox:
            index, news = self._inbox.popleft()
            if isinstance(news, Future):
                ended[index] = news.result()
            else:
                drawn[index].append(news)
        pieces = [self._partial(index, tokens) for index, tokens in drawn.items() if index not in ended]
        return pieces + [self._final(index, completion) for index, completion in ended.items()]

    def _partial(self, index: int, news: Sequence[_Token | str]) -> ReplyPiece:
        tokens = [each for each in news if not isinstance(each, str)]
        thinking = "".join(each for each in news if isinstance(each, str))
        text, logprobs = "".join(text for text, _ in tokens), [each for _, each in tokens if each]
        piece = ReplyPiece(index, text, logprobs, thinking=thinking)
        self._thought_characters[index] += len(thinking)
        self._characters[index] += len(piece.text)
        self._tokens[index] += len(tokens)
        return piece

    def _final(self, index: int, completion: Completion) -> ReplyPiece:
        text, logprobs = completion.text or "", completion.logprobs or []
        thinking = (completion.thinking or "")[self._thought_characters[index] :]
        return ReplyPiece(
            index, text[self._characters[index] :], logprobs[self._tokens[index] :], completion, thinking
        )
