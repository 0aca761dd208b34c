import asyncio

import pytest

from marc_engine.llm.formats import Field
from marc_engine.llm.generator import Completion
from marc_engine.panel.meaning import same_meaning


class Judge:
    def __init__(self, field):
        self.field, self.asked = field, []

    async def chat(self, messages, reply=None, sampling=None):
        self.asked.append(messages)
        return Completion("", [], fields={reply[-1].name: self.field} if self.field else {})


@pytest.mark.parametrize(
    ("field", "is_same"),
    [
        (Field("Yes", probabilities={"Yes": 0.375, "No": 0.125}), True),
        (Field("Yes", probabilities={"Yes": 0.1, "No": 0.8}), False),
        (Field("Yes"), True),
        (Field("No"), False),
        (None, False),
    ],
)
def test_the_odds_of_yes_decide_and_the_order_does_not_matter(field, is_same):
    judge = Judge(field)
    for pair in [("PE", "Pulmonary embolism"), ("Pulmonary embolism", "PE")]:
        assert asyncio.run(same_meaning(judge, *pair)) is is_same
    assert judge.asked[0] == judge.asked[1]


@pytest.mark.parametrize(
    ("a", "b", "is_same"),
    [
        ("11/09/2012", "09/11/2012", False),
        ("Type 1 diabetes", "Type 2 diabetes", False),
        ("3 March 2021", "3 April 2021", False),
        ("-2 SD", "+2 SD", False),
        ("Vitamin B₁₂", "Vitamin B₆", False),
        ("0.5 mg", "5 mg", False),
        ("Type 2 diabetes", "T2DM", True),
        ("Trisomy 21", "Down syndrome", True),
    ],
)
def test_other_numbers_differ_whatever_the_model_says(a, b, is_same):
    assert asyncio.run(same_meaning(Judge(Field("Yes")), a, b)) is is_same
