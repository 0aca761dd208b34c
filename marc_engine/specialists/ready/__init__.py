"""The ready readers, which need no training: one module for each modality."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING

from marc_engine.coroutines import run_blocking, together
from marc_engine.errors import InputError
from marc_engine.specialists.interface import Examination, Finding, Placement, ReadyReader, Unread

if TYPE_CHECKING:
    from marc_engine.llm import Generator

AT_ONCE = 32


@dataclass
class Untrained:
    """A ready reader as a `SpecialistModel`."""

    modality: str
    reader: ReadyReader
    placement: Placement
    generator: "Generator | None"

    def read(self, examinations: Iterable[Examination]) -> Iterator[Finding | Unread]:
        for batch in batched(examinations, AT_ONCE):
            yield from run_blocking(together(*map(self.read_one, batch)))

    async def read_one(self, examination: Examination) -> Finding | Unread:
        try:
            return await self.reader.read(examination, self.placement, self.generator)
        except InputError as error:
            return Unread(str(error))
