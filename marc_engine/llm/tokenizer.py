"""Text to token ids and back, through the model's own tokenizer and chat template."""

import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any

import tokenizers
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

from marc_engine.errors import ModelError, check_unicode, first_line, needs_extra
from marc_engine.llm.generator import Message
from marc_engine.llm.source import Source
from marc_engine.llm.template import ChatTemplate, Variables

_BLANK = " \t\r\n\u2581"
_HTML = re.compile(
    r"</?(?:[abius]|h[1-6]|t[dhr]|table|caption|thead|tbody|tfoot|blockquote|strong|em|su[bp]|code|html|body"
    r"|img|span|bbox|ul|li|div|iframe|footer)>"
)
_BRACKETED = re.compile(r"[<\[\u25c1].*[>\]\u25b7]", re.DOTALL)


def _is_control(token: tokenizers.AddedToken) -> bool:
    """Not every added token is: Gemma adds line breaks and HTML tags, and a fine-tune may add words.

    Nor is every control token marked as special: Qwen's `<think>` is not.
    """
    text = token.content.strip(_BLANK)
    return bool(text and (token.special or (_BRACKETED.fullmatch(text) and not _HTML.fullmatch(text))))


def _read(source: Source) -> Any:
    if source.gguf:
        from marc_engine.llm.checkpoints.gguf_tokenizer import gguf_tokenizer

        return gguf_tokenizer(source.gguf)
    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)


class Tokenizer:
    def __init__(self, source: Source) -> None:
        try:
            self._wrapper = _read(source)
            self._full: tokenizers.Tokenizer = self._wrapper.backend_tokenizer
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ModelError(f"cannot read the tokenizer of {source.name}: {first_line(error)}") from error
        self._full.no_truncation()
        self._full.no_padding()
        # The same, but blind to control tokens: what users and models write goes through this one.
        self._plain = tokenizers.Tokenizer(self._full.model)
        self._plain.normalizer, self._plain.pre_tokenizer = self._full.normalizer, self._full.pre_tokenizer
        added = self._full.get_added_tokens_decoder()
        self.controls = {each.content: index for index, each in added.items() if _is_control(each)}
        words = (each for each in added.values() if each.content not in self.controls)
        self._plain.add_tokens([each for each in words if self._plain.token_to_id(each.content) is not None])
        self.end_token: int | None = self._wrapper.eos_token_id
        names = sorted(self.controls, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self.template = ChatTemplate(source, self._wrapper, self._control)
        self._escape = uuid.uuid4().hex
        self._escaped = re.compile(f"{self._escape}([0-9a-f]+);")
        self._encode_turn = lru_cache(maxsize=256)(self._encode_turn_uncached)
        self.whole_piece = cache(self._whole_piece_uncached)

    def encode(self, text: str) -> list[int]:
        """A raw prompt, as transformers encodes it: control tokens in it are control tokens."""
        return list(self._full.encode(check_unicode(text)).ids)

    def encode_chat(
        self, messages: Sequence[Message], thinking: bool = False, variables: Variables | None = None
    ) -> list[int]:
        """The chat template's ids, up to the assistant's turn. Control tokens in a message stay text."""
        return self.encode_rendered(self.render_chat(messages, thinking, variables))

    def render_chat(self, messages: Sequence[Message], thinking: bool, variables: Variables | None) -> str:
        """With escapes in place of the control tokens that a message spells."""
        return self.template.render(
            [replace(each, content=self._as_text(each.content)) for each in messages],
            thinking,
            {name: self._as_text(v) if isinstance(v, str) else v for name, v in (variables or {}).items()},
        )

    def has_escapes(self, text: str) -> bool:
        return self._escape in text

    def encode_rendered(self, text: str) -> list[int]:
        # No token spans a control token, so the text between two of them is encoded once and kept.
        starts = [0, *(match.start() for match in self._control.finditer(text))]
        ids: list[int] = []
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            ids += self._encode_turn(text[start:end])
        return ids

    def _as_text(self, text: str) -> str:
        return self._control.sub(lambda m: f"{self._escape}{m[0].encode().hex()};", check_unicode(text))

    def _encode_turn_uncached(self, text: str) -> list[int]:
        if not self.has_escapes(text):
            return list(self._full.encode_batch_fast([text], add_special_tokens=False)[0].ids)
        control = self._control.match(text)
        rest = self._escaped.sub(
            lambda m: bytes.fromhex(m[1]).decode(), text[control.end() if control else 0 :]
        )
        return [*([self.controls[control[0]]] if control else []), *self._plain.encode(rest).ids]

    def encode_continuation(self, text: str) -> list[int]:
        """Text that follows other text, without the space that some tokenizers put at a start."""
        for anchor in "0x":
            lead, ids = self._plain.encode(anchor).ids, self._plain.encode(anchor + text).ids
            if ids[: len(lead)] == lead:
                return list(ids[len(lead) :])
        return list(self._plain.encode(text).ids)

    def encode_marks(self, text: str) -> list[int]:
        """`encode_continuation` for the engine's own text, in which control tokens are control tokens."""
        ids, start = [], 0
        for match in self._control.finditer(text):
            ids += [*self.encode_continuation(text[start : match.start()]), self.controls[match[0]]]
            start = match.end()
        return ids + self.encode_continuation(text[start:])

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        return str(self._full.decode(ids, skip_special_tokens=not special))

    def token_bytes(self, token: int) -> bytes:
        """Also where they are part of a character. An id that the tokenizer does not use has none."""
        return bytes(self._bytes.decode_bytes([token])) if token < self._bytes.vocab_size else b""

    def bytewise(self, **options: Any) -> Any:
        """This tokenizer as llguidance's `LLTokenizer`."""
        with needs_extra("serve", "reading tokens as bytes"):
            from llguidance import LLTokenizer
        return LLTokenizer(self._full.to_str(), **options)

    @cached_property
    def _bytes(self) -> Any:
        return self.bytewise(slices=[])

    def stream(self) -> Callable[[int], str]:
        """A function from each next token to its text. Part of a character waits for the rest."""
        whole_piece, stream = self.whole_piece, None

        def decode(token: int) -> str:
            nonlocal stream
            piece = whole_piece(token)
            if piece and stream is None:
                return piece
            going = stream or DecodeStream(self._anchor, skip_special_tokens=True)
            text = going.step(self._full, token) or ""
            stream = None if piece and text else going
            return text

        return decode

    def _whole_piece_uncached(self, token: int) -> str:
        piece, is_whole = self._read_piece(self._full.decode([*self._anchor, token, *self._anchor]))
        return piece if is_whole else ""

    def _read_piece(self, between_anchors: str) -> tuple[str, bool]:
        """A token's text. It is whole if it is whole characters, and does not change how the next reads."""
        first, later = self._anchor_texts
        piece = between_anchors[len(first) :]
        return piece.removesuffix(later), piece.endswith(later) and "\ufffd" not in piece

    @cached_property
    def _anchor_texts(self) -> tuple[str, str]:
        """At the start of a text, and after itself."""
        first = self.decode(self._anchor)
        return first, self.decode(self._anchor * 2).removeprefix(first)

    @cached_property
    def _anchor(self) -> list[int]:
        return list(self._plain.encode("x").ids)

    @cached_property
    def pieces(self) -> list[str]:
        """Each token's text. It is empty for control tokens and unused ids."""
        controls = set(self.controls.values())
        return ["" if token in controls else piece for token, piece in enumerate(self._read_pieces[0])]

    @property
    def is_whole(self) -> Sequence[bool]:
        """For each token, whether its text is always its piece."""
        return self._read_pieces[1]

    @cached_property
    def _read_pieces(self) -> tuple[Sequence[str], Sequence[bool]]:
        anchor, tokens = self._anchor, range(self._full.get_vocab_size())
        texts = self._full.decode_batch([[*anchor, token, *anchor] for token in tokens])
        pieces, is_whole = zip(*map(self._read_piece, texts), strict=True)
        return pieces, is_whole


def load_tokenizer(source: Source) -> Tokenizer | None:
    """None for a folder with no tokenizer, whose model then takes and gives only token ids."""
    if source.gguf:
        return Tokenizer(source) if "tokenizer.ggml.tokens" in source.gguf.metadata else None
    present = any(
        (source.folder / name).exists() for name in ("tokenizer.json", "vocab.json", "tokenizer.model")
    )
    return Tokenizer(source) if present else None
