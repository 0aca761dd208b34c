import shutil

import pytest

from tests.specialists.conftest import one_thread, tiny_sizes  # noqa: F401
from tests.stored import STORED


@pytest.fixture
def copy(tmp_path):
    """Opening a database may write beside it, so a test opens a copy."""
    return lambda stored: shutil.copytree(STORED / stored, tmp_path / "copy")
