"""Question files in, questions out.

Only the whole file tells what its answers mean. So its rows are parsed once and set aside in a temporary
file, and become questions when the last one has been seen.
"""

import marshal
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import batched
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from marc_engine.errors import InputError, MarcError
from marc_engine.questions.answers import AnswerCell, AnswerColumn, gold_letters, joined_answer
from marc_engine.questions.image_files import ImageSource, image_sources, load_image
from marc_engine.questions.images import HAS_IMAGE, ImageRow, is_given, is_image, shows_image
from marc_engine.questions.kinds import check_options, check_tolerance, kind_named
from marc_engine.questions.layout import Layout, chosen_columns, find_layout, header_names, mmlu_header
from marc_engine.questions.listings import asks_for_several, without_listing
from marc_engine.questions.open_answers import OpenAnswers, OpenCells, open_cells
from marc_engine.questions.options import (
    Options,
    as_text,
    from_cell,
    from_list,
    from_question,
    has_star,
    without_star,
)
from marc_engine.questions.question import LETTERS, Question
from marc_engine.tables import BrokenRow, read_table
from marc_engine.tables.cells import unhidden
from marc_engine.tables.reader import TableSource, is_path, table_name
from marc_engine.tables.records import column_name

MAX_CONTEXT_PARTS = 1000
"""Each is looked for in the question."""
_YES_NO_MAYBE = Options(("yes", "no", "maybe"), ())
_NO_OPTIONS = Options((), ())
_LACKS_OPTIONS = "the row has no options; name their columns with --column options=NAME,NAME"
_SLIPS = 50
"""Up to one row in so many with several right answers are slips, in a file of single answers."""
_Texts = tuple[str, ...]
_Answers = tuple[tuple[str, AnswerCell], ...]
# A row's id, question, subject, its options with and without their letters, their `disorder`, its answers by
# column, why it cannot be asked, its cells if it has no options, and its images. Plain, for `marshal`.
_Draft = tuple[str, str, str, _Texts, _Texts, str, _Answers, str, OpenCells | None, tuple[ImageSource, ...]]


def read_questions(
    path: TableSource,
    *,
    columns: Mapping[str, str] | None = None,
    label_base: int | None = None,
    kind: str | None = None,
    tolerance: float | None = None,
) -> Iterator[Question | BrokenRow]:
    """Stream a file's questions, and its broken rows among them, in the file's order.

    Ids are unique within the file. A fault of the whole file raises InputError before the first question.

    Args:
        path: A JSON, JSON Lines, CSV, TSV, Excel or Parquet file, which may be compressed. `FILE.xlsx#NAME`
            names a sheet, and `hf://datasets/OWNER/NAME/PATH` a file on the Hugging Face hub. Or rows in
            memory: a DataFrame, a `datasets.Dataset` or dicts.
        columns: The file's column for a role, such as question, options or answer, where its name is not a
            usual one. Commas separate several: `{"options": "w,x,y,z"}`.
        label_base: The number, 0 or 1, by which the file's answers call the first option. Needed only
            where the file does not show it.
        kind: That of every question: `choice`, `several`, `number` or `text`. The last two drop any options.
        tolerance: That of every number, as 0.05 is for 5%. The file's own limits still grade.
    """
    if label_base not in (None, 0, 1):
        raise InputError(f"--label-base must be 0 or 1, not {label_base}")
    kind_named(kind or "choice")
    check_tolerance(tolerance)
    file = _QuestionFile(path, chosen_columns(columns or {}), label_base, kind, tolerance)
    try:
        with SpooledTemporaryFile(1 << 22) as spool:
            drafts = _Spooled(file.drafts(), spool)
            file.settle_several(draft for _, draft in drafts if not isinstance(draft, str))
            for line, draft in drafts:
                try:
                    if isinstance(draft, str):
                        raise InputError(draft)
                    yield file.question(draft)
                except InputError as error:
                    cause = str(error)
                    yield (ImageRow if cause.startswith(HAS_IMAGE) else BrokenRow)(file.path, line, cause)
    except OSError as error:
        raise MarcError(f"{file.path}: cannot write a temporary file ({error}); set TMPDIR") from error


class _Spooled:
    """Items that are held in a file, and can be gone through more than once."""

    def __init__(self, items: Iterator[Any], file: IO[bytes]) -> None:
        self._file, self._batches = file, 0
        for batch in batched(items, 16):
            pickle.dump(marshal.dumps(batch, 2), file)  # This version does not look for repeats.
            self._batches += 1

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._batches):
            yield from marshal.loads(pickle.load(self._file))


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
        self,
        source: TableSource,
        chosen: dict[str, tuple[str, ...]],
        label_base: int | None,
        kind: str | None,
        tolerance: float | None,
    ) -> None:
        self._source, self.path = source, table_name(source)
        self._folder = (
            Path(self.path.partition(".xlsx#")[0]).expanduser().parent if is_path(source) else Path()
        )
        self._kind = kind
        self._open_kind = kind if kind in ("number", "text") else ""
        self._open = OpenAnswers(kind, tolerance)
        self._chosen = chosen
        self._label_base = label_base
        self._absent = {name for names in chosen.values() for name in names}
        self._layout = lru_cache(256)(self._find_layout)
        self._answers: dict[str, AnswerColumn] = {}
        self._answers_alone = True
        self._ids = _Ids()
        self._gold_of_code = lru_cache(256)(lambda answers, count: self._gold(answers, range(count)))
        self._finds_images = chosen.get("image") != ()
        self._usable = self._with_options = self._lettered = self._starred = 0
        self._is_several = kind == "several"
        self._questions_may_say = False

    def _find_layout(self, names: tuple[str, ...]) -> Layout:
        self._absent.difference_update(names)
        layout = find_layout(names, self._chosen)
        if self._open_kind and layout.options == ("answers",) and not layout.answer:  # As in SQuAD.
            layout = find_layout(names, {"answer": layout.options} | self._chosen)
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
            if self._open.rows > self._with_options:
                self._open.settle()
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
        images: tuple[ImageSource, ...] = ()
        fault = ""
        if has_image:
            try:
                images = image_sources(fields, layout.image, layout.unused, chosen="image" in self._chosen)
            except InputError as error:
                fault = str(error)
        try:
            said = str(fields[layout.kind[0]]).strip().lower() if layout.kind and not self._kind else ""
            open_kind = said if said in ("number", "text") else self._open_kind
            stem, options = _stem_and_options(fields, layout, is_open=bool(open_kind))
            if said == "several":  # Such a column may have come from the answers, so no row is singled out.
                self._questions_may_say = True
                self._is_several |= not asks_for_several(stem)
            cells = None
            if not options.texts:
                cells = open_cells(fields, layout, open_kind, accepts_all="answer" in self._chosen)
                self._open.observe(cells, stem, fields, layout)
            if layout.context and (context := _context(fields, layout.context, stem)):
                stem = f"{context}\n\n{stem}"
            name, subject = _joined(fields, layout.id, "-"), _joined(fields, layout.subject, ", ")
            answers = () if cells else self._observed(line, fields, layout, options)
        except InputError as error:
            raise InputError(fault or str(error)) from None
        texts, bare, labels, disorder, _ = options
        if not name:
            text = "\0".join((stem, *(bare or texts)))
            digest = blake2b(text.encode(errors="replace"), digest_size=8)
            for each in images:
                digest.update(each if isinstance(each, bytes) else each.encode(errors="replace"))
            name = digest.hexdigest()
        # A row with one of these faults still takes its id, and shows how the file writes its answers.
        if not fault and self._finds_images and shows_image(stem, texts, has_images=bool(images)):
            fault = f"{HAS_IMAGE}: it stands in the text, and not in a column of its own"
        try:
            stem = stem if cells else without_listing(stem, bare or texts, labels)
        except InputError as error:
            fault = fault or str(error)
        self._ids.note(name)
        self._usable += 1
        self._with_options += not cells
        if bare or disorder:
            self._lettered += 1
        if not answers and "answer" not in self._chosen and has_star(texts):
            self._starred += 1
        return name, stem, subject, texts, bare, disorder, answers, fault, cells, images

    def _observed(self, line: int, fields: dict[str, Any], layout: Layout, options: Options) -> _Answers:
        answers: _Answers = ()
        for name in layout.answer:
            answers += ((name, self._answers[name].observe(line, fields.get(name), options)),)
        if parts := layout.answer_parts:
            value = joined_answer([fields[name] for name in parts], len(options.texts))
            answers += ((parts[0], self._answers[parts[0]].observe(line, value, options)),)
        if options.mask and "answer" not in self._chosen:
            name = layout.options[0]
            answers += ((name, self._answers[name].observe(line, options.mask, options)),)
        return answers

    def settle_several(self, drafts: Iterable[_Draft]) -> None:
        """Decides where several options may be right.

        That holds for the whole file, or where a question says so. Were it to follow a row's own answer, the
        model would learn whether one option is right or more.
        """
        if self._kind or self._is_several:
            return
        columns = self._answers.values()
        self._questions_may_say |= not self._starred and not any(each.has_answers for each in columns)
        if not self._starred and not any(each.may_name_several for each in columns):
            return
        labelled = several = unannounced = 0
        for draft in drafts:
            with suppress(InputError):
                if draft[3] and (gold := self._options_and_gold(draft)[1]):
                    is_announced = asks_for_several(draft[1])
                    labelled += not is_announced
                    several += len(gold) > 1
                    unannounced += len(gold) > 1 and not is_announced
        self._questions_may_say |= several > 0
        self._is_several = _SLIPS * unannounced > labelled

    def question(self, draft: _Draft) -> Question:
        name, stem, subject, _, _, _, _, fault, cells, sources = draft
        if fault:
            self._ids.unique(name)
            raise InputError(fault)
        if cells:
            if not cells["kind"] and self._open.rows <= self._with_options:
                raise InputError(_LACKS_OPTIONS)
            fields = self._open.read(cells, stem)
        else:
            texts, gold = self._options_and_gold(draft)
            if self._open_kind and len(gold or "") < 2:
                right = (texts[LETTERS.index(gold)],) if gold else ()
                fields = self._open.read({"kind": self._open_kind, "answers": right, "limits": []}, stem)
            elif self._is_several or (self._questions_may_say and asks_for_several(stem)):
                fields = {"options": texts, "gold": gold and tuple(gold), "kind": "several"}
            elif gold and len(gold) > 1:
                listed = ", ".join(gold)
                raise InputError(
                    f"several right answers ({listed}), where others have one; see --kind several"
                )
            elif not sources:  # The usual case.
                return Question(self._ids.unique(name), stem, texts, gold, subject or None)
            else:
                fields = {"options": texts, "gold": gold}
        name = self._ids.unique(name)
        images = tuple(load_image(each, self._folder) for each in sources)
        return Question(name, stem, subject=subject or None, images=images, **fields)

    def _options_and_gold(self, draft: _Draft) -> tuple[_Texts, str | None]:
        texts, bare, disorder, answers = draft[3:7]
        # In a file that does not letter its options, "A. baumannii" and "B. cereus" are names.
        if 2 * self._lettered > self._with_options:
            if disorder:
                raise InputError(f"the options are labelled {disorder}, which skips one or is out of order")
            texts = bare or texts
        if not answers and 2 * self._starred > self._with_options:
            return without_star(texts)
        if len(answers) == 1 and not answers[0][1][3] and not answers[0][1][4]:
            return texts, self._gold_of_code(answers, len(texts))  # No option's text matters.
        return texts, self._gold(answers, texts)

    def _gold(self, answers: _Answers, options: Sequence[object]) -> str | None:
        meanings = {column: self._answers[column].read(reading, options) for column, reading in answers}
        return gold_letters(meanings, options)


def _stem_and_options(fields: dict[str, Any], layout: Layout, *, is_open: bool) -> tuple[str, Options]:
    """`is_open`: the question is known to ask for a number or a text, so its options may be absent."""
    if not layout.question:
        names = ", ".join(fields)
        raise InputError(f"no question among the columns {names:.200}; name it with --column question=NAME")
    stem = _joined(fields, layout.question, "\n\n")
    if not stem:
        raise InputError("the question is empty")
    if stem.isdecimal():
        raise InputError(f"the question is only the number {stem:.20}; give --column question=NAME")
    if is_open and not any(map(is_given, map(fields.get, layout.options))):
        return stem, _NO_OPTIONS
    if len(layout.options) > 1:
        options = from_list([*map(fields.get, layout.options)], layout.options)
    elif layout.options:
        options = from_cell(fields.get(layout.options[0]))
    elif "final_decision" in fields:  # PubMedQA, whose options go without saying.
        options = _YES_NO_MAYBE
    elif split := from_question(stem):
        stem, options = split
    else:
        return stem, _NO_OPTIONS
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
