"""A run's config: everything that decides its verdicts, and so must not change when it resumes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from marc_engine.compatibility import differences
from marc_engine.errors import InputError
from marc_engine.llm.members import Models, identity_of, member_names
from marc_engine.panel import Settings
from marc_engine.panel.members import assign
from marc_engine.panel_settings import RESCORED

RunConfig = dict[str, Any]

FIRST_THRESHOLD = 0.5
"""Release 0.1's default."""


def run_config(models: Models, settings: Settings) -> RunConfig:
    """Refuses a calibrator or prompts for other models, before any is loaded."""
    assign(settings.prompts.specialists, member_names(models))
    identity = identity_of(models)
    if settings.calibrator:
        settings.calibrator.require_model(identity)
    return identity | settings.to_json()


def with_first_defaults(settings: Settings, stored: RunConfig) -> Settings:
    """To resume a run of release 0.1: each default that has changed since goes back to the run's own."""
    changes: dict[str, Any] = {}
    if (settings.rule, stored["rule"]) == ("majority", "pooled"):
        changes["rule"] = "pooled"
    if settings.threshold is None and stored["threshold"] == FIRST_THRESHOLD:
        changes["threshold"] = FIRST_THRESHOLD
    prompts = settings.prompts
    is_unchanged = settings.to_json()["prompts"] == stored["prompts"]
    changes["prompts"] = prompts.with_plain_requests() if is_unchanged else prompts.as_first_released()
    return settings if settings.calibrator else replace(settings, **changes)


def require_same(stored: Mapping[str, Any], given: Mapping[str, Any], run: Path) -> None:
    """Refuses a `given` config, or part of one, that differs from the stored."""
    found = differences(stored, given)
    # A corpus brings a prompt and a model along.
    found = [each for each in found if each.name == "corpus"] or found
    if not found:
        return
    advice = "resume with what made it, or choose another --out"
    if all(each.name in RESCORED for each in found):
        advice = "resume as it was, and give the new value to `marc export`, which needs no model"
    more = f" and {len(found) - 3} more differences" if len(found) > 3 else ""
    raise InputError(f"{run} was made with {'; '.join(map(str, found[:3]))}{more}: {advice}")
