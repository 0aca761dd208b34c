"""Which questions a sweep is to answer."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike, fspath
from pathlib import Path, PurePath

from marc_engine.errors import InputError
from marc_engine.questions import BrokenRow, Question, read_questions
from marc_engine.runs.rows import to_json


@dataclass(frozen=True)
class Selection:
    """The files' questions, filtered by subject, then sampled, then cut to a limit.

    Args:
        files: Question files, or `hf://` paths.
        columns: The files' column for a role, as in `read_questions`.
        label_base: The number, 0 or 1, by which the files' answers call the first option.
        subjects: Only these, in any letter case.
        sample: A random this many.
        sample_seed: Seeds the sample.
        limit: Only the first this many.
        per_file: Takes the `sample` from each file.
        kind: That of every question, as in `read_questions`, and so is `tolerance`.
    """

    files: Sequence[str | PathLike[str]]
    columns: Mapping[str, str] | None = None
    label_base: int | None = None
    subjects: Sequence[str] = ()
    sample: int | None = None
    sample_seed: int = 0
    limit: int | None = None
    per_file: bool = False
    kind: str | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        files = (self.files,) if isinstance(self.files, str | PathLike) else self.files
        object.__setattr__(self, "files", tuple(map(fspath, files)))
        for name in ("sample", "limit"):
            if (count := getattr(self, name)) is not None and not 1 <= count < 2**63:
                raise InputError(f"{name} must be a count of at least 1, not {count}")
        if self.per_file and not self.sample:
            raise InputError("--per-file takes a sample from each file: give its size with --sample N")
        for path, times in Counter(Path(file).resolve() for file in self.files).items():
            if times > 1:
                raise InputError(f"{path.name} is named {times} times")

    @property
    def names(self) -> list[str]:
        """What the run calls each file: its name, or its whole path where two have one name."""
        names = [PurePath(file).name for file in self.files]
        return [
            str(file) if names.count(name) > 1 else name for file, name in zip(self.files, names, strict=True)
        ]

    def read(self, file: str | PathLike[str]) -> Iterator[Question | BrokenRow]:
        """All of one of the files."""
        return read_questions(
            file, columns=self.columns, label_base=self.label_base, kind=self.kind, tolerance=self.tolerance
        )

    def rank(self, question_hash: str) -> str:
        """A sample is the questions of lowest rank, so it ignores their order and holds every smaller one."""
        return hashlib.sha256(f"{self.sample_seed} {question_hash}".encode()).hexdigest()[:16]

    def fingerprint(self, reader: str | None = None) -> str | None:
        """Equal only for selections that give the same questions. None if a file is not on this machine.

        `reader` is the version of marc-engine that reads them, by default this one.
        """
        reader = reader or version("marc-engine")
        contents = []
        for path in map(Path, self.files):
            if not path.is_file():
                return None
            with path.open("rb") as file:
                contents.append(hashlib.file_digest(file, "sha256").hexdigest())
        facts = {**vars(self), "files": self.names, "contents": contents, "reader": reader}
        for name in ("per_file", "kind", "tolerance"):
            if facts[name] is None or facts[name] is False:
                del facts[name]  # as in the fingerprints that release 0.1 stored
        return hashlib.sha256(to_json(facts).encode()).hexdigest()
