"""Remote replies: a filled form reads back under any markup, and any other reply invents nothing."""

import json
import re

from marc_engine.llm.formats import Choice, Number
from marc_engine.llm.remote.form import lines_of
from marc_engine.llm.remote.reading import read_fields
from marc_engine.llm.remote.response import Response
from marc_engine.panel.prompts_file import load_prompts
from tests.fuzz.inputs import damage
from tests.llm.remote.endpoint import WORDS, says
from tests.llm.remote.test_reading import ANSWERS, CHECKS, OPTIONS

PROMPTS = load_prompts()
PIECES = [
    *(text for texts in ANSWERS.values() for text in texts),
    *("Confidence: ", "85%", " out of ", "8/10", "Step 2", "\nQ: ", "\nA1: ", "\n1. ", "</think>", "..."),
    *("null", "NaN", "1e999", "-9999.0", "\\ud800", '"bytes": [255], ', '"refusal": "no", '),
]
STYLES = ["{} ", "**{}** ", "- {} ", "### {}\n", "__{}__ ", "> *{}*  "]
LETTERS = ["{}", "({})", "**{}**", "${}$", "{}.", "[{}]", "{}) {}", "{}. {}", "\\boxed{{{}}}"]
NUMBERS = ["0.{}", ".{}", "0,{}", "{}%", "{} %", "{}/100", "**0.{}**", "about 0.{}."]


def check(dice, folder):
    call = dice.choice(["letters", "diagnosis", "diagnosis", "formulation", "independent"])
    odd = dice.random() > 0.9  # Options and checks are users' and models' text too.
    options, checks = ([*each] for each in (OPTIONS, CHECKS if call == "independent" else ()))
    if odd:
        texts = checks or options
        texts[0] = damage(dice, texts[0], PIECES)[:500]
    lines = lines_of(
        getattr(PROMPTS, call).format({"specialty": "neurology"}, tuple("ABCD"), checks, options)
    )
    rows, expected = zip(*(_filled(dice, line) for line in lines), strict=True)
    text, step = dice.choice(["\n", "\n\n", "\r\n"]).join(rows), dice.randrange(4)
    if step > 1:
        text = damage(dice, text, PIECES)
    elif step == 1:
        text = text[: dice.randint(0, len(text))]
    tokens = [(each, {each: 0.5, " A": 0.25}) for each in re.findall(r" ?\w+|.", text[:400], re.S)]
    body = json.dumps(says(text, "length" if step == 1 else "stop", tokens * (len(text) < 400)).body)
    if broken := dice.random() > 0.8:
        body = damage(dice, body, PIECES)
    (folder / "reply").write_text(json.dumps([call, options, checks]) + "\n" + body, "utf-8")
    try:
        response = Response.parse(json.loads(body))
    except (ValueError, RecursionError):
        assert broken
        return
    fields = read_fields(response.text, lines, response.is_cut, response.probabilities)
    for line, value in zip(lines, expected, strict=True):
        field = fields.get(line.field.name)
        if field:
            _assert_written(field, line.field, response.text)
        if not odd and not broken and step == 0:
            assert field and field.text == value, (line.label, field, text)
        elif not odd and not broken and step == 1 and field:  # A cut reply may lose a value, not change it.
            is_start = field.cut and value.startswith(field.text)
            assert field.text == value or is_start, (line.label, field, text)


def _filled(dice, line):
    if isinstance(line.field, Choice):
        value = dice.choice("ABCD")
        typed = dice.choice(LETTERS).format(value, OPTIONS["ABCD".index(value)])
    elif isinstance(line.field, Number):
        percent = dice.randint(10, 99)
        value, typed = str(percent / 100), dice.choice(NUMBERS).format(percent)
    else:
        value = typed = " ".join(dice.sample(WORDS, dice.randint(1, 3)))
    head = dice.choice(STYLES).format(dice.choice([str, str.upper, str.lower])(line.head))
    return f"{line.above}\n{head}{line.start} {typed}".lstrip("\n"), value


def _assert_written(field, part, text):
    if isinstance(part, Choice):
        assert field.text in part.options, field
        assert 0 <= sum((field.probabilities or {}).values()) <= 1 + 1e-9, field
    elif isinstance(part, Number):
        assert 0 <= float(field.text) <= 1 and re.search(r"\d", text), field
    else:
        plain = text.replace("*", "")
        assert all(word.replace("*", "") in plain for word in set(field.text.split())), field
