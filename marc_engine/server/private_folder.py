"""A running server's own folder, for its secret and its uploads. Only its owner can read it."""

import atexit
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock

PREFIX = "marc-server-"


class PrivateFolder:
    """A new folder in `store`, which is removed when the process ends.

    It is locked until then, and the system frees a killed process's locks. So the folders that killed
    servers left can be told from those of running ones, and are removed.
    """

    def __init__(self, store: Path) -> None:
        for uploads in store.glob(f"{PREFIX}*/uploads"):
            with suppress(OSError), FileLock(uploads.with_name("lock"), blocking=False):
                shutil.rmtree(uploads.parent)
        self._path = Path(mkdtemp(prefix=PREFIX, dir=store))
        lock = FileLock(self._path / "lock", thread_local=False)
        lock.acquire()
        atexit.register(_remove, self._path, lock)
        self.uploads = self._path / "uploads"
        self.uploads.mkdir(0o700)  # After the lock, or a server that starts just now could remove it.

    def keep_secret(self, secret: str) -> Path:
        file = self._path / "secret"
        file.touch(0o600)
        file.write_text(secret)
        return file


def _remove(path: Path, lock: FileLock) -> None:
    shutil.rmtree(path, ignore_errors=True)
    lock.release()
