"""What a specialist is, to those who use one and to those who add one (HetMedAgent, section 3.2.3)."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

    from marc_engine.llm import Generator

NOT_BETTER = "this specialist did not beat a constant report on held-out data"
UNSCORED = "this ready reader has not been scored on real data"


@dataclass(frozen=True)
class Examination:
    """One study, for a specialist to read.

    Args:
        files: Its files, such as an X-ray's views.
        text: An echo report, in place of a file.
        views: Each X-ray's projection, such as PA or lateral. Where it is "" or absent, the file decides.
    """

    files: tuple[Path, ...] = ()
    text: str | None = None
    views: tuple[str, ...] = ()

    @classmethod
    def of(cls, *files: str | PathLike[str]) -> "Examination":
        """The study whose files have the paths `files`."""
        return cls(tuple(map(Path, files)))

    def __str__(self) -> str:
        return ", ".join(map(str, self.files)) or "the report's text"


@dataclass(frozen=True)
class Finding:
    """What a specialist wrote of an examination (Eq. 4).

    Args:
        text: The finding.
        confidence: The geometric mean of the token probabilities. None where the reader has none.
        calibrated: The chance that the finding is right, by Platt scaling. None where none was fitted.
        beat_constant: Whether the specialist beat one report written for everybody, on held-out data.
            A ready reader that has not says so in its notes, and its case is escalated.
        warnings: Reasons not to rely on this finding. Whoever shows the finding shows these.
        notes: What was done with the input, such as a view that was left out.
        left_out: The files or leads that the finding does not rest on. A case with any is escalated.
        measurements: What was measured on the examination, such as an ECG's intervals.
        unseen: What the reader cannot see, so that its silence is not taken for a normal result.
        ready: Whether a ready reader wrote it, and not a trained specialist.
    """

    text: str
    confidence: float | None
    calibrated: float | None = None
    beat_constant: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    measurements: str = ""
    unseen: str = ""
    ready: bool = False

    def __post_init__(self) -> None:
        name, remark = ("notes", UNSCORED) if self.ready else ("warnings", NOT_BETTER)
        if not self.beat_constant and remark not in getattr(self, name):
            object.__setattr__(self, name, (remark, *getattr(self, name)))


def in_full(text: str, measurements: str, unseen: str) -> str:
    """A finding as a model or a clinician reads it."""
    rest = [
        f"{name}: {each}." for name, each in (("Measured", measurements), ("Not assessed", unseen)) if each
    ]
    return " ".join([text, *rest])


@dataclass(frozen=True)
class Unread:
    """An examination that could not be read. `error` is one line that names the file and the cause."""

    error: str


class SpecialistModel(Protocol):
    """What `load` returns: a reader of the examinations of one `modality`."""

    modality: str

    def read(self, examinations: Iterable[Examination]) -> Iterator[Finding | Unread]:
        """One result for each of `examinations`, in order."""


@dataclass(frozen=True)
class Placement:
    """Where a specialist runs: the `device`, `dtype` and `threads` that `load` was given."""

    device: str = "auto"
    dtype: str = "auto"
    threads: int | None = None


@dataclass(frozen=True)
class ReadyReader:
    """Reads a modality with no training, where no trained specialist is given.

    Args:
        read: A coroutine function of an `Examination`, a `Placement`, and the case's language model or None.
            It returns a `Finding` with `ready=True`, or raises an `InputError` that names the examination.
        needs_model: Whether it cannot do without the language model.
        shows_model: Whether it shows its pictures to a language model that can see.
        measures: Whether, in a case, its measurements also stand beside a trained specialist's finding.
    """

    read: Callable[[Examination, Placement, "Generator | None"], Awaitable[Finding]]
    needs_model: bool = False
    shows_model: bool = False
    measures: bool = False


@dataclass(frozen=True)
class Modality:
    """What an entry point in the group `marc_engine.specialists` names.

    Args:
        load: Makes the specialist from a checkpoint's folder and a `Placement`.
        picture: Draws an examination as a clinician would look at it. None for text.
        ready: What reads the modality where there is no checkpoint.
    """

    load: Callable[[Path, Placement], SpecialistModel]
    picture: Callable[[Examination], "Image"] | None = None
    ready: ReadyReader | None = None
