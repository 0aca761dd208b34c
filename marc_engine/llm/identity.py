"""What tells one model from another."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marc_engine.llm.generator import Generator, NamedGenerator

BLOCK, BLOCKS = 4096, 4096
IDENTITY = ("model", "revision", "quantize")


def identify(generator: Generator) -> dict[str, Any] | None:
    """Each of `IDENTITY`, or None for a generator that does not say what it runs."""
    if not isinstance(generator, NamedGenerator):
        return None
    info = generator.info
    revision = info.revision or folder_revision(Path(info.model))
    return {"model": info.model, "revision": revision, "quantize": info.quantize}


def same_model(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """By revision, so a folder may move; by name where a remote model has not yet given its revision."""
    key = "revision" if one.get("revision") and other.get("revision") else "model"
    return one.get(key) == other.get(key) and one.get("quantize") == other.get("quantize")


def folder_revision(folder: Path) -> str:
    """A folder's revision. A file over 16 MiB gives that much, evenly spread, to keep resuming quick."""
    from marc_engine.llm.source import MODEL_FILES

    digest = hashlib.sha256()
    patterns = [*MODEL_FILES, "*.safetensors"]  # An index may give its shards any name.
    for path in sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb", buffering=0) as file:
            for offset in range(0, size, max(BLOCK, size // BLOCKS)):
                file.seek(offset)
                digest.update(file.read(BLOCK))
    return f"files-{digest.hexdigest()[:16]}"
