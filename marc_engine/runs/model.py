"""A model as the user named it, before anything is loaded."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marc_engine.llm.engine import Engine

MODEL_FILES = ("*config.json", "tokenizer*", "vocab.json", "merges.txt", "*.jinja", "*.safetensors")
BLOCK, BLOCKS = 4096, 4096


@dataclass(frozen=True)
class Model:
    """`Engine`'s arguments."""

    name: str
    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None
    max_sequences: int | None = None
    kv_tokens: int | None = None
    quantize: str | None = None
    revision: str | None = None

    def load(self) -> "Engine":
        from marc_engine.llm.engine import Engine

        settings = dict(vars(self))
        return Engine(settings.pop("name"), **settings)

    def identity(self) -> dict[str, Any]:
        """What tells this model from another, found without loading it."""
        from marc_engine.llm.source import locate

        source = locate(self.name, self.revision)
        return {
            "model": source.name,
            "revision": source.revision or _digest(source.folder),
        } | self.precision()

    def precision(self) -> dict[str, str | None]:
        """With no dtype for "auto", which means the run's own, or in a new run, the first engine's."""
        dtype = {} if self.dtype == "auto" else {"dtype": self.dtype}
        return {"quantize": self.quantize, **dtype}


def _digest(folder: Path) -> str:
    """A folder's revision. A file over 16 MiB gives that much, evenly spread, to keep resuming quick."""
    digest = hashlib.sha256()
    for path in sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern) if path.is_file()}):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, max(BLOCK, size // BLOCKS)):
                file.seek(offset)
                digest.update(file.read(BLOCK))
    return f"files-{digest.hexdigest()[:16]}"
