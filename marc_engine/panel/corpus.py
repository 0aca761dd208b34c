"""A user's texts, cut into passages and searched with BM25."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.panel.verdict import Passage
from marc_engine.tables import BrokenRow, read_table

TEXTS = (".txt", ".md")
TABLES = (".jsonl", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
FOLDER_NOTES = ("thumbs.db", "desktop.ini")
COLUMNS = ("text", "passage", "contents", "content", "abstract")
MAX_CHARACTERS = 200_000_000
PASSAGE_CHARACTERS = 600
RETRIEVED = 3
_HEADING = re.compile(r"(#{1,6}) +(\S.{0,200})$")
_PIECE = re.compile(rf"\S.{{0,{PASSAGE_CHARACTERS - 1}}}(?= |$)|\S{{{PASSAGE_CHARACTERS}}}")
"""A sentence, or as many of its words as fit a passage."""


class Corpus:
    """The texts at `path`, a file or a folder. They are read at once, and indexed when first searched."""

    def __init__(self, path: str | PathLike[str]) -> None:
        root = Path(path).expanduser()
        self.passages: list[Passage] = []
        self._index: Any = None
        size = 0
        for file in _files(root):
            name = file.relative_to(root).as_posix() if root.is_dir() else file.name
            for line, text in _paragraphs(file) if file.suffix.lower() in TEXTS else _rows(file):
                size += len(text)
                _check_size(size)
                self.passages += [Passage(f"{name}:{line}", part) for part in _cut(text)]
        if not any(_words(each.text) for each in self.passages):
            raise InputError(f"the corpus {root} holds no text")
        self.digest = digest([digest(each.text) for each in self.passages])
        """Of the texts alone, so the files may move."""

    def prepare(self) -> None:
        """Builds the index, unless that is done."""
        import bm25s

        if self._index is not None:
            return
        vocabulary: dict[str, int] = {}
        ids = [
            [vocabulary.setdefault(word, len(vocabulary)) for word in _words(each.text)]
            for each in self.passages
        ]
        index = bm25s.BM25()
        index.index((ids, vocabulary), show_progress=False)
        self._index = index

    def search(self, query: str) -> tuple[Passage, ...]:
        """The best matches that share a word with `query`. A tie goes to the earlier passage."""
        self.prepare()
        scores = self._index.get_scores_from_ids(self._index.get_tokens_ids(_words(query)))
        best = []
        for _ in range(RETRIEVED):
            if scores[top := scores.argmax()] > 0:
                best.append(self.passages[top])
                scores[top] = 0
        return tuple(best)


def _words(text: str) -> list[str]:
    """Single characters stay, since they tell vitamin K from vitamin D."""
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())
    return [word for word in words if word not in _stop_words()]


@cache
def _stop_words() -> frozenset[str]:
    from bm25s.stopwords import STOPWORDS_EN_PLUS

    return frozenset(word for word in STOPWORDS_EN_PLUS if len(word) > 1 or word == "a")


def _files(root: Path) -> list[Path]:
    if not root.exists():
        raise InputError(f"there is no corpus at {root}")
    inside = (path for path in root.rglob("*") if path.is_file() or path.is_symlink())
    inside = (path for path in inside if path.name.lower() not in FOLDER_NOTES)
    visible = (path for path in inside if not any(part[0] == "." for part in path.relative_to(root).parts))
    files = sorted(visible) if root.is_dir() else [root]
    for file in files:
        if not file.is_file():
            raise InputError(
                f"{file} is a link that leads to no file: put the texts themselves in the corpus"
            )
        if file.suffix.lower() not in TEXTS + TABLES:
            raise InputError(f"{file} cannot be part of a corpus, which takes {', '.join(TEXTS + TABLES)}")
    _check_size(sum(file.stat().st_size for file in files))
    return files


def _check_size(size: int) -> None:
    if size > MAX_CHARACTERS:
        raise InputError(f"the corpus is over the limit of {MAX_CHARACTERS // 10**6} MB of text")


def _paragraphs(file: Path) -> Iterator[tuple[int, str]]:
    """A Markdown paragraph starts with the headings above it, which often name what it is about."""
    refusal = InputError(f"{file}: not UTF-8 text; save it as UTF-8")
    try:
        whole = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None
    if "\0" in whole:
        raise refusal

    def kind(numbered: tuple[int, str]) -> re.Match[str] | bool:
        return (file.suffix.lower() == ".md" and _HEADING.match(numbered[1])) or bool(numbered[1].strip())

    headings: dict[int, str] = {}
    for found, run in groupby(enumerate(whole.split("\n"), 1), kind):
        if isinstance(found, re.Match):
            level = len(found[1])
            headings = {above: title for above, title in headings.items() if above < level} | {
                level: found[2]
            }
        elif found:
            numbers, texts = zip(*run, strict=True)
            yield numbers[0], ": ".join([*headings.values(), " ".join(texts)])


def _rows(file: Path) -> Iterator[tuple[int, str]]:
    row, lack = None, f"no text in a column named {' or '.join(COLUMNS)}"
    for row in read_table(file, COLUMNS):
        if isinstance(row, BrokenRow):
            raise InputError(str(row))
        cells = [row.fields[name] for name in COLUMNS if name in row.fields]
        if not cells or not isinstance(cells[0], str | None):
            cause = cells[0] if cells and isinstance(cells[0], InputError) else lack
            raise InputError(f"{file}, line {row.line}: {cause}")
        yield row.line, cells[0] or ""
    if row is None:
        raise InputError(f"{file}: {lack}")


def _cut(text: str) -> Iterator[str]:
    """Whole sentences, as many as fit a passage."""
    passage = ""
    for sentence in re.split(r"(?<=[.?!]) ", " ".join(text.split())):
        for part in _PIECE.findall(sentence):
            if passage and len(passage) + len(part) >= PASSAGE_CHARACTERS:
                yield passage
                passage = ""
            passage = f"{passage} {part}".strip()
    if passage:
        yield passage
