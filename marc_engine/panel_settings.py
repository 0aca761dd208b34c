"""Each setting of the panel, declared once: its default, its flag, its help, and what depends on it.

The command line shows them, and must not wait for `panel` to be imported. `panel.Settings` checks them.
"""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

if TYPE_CHECKING:
    from marc_engine.panel import Calibrator, Corpus, Prompts
    from marc_engine.panel.shots import Shot

Mode = Literal["full", "vote", "fast", "auto"]
MODES: tuple[Mode, ...] = get_args(Mode)
RULES = ("majority", "pooled", "paper")
VERIFYING = ("full", "auto")
DEFAULT_UNSURE = 0.3


class PanelSetting(NamedTuple):
    default: Any
    metavar: str | None
    help: str
    kind: type = str
    """What its flag takes."""
    choices: tuple[str, ...] = ()
    modes: tuple[str, ...] = MODES
    """Those that have a use for it."""
    fitted_for: bool = True
    """Whether it shapes the confidence, so that a calibrator holds only for one value of it."""


def _setting(*args: Any, **more: Any) -> Any:
    setting = PanelSetting(*args, **more)
    return field(default=setting.default, metadata={"setting": setting})


@dataclass(frozen=True)
class ScoringSettings:
    """Those that turn evidence into a verdict, and so can change with no model call."""

    formula: str = _setting(
        "multiplicative",
        "NAME",
        "The S-score: multiplicative, weighted or pure.",
        choices=("multiplicative", "weighted", "pure"),
    )
    threshold: float | None = _setting(
        None,
        "0..1",
        "Defer a verdict with less confidence. With none and no calibrator, all are deferred.",
        float,
        fitted_for=False,
    )
    rule: str = _setting(
        None,
        "NAME",
        "majority (the default); pooled, where first impressions can outvote reasoning; or paper, for C4.",
        choices=RULES,
    )
    calibrator: "Calibrator | None" = _setting(None, "FILE", "A file from marc calibrate.", fitted_for=False)


@dataclass(frozen=True, kw_only=True)
class EvidenceSettings:
    """Those that decide the model's calls."""

    mode: Mode = _setting(
        "full",
        "MODE",
        "full reasons and verifies, vote only reasons, fast only reads letter probabilities, "
        "and auto is fast and then full where unsure.",
        choices=MODES,
    )
    prompts: "Prompts" = _setting(
        None, "NAME|FILE", "The specialties and templates: role-last, role-first or a TOML file."
    )
    seed: int = _setting(0, "N", "Seeds the model's random draws.", int, fitted_for=False)
    thinking: int = _setting(
        0, "N", "Tokens that each specialist may think for before it answers; 0 is off.", int
    )
    shots: int = _setting(0, "N", "Show the model this many worked examples, from --examples.", int)
    examples: "tuple[Shot, ...]" = _setting(
        None, "FILE", "A question file, whose first labelled questions are the worked examples."
    )
    rotate: bool = _setting(
        None, None, "Rotate the options for letter probabilities; on in fast and auto.", bool
    )
    unsure: float | None = _setting(
        None,
        "0..1",
        f"In auto mode, reason when fast is less confident; by default {DEFAULT_UNSURE}.",
        float,
        modes=("auto",),
    )
    consistency: str = _setting(
        "jaccard",
        "NAME",
        "Compare a check's answers by jaccard or by entailment.",
        choices=("jaccard", "entailment"),
        modes=VERIFYING,
    )
    corpus: "Corpus | None" = _setting(
        None, "PATH", "Verify against these texts too: a file or a folder.", modes=VERIFYING
    )
    entailment_model: str | None = _setting(
        None, "NAME|DIR", "The model that reads a corpus, and judges by entailment.", modes=VERIFYING
    )


SETTINGS: dict[str, PanelSetting] = {
    each.name: each.metadata["setting"] for each in (*fields(EvidenceSettings), *fields(ScoringSettings))
}
RESCORED = tuple(each.name for each in fields(ScoringSettings))
FITTED_FOR = tuple(name for name, each in SETTINGS.items() if each.fitted_for)


def documented[T: type](cls: T) -> T:
    """Ends the docstring of a class of settings with what each one means."""
    names = {each.name for each in fields(cls)}
    lines = (f"    {name}: {each.help}" for name, each in SETTINGS.items() if name in names)
    cls.__doc__ = "\n".join([cls.__doc__ or "", "", "Args:", *lines])
    return cls
