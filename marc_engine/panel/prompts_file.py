"""Reads and checks a prompts file, which says only where it differs from the default layout."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from os import PathLike
from pathlib import Path
from string import Formatter
from typing import Any

from marc_engine.errors import InputError
from marc_engine.llm.formats import Text
from marc_engine.panel.prompts import (
    ANSWER,
    CONFIDENCE,
    EXPLANATION,
    OTHER_KINDS,
    VERSION,
    Call,
    Prompts,
    ReplyLine,
    Role,
)
from marc_engine.stored import refuse_newer

PromptsSource = str | PathLike[str] | Mapping[str, Any] | Prompts | None

LAYOUTS = {path.stem: path for path in sorted(Path(__file__).with_name("layouts").glob("*.toml"))}
DEFAULT_PROMPTS = "role-last"
KIND_PROMPTS = Path(__file__).with_name("kinds.toml")

# What each call must show the model, and what else it may. The independent answers are only
# independent because their call can name neither the explanation nor the answer.
_ANYWHERE = ("question", "options", "letters", "specialty", "knowledge")
_PLACEHOLDERS = {
    "letters": (("question", "options"), ()),
    "diagnosis": (("question", "options"), ()),
    "formulation": (("explanation",), ("answer", "answer_text")),
    "independent": (("checks",), ()),
    "reference": (("explanation", "checks"), ("answer", "answer_text")),
    "evidence": (("passages", "checks"), ()),
    "several": (("question", "options"), ()),
    "number": (("question",), ()),
    "text": (("question",), ()),
}
_FIELDS = {"letters": (ANSWER,)} | dict.fromkeys(
    ("diagnosis", *OTHER_KINDS), (ANSWER, CONFIDENCE, EXPLANATION)
)
_HELD = {"letters": (ANSWER,), "diagnosis": (ANSWER, CONFIDENCE)} | dict.fromkeys(OTHER_KINDS, (CONFIDENCE,))
"""The fields that are no free text."""
_KINDS: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "a list": (list,),
    "a table": (dict,),
    "a number": (int, float),
    "a whole number": (int,),
}


def load_prompts(source: PromptsSource = None) -> Prompts:
    """Reads and checks the panel's prompts.

    Args:
        source: A layout's name, a TOML file or `Prompts.to_json`'s data. None is the default layout.
    """
    if isinstance(source, Prompts):
        return source
    if isinstance(source, Mapping):
        with _inside("prompts"):
            return _prompts(dict(source))
    source = DEFAULT_PROMPTS if source is None else source
    with _inside(f"prompts file {source}"):
        return _prompts(_read(LAYOUTS.get(str(source)) or Path(source).expanduser()))


def diagnosis_for(prompts: Prompts, kind: str) -> Call:
    """The call in which a specialist reasons and answers."""
    if kind == "choice":
        return prompts.diagnosis
    return getattr(prompts, kind) or replace(_default_call(kind), system=prompts.diagnosis.system)


@cache
def _default_call(kind: str) -> Call:
    return _call(kind, {"system": "", **_read(KIND_PROMPTS)[kind]})


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{error.strerror}; give a TOML file, or {' or '.join(LAYOUTS)}") from error
    except UnicodeDecodeError as error:
        raise InputError("not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}") from error


def _prompts(data: dict[str, Any]) -> Prompts:
    if not data:
        raise InputError("it sets nothing")
    if isinstance(version := data.get("version"), int):
        refuse_newer("it", version, VERSION)
    tables = dict.fromkeys(_PLACEHOLDERS, "a table")
    _check(data, (), version="a whole number", system="text", specialists="a list", **tables)
    default = _read(LAYOUTS[DEFAULT_PROMPTS])
    system = data.get("system", default["system"])
    with _inside("specialists"):
        roles = _roles(data.get("specialists", default["specialists"]))
    calls: dict[str, Call] = {}
    for name in _PLACEHOLDERS:
        with _inside(name):
            if name not in OTHER_KINDS:
                calls[name] = _call(name, {"system": system, **default[name], **data.get(name, {})})
            elif name in data:
                given = {"system": calls["diagnosis"].system, **_read(KIND_PROMPTS)[name], **data[name]}
                calls[name] = _call(name, given)
    prompts = Prompts(roles, **calls)
    if min(len(prompts.independent.reply), len(prompts.reference.reply)) < len(prompts.formulation.reply):
        raise InputError("independent and reference each need a reply line for every line of formulation")
    if len(prompts.evidence.reply) > 1:
        raise InputError("evidence answers one check at a time, so its reply is one line")
    return prompts


def _roles(entries: list[Any]) -> tuple[Role, ...]:
    kinds = dict.fromkeys(("specialty", "knowledge", "model"), "text")
    roles = tuple(Role(**_check(each, ("specialty",), **kinds)) for each in entries)
    for role in roles:
        if role.model is not None and (not role.model.strip() or "://" in role.model):
            raise InputError("a model is a name or a folder; only the command line gives an endpoint's URL")
    names = [role.specialty.strip() for role in roles]
    if not names or not all(names) or len(set(names)) < len(names):
        raise InputError("list at least one, and give each a specialty of its own")
    return roles


def _call(name: str, data: dict[str, Any]) -> Call:
    numbers = dict.fromkeys(("temperature", "top_p", "repetition_penalty"), "a number")
    _check(data, (), system="text", user="text", reply="a list", top_k="a whole number", **numbers)
    required, optional = _PLACEHOLDERS[name]
    allowed = (*_ANYWHERE, *required, *optional)
    used = _placeholders(data["system"], allowed) | _placeholders(data["user"], allowed)
    lines, in_labels = [], []
    for number, entry in enumerate(data["reply"], 1):
        with _inside(f"reply line {number}"):
            lines.append(_line(number, entry, _HELD.get(name, ())))
            in_labels.append(
                _placeholders(lines[-1].label, (*allowed, "check") if "checks" in allowed else allowed)
            )
    if all("check" in label for label in in_labels):
        used.add("checks")
    for placeholder in required:
        if placeholder not in used:
            other_way = ", or each of its labels {check}" if placeholder == "checks" else ""
            raise InputError(f"its templates must hold {{{placeholder}}}{other_way}")
    names = [line.name for line in lines]
    if not names or len(set(names)) < len(names):
        raise InputError("its reply needs at least one line, and no name twice")
    for field in _FIELDS.get(name, ()):
        if field not in names:
            raise InputError(f"its reply needs a line named {field!r}")
    call = Call(**{**data, "reply": tuple(lines)})
    call.sampling(seed=0)  # Refuses a value out of range before any model is loaded.
    return call


def _line(number: int, entry: Any, held: Collection[str]) -> ReplyLine:
    texts = dict.fromkeys(("name", "label", "start"), "text")
    data = _check(entry, ("label",), **texts, tokens="a whole number", stop="a list")
    line = ReplyLine(**{"name": str(number), **data, "stop": tuple(data.get("stop", ReplyLine.stop))})
    if not line.label.strip():
        raise InputError("the label is empty")
    if not all(isinstance(stop, str) for stop in line.stop):
        raise InputError("stop must be a list of texts")
    if line.name in held:
        if line.tokens is not None or line.start:
            raise InputError(f"the {line.name} takes no tokens and no start")
    elif line.tokens is None:
        raise InputError("tokens is missing")
    else:
        Text(line.name, line.tokens, line.stop)  # Refuses an empty budget or stop string.
    return line


def _check(data: Any, required: Collection[str], **kinds: str) -> dict[str, Any]:
    """`data`, once it is known to be a table with these keys and kinds of value."""
    if not isinstance(data, dict):
        raise InputError(f"expected a table with {', '.join(kinds)}, not {data!r}")
    for key, value in data.items():
        if key not in kinds:
            raise InputError(f"unknown key {key!r}; the keys are {', '.join(kinds)}")
        if type(value) not in _KINDS[kinds[key]] and (key, value) != ("tokens", None):
            raise InputError(f"{key} must be {kinds[key]}, not {value!r}")
    for key in required:
        if key not in data:
            raise InputError(f"{key} is missing")
    return data


def _placeholders(template: str, allowed: Collection[str]) -> set[str]:
    try:
        found = [parts[1:] for parts in Formatter().parse(template) if parts[1] is not None]
    except ValueError as error:
        raise InputError(f"{error}; write a literal brace twice") from error
    for name, spec, conversion in found:
        if name not in allowed or spec or conversion:
            known = ", ".join(f"{{{each}}}" for each in allowed)
            raise InputError(f"cannot fill {{{name}}}; use exactly {known}, or write a literal brace twice")
    return {str(name) for name, _, _ in found}


@contextmanager
def _inside(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error
