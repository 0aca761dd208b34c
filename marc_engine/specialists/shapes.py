"""The models' sizes and training settings: HetMedAgent's Tables 9 and 14, and small ones for a CPU."""

from dataclasses import dataclass, replace

ENCODERS = ("paper", "resnet-50", "efficientnet-b0")
GRID = 7
"""A picture becomes GRID x GRID tokens."""


@dataclass(frozen=True)
class Architecture:
    layers: int
    """In the encoder, and again in the decoder."""
    width: int
    inner: int
    heads: int
    head_size: int
    max_length: int
    """Tokens in a finding, its end included, and in one segment of an echo report."""
    views: int = 0
    """Pictures in an examination. 0 for text."""
    channels: tuple[int, ...] = ()
    session: int = 0
    """The width of the LSTM, for text."""
    encoder: str = "paper"

    def __post_init__(self) -> None:
        sizes = (self.width, self.inner, self.heads * self.head_size, self.max_length, *self.channels)
        fits = all(0 < size <= 8192 for size in sizes) and 0 < self.layers <= 64 and 0 <= self.views <= 2
        if not fits or self.encoder not in ENCODERS:
            raise ValueError(f"no model has the shape {self}")

    @property
    def visual_tokens(self) -> int:
        """0 where the encoder reads words."""
        return GRID**2 * max(self.views, self.encoder != "paper")


@dataclass(frozen=True)
class TrainingConfig:
    learning_rate: float
    batch: int
    epochs: int
    patience: int
    dropout: float = 0.1
    label_smoothing: float = 0.1
    warmup: int = 4000
    pretraining: int = 0
    """Rounds on simulated signals, before the first epoch."""


_ECG = Architecture(6, 512, 2048, 8, 64, max_length=50, views=1, channels=(64, 128, 256, 512))
_SMALL_ECG = Architecture(2, 96, 192, 3, 32, max_length=50, views=1, channels=(16, 32, 64, 96))

ARCHITECTURES = {
    ("echo", "paper"): Architecture(3, 256, 1024, 8, 64, max_length=300, session=512),
    ("ecg", "paper"): _ECG,
    ("cxr", "paper"): replace(_ECG, max_length=100, views=2),
    ("echo", "small"): Architecture(2, 64, 192, 4, 16, max_length=300, session=64),
    ("ecg", "small"): _SMALL_ECG,
    ("cxr", "small"): replace(_SMALL_ECG, max_length=100, views=2),
}
TRAINING_CONFIGS = {
    ("echo", "paper"): TrainingConfig(1e-3, batch=16, epochs=50, patience=5),
    ("ecg", "paper"): TrainingConfig(1e-4, batch=8, epochs=100, patience=10),
    ("cxr", "paper"): TrainingConfig(1e-4, batch=8, epochs=100, patience=10),
    ("echo", "small"): TrainingConfig(4e-3, batch=16, epochs=10, patience=5, dropout=0.0),
    ("ecg", "small"): TrainingConfig(2e-3, batch=32, epochs=60, patience=10, pretraining=60),
    ("cxr", "small"): TrainingConfig(1e-3, batch=16, epochs=60, patience=20),
}
