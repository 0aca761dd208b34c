"""A run's config: everything that decides its verdicts, and so must not change when it resumes."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError
from marc_engine.llm.factory import Model
from marc_engine.panel import Settings

RunConfig = dict[str, Any]

RESCORED = ("formula", "threshold", "rule", "calibrator")


def run_config(model: Model, settings: Settings) -> RunConfig:
    """Refuses a calibrator of another model, before that is loaded."""
    identity = model.identity()
    if settings.calibrator:
        settings.calibrator.require_model(identity)
    return identity | settings.to_json()


def require_same(stored: Mapping[str, Any], given: Mapping[str, Any], run: Path) -> None:
    """Refuses a `given` config, or part of one, that differs from the stored."""
    if given.get("revision") is not None and given["revision"] == stored.get("revision"):
        given = {name: value for name, value in given.items() if name != "model"}  # A folder may move.
    if "corpus" in given and given["corpus"] != stored.get("corpus"):
        given = {"corpus": given["corpus"]}  # It brings a prompt and a model of its own.
    found = [each for name in given for each in _differences(name, stored.get(name), given[name])]
    if not found:
        return
    advice = "resume with what made it, or choose another --out"
    if all(each.startswith(RESCORED) for each in found):
        advice = "resume as it was, and give the new value to `marc export`, which needs no model"
    more = f" and {len(found) - 3} more differences" if len(found) > 3 else ""
    raise InputError(f"{run} was made with {'; '.join(found[:3])}{more}: {advice}")


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if name in ("calibrator", "corpus") and old != new:
        yield f"{'no' if old is None else 'a' if new is None else 'another'} {name}"
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(f"{name}.{key}", old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{name}[{index}]", *pair)
    elif old != new:
        before, after = (json.dumps(each, ensure_ascii=False) for each in (old, new))
        is_wording = name.startswith("prompts") and len(before + after) > 60
        yield f"another {name}" if is_wording else f"{name} {before}, not {after}"
