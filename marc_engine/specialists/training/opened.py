"""A data set with its examinations opened."""

import hashlib
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np

from marc_engine.specialists.datasets.study import Dataset, Skipped, Study
from marc_engine.specialists.inputs.prepared import Prepared
from marc_engine.specialists.interface import Unread
from marc_engine.specialists.reader import prepare_all

_CHUNK, _SHOWN = 1000, 5


@dataclass(frozen=True)
class OpenedDataset:
    dataset: Dataset
    prepared: list[Prepared]
    """For each of its studies."""
    preprocessing: int

    @classmethod
    def open(
        cls, modality: str, dataset: Dataset, threads: int, version: int, say: Callable[[str], None]
    ) -> "OpenedDataset":
        """A study whose files cannot be read joins the skipped ones."""
        studies, prepared, skipped = [], [], list(dataset.skipped)
        for start in range(0, len(dataset.studies), _CHUNK):
            if start and not dataset.synthetic:
                say(f"opened {start:,} of {len(dataset.studies):,} studies")
            chunk = dataset.studies[start : start + _CHUNK]
            results = prepare_all(modality, (study.examination for study in chunk), threads, version)
            for study, each in zip(chunk, results, strict=True):
                if isinstance(each, Unread):
                    skipped.append(Skipped("unreadable", each.error))
                else:
                    studies.append(study)
                    prepared.append(each)
        for reason in dict.fromkeys(each.reason for each in skipped):
            for detail in [skip.detail for skip in skipped if skip.reason == reason][:_SHOWN]:
                say(f"skipped ({reason}): {detail}")
        return cls(replace(dataset, studies=studies, skipped=skipped), prepared, version)

    def split(self, name: str) -> tuple[list[Study], list[Prepared]]:
        chosen = [index for index, study in enumerate(self.dataset.studies) if study.split == name]
        return [self.dataset.studies[index] for index in chosen], [self.prepared[index] for index in chosen]

    def digest(self) -> str:
        """Of what a model would learn, so that the files may move between a kill and its resumption."""
        digest = hashlib.sha256()
        for study, prepared in zip(self.dataset.studies, self.prepared, strict=True):
            digest.update(repr((study.patient, study.report, study.split)).encode())
            for part in astuple(prepared.data) if prepared.kind == "signal" else [prepared.data]:
                digest.update(np.asarray(part).tobytes())
        return digest.hexdigest()
