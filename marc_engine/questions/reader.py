"""Question files in, questions out. A file is streamed twice: to learn its conventions, then to use them."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from hashlib import blake2b
from os import PathLike, fspath
from typing import Any

from marc_engine.errors import InputError
from marc_engine.questions.answers import AnswerColumn, gold_letter
from marc_engine.questions.layout import Layout, chosen_columns, find_layout, header_names, mmlu_header
from marc_engine.questions.options import Options, as_text, from_cell, from_list, from_question
from marc_engine.questions.question import Question, check_options
from marc_engine.questions.records import BrokenRow, column_name
from marc_engine.questions.tables import read_table

_YES_NO_MAYBE = Options(("yes", "no", "maybe"), ())
_Parsed = tuple[int, dict[str, Any], Layout, str, Options]


def read_questions(
    path: str | PathLike[str], *, columns: Mapping[str, str] | None = None, label_base: int | None = None
) -> Iterator[Question | BrokenRow]:
    """Stream a file's questions, and its broken rows among them, in the file's order.

    `columns` maps a role (id, question, context, options, answer, subject) to the file's column for it,
    or to several with commas between them: `--column options=w,x,y,z`. `label_base` (`--label-base`)
    is the number, 0 or 1, by which the file's answers call the first option.

    Ids are unique within the file. A fault of the whole file raises InputError before the first question.
    """
    if label_base not in (None, 0, 1):
        raise InputError(f"--label-base must be 0 or 1, not {label_base}")
    file = _QuestionFile(fspath(path), chosen_columns(columns or {}))
    file.survey(label_base)
    with closing(_Ids()) as ids:
        for row in file.rows():
            if isinstance(row, BrokenRow):
                yield row
                continue
            try:
                yield file.question(row, ids)
            except InputError as error:
                yield BrokenRow(file.path, row[0], str(error))


class _Ids:
    """Makes ids unique. SQLite keeps those seen in a small cache and a temporary file, so memory is bounded."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("PRAGMA cache_size = -4000; CREATE TABLE seen (id INTEGER PRIMARY KEY, times)")
        self._execute = self._db.cursor().execute

    def unique(self, name: str) -> str:
        if self._execute("INSERT OR IGNORE INTO seen VALUES (?, 1)", (hash(name),)).rowcount:
            return name
        self._execute("UPDATE seen SET times = times + 1 WHERE id = ?", (hash(name),))
        (times,) = self._execute("SELECT times FROM seen WHERE id = ?", (hash(name),)).fetchone()
        return self.unique(f"{name}#{times}")

    def close(self) -> None:
        self._db.close()


class _QuestionFile:
    def __init__(self, path: str, chosen: dict[str, tuple[str, ...]]) -> None:
        self.path = path
        self._chosen = chosen
        self._absent = {name for names in chosen.values() for name in names}
        self._layout = lru_cache(256)(self._find_layout)
        self._answers: dict[str, AnswerColumn] = {}
        self._lettered = False

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        self._absent.difference_update(names)
        return find_layout(names, self._chosen)

    def rows(self) -> Iterator[_Parsed | BrokenRow]:
        """Each row as far as it can be understood alone."""
        headerless = None if any(self._chosen.values()) else mmlu_header
        for row in read_table(self.path, header_names(self._chosen), headerless=headerless):
            if isinstance(row, BrokenRow):
                yield row
                continue
            line, fields = row
            if isinstance(fields.get("data"), dict):  # As in the Open Medical-LLM Leaderboard's sets.
                fields = {column_name(name): value for name, value in fields["data"].items()} | fields
            layout = self._layout(tuple(fields))
            try:
                yield line, fields, layout, *_stem_and_options(fields, layout)
            except InputError as error:
                yield BrokenRow(self.path, line, str(error))

    def survey(self, label_base: int | None) -> None:
        """Learn what only the whole file can tell, and refuse a file that stays ambiguous."""
        usable = lettered = 0
        first_broken, alone = None, True
        for row in self.rows():
            if isinstance(row, BrokenRow):
                first_broken = first_broken or row
                continue
            line, fields, layout, _, options = row
            usable += 1
            lettered += bool(options.bare)
            alone = alone and len(layout.answer) < 2
            for name in layout.answer:
                if name not in self._answers:
                    self._answers[name] = AnswerColumn(name, label_base)
                self._answers[name].observe(line, fields.get(name), options)
        try:
            if self._absent:
                raise InputError(f"--column names {min(self._absent)!r}, which is not in the file")
            if not usable:
                detail = f"; line {first_broken.line}: {first_broken.cause}" if first_broken else ""
                raise InputError(f"no questions found{detail}")
            for column in self._answers.values():
                column.settle(alone=alone)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None
        # In a file that does not letter its options, "A. baumannii" and "B. cereus" are names.
        self._lettered = 2 * lettered > usable

    def question(self, row: _Parsed, ids: _Ids) -> Question:
        _, fields, layout, stem, options = row
        gold = gold_letter([self._answers[name].read(fields.get(name), options) for name in layout.answer])
        texts = options.bare if self._lettered and options.bare else options.texts
        if layout.context and (context := _context(fields.get(layout.context[0]))):
            stem = f"{context}\n\n{stem}"
        name = _joined(fields, layout.id, "-")
        if not name:
            name = blake2b("\0".join((stem, *texts)).encode(errors="replace"), digest_size=8).hexdigest()
        return Question(ids.unique(name), stem, texts, gold, _joined(fields, layout.subject, ", ") or None)


def _stem_and_options(fields: dict[str, Any], layout: Layout) -> tuple[str, Options]:
    if not layout.question:
        names = ", ".join(fields)
        raise InputError(f"no question among the columns {names:.200}; name it with --column question=NAME")
    stem = _joined(fields, layout.question, "\n\n")
    if not stem:
        raise InputError("the question is empty")
    if len(layout.options) > 1:
        options = from_list([*map(fields.get, layout.options)])
    elif layout.options:
        options = from_cell(fields.get(layout.options[0]))
    elif "final_decision" in layout.answer:  # PubMedQA, whose options go without saying.
        options = _YES_NO_MAYBE
    else:
        stem, options = from_question(stem)
    check_options(options.texts)
    return stem, options


def _joined(fields: dict[str, Any], names: tuple[str, ...], between: str) -> str:
    if len(names) == 1:
        return as_text(fields.get(names[0]))
    return between.join(filter(None, (as_text(fields.get(name)) for name in names)))


def _context(value: Any) -> str:
    if isinstance(value, dict):  # PubMedQA on the hub.
        value = value.get("contexts", value)
    return "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
