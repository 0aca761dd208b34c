"""Everything that decides a panel's verdicts, apart from the model."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from marc_engine.defaults import DEFAULT_ENTAILMENT
from marc_engine.errors import InputError
from marc_engine.llm.sampling import Sampling
from marc_engine.panel.corpus import Corpus
from marc_engine.panel.prompts_file import load_prompts
from marc_engine.panel.scoring import Scoring, fraction
from marc_engine.panel.shots import load_shots
from marc_engine.panel_settings import DEFAULT_UNSURE, SETTINGS, VERIFYING, EvidenceSettings, Mode, documented


@documented
@dataclass(frozen=True)
class Settings(EvidenceSettings, Scoring):
    """`Panel`'s keyword arguments, checked with no model. One that the mode has no use for is None."""

    if TYPE_CHECKING:  # A setting may be given as its file, or as its JSON.

        def __init__(self, **settings: Any) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        mode, unsure, corpus = self.mode, self.unsure, self.corpus
        if not isinstance(self.seed, Integral):
            raise InputError(f"seed must be a whole number, not {self.seed!r}")
        thinking = Sampling(thinking=0 if self.thinking is None else self.thinking).thinking
        if unsure is not None and mode != "auto":
            raise InputError(f"unsure is for the mode auto, not {mode}")
        entails = corpus is not None or self.consistency == "entailment"
        if entails and mode not in VERIFYING:
            raise InputError(f"a corpus and entailment are for verification, which the mode {mode} skips")
        if self.entailment_model is not None and not entails:
            raise InputError("an entailment model needs a corpus, or the consistency entailment")
        if mode == "auto":
            unsure = DEFAULT_UNSURE if unsure is None else fraction("unsure", unsure)
        examples = load_shots(self.examples, 0 if self.shots is None else self.shots)
        vars(self).update(
            shots=len(examples),
            examples=examples,
            prompts=load_prompts(self.prompts),
            seed=int(self.seed),
            thinking=int(thinking),
            rotate=mode in ("fast", "auto") if self.rotate is None else bool(self.rotate),
            unsure=unsure,
            corpus=corpus if isinstance(corpus, Corpus | None) else Corpus(corpus),
            entailment_model=str(self.entailment_model or DEFAULT_ENTAILMENT) if entails else None,
        )
        if self.calibrator is not None:
            if not self.calibrator.has_prompts(self.to_json()):  # Its run may be of release 0.1.
                vars(self).update(prompts=self.prompts.as_first_released())
            elif self.calibrator.scope is None:
                vars(self).update(prompts=self.prompts.with_plain_requests())
            self.calibrator.require_settings(self.to_json())

    def require_kind(self, kind: str) -> None:
        """Refuses a kind of question that the mode cannot answer."""
        if self.mode == "fast" and kind != "choice":
            raise InputError(
                f"fast mode reads the probability of one letter, so it cannot answer a question of the kind "
                f"{kind}: use --mode vote"
            )

    def with_mode(self, mode: Mode) -> Self:
        """These settings in another mode, less what that has no use for. A calibrator refuses it."""
        if mode == self.mode:
            return self
        unused: dict[str, Any] = {
            name: each.default for name, each in SETTINGS.items() if mode not in each.modes
        }
        unused["rotate"] = None
        return replace(self, mode=mode, **unused)

    def to_json(self) -> dict[str, Any]:
        """Plain data that equals itself after a trip through JSON.

        `Settings(**data)` reads it back, but for a corpus, of which it holds only the digest.
        """
        prompts = self.prompts.to_json()
        if self.corpus is None:
            del prompts["evidence"]
        calibrator = self.calibrator and self.calibrator.to_json()
        corpus = self.corpus and self.corpus.digest
        return vars(self) | {
            "prompts": prompts,
            "corpus": corpus,
            "calibrator": calibrator,
            "thinking": self.thinking or None,  # as a file that lacks the key is read
            "shots": self.shots or None,
            "examples": list(map(list, self.examples)) or None,
        }
