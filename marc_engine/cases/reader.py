"""Case files: JSON, YAML, or any table that `read_table` reads."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NoReturn

import yaml

from marc_engine.cases.case import WRITTEN, Case
from marc_engine.cases.fields import CLINICAL, MAX_VALUES, OTHER_NAMES, OWN, PARTS, parse_case, parse_tasks
from marc_engine.cases.tasks import BUILT_IN, Task
from marc_engine.errors import InputError, first_line
from marc_engine.specialists import modalities
from marc_engine.tables import BrokenRow, read_table
from marc_engine.tables.json_rows import DECODER

MAX_DOCUMENT = 50_000_000
"""Bytes of a JSON or YAML file, which is read whole. Tables and JSON Lines have no limit."""
_FOLDER = re.compile(r"\w[/\\]|[^\W\d]\d")
DOCUMENTS = (".json", ".yaml", ".yml")


def read_cases(
    path: str | PathLike[str], *, tasks: Sequence[Task] = (), ignore: Collection[str] = ()
) -> Iterator[Case | InputError]:
    """Each case of a file, or the error that names its fault. A fault of the whole file is raised.

    `tasks` serve the cases that name none, and `ignore` names fields to leave out. An examination's file is
    found from the folder of the case file.
    """
    path = fspath(path)
    folder = Path(path).expanduser().parent
    source, found = os.fsencode(Path(path).expanduser().resolve()).decode(errors="replace"), False

    def locate(name: str) -> str:
        return str(folder / Path(name).expanduser())

    def exists(name: str) -> bool:
        """A plain word is no folder's name: data sets keep folders such as `normal`."""
        is_there = os.path.exists if _FOLDER.search(name) else os.path.isfile
        return is_there(os.path.join(folder, name))

    for place, typed in _document_cases(path) if Path(path).suffix.lower() in DOCUMENTS else _rows(path):
        found = True
        try:
            if isinstance(typed, BrokenRow):
                raise InputError(typed.cause)
            within = Path(source).name + place.removeprefix(path)
            yield parse_case(typed, place, locate, tasks, ignore, source, within, exists)
        except (InputError, RuntimeError) as error:  # `expanduser` raises the latter
            yield InputError(f"{place}: {error}")
    if not found:
        raise InputError(f"{path} holds no cases")


def read_all(
    paths: Iterable[str | PathLike[str]], *, tasks: Sequence[Task] = (), ignore: Collection[str] = ()
) -> tuple[list[Case], list[InputError]]:
    """The cases of all the files, and the faults of those cases and files that cannot be used.

    `tasks` serve the cases that name none, and `ignore` names fields to leave out.
    """
    read: list[Case | InputError] = []
    for path in paths:
        try:
            read.extend(read_cases(path, tasks=tasks, ignore=ignore))
        except InputError as error:
            read.append(error)
    return [each for each in read if isinstance(each, Case)], [e for e in read if isinstance(e, InputError)]


def read_tasks(names: Iterable[str]) -> tuple[Task, ...]:
    """Each name is a built-in task's, or that of a JSON or YAML file of tasks."""
    tasks: list[Task] = []
    for name in names:
        if Path(name).suffix.lower() not in DOCUMENTS:
            tasks += parse_tasks(name, BUILT_IN)
            continue
        documents = _documents(name)
        try:
            for each in documents:
                tasks += parse_tasks(each.get("tasks", each) if isinstance(each, Mapping) else each, BUILT_IN)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return tuple(tasks)


def _rows(path: str) -> Iterator[tuple[str, Any]]:
    examinations = [f"{kind}_{part}" for kind in (*modalities(), *WRITTEN) for part in ("", *PARTS)]
    columnar = (
        ".json" in Path(path.lower()).suffixes
    )  # In JSON Lines, two tasks and two examinations are a case.
    for row in read_table(path, [*OWN, *OTHER_NAMES, *CLINICAL, *examinations], columnar=columnar):
        yield f"{path}, line {row.line}", row if isinstance(row, BrokenRow) else row.fields


def _document_cases(path: str) -> Iterator[tuple[str, Any]]:
    """A document is a case, a list of cases, or an object with `cases` and the fields that they share."""
    cases: list[tuple[dict[str, Any], Any]] = []
    for document in _documents(path):
        if isinstance(document, Mapping) and isinstance(document.get("cases"), list):
            shared = {key: value for key, value in document.items() if key != "cases"}
            if len(shared) > MAX_VALUES:
                raise InputError(f"{path}: the cases share over {MAX_VALUES:,} fields")
            cases += [(shared, each) for each in document["cases"]]
        else:
            cases += [({}, each) for each in (document if isinstance(document, list) else [document])]
    for number, (shared, case) in enumerate(cases, 1):
        place = path if len(cases) == 1 else f"{path}, case {number}"
        yield place, shared | case if isinstance(case, dict) else case


def _documents(path: str) -> list[Any]:
    file = Path(path).expanduser()
    try:
        if file.stat().st_size > MAX_DOCUMENT:
            raise ValueError(f"over {MAX_DOCUMENT // 10**6} MB; save the cases as JSON Lines or as a table")
        text = file.read_text("utf-8-sig")
        documents = _json_documents(text) if file.suffix.lower() == ".json" else yaml.load_all(text, _Loader)
        return [each for each in documents if each is not None]
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError:
        cause = "not UTF-8 text; save it as UTF-8"
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno} is not valid JSON: {error.msg.removesuffix(' at')}"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = f"line {line} is not valid YAML: {error.problem!s:.200}"
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        cause = first_line(error)
    raise InputError(f"{path}: {cause}")


def _json_documents(text: str) -> Iterator[Any]:
    """One value, or several in a row, as JSON Lines has them."""
    at = 0
    while at < len(text):
        if text[at].isspace():
            at += 1
        else:
            value, at = DECODER.raw_decode(text, at)
            yield value


class _Loader(yaml.SafeLoader):
    """Leaves every value as typed but null: YAML would make `007` a 7, and `no` a False."""

    def as_typed(self, node: Any) -> str:
        return str(self.construct_scalar(node))

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Each key is kept once, or a mapping that merges another twice (`<<: [*a, *a]`) would double."""
        if len(_by_key(node)) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a field is given twice", problem_mark=node.start_mark)
        super().flatten_mapping(node)
        node.value = list(_by_key(node).values())

    def parse_flow_mapping_empty_value(self) -> NoReturn:
        """In `{history: gout, asthma}`, YAML would make the asthma a field with no value."""
        problem = "between { and }, a text with a comma needs quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.marks[-1])


def _by_key(node: yaml.MappingNode) -> dict[object, tuple[yaml.Node, yaml.Node]]:
    return {key.value if isinstance(key.value, str) else key: (key, value) for key, value in node.value}


for _kind in ("bool", "int", "float", "timestamp", "binary", "value", "merge"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.as_typed)
