"""What sentence embeddings say of a case: conflict and weights, contradictions, and coherence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from marc_engine.cases import equations
from marc_engine.cases.batching import Batched
from marc_engine.cases.calibration import Calibration
from marc_engine.cases.contradiction import contradictions
from marc_engine.cases.equations import Uncertainty
from marc_engine.cases.outcome import CaseFinding, Reason
from marc_engine.errors import ModelError
from marc_engine.llm.entailment import Relation, load_entailment


class Embedder(Protocol):
    name: str

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]: ...


class EntailmentJudge(Protocol):
    def judge(self, pairs: Sequence[tuple[str, str]]) -> Sequence[Relation]: ...


def load_embedder(source: Embedder | str | PathLike[str], device: str = "auto") -> Embedder:
    if not isinstance(source, str | PathLike):
        return source
    from marc_engine.specialists.text_encoder import TextEncoder

    folder = Path(source).expanduser()
    return TextEncoder(folder.resolve() if folder.is_dir() else source, device)


class Weigher:
    def __init__(
        self,
        embedder: Embedder,
        entailment: EntailmentJudge | str | PathLike[str],
        calibration: Calibration | None,
    ) -> None:
        def contradicts(pairs: list[tuple[str, str]]) -> list[float]:
            model = (
                load_entailment(fspath(entailment)) if isinstance(entailment, str | PathLike) else entailment
            )
            return [each.contradiction for each in model.judge(pairs)]

        self._embed: Batched[str, NDArray[np.float32]] = Batched(embedder.embed)
        self._contradicts = Batched(contradicts)
        self._calibration = calibration

    async def weigh(self, findings: Sequence[CaseFinding]) -> list[CaseFinding]:
        """The findings with their conflict and weight, by Eq. 5 and 7."""
        conflicts: Sequence[float | None] = [None] * len(findings)
        if len(findings) > 1:
            embeddings: Any = np.array(await self._embed([each.text for each in findings]))
            if (fitted := self._calibration) and fitted.alpha:
                embeddings = equations.adjusted(embeddings, fitted.mu, fitted.alpha)
            conflicts = equations.conflicts(embeddings)
        weights = equations.weights([each.confidence for each in findings], conflicts)
        return [
            replace(each, conflict=conflict, weight=weight)
            for each, conflict, weight in zip(findings, conflicts, weights, strict=True)
        ]

    async def contradictions(self, findings: Sequence[CaseFinding]) -> list[Reason]:
        try:
            pairs = await contradictions(findings, self._embed, self._contradicts)
        except ModelError as error:
            return [Reason("unchecked", f"The findings could not be checked for contradiction: {error}")]
        quoted = (
            [f"{findings[each.finding].modality.upper()} says “{each.text}”" for each in p] for p in pairs
        )
        return [Reason("contradiction", ", but ".join(pair)) for pair in quoted]

    async def uncertainty(self, findings: Sequence[CaseFinding], steps: Iterable[str]) -> Uncertainty:
        """Eq. 9 and 10. A step that repeats another does not count, or a stuck model would look coherent."""
        distinct = list(dict.fromkeys(steps))
        coherence = equations.incoherence(await self._embed(distinct)) if len(distinct) > 1 else None
        confidences, conflicts = [each.confidence for each in findings], [each.conflict for each in findings]
        return Uncertainty.of(confidences, conflicts, coherence)
