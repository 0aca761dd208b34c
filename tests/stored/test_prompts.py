import pytest

from marc_engine.panel import load_prompts
from tests.stored import STORED, holds, read_json


@pytest.mark.parametrize("folder", sorted(STORED.glob("prompts/*")), ids=lambda path: path.name)
def test_a_prompts_file_is_read_whole(folder):
    assert holds(load_prompts(folder / "prompts.toml").to_json(), read_json(folder / "expected.json"))
