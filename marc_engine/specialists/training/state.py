"""All that training needs to go on after a kill, in one file that is replaced whole after each epoch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.files import DRAFTS, write_whole
from marc_engine.specialists.checkpoint import load_card
from marc_engine.specialists.inputs.prepared import PREPROCESSING
from marc_engine.specialists.network import Network
from marc_engine.specialists.registry import CARD, RESUME
from marc_engine.stored import refuse_newer

FORMAT = 2
"""Format 1 does not name its preprocessing, which is 1."""


@dataclass(frozen=True)
class Epoch:
    pretraining: bool
    steps: int
    """Since the start."""
    loss: float
    validation_loss: float
    validation_accuracy: float
    """Of the next token, given the true ones before it."""


def check_same(folder: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    """`then` and `now` are the settings of two trainings."""
    for name, value in now.items():
        if then.get(name) != value:
            change = "" if name == "data" else f" ({then.get(name)}, not {value})"
            raise InputError(f"{folder} holds a training with other {name}{change}: choose another --out")


@contextmanager
def _saved(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The open file of tensors, and its notes."""
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()["training"])
            refuse_newer(path, notes["format"], FORMAT, ModelError)
            yield file, notes | {"preprocessing": 1} if notes["format"] == 1 else notes
    except (SafetensorError, KeyError, TypeError, RuntimeError, json.JSONDecodeError) as error:
        raise ModelError(f"{path} is damaged ({first_line(error)}): remove it to start again") from None


def preprocessing_of(folder: Path) -> int:
    """The version that the training in `folder` began with. A new one takes the newest."""
    if (folder / CARD).exists():
        return load_card(folder).preprocessing
    if not (path := folder / RESUME).exists():
        return PREPROCESSING
    with _saved(path) as (_, notes):
        refuse_newer(f"the preprocessing of {path}", notes["preprocessing"], PREPROCESSING, ModelError)
        return notes["preprocessing"]


class State:
    def __init__(self, network: Network, settings: dict[str, Any], preprocessing: int) -> None:
        self.network, self.settings, self.preprocessing = network, settings, preprocessing
        self.average, self.best = deepcopy(network).eval(), deepcopy(network).cpu().eval()
        runs = groupby(network.named_parameters(), lambda each: ".body." in each[0])
        groups = [{"params": [each for _, each in run], "pretrained": is_body} for is_body, run in runs]
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-9, fused=True)
        self.history: list[Epoch] = []

    def _networks(self) -> dict[str, Network]:
        return {"network": self.network, "average": self.average, "best": self.best}

    def save(self, folder: Path) -> None:
        parts = {name: network.state_dict() for name, network in self._networks().items()}
        parts |= {str(index): each for index, each in self.optimizer.state_dict()["state"].items()}
        tensors = {
            f"{part}/{name}": each.contiguous() for part in parts for name, each in parts[part].items()
        }
        notes = {
            "format": FORMAT,
            "preprocessing": self.preprocessing,
            "settings": self.settings,
            "history": list(map(asdict, self.history)),
        }
        # A draft that a kill left is as large as this file.
        for draft in folder.glob(DRAFTS.format(RESUME, "*")):
            draft.unlink()
        write_whole(folder / RESUME, save(tensors, {"training": json.dumps(notes)}))

    def resume(self, folder: Path) -> None:
        path, parts = folder / RESUME, dict[str, dict[str, Any]]()
        if not path.exists():
            return
        with _saved(path) as (file, notes):
            check_same(folder, notes["settings"], self.settings)
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            for name, network in self._networks().items():
                network.load_state_dict(parts.pop(name))
            self.history = [Epoch(**each) for each in notes["history"]]
        moments = {int(index): each for index, each in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
