"""Writes a report's files whole, and replaces only what an earlier report wrote."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.files import replacing, would_overwrite


def write_files(files: Mapping[Path, bytes], is_earlier: Callable[[Path], bool], kind: str) -> None:
    """No file is replaced until all are accepted and written, so a full disk leaves the earlier report."""
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
        if would_overwrite(path) and not is_earlier(path):
            raise InputError(f"{path} exists, and is no earlier {kind}: choose another name, or remove it")
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(replacing(path)).write_bytes(content)
