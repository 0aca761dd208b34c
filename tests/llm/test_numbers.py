"""A stated probability is what the model meant, or missing: under the engine's masks and from an endpoint."""

import random

import pytest

from marc_engine.llm import Number, Text
from marc_engine.llm.constraints import Constraints
from marc_engine.llm.remote.form import lines_of
from marc_engine.llm.remote.reading import read_fields
from marc_engine.llm.replies import FormattedReply
from marc_engine.llm.source import locate
from marc_engine.llm.tokenizer import Tokenizer
from tests.tiny_models import SMOL

FORM = ("Sure:", Number("sure"), "\nWhy:", Text("why", 4))
MEANT = {
    1: ["100%", "10/10", "1.0", "1", "1.", "100 percent", "5 out of 5", "100", "1.0 (certain)"],
    0.85: ["85%", "0.85", ".85", "0,85", "85 %", "85", "8.5/10", "17 of 20", "85%.", "0.85, because it fits"],
    0.25: ["1 in 4", "1/4", "1 chance in 4", "25 per cent", "0.25 in this case", "25 per 100"],
    0.2: ["1 out of 5", "1 (out of 5)", "1.0 out of 5", "2 times out of 10"],
    0.001: ["1 in 1,000", "1/1000", "0.1%", "0.001"],
    0.01: ["1%", "1.0%", "1 percent"],
    0.1: ["10%"],
    0: ["0", "0%", "0/10"],
    None: [
        *("4", "10", "1.5", "120%", "6/5", "1/0", "1e-3", "1:4", "50/50", "60/40", "1,000", "1 in four"),
        *("0.8-0.9", "80-90%", "0.8 to 0.9", "0.8 or 0.9", "1 in 10 million", "1 in a million", "1 - 0.2"),
        *(
            "1 on a scale of 1 to 5",
            "1.0 on a scale of 5",
            "15 in a thousand",
            "0.5 per thousand",
            "1. Fever",
        ),
        *("1 1/2", "1 in 100 000", "1 minus 0.2", "1 in 100000000000000000000"),
    ],
}
CASES = [(text, value) for value, texts in MEANT.items() for text in texts]


@pytest.fixture(scope="module")
def constraints():
    source = locate(SMOL)
    source.download()
    tokenizer = Tokenizer(source)
    return Constraints(tokenizer, len(tokenizer.pieces), {2})


def written(constraints, text):
    """The reply of a model that writes `text` for as long as the masks let it, and then what they allow."""
    reply = FormattedReply([0], FORM, constraints)
    start, wanted = len(constraints.label("Sure:")) + 1, constraints.label(f" {text}\n")
    while "Why:" not in reply.text:
        allowed = reply.constraint.mask
        token = wanted[min(len(reply.tokens) - start, len(wanted) - 1)]
        if not allowed[token // 32] >> token % 32 & 1:
            token = next(each for each in range(32 * len(allowed)) if allowed[each // 32] >> each % 32 & 1)
        reply.accept(token)
    assert len(reply.tokens) <= reply.limit
    assert constraints.tokenizer.decode(reply.tokens[1:]) == reply.text
    return reply


def value(fields):
    return float(fields["sure"].text) if "sure" in fields else None


@pytest.mark.parametrize(("text", "meant"), CASES)
def test_the_engine_lets_a_model_finish_its_number(constraints, text, meant):
    assert value(written(constraints, text).fields) == meant


@pytest.mark.parametrize(("text", "meant"), CASES)
def test_a_remote_model_is_read_alike(text, meant):
    assert value(read_fields(f"Sure: {text}\nWhy: So.", lines_of(FORM))) == meant


def test_any_share_reads_as_its_quotient(constraints):
    dice = random.Random(0)
    for _ in range(200):
        whole = dice.choice([3, 5, 10, 20, 100, 1000])
        part = dice.randint(0, whole)
        text = dice.choice(["{}/{}", "{} in {}", "{} out of {}.", "{} / {}, I think"]).format(part, whole)
        assert value(written(constraints, text).fields) == pytest.approx(part / whole), text


def test_a_number_ends_at_its_first_other_word_or_its_budget(constraints):
    assert written(constraints, "0.9 because it fits").text == "Sure: 0.9\nWhy:"
    assert value(written(constraints, "0." + "9" * 30).fields) == pytest.approx(1)
