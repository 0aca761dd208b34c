"""Rows in, one Question type out."""

from marc_engine.questions.images import ImageRow
from marc_engine.questions.question import Question
from marc_engine.questions.reader import read_questions
from marc_engine.questions.writer import question_to_json
from marc_engine.tables import BrokenRow, read_table

__all__ = ["BrokenRow", "ImageRow", "Question", "question_to_json", "read_questions", "read_table"]
