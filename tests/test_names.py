"""A name means one thing in the project."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
IN_THE_MANUAL = {
    "Examination": ["marc_engine/cases/case.py", "marc_engine/specialists/interface.py"],
}
"""Users' programs import both."""


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for folder in ("marc_engine", "kernels", "bench"):
        for path in sorted((ROOT / folder).rglob("*.py*")):
            for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix in (".py", ".pyi") else ():
                if isinstance(node, ast.ClassDef):
                    homes[node.name].append(path.relative_to(ROOT).as_posix())
    assert {name: paths for name, paths in homes.items() if paths[1:]} == IN_THE_MANUAL
