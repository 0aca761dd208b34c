"""Question files in, questions out.

Only the whole file tells what its answers mean. So its rows are parsed once and set aside in a temporary
file, and become questions when the last one has been seen.
"""

import marshal
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import batched
from tempfile import SpooledTemporaryFile
from typing import Any

from marc_engine.errors import InputError, MarcError
from marc_engine.questions.answers import AnswerCell, AnswerColumn, gold_letter, joined_answer
from marc_engine.questions.images import HAS_IMAGE, ImageRow, is_given, is_image, shows_image
from marc_engine.questions.layout import Layout, chosen_columns, find_layout, header_names, mmlu_header
from marc_engine.questions.listings import without_listing
from marc_engine.questions.options import (
    Options,
    as_text,
    from_cell,
    from_list,
    from_question,
    has_star,
    without_star,
)
from marc_engine.questions.question import Question, check_options
from marc_engine.tables import BrokenRow, read_table
from marc_engine.tables.cells import unhidden
from marc_engine.tables.reader import TableSource, table_name
from marc_engine.tables.records import column_name

MAX_CONTEXT_PARTS = 1000
"""Each is looked for in the question."""
_YES_NO_MAYBE = Options(("yes", "no", "maybe"), ())
# A row's id, question, subject, its options with and without their letters, their `disorder`, its answers by
# column, and why it cannot be asked. Plain, for `marshal`.
_Draft = tuple[str, str, str, tuple[str, ...], tuple[str, ...], str, tuple[tuple[str, AnswerCell], ...], str]


def read_questions(
    path: TableSource, *, columns: Mapping[str, str] | None = None, label_base: int | None = None
) -> Iterator[Question | BrokenRow]:
    """Stream a file's questions, and its broken rows among them, in the file's order.

    Ids are unique within the file. A fault of the whole file raises InputError before the first question.

    Args:
        path: A JSON, JSON Lines, CSV, TSV, Excel or Parquet file, which may be compressed. `FILE.xlsx#NAME`
            names a sheet, and `hf://datasets/OWNER/NAME/PATH` a file on the Hugging Face hub. Or rows in
            memory: a DataFrame, a `datasets.Dataset` or dicts.
        columns: The file's column for a role (id, question, context, options, answer, subject or image),
            where its name is not a usual one. Commas separate several: `{"options": "w,x,y,z"}`.
        label_base: The number, 0 or 1, by which the file's answers call the first option. Needed only
            where the file does not show it.
    """
    if label_base not in (None, 0, 1):
        raise InputError(f"--label-base must be 0 or 1, not {label_base}")
    file = _QuestionFile(path, chosen_columns(columns or {}), label_base)
    try:
        for line, draft in _spooled(file.drafts()):
            try:
                if isinstance(draft, str):
                    raise InputError(draft)
                yield file.question(draft)
            except InputError as error:
                yield (ImageRow if str(error) == HAS_IMAGE else BrokenRow)(file.path, line, str(error))
    except OSError as error:
        raise MarcError(f"{file.path}: cannot write a temporary file ({error}); set TMPDIR") from error


def _spooled(items: Iterator[Any]) -> Iterator[Any]:
    """The same items, held in a temporary file until the last has been made."""
    with SpooledTemporaryFile(1 << 22) as spool:
        written = 0
        for batch in batched(items, 16):
            pickle.dump(marshal.dumps(batch, 2), spool)  # This version does not look for repeats.
            written += 1
        spool.seek(0)
        for _ in range(written):
            yield from marshal.loads(pickle.load(spool))


class _Ids:
    """Makes ids unique. A first pass with a Bloom filter finds the few that may repeat, and must be kept."""

    _BITS = 1 << 24
    _MASK = _BITS - 1

    def __init__(self) -> None:
        self._once, self._twice = bytearray(self._BITS // 8), bytearray(self._BITS // 8)
        self._times: Counter[str] = Counter()

    def note(self, name: str) -> None:
        place = hash(name) & self._MASK
        byte, bit = place >> 3, 1 << (place & 7)
        (self._twice if self._once[byte] & bit else self._once)[byte] |= bit

    def unique(self, name: str) -> str:
        place = hash(name) & self._MASK
        if self._twice[place >> 3] >> (place & 7) & 1 or "#" in name:
            while name in self._times:
                self._times[name] += 1
                name = f"{name}#{self._times[name]}"
            self._times[name] = 1
        return name


class _QuestionFile:
    def __init__(
        self, source: TableSource, chosen: dict[str, tuple[str, ...]], label_base: int | None
    ) -> None:
        self._source, self.path = source, table_name(source)
        self._chosen = chosen
        self._label_base = label_base
        self._absent = {name for names in chosen.values() for name in names}
        self._layout = lru_cache(256)(self._find_layout)
        self._answers: dict[str, AnswerColumn] = {}
        self._answers_alone = True
        self._ids = _Ids()
        self._gold_of_code = lru_cache(256)(lambda answers, count: self._gold(answers, range(count)))
        self._finds_images = chosen.get("image") != ()
        self._usable = self._lettered = self._starred = 0

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        self._absent.difference_update(names)
        layout = find_layout(names, self._chosen)
        self._answers_alone &= len(layout.answer) < 2
        for name in (*layout.answer, *layout.answer_parts[:1], *layout.options[:1]):
            self._answers.setdefault(name, AnswerColumn(name, self._label_base))
        return layout

    def drafts(self) -> Iterator[tuple[int, _Draft | str]]:
        """Each row as far as it is understood alone, or why not. At the end, refuses an ambiguous file."""
        first_fault = ""
        headerless = None if any(self._chosen.values()) else mmlu_header
        for row in read_table(self._source, header_names(self._chosen), headerless=headerless):
            try:
                if isinstance(row, BrokenRow):
                    raise InputError(row.cause)
                yield row.line, self._draft(row.line, row.fields)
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
        for name in layout.id + layout.subject + layout.image:
            if isinstance(cell := fields.get(name), InputError):
                fields[name] = unhidden(cell)
        has_image = bool(layout.image) and any(map(is_given, map(fields.get, layout.image)))
        for name in layout.unused:
            if (cell := fields[name]) and (type(cell) is not str or "." in cell or ":" in cell):
                has_image = has_image or is_image(cell)
        try:
            stem, options = _stem_and_options(fields, layout)
            if layout.context and (context := _context(fields, layout.context, stem)):
                stem = f"{context}\n\n{stem}"
            name, subject = _joined(fields, layout.id, "-"), _joined(fields, layout.subject, ", ")
            answers = self._observed(line, fields, layout, options)
        except InputError as error:
            raise (InputError(HAS_IMAGE) if has_image else error) from None
        texts, bare, labels, disorder, _ = options
        if not name:
            text = "\0".join((stem, *(bare or texts)))
            name = blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
        # A row with one of these faults still takes its id, and shows how the file writes its answers.
        fault = HAS_IMAGE if has_image or (self._finds_images and shows_image(stem, texts)) else ""
        try:
            stem = without_listing(stem, bare or texts, labels)
        except InputError as error:
            fault = fault or str(error)
        self._ids.note(name)
        self._usable += 1
        if bare or disorder:
            self._lettered += 1
        if not answers and "answer" not in self._chosen and has_star(texts):
            self._starred += 1
        return name, stem, subject, texts, bare, disorder, answers, fault

    def _observed(
        self, line: int, fields: dict[str, Any], layout: Layout, options: Options
    ) -> tuple[tuple[str, AnswerCell], ...]:
        answers: tuple[tuple[str, AnswerCell], ...] = ()
        for name in layout.answer:
            answers += ((name, self._answers[name].observe(line, fields.get(name), options)),)
        if parts := layout.answer_parts:
            value = joined_answer([fields[name] for name in parts], len(options.texts))
            answers += ((parts[0], self._answers[parts[0]].observe(line, value, options)),)
        if options.mask and "answer" not in self._chosen:
            name = layout.options[0]
            answers += ((name, self._answers[name].observe(line, options.mask, options)),)
        return answers

    def question(self, draft: _Draft) -> Question:
        name, stem, subject, texts, bare, disorder, answers, fault = draft
        if fault:
            self._ids.unique(name)
            raise InputError(fault)
        # In a file that does not letter its options, "A. baumannii" and "B. cereus" are names.
        if 2 * self._lettered > self._usable:
            if disorder:
                raise InputError(f"the options are labelled {disorder}, which skips one or is out of order")
            texts = bare or texts
        if not answers and 2 * self._starred > self._usable:
            texts, gold = without_star(texts)
        elif (
            len(answers) == 1 and not answers[0][1][3]
        ):  # It is no option's text, so only their count matters.
            gold = self._gold_of_code(answers, len(texts))
        else:
            gold = self._gold(answers, texts)
        return Question(self._ids.unique(name), stem, texts, gold, subject or None)

    def _gold(self, answers: tuple[tuple[str, AnswerCell], ...], options: Sequence[object]) -> str | None:
        meanings = {column: self._answers[column].read(reading, len(options)) for column, reading in answers}
        return gold_letter(meanings, options)


def _stem_and_options(fields: dict[str, Any], layout: Layout) -> tuple[str, Options]:
    if not layout.question:
        names = ", ".join(fields)
        raise InputError(f"no question among the columns {names:.200}; name it with --column question=NAME")
    stem = _joined(fields, layout.question, "\n\n")
    if not stem:
        raise InputError("the question is empty")
    if stem.isdecimal():
        raise InputError(f"the question is only the number {stem:.20}; give --column question=NAME")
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
        value = fields.get(names[0])
        return value.strip() if type(value) is str else as_text(value)
    if not names:
        return ""
    return between.join(filter(None, (as_text(fields.get(name)) for name in names)))


def _context(fields: dict[str, Any], names: tuple[str, ...], stem: str) -> str:
    """Without what the question already says, and without a mere number, such as a case's."""
    parts: list[Any] = []
    for value in map(fields.get, names):
        if isinstance(value, dict):  # PubMedQA on the hub.
            value = value.get("contexts", value)
        parts += value if isinstance(value, list) else [value]
    if len(parts) > MAX_CONTEXT_PARTS:
        raise InputError(f"the context has {len(parts):,} parts, and the limit is {MAX_CONTEXT_PARTS:,}")
    return "\n".join(part for part in map(as_text, parts) if part not in stem and not part.isdecimal())
