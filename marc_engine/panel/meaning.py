"""Whether two short answers mean the same, as a language model judges it."""

from marc_engine.llm.formats import Choice
from marc_engine.llm.generator import Generator, Message

SAME = Choice("same", ("Yes", "No"))
INSTRUCTION = (
    "You compare two answers to a medical question. They are the same if they name the same thing, in any "
    "words: a synonym, an abbreviation or more detail. They differ if they name different things, however "
    "closely related. Do not judge which is right. Reply Yes or No."
)


async def same_meaning(generator: Generator, question: str, a: str, b: str) -> float | None:
    """The model's probability that they do, whichever is given first, or None if its reply is unreadable.

    It is 1 or 0 from a model with no log probabilities.
    """
    first, second = sorted((a, b))
    asked = f"{question}\n\nAnswer 1: {first}\nAnswer 2: {second}"
    reply = await generator.chat([Message("system", INSTRUCTION), Message("user", asked)], ("Same:", SAME))
    if (field := reply.fields.get(SAME.name)) is None:
        return None
    chances = field.probabilities or {}
    total = sum(chances.values())
    return chances.get("Yes", 0.0) / total if total else float(field.text == "Yes")
