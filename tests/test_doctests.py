import doctest
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(
    ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for package in (ROOT / "marc_engine", ROOT / "kernels" / "marc_kernels", ROOT / "bench")
    for file in package.rglob("*.py")
    if b">>> " in file.read_bytes()
)


@pytest.mark.parametrize("module", MODULES)
def test_the_examples_in_docstrings_hold(module):
    result = doctest.testmod(import_module(module))
    assert result.attempted and not result.failed
