"""Files that released versions wrote, as FORMAT/VERSION/. Every later version must open them.

They are never made again: a new version adds a folder beside them. An `expected.json` holds what the version
that wrote its neighbours read from them.
"""

import json
from pathlib import Path

import pytest

STORED = Path(__file__).parent


def holds(new, old):
    """A later release may add fields to a record, and changes none."""
    if isinstance(old, dict):
        return all(holds(new[name], value) for name, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return new == (pytest.approx(old, abs=1e-4) if isinstance(old, float) else old)


def read_json(path):
    return json.loads(path.read_bytes())


def contents(folder):
    """Every file's bytes. A lock is empty, and no part of what is stored."""
    files = (each for each in folder.rglob("*") if each.is_file() and not each.name.endswith(".lock"))
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}
