"""Writing a file so that no one ever reads half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from marc_engine.errors import InputError

DRAFTS = ".{}.{}.partial"
"""By the file's name and the process. A kill may leave one behind."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. After a kill or a power cut, `path` is the old file or the new one.

    A link stays a link, and a private file stays private.
    """
    path = path.resolve()
    draft = path.with_name(DRAFTS.format(path.name, os.getpid()))
    try:
        draft.touch(path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666)
    except OSError as error:
        error.filename = str(path)  # The draft's name means nothing to a user.
        raise
    try:
        with draft.open("wb") as file:
            yield draft
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def would_overwrite(path: Path) -> bool:
    """Whether writing `path` would lose anything. Where no file can go is refused."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is a folder or a device, and not a file")
    return path.exists() and path.stat().st_size > 0
