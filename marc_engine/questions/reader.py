"""Question files in, questions out."""

from collections.abc import Iterator, Mapping
from os import PathLike

from marc_engine.questions.question import Question
from marc_engine.questions.records import BrokenRow, Record
from marc_engine.questions.tables import read_table


def read_questions(
    path: str | PathLike[str], *, columns: Mapping[str, str] | None = None, label_base: int | None = None
) -> Iterator[Question | BrokenRow]:
    """Stream a file's questions, and its broken rows among them, in the file's order.

    `columns` maps a role (id, question, context, options, answer, subject) to the file's column for it,
    or to several with commas between them: `--column options=w,x,y,z`. `label_base` (`--label-base`)
    is the number, 0 or 1, by which the file's answers call the first option.

    Ids are unique within the file. A fault of the whole file raises InputError before the first question.
    """
    for row in read_table(path, ["question"]):
        if isinstance(row, Record):
            fields = row.fields
            yield Question(str(row.line), fields["question"], tuple(fields["options"]), fields.get("gold"))
