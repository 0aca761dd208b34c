"""Questions as people type them and harnesses send them: one text, with any options and instructions."""

from marc_engine.questions.pasted.harness import answer_line
from marc_engine.questions.pasted.lettered import find_question
from marc_engine.questions.pasted.message import ChatQuestion, read_message, read_typed

__all__ = ["ChatQuestion", "answer_line", "find_question", "read_message", "read_typed"]
