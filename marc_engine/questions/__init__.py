"""Question files in, one Question type out."""

from marc_engine.questions.question import Question
from marc_engine.questions.reader import read_questions
from marc_engine.questions.records import BrokenRow, Record
from marc_engine.questions.tables import read_table

__all__ = ["BrokenRow", "Question", "Record", "read_questions", "read_table"]
