"""What a specialist is, to those who use one and to those who add one (HetMedAgent, section 3.2.3)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

NOT_BETTER = "this specialist did not beat a constant report on held-out data"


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
        confidence: The geometric mean of the token probabilities.
        calibrated: The chance that the finding is right, by Platt scaling. None where none was fitted.
        beat_constant: Whether the specialist beat one report written for everybody, on held-out data.
        warnings: Reasons not to rely on this finding. Whoever shows the finding shows these.
        notes: What was done with the input, such as a view that was left out.
        left_out: The names of the files that the finding does not rest on. A case with any is escalated.
    """

    text: str
    confidence: float
    calibrated: float | None = None
    beat_constant: bool = False
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.beat_constant and NOT_BETTER not in self.warnings:
            object.__setattr__(self, "warnings", (NOT_BETTER, *self.warnings))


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
class Modality:
    """What an entry point in the group `marc_engine.specialists` names.

    Args:
        load: Makes the specialist from a checkpoint's folder and a `Placement`.
        picture: Draws an examination as a clinician would look at it. None for text.
    """

    load: Callable[[Path, Placement], SpecialistModel]
    picture: Callable[[Examination], "Image"] | None = None
