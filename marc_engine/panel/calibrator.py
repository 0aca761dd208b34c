"""What `marc calibrate` fitted, what it was fitted for, and its JSON file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from marc_engine.compatibility import Mismatch, differences
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm.identity import FILES, IDENTITY, MEMBERS, joint_identity, members_of
from marc_engine.panel.verdict import Asked
from marc_engine.panel_settings import FITTED_FOR
from marc_engine.questions.kinds import first_letters
from marc_engine.stored import FittedFormat, Share, validated

if TYPE_CHECKING:
    from marc_engine.panel.methods import Scaling

FORMAT = 4
LOG_ODDS = "logodds"
WEIGHTS = "weights"
"""The method that weighs a panel's models."""
HASH_DIGITS = 16
REFIT = "fit another with `marc calibrate RUN`"

type CalibratorSource = str | PathLike[str] | Mapping[str, Any] | Calibrator


@dataclass(frozen=True)
class Scope:
    """The questions that a calibrator was fitted on. It says nothing of any other sort."""

    kinds: tuple[str, ...]
    """From `scope_kind`."""
    option_counts: tuple[int, ...]
    """Of distinct options. A number or a text has 0."""
    subjects: tuple[str, ...] | None
    """In lower case. None where the questions were not selected by subject."""
    questions: tuple[str, ...] = field(repr=False)
    """The first `HASH_DIGITS` of each one's hash, by which a report leaves them out."""

    def covers(self, question: Asked) -> bool:
        on_subject = self.subjects is None or (question.subject or "").casefold() in self.subjects
        return (
            on_subject and scope_kind(question) in self.kinds and option_count(question) in self.option_counts
        )


def option_count(question: Asked) -> int:
    return len(set(first_letters(question.options).values())) if question.options else 0


def scope_kind(question: Asked) -> str:
    """As in "choice" or "text with images": labels of one say nothing of another."""
    return question.kind + " with images" * question.has_images


@dataclass(frozen=True)
class Calibrator[S: Scaling]:
    """From `runs.calibration.calibrate` or `load_calibrator`. A guarantee that it lacks is None."""

    made_for: dict[str, Any]
    """`fitted_for` of the run that it was fitted on."""
    labels: str
    """One digest of all of its run's labelled questions."""
    method: str
    scaling: S
    probability: Share | None = None
    """With which the risk holds, and with which the coverage does."""
    risk: Share | None = None
    threshold: Share | None = None
    """None beside a `risk` where no threshold meets it. Every question is then deferred."""
    coverage: Share | None = None
    cutoff: Share | None = None
    """An option that scores at least this is in the answer set."""
    scope: Scope | None = None
    """None in format 1, which does not record it."""

    def covers(self, question: Asked) -> bool:
        return self.scope.covers(question) if self.scope else scope_kind(question) == "choice"

    def has_prompts(self, settings: Mapping[str, Any]) -> bool:
        return self.made_for.get("prompts") == digest(settings["prompts"])

    def require_count(self, models: int) -> None:
        if models != len(members_of(self.made_for)):
            raise InputError(
                f"the calibrator was fitted for {self.made_for.get('model')}, not for a panel of "
                f"{models} {'model' if models == 1 else 'models'}: use that, or {REFIT}"
            )

    def require_model(self, identity: Mapping[str, Any]) -> None:
        self.require_count(len(members_of(identity)))
        found = differences(self.made_for, _models(identity))
        if not found:
            return
        if MEMBERS in identity:
            fitted = f"{self.made_for['model']}, in that order, with {found[0]}"
        elif all(each.name == "adapter" for each in found):
            fitted = f"a model with {found[0]}"
        else:
            old, new = (
                " ".join(str(each[name]) for name in IDENTITY if name != FILES and each.get(name))
                for each in (self.made_for, identity)
            )
            fitted = f"the model {old}, not {new}"
        raise InputError(f"the calibrator was fitted for {fitted}: use that, or {REFIT}")

    def require_settings(self, settings: Mapping[str, Any]) -> None:
        """`settings` are as `Settings.to_json` gives them."""
        if found := differences(self.made_for, _settings(settings)):
            raise InputError(f"the calibrator was fitted for {found[0]}: {self._advice()}")

    def _advice(self) -> str:
        if self.scope is not None:
            return f"use the settings of its run, or {REFIT}"
        return (
            "it is from release 0.1, whose default rule and prompts were others. Give it to a new "
            f"`marc run`, with the flags of its own run and no --rule, or {REFIT}"
        )

    def to_json(self) -> dict[str, Any]:
        return _FILE.to_json(self)

    def save(self, path: str | PathLike[str]) -> None:
        _FILE.save(self, path)


def fitted_for(*configs: Mapping[str, Any]) -> dict[str, Any]:
    """The models and the settings that shape a confidence, with a digest for the prompts.

    Several run configs, which must agree in those settings, give those of one panel of all their models.
    """
    models = joint_identity([member for each in configs for member in members_of(each)])
    return _models(models) | _settings(configs[0])


def other_settings(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[Mismatch]:
    """Where two run configs differ in the settings that shape a confidence."""
    return differences(_settings(one), _settings(other))


def _models(identity: Mapping[str, Any]) -> dict[str, Any]:
    return joint_identity([{name: each.get(name) for name in IDENTITY} for each in members_of(identity)])


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config.get(name) for name in FITTED_FOR} | {"prompts": digest(config["prompts"])}


def load_calibrator(source: CalibratorSource) -> Calibrator:
    """The calibrator in `source`: a file from `marc calibrate`, or `Calibrator.to_json`'s data."""
    if isinstance(source, Calibrator):
        return source
    return _FILE.from_json(source, "the calibrator") if isinstance(source, Mapping) else _FILE.load(source)


def _calibrator(data: Mapping[str, Any]) -> Calibrator:
    from marc_engine.panel.methods import METHODS

    if (method := METHODS.get(str(data.get("method")))) is None:
        raise ValueError(f"{data.get('method')!r} is no method")
    found = validated(Calibrator[method], data)  # type: ignore[valid-type]
    members = found.made_for.get(MEMBERS, [found.made_for])
    if not (isinstance(members, list) and all(isinstance(each, dict) for each in members)):
        raise ValueError("its members are no list of models")
    if found.method == WEIGHTS and len(data["scaling"]["weights"]) != len(members):
        raise ValueError("its models and their weights differ in number")
    return found


def _format(calibrator: Calibrator) -> int:
    """The oldest that holds it: a run stores its calibrator, and resumes only with an equal one."""
    if calibrator.method == LOG_ODDS or (calibrator.scope and calibrator.scope.kinds != ("choice",)):
        return FORMAT
    return 3 if MEMBERS in calibrator.made_for else 2


_FILE = FittedFormat("calibrator", "marc-calibrator", FORMAT, _calibrator, added={"scope": 2}, needs=_format)
