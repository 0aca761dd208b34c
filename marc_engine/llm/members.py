"""The models of one panel, its members, before they are loaded. Most panels have one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from marc_engine.errors import InputError
from marc_engine.llm.factory import LoadedModel, Model
from marc_engine.llm.generator import NamedGenerator
from marc_engine.llm.identity import Identity, distinct_names, joint_identity, members_of
from marc_engine.llm.remote.address import KEY, Address

Models = Model | NamedGenerator | Sequence[Model | NamedGenerator]


def as_members(models: Models) -> tuple[Model, ...]:
    members = tuple(map(_as_model, models if isinstance(models, list | tuple) else [models]))
    if not members:
        raise InputError("a panel needs at least one model")
    return members


def _as_model(given: object) -> Model:
    if isinstance(given, NamedGenerator):
        return LoadedModel(given.info.model, generator=given)
    if not isinstance(given, Model):
        raise InputError(f"give a model as Model(name), or an engine that is loaded, not {given!r:.80}")
    return given


def identity_of(models: Models) -> dict[str, Any]:
    return joint_identity([each.identity() for each in as_members(models)])


def resuming(models: Models, stored: Identity) -> tuple[Model, ...]:
    """Each at the revision that it has in the identity `stored`. Other models are refused later, by name."""
    members, before = as_members(models), members_of(stored)
    return tuple(map(Model.resuming, members, before)) if len(members) == len(before) else members


def member_names(models: Models) -> list[str]:
    """By which a prompts file names them, and a verdict."""
    return distinct_names([each.alias or each.name for each in as_members(models)])


def load_members(models: Models, leave_gb: float = 0) -> dict[str, NamedGenerator]:
    """Loads the models of a panel, so that those on one device divide its memory. `Panel` takes the result.

    Args:
        models: Each one's `Model`.
        leave_gb: The GPU memory that stays free for other models.
    """
    members = as_members(models)
    _refuse_shared_key([Address.parse(each.base_url) for each in members if each.base_url])
    # A wrong URL or key is named before a local model takes minutes to load.
    loaded = {
        at: each.load() for at, each in enumerate(members) if each.base_url or isinstance(each, LoadedModel)
    }
    waiting = {at: each for at, each in enumerate(members) if at not in loaded}
    for at in list(waiting):
        model = waiting.pop(at)
        beside = tuple(each.weight_bytes() for each in waiting.values() if _place(each) == _place(model))
        loaded[at] = replace(model, beside=beside).load(leave_gb)
    return {name: loaded[at] for at, name in enumerate(member_names(members))}


def _refuse_shared_key(addresses: Sequence[Address]) -> None:
    """One provider's key must not reach another unless the user says so."""
    hosts = {
        urlsplit(each.url).netloc for each in addresses if each.key_variable == KEY and not each.is_loopback
    }
    if len(hosts) > 1 and os.environ.get(KEY):
        raise InputError(
            f"{KEY} would go to {' and '.join(sorted(hosts))}: end a URL with #key=NAME to take its key "
            "from another environment variable"
        )


def _place(model: Model) -> str:
    from marc_engine.llm.device import resolve

    return resolve(model.device, model.dtype)[0].removesuffix(":0")
