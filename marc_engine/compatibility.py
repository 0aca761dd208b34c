"""Whether a run, a calibrator or a case calibration was made with the model and the settings now in use."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from marc_engine.llm.identity import FILES, IDENTITY, MEMBERS, VARIANTS, members_of, same_model


class Mismatch(NamedTuple):
    name: str
    """A setting, or a place in one: `prompts.specialists[0].knowledge`."""
    old: Any
    new: Any

    def __str__(self) -> str:
        """To follow "was made with"."""
        name, old, new = self
        if name in ("calibrator", "corpus", "adapter"):
            one = "an" if name == "adapter" else "a"
            return f"{'no' if old is None else one if new is None else 'another'} {name}"
        if name == "prompts":
            return "other prompts"
        if name.startswith("examples"):
            return "other worked examples"
        if name in ("thinking", "shots"):
            old, new = old or 0, new or 0
        before, after = (json.dumps(each, ensure_ascii=False) for each in (old, new))
        is_wording = name.startswith("prompts") and len(before + after) > 60
        return f"another {name}" if is_wording else f"{name} {before}, not {after}"


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[Mismatch]:
    """Where `given`, which may be only some of the settings, departs from `stored`. A model may move."""
    if "model" in given and (MEMBERS in stored or MEMBERS in given):
        old, new = members_of(stored), members_of(given)
        if len(old) != len(new):
            return [Mismatch("model", stored.get("model"), given["model"])]
        rest = {name: value for name, value in given.items() if name not in ("model", MEMBERS)}
        return [
            each._replace(name=f"member {number}'s {each.name}")
            for number, pair in enumerate(zip(old, new, strict=True), 1)
            for each in differences(*pair)
        ] + differences(stored, rest)
    if "model" in given:  # A model with no adapter may leave that name out.
        given = {**given} | {name: given.get(name) for name in VARIANTS}
    same = IDENTITY if "model" in given and same_model(stored, given) else (FILES,)
    return [each for name in given if name not in same for each in _walk(name, stored.get(name), given[name])]


def _walk(name: str, old: Any, new: Any) -> Iterator[Mismatch]:
    if name != "calibrator" and isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk(f"{name}.{key}", old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _walk(f"{name}[{index}]", *pair)
    elif old != new:
        yield Mismatch(name, old, new)
