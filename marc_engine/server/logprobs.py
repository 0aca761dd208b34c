"""Log probabilities in OpenAI's two layouts."""

import codecs
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from marc_engine.llm import TokenLogprobs
from marc_engine.server.generation import ReplyPiece
from marc_engine.server.shapes import ChatLogprobs, DrawnLogprob, Logprob, TextLogprobs

if TYPE_CHECKING:
    from marc_engine.llm.tokenizer import Tokenizer

IMPOSSIBLE = -9999.0
"""JSON has no minus infinity."""


@lru_cache(maxsize=2**16)
def _spell(tokenizer: Tokenizer, token: int) -> tuple[str, bytes]:
    """A token that is part of a character is named by its bytes, so that no two have one name."""
    data = tokenizer.token_bytes(token)
    try:
        return data.decode(), data
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data), data


def prompt_text(tokenizer: Tokenizer, prompt: str | Sequence[int]) -> str:
    if isinstance(prompt, str):
        return prompt
    return b"".join(_spell(tokenizer, token)[1] for token in prompt).decode(errors="replace")


class TextScores:
    """For one choice of a completion. Every token is listed, the end token too: harnesses count on that."""

    def __init__(self, tokenizer: Tokenizer, text: str, prompt: Sequence[int]) -> None:
        """`text` is the prompt's, and `prompt` holds its tokens if they are to be listed."""
        self._tokenizer, self._prompt, self._text = tokenizer, prompt, text
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._offset = len(text)

    def take(self, piece: ReplyPiece) -> TextLogprobs:
        scored: list[tuple[int, TokenLogprobs | None]] = [(each.token_id, each) for each in piece.logprobs]
        if self._prompt and piece.completion and piece.completion.prompt_logprobs:
            scored[:0] = zip(self._prompt, piece.completion.prompt_logprobs, strict=True)
            # A tokenizer may put a start token, or a space, before the text.
            self._offset = len(self._text) - len(prompt_text(self._tokenizer, self._prompt))
        layout: TextLogprobs = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for token, score in scored:
            name, data = _spell(self._tokenizer, token)
            layout["tokens"].append(name)
            layout["token_logprobs"].append(max(score.logprob, IMPOSSIBLE) if score else None)
            layout["top_logprobs"].append(self._top(score) if score else None)
            layout["text_offset"].append(max(self._offset, 0))
            self._offset += len(self._decoder.decode(data))
        return layout

    def _top(self, score: TokenLogprobs) -> dict[str, float]:
        top: dict[str, float] = {}
        for token, logprob in (score.top | {score.token_id: score.logprob}).items():
            top.setdefault(_spell(self._tokenizer, token)[0], max(logprob, IMPOSSIBLE))
        return top


class ChatScores:
    """For one choice of a chat. A token is listed once its text is sent, so a stop string's never are."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._controls = tokenizer, set(tokenizer.controls.values())
        self._held: deque[TokenLogprobs] = deque()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unlisted = 0
        """Characters, since an invalid byte is sent as one of three bytes."""

    def take(self, piece: ReplyPiece) -> ChatLogprobs:
        self._held += piece.logprobs
        self._unlisted += len(piece.text)
        content: list[DrawnLogprob] = []
        while self._held and (self._unlisted > 0 or piece.finish_reason == "length"):
            score = self._held.popleft()
            drawn = self._entry(score.token_id, score.logprob)
            content.append({**drawn, "top_logprobs": [self._entry(*each) for each in score.top.items()]})
            if score.token_id not in self._controls:
                self._unlisted -= len(self._decoder.decode(bytes(drawn["bytes"])))
        return {"content": content, "refusal": None}

    def _entry(self, token: int, logprob: float) -> Logprob:
        name, data = _spell(self._tokenizer, token)
        return {"token": name, "logprob": max(logprob, IMPOSSIBLE), "bytes": list(data)}
