"""The tensors in a model's safetensors files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from torch import Tensor

from marc_engine.errors import ModelError, first_line
from marc_engine.llm.source import Source, refuse_lfs_pointer

TEXT_MODEL = {"language_model.": "", "model.language_model.": "model."}
"""Where a multimodal checkpoint keeps its text model, and the same place in a checkpoint of text alone."""
FLOATS = ("BF16", "F16", "F32", "F64")
MAPPED_BYTES = 64 << 20


class SavedTensor(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Tensor]


class _MappedFile:
    """Every page that is read stays resident until its file is closed, and a header may be slow to parse.

    So one file is kept open, until it has given `MAPPED_BYTES`.
    """

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: Any = None
        self._given = 0

    def read(self, path: Path, key: str) -> Tensor:
        if path != self._path:
            self._path, self._file, self._given = path, safe_open(path, "pt"), 0
        tensor = self._file.get_tensor(key)
        self._given += tensor.nbytes
        if self._given > MAPPED_BYTES:
            self._path = self._file = None
        return tensor


def text_name(key: str) -> str:
    """A tensor's name as `ModelConfig.shapes` has it."""
    for prefix, plain in TEXT_MODEL.items():
        if key.startswith(prefix):
            return plain + key.removeprefix(prefix)
    return key


def saved_tensors(source: Source, file_name: str | None = None) -> dict[str, SavedTensor]:
    """Where each tensor is, in the usual files or in the one that the config names."""
    saved, mapped, path = {}, _MappedFile(), None
    try:
        paths = [source.folder / file_name] if file_name else source.weight_files()
        if not paths[1:] and not paths[0].exists():
            raise source.refusal(paths[0].name)
        for path in paths:
            refuse_lfs_pointer(path)
            with safe_open(path, "pt") as file:
                for key in file.offset_keys():
                    tensor, read = file.get_slice(key), partial(mapped.read, path, key)
                    saved[text_name(key)] = SavedTensor(
                        path, tuple(tensor.get_shape()), tensor.get_dtype(), read
                    )
    except (OSError, SafetensorError, ValueError, LookupError) as error:
        file_at_fault = path.name if path else "their index"
        raise ModelError(
            f"cannot read the safetensors weights of {source.name}, in {file_at_fault}: {first_line(error)}"
        ) from None
    return saved
