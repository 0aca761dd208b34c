"""A trained checkpoint as a `SpecialistModel`."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import batched
from pathlib import Path

import torch

from marc_engine.errors import InputError
from marc_engine.llm.device import make_kernels, resolve
from marc_engine.specialists.checkpoint import Card, load_card, load_network
from marc_engine.specialists.eager import Input, Written
from marc_engine.specialists.fused import Fused
from marc_engine.specialists.inputs import PREPARE, pixels_of
from marc_engine.specialists.inputs.prepared import Prepared
from marc_engine.specialists.interface import Examination, Finding, Placement, Unread
from marc_engine.specialists.network import Network
from marc_engine.specialists.vocabulary import END, UNKNOWN

BATCH = 32
SYNTHETIC = "this specialist was trained and scored on synthetic reports only"


def prepare_all(
    modality: str, examinations: Iterable[Examination], threads: int, version: int
) -> list[Prepared | Unread]:
    """Image decoders release the interpreter, so X-rays are opened side by side."""

    def prepare(examination: Examination) -> Prepared | Unread:
        try:
            return PREPARE[modality](examination, version)
        except InputError as error:
            return Unread(str(error))

    if modality != "cxr":
        return list(map(prepare, examinations))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(prepare, examinations))


def input_of(card: Card, prepared: Prepared) -> Input:
    return card.source_vocabulary.encode(prepared.data) if prepared.kind == "text" else pixels_of(prepared)


class Reader:
    def __init__(self, card: Card, network: Network, placement: Placement) -> None:
        self.card, self.modality = card, card.modality
        self.threads = placement.threads or torch.get_num_threads()
        kernels = make_kernels(*resolve(placement.device, placement.dtype), None, self.threads, None, ())
        self._fused, self._lock = Fused(network, kernels, BATCH), threading.Lock()

    @classmethod
    def load(cls, folder: Path, placement: Placement) -> "Reader":
        card = load_card(folder)
        return cls(card, load_network(folder, card), placement)

    def read(self, examinations: Iterable[Examination]) -> Iterator[Finding | Unread]:
        """A finding, or the reason why there is none, for each of `examinations`, in order."""
        for given in batched(examinations, BATCH):
            prepared = prepare_all(self.modality, given, self.threads, self.card.preprocessing)
            batch = list(map(self._if_known_kind, given, prepared))
            findings = iter(self.findings([each for each in batch if isinstance(each, Prepared)]))
            yield from (each if isinstance(each, Unread) else next(findings) for each in batch)

    def _if_known_kind(self, examination: Examination, prepared: Prepared | Unread) -> Prepared | Unread:
        """A printout is unlike a signal's picture: a model of one invents findings for the other."""
        if isinstance(prepared, Unread) or prepared.kind in self.card.kinds:
            return prepared
        kind, known = prepared.kind, " and ".join(self.card.kinds)
        return Unread(
            f"{examination}: a {kind}, but this specialist knows only {known}s; train one on {kind}s"
        )

    def findings(self, prepared: Sequence[Prepared]) -> list[Finding]:
        found: list[Finding] = []
        for start in range(0, len(prepared), BATCH):
            batch = prepared[start : start + BATCH]
            inputs = [input_of(self.card, each) for each in batch]
            found += map(self._finding, batch, inputs, self.write(inputs))
        return found

    def write(self, inputs: Sequence[Input]) -> list[Written]:
        device = self._fused.kernels.device
        with self._lock, torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            return self._fused.generate(inputs)

    def _finding(self, prepared: Prepared, given: Input, written: Written) -> Finding:
        """The Platt curve says nothing of an input that is unlike those it was fitted on."""
        card, text = self.card, self.card.vocabulary.decode(written.tokens)
        foreign = prepared.kind == "text" and 2 * given.count(UNKNOWN) > len(given)
        doubts = {
            SYNTHETIC: card.synthetic,
            "most of the report's words are new to this specialist": foreign,
            "the finding was cut at its length limit": written.tokens[-1] != END,
            "the finding is empty": not text,
        }
        calibrated = card.platt(written.confidence) if card.platt and not foreign else None
        warnings = (*prepared.warnings, *(doubt for doubt, holds in doubts.items() if holds))
        return Finding(
            text,
            written.confidence,
            calibrated,
            card.beat_constant,
            warnings,
            prepared.notes,
            prepared.left_out,
        )
