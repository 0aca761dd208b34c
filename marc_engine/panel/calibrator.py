"""What `marc calibrate` fitted, what it was fitted for, and its JSON file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm.identity import IDENTITY, same_model
from marc_engine.panel.weights import Weights
from marc_engine.stored import FittedFormat, number

if TYPE_CHECKING:
    from marc_engine.metrics import Isotonic, Platt

FORMAT = 1
METHODS = ("platt", "isotonic", "logistic")
SHAPING = (
    "mode",
    "prompts",
    "rotate",
    "unsure",
    "rule",
    "formula",
    "consistency",
    "entailment_model",
    "corpus",
)
"""The settings that shape a confidence. A seed or a dtype changes only its noise."""

type Scaling = Platt | Isotonic | Weights
type CalibratorSource = str | PathLike[str] | Mapping[str, Any] | Calibrator


@dataclass(frozen=True)
class Calibrator:
    made_for: dict[str, Any]
    """The `circumstances` of the run that it was fitted on."""
    labels: str
    """A digest of the labelled questions, by which a report knows not to score it on them."""
    method: str
    scaling: Scaling
    probability: float | None = None
    """With which the risk holds, and with which the coverage does."""
    risk: float | None = None
    threshold: float | None = None
    """None beside a `risk` where no threshold meets it. Every question is then deferred."""
    coverage: float | None = None
    cutoff: float | None = None
    """An option that scores at least this is in the answer set."""

    def require_model(self, identity: Mapping[str, Any]) -> None:
        if not same_model(self.made_for, identity):
            old, new = (
                " ".join(str(each[name]) for name in IDENTITY if each.get(name))
                for each in (self.made_for, identity)
            )
            raise InputError(f"the calibrator was fitted for the model {old}, not {new}")

    def require_settings(self, settings: Mapping[str, Any]) -> None:
        """`settings` are as `Settings.to_json` gives them."""
        given = circumstances(settings)
        for name in SHAPING:
            old, new = self.made_for.get(name), given[name]
            if old != new:
                digested = {"prompts": "other prompts", "corpus": "another corpus" if old else "no corpus"}
                difference = digested.get(name, f"{name} {json.dumps(old)}, not {json.dumps(new)}")
                raise InputError(f"the calibrator was fitted for {difference}: use the settings of its run")

    def to_json(self) -> dict[str, Any]:
        return _FILE.to_json(self)

    def save(self, path: str | PathLike[str]) -> None:
        _FILE.save(self, path)


def circumstances(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The model and the `SHAPING` settings of a run's recipe, with a digest in place of the prompts."""
    found = {name: recipe.get(name) for name in (*IDENTITY, *SHAPING)}
    return found | {"prompts": digest(recipe["prompts"])}


def load_calibrator(source: CalibratorSource) -> Calibrator:
    """From a file, or from `Calibrator.to_json`'s data."""
    if isinstance(source, Calibrator):
        return source
    return _FILE.from_json(source, "the calibrator") if isinstance(source, Mapping) else _FILE.load(source)


def _calibrator(data: Mapping[str, Any]) -> Calibrator:
    names = ("probability", "risk", "threshold", "coverage", "cutoff")
    promises = {name: None if data[name] is None else number(data[name], 0, 1) for name in names}
    scaling = _scaling(data["method"], data["scaling"])
    return Calibrator(dict(data["made_for"]), str(data["labels"]), data["method"], scaling, **promises)


def _scaling(method: str, data: Mapping[str, Any]) -> Scaling:
    from marc_engine.metrics import Isotonic, Platt  # Slow to import, and most panels have no calibrator.

    if method == "platt":
        return Platt(number(data["slope"]), number(data["intercept"]), number(data["highest"], 0, 1))
    if method == "logistic":
        return Weights({name: number(weight) for name, weight in data["weights"].items()})
    if method != "isotonic":
        raise ValueError(f"{method!r} is no method")
    x, y = ([number(each, 0, 1) for each in data[name]] for name in ("confidence", "chance"))
    if not x or len(x) != len(y) or x != sorted(x):
        raise ValueError("its points make no line")
    return Isotonic(tuple(x), tuple(y))


_FILE = FittedFormat("calibrator", "marc-calibrator", FORMAT, _calibrator)
