"""What `marc calibrate` fitted, what it was fitted for, and its JSON file."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

from marc_engine.compatibility import differences
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm.identity import IDENTITY
from marc_engine.panel_settings import FITTED_FOR
from marc_engine.stored import FittedFormat, Share, validated

if TYPE_CHECKING:
    from marc_engine.panel.methods import Scaling

FORMAT = 1

type CalibratorSource = str | PathLike[str] | Mapping[str, Any] | Calibrator


@dataclass(frozen=True)
class Calibrator[S: Scaling]:
    """From `runs.calibration.calibrate` or `load_calibrator`. A guarantee that it lacks is None."""

    made_for: dict[str, Any]
    """`fitted_for` of the run that it was fitted on."""
    labels: str
    """A digest of the labelled questions, by which a report knows not to score it on them."""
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

    def require_model(self, identity: Mapping[str, Any]) -> None:
        if differences(self.made_for, {name: identity.get(name) for name in IDENTITY}):
            old, new = (
                " ".join(str(each[name]) for name in IDENTITY if each.get(name))
                for each in (self.made_for, identity)
            )
            raise InputError(f"the calibrator was fitted for the model {old}, not {new}")

    def require_settings(self, settings: Mapping[str, Any]) -> None:
        """`settings` are as `Settings.to_json` gives them."""
        if found := differences(self.made_for, fitted_for(settings, FITTED_FOR)):
            raise InputError(f"the calibrator was fitted for {found[0]}: use the settings of its run")

    def to_json(self) -> dict[str, Any]:
        return _FILE.to_json(self)

    def save(self, path: str | PathLike[str]) -> None:
        _FILE.save(self, path)


def fitted_for(
    config: Mapping[str, Any], names: tuple[str, ...] = (*IDENTITY, *FITTED_FOR)
) -> dict[str, Any]:
    """The model and the settings of a run config that shape a confidence, with a digest for the prompts."""
    return {name: config.get(name) for name in names} | {"prompts": digest(config["prompts"])}


def load_calibrator(source: CalibratorSource) -> Calibrator:
    """The calibrator in `source`: a file from `marc calibrate`, or `Calibrator.to_json`'s data."""
    if isinstance(source, Calibrator):
        return source
    return _FILE.from_json(source, "the calibrator") if isinstance(source, Mapping) else _FILE.load(source)


def _calibrator(data: Mapping[str, Any]) -> Calibrator:
    from marc_engine.panel.methods import METHODS

    if (method := METHODS.get(str(data.get("method")))) is None:
        raise ValueError(f"{data.get('method')!r} is no method")
    return validated(Calibrator[method], data)  # type: ignore[valid-type]


_FILE = FittedFormat("calibrator", "marc-calibrator", FORMAT, _calibrator)
