"""Everything that decides a panel's verdicts, apart from the model."""

from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, get_args

from marc_engine.errors import InputError
from marc_engine.panel.prompts import Prompts
from marc_engine.panel.prompts_file import PromptsSource, load_prompts
from marc_engine.panel.scoring import DEFAULT_FORMULA, DEFAULT_THRESHOLD, Scoring
from marc_engine.panel.verdict import Mode

MODES: tuple[Mode, ...] = get_args(Mode)


@dataclass(frozen=True, init=False)
class Settings:
    """`Panel`'s keyword arguments, checked with no model: `Panel(generator, **vars(settings))`."""

    mode: Mode
    prompts: Prompts
    seed: int
    formula: str
    threshold: float

    def __init__(
        self,
        *,
        mode: str = "full",
        prompts: PromptsSource = None,
        seed: int = 0,
        formula: str = DEFAULT_FORMULA,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        if mode not in MODES:
            raise InputError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
        if not isinstance(seed, Integral):
            raise InputError(f"seed must be a whole number, not {seed!r}")
        scoring = Scoring(formula, threshold)
        vars(self).update(mode=mode, prompts=load_prompts(prompts), seed=int(seed), **vars(scoring))

    @property
    def scoring(self) -> Scoring:
        return Scoring(self.formula, self.threshold)

    def to_json(self) -> dict[str, Any]:
        """Plain data that equals itself after a trip through JSON. `Settings(**data)` reads it back.

        `mode`, `prompts` and `seed` decide the evidence; `formula` and `threshold` only its scores.
        """
        return {
            **asdict(self.scoring),
            "mode": self.mode,
            "seed": self.seed,
            "prompts": self.prompts.to_json(),
        }
