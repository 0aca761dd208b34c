"""Text to token ids and back, through the model's own tokenizer and chat template."""

import re
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

import tokenizers
from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

from marc_engine.errors import InputError, ModelError, check_unicode, first_line, needs_extra
from marc_engine.llm.generator import Message
from marc_engine.llm.source import Source

# Some templates print today's date, which would make a resumed run differ from an unbroken one.
_DATE = datetime(2024, 7, 26)
_BLANK = " \t\r\n\u2581"
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Tokenizer:
    def __init__(self, source: Source) -> None:
        try:
            self._wrapper: Any = AutoTokenizer.from_pretrained(source.folder)
            self._full: tokenizers.Tokenizer = self._wrapper.backend_tokenizer
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise ModelError(f"cannot read the tokenizer of {source.name}: {first_line(error)}") from error
        self._full.no_truncation()
        self._full.no_padding()
        # The same, but blind to control tokens: what users and models write goes through this one.
        self._plain = tokenizers.Tokenizer(self._full.model)
        self._plain.normalizer, self._plain.pre_tokenizer = self._full.normalizer, self._full.pre_tokenizer
        # Gemma's line breaks and runs of spaces are added tokens, and ordinary text.
        added = self._full.get_added_tokens_decoder()
        self.controls = {each.content: index for index, each in added.items() if each.content.strip(_BLANK)}
        blank = (each for each in added.values() if each.content not in self.controls)
        self._plain.add_tokens([each for each in blank if self._plain.token_to_id(each.content) is not None])
        self.end_token: int | None = self._wrapper.eos_token_id
        names = sorted(self.controls, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._escape = uuid.uuid4().hex
        self._escaped = re.compile(f"{self._escape}([0-9a-f]+);")
        self._encode_turn = lru_cache(maxsize=256)(self._encode_turn_uncached)

    def encode(self, text: str) -> list[int]:
        """A raw prompt, as transformers encodes it: control tokens in it are control tokens."""
        return list(self._full.encode(check_unicode(text)).ids)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """The chat template's ids, up to the assistant's turn. Control tokens in a message stay text."""

        def hide(match: re.Match[str]) -> str:
            return f"{self._escape}{match[0].encode().hex()};"

        turns = [
            {"role": each.role, "content": self._control.sub(hide, check_unicode(each.content))}
            for each in messages
        ]
        try:
            text = self._wrapper.apply_chat_template(
                turns,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        except TemplateError as error:
            raise InputError(
                f"the model's chat template refuses these messages: {first_line(error)}"
            ) from None
        # No token spans a control token, so the text between two of them is encoded once and kept.
        starts = [0, *(match.start() for match in self._control.finditer(text))]
        ids: list[int] = []
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            ids += self._encode_turn(text[start:end])
        return ids

    @cached_property
    def _template(self) -> str:
        if self._wrapper.chat_template is None:
            raise ModelError("this model has no chat template: use an instruction-tuned one")
        return _TODAY.sub(lambda call: repr(_DATE.strftime(call[2])), self._wrapper.get_chat_template())

    def _encode_turn_uncached(self, text: str) -> list[int]:
        if self._escape not in text:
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

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._full.decode(ids))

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
        stream, full = DecodeStream(self._anchor, skip_special_tokens=True), self._full
        return lambda token: stream.step(full, token) or ""

    @cached_property
    def _anchor(self) -> list[int]:
        return list(self._plain.encode("x").ids)

    @cached_property
    def pieces(self) -> list[str]:
        """Each token's text. It is empty for control tokens and unused ids."""
        size = self._full.get_vocab_size()
        pieces = [
            text[1:] for text in self._full.decode_batch([[*self._anchor, token] for token in range(size)])
        ]
        controls = set(self.controls.values())
        return ["" if token in controls else piece for token, piece in enumerate(pieces)]


def load_tokenizer(source: Source) -> Tokenizer | None:
    """None for a folder with no tokenizer, whose model then takes and gives only token ids."""
    present = any(
        (source.folder / name).exists() for name in ("tokenizer.json", "vocab.json", "tokenizer.model")
    )
    return Tokenizer(source) if present else None
