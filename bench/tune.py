"""Searches each peer's settings on a slice of the workload, and keeps the trials in a file."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from bench.conditions import Conditions
from bench.drivers import Settings
from bench.engine_process import EngineProcess
from bench.peers import ALL_PEERS, PEERS, CannotRunError, System
from marc_engine.bench.subject import SMALL
from marc_engine.bench.workload import panel_trace
from marc_engine.errors import InputError

RECORD = Path(__file__).with_name("tuned.json")
VERSION = 1
SLICE = {"questions": 8, "shorten": 4}
SLICE_SECONDS = 120
HOPELESS = 2
"""A trial ends when it has taken this many times as long as the best of any peer."""

Trial = dict[str, Any]


class Tuning:
    """Each peer's trials on one machine: `settings`, and `seconds` or the `reason` that there are none."""

    def __init__(self, path: Path = RECORD) -> None:
        self._path = path
        try:
            record: Any = json.loads(path.read_bytes()) if path.exists() else {"version": VERSION}
            if record["version"] != VERSION:
                raise ValueError
        except ValueError, KeyError, TypeError:
            raise InputError(f"{path} is not a record of this release's search") from None
        self.machine: dict[str, Any] | None = record.get("machine")
        self.trials: dict[str, list[Trial]] = record.get("trials", {})

    def best(self, name: str) -> Trial | None:
        finished = (trial for trial in self.trials.get(name, []) if "seconds" in trial)
        return min(finished, key=lambda trial: trial["seconds"], default=None)

    def settings(self, peer: System) -> Settings:
        return peer.defaults | (best["settings"] if (best := self.best(peer.name)) else {})

    def ranking(self) -> dict[str, float]:
        """The best time of each peer that finished the slice, fastest first."""
        times = {name: best["seconds"] for name in self.trials if (best := self.best(name))}
        return dict(sorted(times.items(), key=lambda item: item[1]))

    def unranked(self) -> dict[str, str]:
        """Why each of the other peers has no time."""
        return {
            name: "; ".join(dict.fromkeys(trial["reason"] for trial in self.trials.get(name, [])))
            or "not tried"
            for name in PEERS
            if not self.best(name)
        }

    def untried(self, peer: System) -> Iterator[Settings]:
        """Varies one setting at a time from the best so far. Trials already recorded are not repeated."""
        for name, values in peer.choices.items():
            for value in values:
                earlier = [trial["settings"] for trial in self.trials.get(peer.name, [])]
                if not any(settings[name] == value for settings in earlier):
                    yield self.settings(peer) | {name: value}

    def add(self, peer: System, trial: Trial) -> None:
        self.trials.setdefault(peer.name, []).append(trial)
        record = {"version": VERSION, "machine": self.machine, "model": SMALL, "slice": SLICE}
        record |= {"ranking": self.ranking(), "trials": self.trials}
        self._path.write_text(json.dumps(record, indent=1) + "\n")


def tune(tuning: Tuning, conditions: Conditions, names: Sequence[str], most: int | None) -> None:
    """Goes on with the search of this machine, for at most `most` trials. Another machine's is replaced."""
    if tuning.machine != conditions.machine:
        tuning.machine, tuning.trials = conditions.machine, {}
    calls = panel_trace(SLICE["questions"], shorten=SLICE["shorten"])
    terms, peers = conditions.terms(calls), [ALL_PEERS[name] for name in names]
    untried = ((peer, settings) for peer in peers for settings in tuning.untried(peer))
    for peer, settings in islice(untried, most):
        timeout = min([SLICE_SECONDS, *(HOPELESS * seconds for seconds in tuning.ranking().values())])
        trial: Trial = {"settings": settings}
        try:
            with closing(EngineProcess(peer, conditions.folder, terms, settings)) as process:
                timed = process.run(calls, timeout)
                trial |= {"version": process.version, "seconds": round(timed.seconds, 2)}
        except (CannotRunError, TimeoutError) as error:
            trial["reason"] = str(error).replace(str(Path.home()), "~")
        tuning.add(peer, trial)
        print(peer.name, json.dumps(trial), file=sys.stderr)
