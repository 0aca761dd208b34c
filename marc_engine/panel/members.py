"""Which specialist answers on which of a panel's models."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError
from marc_engine.llm.generator import Generator, NamedGenerator, SupportsChat
from marc_engine.llm.identity import distinct_names
from marc_engine.panel.prompts import Role

Generators = Generator | Sequence[Generator] | Mapping[str, Generator]


def named(given: Generators) -> dict[str, Generator]:
    """The members of a panel, under the names that were given, or else under their models'."""
    listed: Any = list(given.values()) if isinstance(given, Mapping) else given
    generators = listed if isinstance(listed, list | tuple) and listed else [listed]
    for each in generators:
        if not isinstance(each, SupportsChat):
            raise InputError(f"a panel takes an engine, as in Panel(Engine(name)), not {each!r:.80}")
    if isinstance(given, Mapping):
        return dict(given)
    names = [each.info.model if isinstance(each, NamedGenerator) else "model" for each in generators]
    return dict(zip(distinct_names(names), generators, strict=True))


def assign(roles: Sequence[Role], members: Collection[str]) -> list[tuple[str, int]]:
    """Each member's name, with the place of each role that it plays.

    A role that names no model is played by every member that no role names, or by all if there is none.
    """
    chosen = {}
    for place, role in enumerate(roles):
        if role.model:
            chosen[place] = [each for each in members if is_named(role.model, each)]
            if not chosen[place]:
                raise InputError(
                    f"the {role.specialty} specialist's model, {role.model}, is not on the panel, "
                    f"which has {', '.join(members)}"
                )
    unnamed = [each for each in members if not any(each in players for players in chosen.values())]
    if unnamed and len(chosen) == len(roles):
        raise InputError(f"no specialist would use {unnamed[0]}: the prompts give each one another model")
    return [
        (member, place)
        for member in members
        for place in range(len(roles))
        if member in chosen.get(place, unnamed or members)
    ]


def is_named(name: str, member: str) -> bool:
    """A folder or a file may be named by any path."""
    path = Path(name).expanduser()
    return name == member or (path.exists() and path.resolve() == Path(member).expanduser().resolve())
