"""Races one row. Our laps and the fastest peer's alternate, and the result is saved after each."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from bench.contender import Contender, Lap
from bench.peers import RIVALS, CannotRunError, Ours
from bench.results import Entry, Result
from bench.rows import Real, Row
from bench.track import Track
from bench.tune import Tuning
from marc_engine.bench.cost import Limit, Work
from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import Call, Size


@dataclass(frozen=True)
class Plan:
    """What the races of one command have in common."""

    tuning: Tuning
    out: Path
    questions_file: Path
    dtype: str = "auto"
    shorten: int | None = None
    peers: Sequence[str] = ()
    """Where none is named, the fastest in `tuning` that runs, and a row's own."""


class Race:
    def __init__(self, name: str, row: Row, plan: Plan) -> None:
        self._name, self._row, self._plan = name, row, plan
        self._track = Track.lay(row.model, plan.dtype, row.quantized)
        _, self._shorten = Size(shorten=plan.shorten).on("cpu", self._track.dtype)
        # Each lap has its own tokens, so it finds nothing of an earlier lap in any engine's cache.
        work = row.work
        self._traces = (
            [] if isinstance(work, Real) else [work.calls(self._shorten, n) for n in range(row.laps)]
        )
        self._terms = self._track.terms(self._traces[0] if self._traces else [])
        self._ours: list[Lap] = []
        self._peers: dict[str, Entry] = {}
        self._absent: dict[str, str] = {}

    def run(self) -> Result:
        settings = {"speculation": isinstance(self._row.work, Real)}
        with closing(Contender(Ours(), self._track.folder, self._terms, settings)) as self._us:
            work = self._first_lap()
            self._peak_memory = self._us.peak_memory()  # before the rates are measured, on a large array
            (prices, self._weight_bytes), _ = self._us.ask("facts")
            self._limit = Limit(work, prices, self._us.ask("rates")[0])
            for name, laps in self._field():
                try:
                    self._race(name, laps)
                except CannotRunError as error:
                    self._absent[name] = str(error)
                    print(f"{self._name}: {name} cannot run: {error}", file=sys.stderr)
            return self._save()

    def _field(self) -> Iterator[tuple[str, int]]:
        """Each peer and its laps. If the fastest cannot run, the next takes its place."""
        laps = len(self._traces)
        if named := [self._row.against] if self._row.against else self._plan.peers:
            yield from ((name, laps) for name in dict.fromkeys(named))
            return
        for name in self._plan.tuning.ranking():
            if not self._peers:
                yield name, laps
        others = (name for name in self._row.also if name in self._plan.tuning.trials)
        yield from ((name, 1) for name in others if name not in self._peers | self._absent)

    def _target(self) -> float | None:
        """A target is set against the fastest peer, so a race that leaves it out has none."""
        named, fastest = self._plan.peers, next(iter(self._plan.tuning.ranking()), None)
        return None if named and fastest not in named and not self._row.against else self._row.target

    def _first_lap(self) -> Work:
        work = self._row.work
        if not isinstance(work, Real):
            self._ours.append(self._lap(self._us, 0))
            return Work.of(self._traces[0])
        drawn, seconds = self._us.ask("sweep", str(self._plan.questions_file.resolve()), work.questions)
        calls, _ = self._us.ask("swept_calls")
        self._ours, self._traces, self._terms = [Lap(seconds, [])], [calls], self._track.terms(calls)
        # Labels and drafts need no step of their own, so only the arithmetic is a limit.
        return replace(Work.of(calls), sampled_rows=drawn, steps=0, kv_reads=0)

    def _race(self, name: str, count: int) -> None:
        entrant = RIVALS[name]
        settings = self._plan.tuning.settings(entrant)
        with closing(Contender(entrant, self._track.folder, self._terms, settings)) as peer:
            laps: list[Lap] = []
            for number in range(count):
                if number == len(self._ours):
                    self._ours.append(self._lap(self._us, number))
                laps.append(self._lap(peer, number))
                same = same_first_token(self._traces[0], self._ours[0], laps[0])
                self._peers[name] = _entry(peer, laps, peer.peak_memory(), same)
                self._save()

    def _lap(self, contender: Contender, number: int) -> Lap:
        lap = contender.run(self._traces[number])
        print(f"{self._name}: {contender.name}, lap {number + 1}: {lap.seconds:.2f} s", file=sys.stderr)
        return lap

    def _save(self) -> Result:
        # A shared machine's rates come and go, and a slow reading would flatter our share of the limit.
        now, before = self._us.ask("rates")[0], self._limit.rates
        rates = Rates(max(now.flops, before.flops), max(now.bytes, before.bytes))
        self._limit, row = replace(self._limit, rates=rates), self._row
        against = "int8 against Q8_0" if row.quantized else row.against and f"against {row.against}"
        result = Result(
            row=self._name,
            title=", ".join(filter(None, [row.work.title(self._shorten), against])),
            model=row.model,
            machine=self._track.machine,
            target=self._target(),
            output_tokens=sum(call.max_tokens for call in self._traces[0]),
            weight_bytes=self._weight_bytes,
            kv_bytes=self._terms.kv_bytes,
            limit_seconds=self._limit.seconds,
            limit_arithmetic=str(self._limit),
            ours=_entry(self._us, self._ours, self._peak_memory, None),
            peers=list(self._peers.values()),
            absent=self._absent,
        )
        result.save(self._plan.out)
        return result


def same_first_token(calls: Sequence[Call], ours: Lap, theirs: Lap) -> float | None:
    if not ours.outputs:
        return None
    trios = zip(calls, ours.outputs, theirs.outputs, strict=True)
    return mean(float(a[0] == b[0]) for call, a, b in trios if not call.temperature)


def _entry(contender: Contender, laps: Sequence[Lap], peak_memory: int, same: float | None) -> Entry:
    seconds = [lap.seconds for lap in laps]
    start_up = contender.start_up_seconds
    return Entry(contender.name, contender.version, contender.settings, seconds, start_up, peak_memory, same)
