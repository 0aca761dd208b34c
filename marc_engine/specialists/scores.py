"""A specialist's scores on held-out studies, as a checkpoint keeps them."""

from dataclasses import dataclass

SCORER = "sentence-transformers/all-MiniLM-L6-v2"
"""The encoder behind BERTScore, unless another is named."""


@dataclass(frozen=True)
class Agreement:
    """Of one set of reports with the true ones."""

    f1: float
    """The F1 of a study's findings, as a mean over studies."""
    exact: float
    """The share of studies whose findings are all right."""
    bertscore: float | None
    distinct: int
    f1_by_finding: dict[str, float]


@dataclass(frozen=True)
class HeldOutScores:
    studies: int
    patients: int
    distinct: int
    support: dict[str, int]
    """In how many true reports each finding stands."""
    model: Agreement
    constant: Agreement
    shuffled: Agreement
    gain: tuple[float, float] | None
    """The 95% interval of the model's F1 less the constant report's. None for too few patients."""
    scorer: str | None
    confidence: dict[str, float | None]
    """Against exact findings: the raw confidence's mean, ECE and AUROC, and Platt's mean and ECE."""

    @property
    def beat_constant(self) -> bool:
        return self.gain is not None and self.gain[0] > 0
