"""Which runs differ only in their seed, and what to call the others apart by."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

from marc_engine.digests import digest
from marc_engine.llm.identity import FILES, MEMBERS, VARIANTS, distinct_names, members_of
from marc_engine.panel import Settings
from marc_engine.panel.prompts_file import LAYOUTS

Setup = dict[str, Any]
"""A run's config less its seed, its model's name, and whatever is the default of its mode."""

_WHICH_MODEL = ("revision", "base_url")
_OF_A_MODEL = (*_WHICH_MODEL, "dtype", *VARIANTS)


def setup_of(config: Mapping[str, Any]) -> Setup:
    """A model goes by its files, so that its folder may move. The hub is never asked."""
    members = [{**each, "revision": each.get(FILES) or each.get("revision")} for each in members_of(config)]
    setup: Setup = {
        name: " + ".join(str(each.get(name)) for each in members)
        for name in _OF_A_MODEL
        if any(each.get(name) for each in members)
    }
    if "base_url" in setup:  # An endpoint may report one name for several models.
        setup["revision"] = f"{config['model']} {setup.get('revision')}"
    defaults = _settings(mode=config["mode"]) | {"mode": None}
    for name, value in config.items():
        if name not in ("seed", "model", FILES, MEMBERS, *_OF_A_MODEL) and value != defaults.get(name):
            setup[name] = _short(name, value)
    return setup


def shared(setups: Sequence[Setup]) -> str:
    """What all have in common."""
    common = [name for name in setups[0] if _is_common(name, setups) and name not in _WHICH_MODEL]
    return ", ".join(f"{name} {setups[0][name]}" for name in common)


def titles(configs: Sequence[Mapping[str, Any]], setups: Sequence[Setup]) -> list[str]:
    """Each one's model, and what not all have in common. A name is as short as keeps the models apart."""
    whole = [config["model"] for config in configs]
    names = [" + ".join(PurePath(each["model"]).name for each in members_of(config)) for config in configs]

    def namesakes(name: str, among: Sequence[str]) -> list[Setup]:
        return [setup for setup, each in zip(setups, among, strict=True) if each == name]

    names = [
        name if _is_common("revision", namesakes(name, names)) else long
        for name, long in zip(names, whole, strict=True)
    ]
    found = []
    for name, setup in zip(names, setups, strict=True):
        rivals = {key: namesakes(name, names) if key in _WHICH_MODEL else setups for key in setup}
        own = ", ".join(f"{key} {value}" for key, value in setup.items() if not _is_common(key, rivals[key]))
        found.append(f"{name} ({own})" if own else name)
    return distinct_names(found)


def _is_common(name: str, setups: Sequence[Setup]) -> bool:
    return all(each.get(name) == setups[0].get(name) for each in setups)


def _short(name: str, value: Any) -> Any:
    if name == "prompts":
        value = next((layout for layout in LAYOUTS if value == _settings(prompts=layout)[name]), value)
    return digest(value, 8) if isinstance(value, dict | list) else value


@cache
def _settings(**given: str) -> dict[str, Any]:
    return Settings(**given).to_json()
