"""Compares the engines on one row. Our repetitions and the fastest peer's alternate, and each is saved."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

from bench.conditions import Conditions
from bench.engine_process import EngineProcess, Timed
from bench.peers import ALL_PEERS, CannotRunError, Ours
from bench.results import Entry, RowResult
from bench.rows import Real, SpeedRow
from bench.tune import Tuning
from marc_engine.bench.cost import Limit, Work
from marc_engine.bench.machine import Rates
from marc_engine.bench.workload import Size, TraceCall


@dataclass(frozen=True)
class CompareOptions:
    """What the rows of one command have in common."""

    tuning: Tuning
    out: Path
    questions_file: Path
    dtype: str = "auto"
    shorten: int | None = None
    peers: Sequence[str] = ()
    """Where none is named, the fastest in `tuning` that runs, and a row's own."""


class RowComparison:
    def __init__(self, name: str, row: SpeedRow, options: CompareOptions) -> None:
        self._name, self._row, self._options = name, row, options
        self._conditions = Conditions.of(row.model, options.dtype, row.quantized)
        _, self._shorten = Size(shorten=options.shorten).on("cpu", self._conditions.dtype)
        # Each repetition has its own tokens, so it finds nothing of an earlier one in any engine's cache.
        work = row.work
        self._traces = (
            [] if isinstance(work, Real) else [work.calls(self._shorten, n) for n in range(row.repetitions)]
        )
        self._terms = self._conditions.terms(self._traces[0] if self._traces else [])
        self._ours: list[Timed] = []
        self._peers: dict[str, Entry] = {}
        self._absent: dict[str, str] = {}

    def run(self) -> RowResult:
        settings = {"speculation": isinstance(self._row.work, Real)}
        with closing(EngineProcess(Ours(), self._conditions.folder, self._terms, settings)) as self._us:
            work = self._first_repetition()
            self._peak_memory = self._us.peak_memory()  # before the rates are measured, on a large array
            (prices, self._weight_bytes), _ = self._us.ask("facts")
            self._limit = Limit(work, prices, self._us.ask("rates")[0])
            for name, count in self._chosen_peers():
                try:
                    self._time_peer(name, count)
                except CannotRunError as error:
                    self._absent[name] = str(error)
                    print(f"{self._name}: {name} cannot run: {error}", file=sys.stderr)
            return self._save()

    def _chosen_peers(self) -> Iterator[tuple[str, int]]:
        """Each peer and its number of repetitions. If the fastest cannot run, the next takes its place."""
        count = len(self._traces)
        if named := [self._row.against] if self._row.against else self._options.peers:
            yield from ((name, count) for name in dict.fromkeys(named))
            return
        for name in self._options.tuning.ranking():
            if not self._peers:
                yield name, count
        others = (name for name in self._row.also if name in self._options.tuning.trials)
        yield from ((name, 1) for name in others if name not in self._peers | self._absent)

    def _target(self) -> float | None:
        """A target is set against the fastest peer, so a comparison that leaves it out has none."""
        named, fastest = self._options.peers, next(iter(self._options.tuning.ranking()), None)
        return None if named and fastest not in named and not self._row.against else self._row.target

    def _first_repetition(self) -> Work:
        work = self._row.work
        if not isinstance(work, Real):
            self._ours.append(self._time(self._us, 0))
            return Work.of(self._traces[0])
        drawn, seconds = self._us.ask("sweep", str(self._options.questions_file.resolve()), work.questions)
        calls, _ = self._us.ask("swept_calls")
        self._ours, self._traces, self._terms = [Timed(seconds, [])], [calls], self._conditions.terms(calls)
        # Labels and drafts need no step of their own, so only the arithmetic is a limit.
        return replace(Work.of(calls), sampled_rows=drawn, steps=0, kv_reads=0)

    def _time_peer(self, name: str, count: int) -> None:
        system = ALL_PEERS[name]
        settings = self._options.tuning.settings(system)
        with closing(EngineProcess(system, self._conditions.folder, self._terms, settings)) as peer:
            timings: list[Timed] = []
            for number in range(count):
                if number == len(self._ours):
                    self._ours.append(self._time(self._us, number))
                timings.append(self._time(peer, number))
                same = same_first_token(self._traces[0], self._ours[0], timings[0])
                self._peers[name] = _entry(peer, timings, peer.peak_memory(), same)
                self._save()

    def _time(self, process: EngineProcess, number: int) -> Timed:
        timed = process.run(self._traces[number])
        print(
            f"{self._name}: {process.name}, repetition {number + 1}: {timed.seconds:.2f} s", file=sys.stderr
        )
        return timed

    def _save(self) -> RowResult:
        # A shared machine's rates come and go, and a slow reading would flatter our share of the limit.
        now, before = self._us.ask("rates")[0], self._limit.rates
        rates = Rates(max(now.flops, before.flops), max(now.bytes, before.bytes))
        self._limit, row = replace(self._limit, rates=rates), self._row
        against = "int8 against Q8_0" if row.quantized else row.against and f"against {row.against}"
        result = RowResult(
            row=self._name,
            title=", ".join(filter(None, [row.work.title(self._shorten), against])),
            model=row.model,
            machine=self._conditions.machine,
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
        result.save(self._options.out)
        return result


def same_first_token(calls: Sequence[TraceCall], ours: Timed, theirs: Timed) -> float | None:
    if not ours.outputs:
        return None
    trios = zip(calls, ours.outputs, theirs.outputs, strict=True)
    return mean(float(a[0] == b[0]) for call, a, b in trios if not call.temperature)


def _entry(process: EngineProcess, timings: Sequence[Timed], peak_memory: int, same: float | None) -> Entry:
    seconds = [timed.seconds for timed in timings]
    start_up = process.start_up_seconds
    return Entry(process.name, process.version, process.settings, seconds, start_up, peak_memory, same)
