"""A trained specialist on disk: model.safetensors, and specialist.json for everything else."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from marc_engine.errors import ModelError, first_line
from marc_engine.files import write_whole
from marc_engine.metrics import Platt
from marc_engine.specialists.inputs.prepared import PREPROCESSING
from marc_engine.specialists.network import Network
from marc_engine.specialists.registry import CARD, read_card
from marc_engine.specialists.scores import HeldOutScores
from marc_engine.specialists.shapes import Architecture
from marc_engine.specialists.vocabulary import Vocabulary
from marc_engine.stored import refuse_newer, validated

FORMAT = 1
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Card:
    preprocessing: int
    modality: str
    architecture: Architecture
    vocabulary: Vocabulary
    source_vocabulary: Vocabulary
    """Empty for pictures."""
    kinds: tuple[str, ...]
    """The kinds of input that it was trained on."""
    synthetic: bool
    constant: str
    """The report that it has to beat."""
    training: dict[str, Any]
    platt: Platt | None
    scores: HeldOutScores | None

    def network(self) -> Network:
        return Network(self.architecture, len(self.vocabulary), len(self.source_vocabulary))

    @property
    def beat_constant(self) -> bool:
        return self.scores is not None and self.scores.beat_constant


def save_checkpoint(folder: Path, card: Card, network: Network) -> None:
    """The card comes last, so a folder that has one is complete."""
    write_whole(
        folder / WEIGHTS, save({name: each.contiguous() for name, each in network.state_dict().items()})
    )
    head = {"format": FORMAT, "beat_constant": card.beat_constant}
    write_whole(folder / CARD, json.dumps(head | asdict(card), indent=1, allow_nan=False).encode())


def load_card(folder: Path) -> Card:
    data, path = read_card(folder), folder / CARD
    try:
        refuse_newer(path, validated(int, data.get("format")), FORMAT, ModelError)
        version = validated(int, data.get("preprocessing"))
        refuse_newer(f"the preprocessing of {path}", version, PREPROCESSING, ModelError)
        return validated(Card, data | {"modality": data["modality"].lower()})
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {error}") from None


def load_network(folder: Path, card: Card) -> Network:
    try:
        network = card.network()
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise ModelError(
            f"{folder / WEIGHTS} is damaged, or not this {CARD}'s: {first_line(error)}"
        ) from None
    return network.eval()
