import pytest

from tests import tiny_models


@pytest.fixture(scope="session")
def bare_model(tmp_path_factory):
    """A random-weight model with 300 tokens, no tokenizer and no end token."""
    return tiny_models.save(tmp_path_factory.mktemp("bare"))
