"""A GGUF model's metadata, and where its tensors lie.

The header is parsed here, since gguf's own reader makes several arrays for each token of the vocabulary.
"""

import math
import mmap
import re
import struct
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType, LlamaFileType
from numpy.typing import NDArray

from marc_engine.errors import ModelError, first_line

FLOATS = ("F32", "F16", "BF16")
END_TOKENS = {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>"}
END_TOKENS |= {"<end_of_turn>", "<turn|>", "<eos>", "<|tool_response>", "<|return|>", "<|call|>"}
"""A file names only one or two of a model's end tokens, so llama.cpp knows the others by their text."""
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
"""By `GGUFValueType`, the letter that `struct` has for it."""


class GgufTensor(NamedTuple):
    path: Path
    start: int
    type: GGMLQuantizationType
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        weights, size = GGML_QUANT_SIZES[self.type]
        return self.shape[-1] // weights * size

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    def part(self, first_row: int, shape: tuple[int, ...]) -> "GgufTensor":
        return self._replace(start=self.start + first_row * self.row_bytes, shape=shape)

    def read(self) -> NDArray[np.uint8]:
        """[rows, bytes]"""
        data = np.fromfile(self.path, np.uint8, self.rows * self.row_bytes, offset=self.start)
        return data.reshape(self.rows, self.row_bytes)


@dataclass(frozen=True, eq=False, repr=False)
class GgufModel:
    paths: list[Path]
    metadata: dict[str, Any]
    tensors: dict[str, GgufTensor]

    def quantization(self) -> str | None:
        """By llama.cpp's name for the whole file, or else for its commonest tensors."""
        types = Counter(each.type.name for each in self.tensors.values() if each.type.name not in FLOATS)
        if not types:
            return None
        names = {each.value: each.name.partition("_")[2] for each in LlamaFileType}
        name = names.get(self.metadata.get("general.file_type", -1))
        return f"gguf-{name if name and name not in FLOATS else types.most_common(1)[0][0]}"

    def end_tokens(self) -> set[int]:
        tokens = self.metadata.get("tokenizer.ggml.tokens", ())
        found = {token: index for index, token in enumerate(tokens) if token in END_TOKENS}
        if "<|return|>" in found:  # gpt-oss goes on to its answer after a thought's end
            found.pop("<|end|>", None)
        named = (self.metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom"))
        return {*found.values(), *(index for index in named if index is not None)}


def split_names(name: str) -> list[str]:
    """All the files of a model that llama.cpp has split, from any one of them."""
    if not (match := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name)):
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[2]}.gguf" for number in range(1, max(int(match[2]), 1) + 1)]


def read_gguf(paths: list[Path]) -> GgufModel:
    metadata: dict[str, Any] = {}
    tensors: dict[str, GgufTensor] = {}
    for path in paths:
        try:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                values, found = _HeaderParser(data).parse(path)
        except (struct.error, OverflowError):
            raise ModelError(f"cannot read {path}: its header is cut short or damaged") from None
        except (OSError, ValueError, TypeError, ArithmeticError, LookupError, RecursionError) as error:
            raise ModelError(f"cannot read {path}: {first_line(error)}") from None
        metadata, tensors = values | metadata, tensors | found
    if (count := metadata.get("split.count") or 1) != len(paths):
        raise ModelError(
            f"{paths[0]} is one of {count} files: their names must end as -00001-of-{count:05}.gguf does"
        )
    return GgufModel(paths, metadata, tensors)


class _HeaderParser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, 0

    def parse(self, path: Path) -> tuple[dict[str, Any], dict[str, GgufTensor]]:
        if self._data[:4] != b"GGUF":
            raise ValueError("it is no GGUF file")
        _, version, tensor_count, value_count = self._numbers("4sIQQ")
        if version not in (2, 3):
            raise ValueError(f"it has GGUF version {version}, and only little-endian 2 and 3 are read")
        values = {self._text(): self._value(*self._numbers("I")) for _ in range(value_count)}
        entries = [(self._text(), self._numbers(f"{self._numbers('I')[0]}QIQ")) for _ in range(tensor_count)]
        start = self._at + -self._at % values.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        tensors = {}
        for name, (*sizes, kind, offset) in entries:
            tensor = GgufTensor(path, start + offset, GGMLQuantizationType(kind), tuple(reversed(sizes)))
            if tensor.shape[-1] % GGML_QUANT_SIZES[tensor.type][0]:
                raise ValueError(
                    f"{name} has rows of {tensor.shape[-1]}, which {tensor.type.name} cannot hold"
                )
            if tensor.start + tensor.rows * tensor.row_bytes > len(self._data):
                raise ValueError(f"it is cut short within {name}: download it again")
            tensors[name] = tensor
        return values, tensors

    def _numbers(self, letters: str) -> tuple[Any, ...]:
        numbers = struct.unpack_from(f"<{letters}", self._data, self._at)
        self._at += struct.calcsize(f"<{letters}")
        return numbers

    def _text(self) -> str:
        return str(self._numbers(f"{self._numbers('Q')[0]}s")[0], "utf-8")

    def _value(self, kind: int) -> Any:
        if kind in _NUMBERS:
            return self._numbers(_NUMBERS[kind])[0]
        if GGUFValueType(kind) == GGUFValueType.STRING:
            return self._text()
        kind, count = self._numbers("IQ")
        if kind in _NUMBERS:
            return list(self._numbers(f"{count}{_NUMBERS[kind]}"))
        return [self._value(kind) for _ in range(count)]
