"""Question files in, questions out.

Only the whole file tells what its answers mean. So its rows are parsed once and set aside in a temporary
file, and become questions when the last one has been seen.
"""

import marshal
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import lru_cache
from hashlib import blake2b
from os import PathLike, fspath
from tempfile import SpooledTemporaryFile
from typing import Any

from marc_engine.errors import InputError, MarcError
from marc_engine.questions.answers import AnswerColumn, Reading, gold_letter
from marc_engine.questions.layout import Layout, chosen_columns, find_layout, header_names, mmlu_header
from marc_engine.questions.options import Options, as_text, from_cell, from_list, from_question
from marc_engine.questions.question import Question, check_options
from marc_engine.questions.records import BrokenRow, column_name
from marc_engine.questions.tables import read_table

_YES_NO_MAYBE = Options(("yes", "no", "maybe"), ())
# A row's id, question, subject, the fields of its Options, and its answers by column. Plain, for `marshal`.
_Draft = tuple[str, str, str, tuple[Any, ...], dict[str, Reading]]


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
    file = _QuestionFile(fspath(path), chosen_columns(columns or {}), label_base)
    try:
        with closing(_Ids()) as ids:
            for line, draft in _after_the_last(file.drafts()):
                try:
                    if isinstance(draft, str):
                        raise InputError(draft)
                    yield file.question(draft, ids)
                except InputError as error:
                    yield BrokenRow(file.path, line, str(error))
    except (OSError, sqlite3.OperationalError) as error:
        raise MarcError(f"{file.path}: cannot write a temporary file ({error}); set TMPDIR") from error


def _after_the_last(items: Iterator[Any]) -> Iterator[Any]:
    """The same items, but none before the last has been made."""
    with SpooledTemporaryFile(1 << 22) as spool:
        for packed in map(marshal.dumps, items):
            spool.write(len(packed).to_bytes(4) + packed)
        spool.seek(0)
        while size := int.from_bytes(spool.read(4)):
            yield marshal.loads(spool.read(size))


class _Ids:
    """Makes ids unique. SQLite keeps those seen in a small cache and a temporary file."""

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
    def __init__(self, path: str, chosen: dict[str, tuple[str, ...]], label_base: int | None) -> None:
        self.path = path
        self._chosen = chosen
        self._label_base = label_base
        self._absent = {name for names in chosen.values() for name in names}
        self._layout = lru_cache(256)(self._find_layout)
        self._answers: dict[str, AnswerColumn] = {}
        self._answers_alone = True
        self._usable = self._lettered = 0

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        self._absent.difference_update(names)
        layout = find_layout(names, self._chosen)
        self._answers_alone &= len(layout.answer) < 2
        for name in layout.answer:
            self._answers.setdefault(name, AnswerColumn(name, self._label_base))
        return layout

    def drafts(self) -> Iterator[tuple[int, _Draft | str]]:
        """Each row as far as it is understood alone, or why not. At the end, refuses an ambiguous file."""
        first_fault = ""
        headerless = None if any(self._chosen.values()) else mmlu_header
        for row in read_table(self.path, header_names(self._chosen), headerless=headerless):
            try:
                if isinstance(row, BrokenRow):
                    raise InputError(row.cause)
                yield row.line, self._draft(*row)
            except InputError as error:
                first_fault = first_fault or f"; line {row.line}: {error}"
                yield row.line, str(error)
        try:
            if self._absent:
                raise InputError(f"--column names {min(self._absent)!r}, which is not in the file")
            if not self._usable:
                raise InputError(f"no questions found{first_fault}")
            for column in self._answers.values():
                column.settle(alone=self._answers_alone)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _draft(self, line: int, fields: dict[str, Any]) -> _Draft:
        if isinstance(fields.get("data"), dict):  # As in the Open Medical-LLM Leaderboard's sets.
            fields = {column_name(name): value for name, value in fields["data"].items()} | fields
        layout = self._layout(tuple(fields))
        stem, options = _stem_and_options(fields, layout)
        if layout.context and (context := _context(fields, layout.context)):
            stem = f"{context}\n\n{stem}"
        name, subject = _joined(fields, layout.id, "-"), _joined(fields, layout.subject, ", ")
        answers = {
            each: self._answers[each].observe(line, fields.get(each), options) for each in layout.answer
        }
        self._usable += 1
        self._lettered += bool(options.bare or options.disorder)
        return name, stem, subject, tuple(options), answers

    def question(self, draft: _Draft, ids: _Ids) -> Question:
        name, stem, subject, (texts, bare, _, disorder), answers = draft
        # In a file that does not letter its options, "A. baumannii" and "B. cereus" are names.
        if 2 * self._lettered > self._usable:
            if disorder:
                raise InputError(f"the options are labelled {disorder}, which skips one or is out of order")
            texts = bare or texts
        meanings = {each: self._answers[each].read(reading, len(texts)) for each, reading in answers.items()}
        gold = gold_letter(meanings, texts)
        if not name:
            name = blake2b("\0".join((stem, *texts)).encode(errors="replace"), digest_size=8).hexdigest()
        return Question(ids.unique(name), stem, texts, gold, subject or None)


def _stem_and_options(fields: dict[str, Any], layout: Layout) -> tuple[str, Options]:
    if not layout.question:
        names = ", ".join(fields)
        raise InputError(f"no question among the columns {names:.200}; name it with --column question=NAME")
    stem = _joined(fields, layout.question, "\n\n")
    if not stem:
        raise InputError("the question is empty")
    if len(layout.options) > 1:
        options = from_list([*map(fields.get, layout.options)], layout.options)
    elif layout.options:
        options = from_cell(fields.get(layout.options[0]))
    elif "final_decision" in fields:  # PubMedQA, whose options go without saying.
        options = _YES_NO_MAYBE
    else:
        stem, options = from_question(stem)
    check_options(options.texts)
    for name in layout.options_again:
        if fields[name] and options.texts not in from_cell(fields[name])[:2]:
            raise InputError(f"{name!r} differs from the option columns; choose with --column options=NAME")
    return stem, options


def _joined(fields: dict[str, Any], names: tuple[str, ...], between: str) -> str:
    if len(names) == 1:
        return as_text(fields.get(names[0]))
    return between.join(filter(None, (as_text(fields.get(name)) for name in names)))


def _context(fields: dict[str, Any], names: tuple[str, ...]) -> str:
    parts: list[Any] = []
    for value in map(fields.get, names):
        if isinstance(value, dict):  # PubMedQA on the hub.
            value = value.get("contexts", value)
        parts += value if isinstance(value, list) else [value]
    return "\n".join(filter(None, map(as_text, parts)))
