"""Whether two short answers mean the same, as a language model judges it."""

import re

from marc_engine.llm.formats import Choice
from marc_engine.llm.generator import Generator, Message
from marc_engine.questions.forms import text_form

SAME = Choice("same", ("Yes", "No"))
LEAST_ODDS = 0.25
"""Of Yes against No. On 34 model-written pairs, SmolLM3-3B gave synonyms from 0.11, and others up to 0.09."""
# The question is not shown. Given one, a small model takes any two plausible answers for the same.
INSTRUCTION = """\
You know medical terms. Two terms are synonyms only if they name the very same thing. Related things, and a \
thing and its whole class, are not synonyms. Reply Yes or No.

Are "Varicella" and "Chickenpox" synonyms? Yes
Are "Asthma" and "COPD" synonyms? No
Are "Migraine" and "Cluster headache" synonyms? No
Are "Acute pancreatitis" and "Pancreatitis" synonyms? Yes
Are "Tumor" and "Meningioma" synonyms? No
Are "MS" and "Multiple sclerosis" synonyms? Yes
Are "Aortic stenosis" and "Aortic regurgitation" synonyms? No
Are "Angina or reflux" and "Angina" synonyms? No"""


async def same_meaning(generator: Generator, a: str, b: str) -> bool:
    """Whether the model says so, whichever is given first. An unreadable reply says no such thing.

    Two texts with different numbers, such as two dates or two doses, differ with no call.
    """
    first, second = sorted((a, b))
    numbers = [list(map(float, re.findall(r"(?:(?<!\w)-)?\d*\.?\d+", text_form(text)))) for text in (a, b)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    asked = Message("user", f'Are "{first}" and "{second}" synonyms?')
    reply = await generator.chat([Message("system", INSTRUCTION), asked], ("Answer:", SAME))
    if (field := reply.fields.get(SAME.name)) is None:
        return False
    chances = field.probabilities
    return chances.get("Yes", 0) > LEAST_ODDS * chances.get("No", 0) if chances else field.text == "Yes"
