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
    ("field", "chance"),
    [
        (Field("Yes", probabilities={"Yes": 0.375, "No": 0.125}), 0.75),
        (Field("No", probabilities={"Yes": 0.0, "No": 0.0}), 0.0),
        (Field("Yes"), 1.0),
        (Field("No"), 0.0),
        (None, None),
    ],
)
def test_the_chance_is_the_share_of_yes_and_does_not_depend_on_the_order(field, chance):
    judge = Judge(field)
    for pair in [("PE", "Pulmonary embolism"), ("Pulmonary embolism", "PE")]:
        assert asyncio.run(same_meaning(judge, "What is the diagnosis?", *pair)) == chance
    assert judge.asked[0] == judge.asked[1]
