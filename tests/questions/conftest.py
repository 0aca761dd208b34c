from tests.tables.conftest import in_each_format, jsonl, typed  # noqa: F401
