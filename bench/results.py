"""A row's result, and its file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from bench.drivers import Settings
from marc_engine.errors import InputError

VERSION = 1
NEAR_THE_LIMIT = 0.85


def write_json(path: Path, data: object) -> None:
    """Whole or not at all, since a comparison may be stopped at any time."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(data) + "\n")
    partial.replace(path)


@dataclass(frozen=True)
class Entry:
    """One engine's part in a row."""

    name: str
    version: str
    settings: Settings
    laps: list[float]
    """The seconds of each repetition, under their name in saved results."""
    start_up_seconds: float
    peak_memory: int
    same_first_token: float | None
    """The share of greedy calls whose first token is ours: a check that it runs the same model."""

    @property
    def seconds(self) -> float:
        return median(self.laps)


@dataclass(frozen=True)
class RowResult:
    row: str
    title: str
    model: str
    machine: dict[str, Any]
    target: float | None
    output_tokens: int
    weight_bytes: int
    kv_bytes: int
    limit_seconds: float
    limit_arithmetic: str
    ours: Entry
    peers: list[Entry]
    absent: dict[str, str]
    """Why each peer that should have run did not."""
    slices: dict[str, float | None] = field(default_factory=dict)
    """Each peer's seconds on the row's slice. None: it was stopped, far behind the best."""

    @property
    def fastest(self) -> Entry | None:
        return min(self.peers, key=lambda peer: peer.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return self.fastest.seconds / self.ours.seconds if self.fastest else None

    @property
    def share_of_limit(self) -> float:
        return self.limit_seconds / self.ours.seconds

    @property
    def met(self) -> bool | None:
        if self.target is None or self.ratio is None:
            return None
        return self.ratio >= self.target or self.share_of_limit >= NEAR_THE_LIMIT

    def to_json(self) -> dict[str, Any]:
        return {"ratio": self.ratio, "share_of_limit": self.share_of_limit, "met": self.met} | asdict(self)

    def save(self, folder: Path) -> None:
        write_json(folder / f"{self.row}.json", {"version": VERSION} | self.to_json())

    @classmethod
    def load(cls, path: Path) -> RowResult:
        try:
            data = json.loads(path.read_bytes())
            if data["version"] != VERSION:
                raise ValueError
            data |= {"ours": Entry(**data["ours"]), "peers": [Entry(**peer) for peer in data["peers"]]}
            return cls(**{name: data[name] for name in cls.__dataclass_fields__ if name in data})
        except ValueError, KeyError, TypeError:
            raise InputError(f"{path} is not a result of this release") from None
