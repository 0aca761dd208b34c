"""Which specialist answers on which of a panel's models."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.llm.generator import Generator, NamedGenerator, SupportsChat
from marc_engine.llm.identity import distinct_names
from marc_engine.panel.prompts import Role

Generators = Generator | Sequence[Generator] | Mapping[str, Generator]


def named(given: Generators) -> dict[str, Generator]:
    """The members of a panel, under the names that were given, or else under their models'."""
    is_many = isinstance(given, list | tuple | Mapping) and given
    each_one = list(given.values() if isinstance(given, Mapping) else given) if is_many else [given]  # type: ignore[arg-type]
    for each in each_one:
        if not isinstance(each, SupportsChat):
            raise InputError(f"a panel takes an engine, as in Panel(Engine(name)), not {each!r:.80}")
    if isinstance(given, Mapping):
        return dict(given)
    names = [each.info.model if isinstance(each, NamedGenerator) else "model" for each in each_one]
    return dict(zip(distinct_names(names), each_one, strict=True))


def assign(roles: Sequence[Role], members: Collection[str]) -> list[tuple[str, int]]:
    """Member by member, its name and each of its roles' places. A role that names no model is on all."""
    for role in roles:
        if role.model and not any(is_named(role.model, each) for each in members):
            raise InputError(
                f"the {role.specialty} specialist's model, {role.model}, is not on the panel, "
                f"which has {', '.join(members)}"
            )
    found = [
        (member, place)
        for member in members
        for place, role in enumerate(roles)
        if not role.model or is_named(role.model, member)
    ]
    if idle := [each for each in members if each not in dict(found)]:
        raise InputError(f"no specialist would use {idle[0]}: the prompts give each one another model")
    return found


def is_named(name: str, member: str) -> bool:
    """A folder or a file may be named by any path."""
    path = Path(name).expanduser()
    return name == member or (path.exists() and path.resolve() == Path(member).expanduser().resolve())
