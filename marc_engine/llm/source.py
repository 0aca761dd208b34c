"""Where a model's files come from: a folder, or the Hugging Face hub."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError
from huggingface_hub.utils import tqdm

from marc_engine.errors import ModelError, first_line

MODEL_FILES = [
    "*config.json",
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "*tokens*.json",
    "*.jinja",
    "model*.safetensors*",
]


class _LateBar(tqdm):
    """Shows nothing for files that are here already."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings, delay=1)


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    revision: str | None
    """The hub's commit. None for a folder."""

    def download(self) -> None:
        """Fetches the weights and the tokenizer, unless they are here already."""
        if self.revision is not None:
            with _fetching(self.name):
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=MODEL_FILES,
                    ignore_patterns="*/*",
                    tqdm_class=_LateBar,
                )

    def weight_files(self) -> list[Path]:
        """As in transformers, a whole file outranks an index, which an earlier save may have left."""
        whole, index = self.folder / "model.safetensors", self.folder / "model.safetensors.index.json"
        if whole.exists() or not index.exists():
            return [whole]
        return sorted({self.folder / name for name in json.loads(index.read_bytes())["weight_map"].values()})


def locate(model: str | os.PathLike[str], revision: str | None = None) -> Source:
    """Finds a model, and fetches only its config. `revision` is a branch, tag or commit on the hub."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise ModelError(f"the folder {str(folder)!r} holds no model: it has no config.json")
        return Source(str(folder.resolve()), folder, None)
    name = os.fspath(model)
    with _fetching(name):
        folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
    return Source(name, folder, folder.name)


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError:
        raise ModelError(f"the model {name!r} is neither a folder nor a Hugging Face name") from None
    except (OSError, EntryNotFoundError) as error:
        cause = first_line(error.__cause__ or error)
        raise ModelError(
            f"the model {name!r} is no folder, and Hugging Face did not supply it: {cause}"
        ) from None
