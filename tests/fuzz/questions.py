"""Question files: any accepted form reads back as written, and a damaged one invents nothing."""

import json
import re
from dataclasses import replace
from string import ascii_uppercase as LETTERS

from marc_engine.errors import InputError
from marc_engine.questions import BrokenRow, question_to_json, read_questions
from tests.fuzz.inputs import MARKS, assert_one_line, damage
from tests.questions.test_properties import ANSWERS, OPTIONS, PLAIN, TRICKY
from tests.tables.files import save

FORMS = [
    *OPTIONS.values(),
    lambda texts: {f"option_{at}": text for at, text in enumerate(texts, 1)},
    lambda texts: {"options": repr(texts)},
    lambda texts: {"choices": {"text": texts, "label": list(LETTERS[: len(texts)])}},
    lambda texts: {"options": [{"key": LETTERS[at], "value": text} for at, text in enumerate(texts)][::-1]},
]
LAYOUTS = [
    lambda rows: {"version": 1, "data": {"test": rows}},
    lambda rows: {f"q{at}": row for at, row in enumerate(rows)},
    lambda rows: {name: [row.get(name) for row in rows] for name in max(rows, key=len)},
]
NAMES = ["id", "question", "context", "data", "options", "A", "opb", "answer", "cop", "gold", "answer_text"]
PIECES = [*NAMES, *TRICKY, "\nA. x\nB. y", "(C) ", "1) ", "\nAnswer:", "0xf", "NaN", "null", "\\ud800", '","']
PIECES += ['a","b\n', "\\'", '{"wrap":', "//", "```", "\nA,B\n"]


def check(dice, folder):
    tricky = dice.random() < 0.5
    options, answer = dice.choice(FORMS), dice.choice(list(ANSWERS.values()))
    sets = [dice.sample(PLAIN + TRICKY * tricky, dice.randint(2, 5)) for _ in range(dice.randint(1, 3))]
    truth = [(texts, dice.randrange(len(texts))) for texts in sets]
    truth += [] if tricky else [(PLAIN[:5], 0), (PLAIN[:5], 4)] * 3
    name = dice.choice(["answer", "Correct Answer", "label"])
    rows = [
        {"question": f"Why{dice.choice(MARKS).strip(chr(13))} so?", **options(texts), name: answer(texts, at)}
        for texts, at in truth
    ]
    step = dice.choice([_intact, _with_odd_cells, _with_odd_cells, _damaged, _damaged])
    step(dice, folder, rows, truth, tricky)


def _write(dice, folder, rows, suffixes=("jsonl", "json", "csv", "tsv")):
    path = save(folder / f"a.{dice.choice(suffixes)}", rows)
    if path.suffix == ".json" and dice.random() < 0.5:
        path.write_text(json.dumps(dice.choice(LAYOUTS)(rows), indent=dice.choice([None, 1])))
    return path


def _intact(dice, folder, rows, truth, tricky):
    """Options that look like answers may be refused, but are never misread."""
    path = _write(dice, folder, rows, ("xlsx",)) if _is_rare(dice, rows) else _write(dice, folder, rows)
    read = _read(path)
    assert tricky or (len(read) == len(rows) and not any(isinstance(each, BrokenRow) for each in read))
    for each, row, (texts, at) in zip(read, rows, truth, strict=bool(read)):
        if not isinstance(each, BrokenRow):
            assert (each.question, list(each.options)) == (row["question"], texts), each
            assert each.gold == LETTERS[at] or (each.gold, texts[at]) == (None, "-1"), each


def _is_rare(dice, rows):
    """A workbook takes a hundred times as long, and cannot hold a control character."""
    return dice.random() > 0.99 and all(row["question"].isprintable() for row in rows)


def _with_odd_cells(dice, folder, rows, *_):
    """What `marc questions` prints of such a file is a file of the same questions."""
    row = dice.choice(rows)
    for _ in range(dice.randint(1, 3)):
        value = dice.choice(list(row.values()))
        text = damage(dice, value if isinstance(value, str) else json.dumps(value), PIECES)
        odd = dice.choice([text, text, text, value, [text], {"text": value}, None, 1.5, True, []])
        row[dice.choice([*row, *NAMES])] = odd
    read = [each for each in _read(_write(dice, folder, rows)) if not isinstance(each, BrokenRow)]
    again = _read(save(folder / "again.jsonl", [question_to_json(each) for each in read]))
    for each, other in zip(read, again, strict=True):
        assert isinstance(other, BrokenRow) or replace(other, options=each.options) == each, (each, other)


def _damaged(dice, folder, rows, *_):
    path = _write(dice, folder, rows)
    text = damage(dice, path.read_text("utf-8"), PIECES)
    path.write_text(text, "utf-8")
    for each in _read(path):
        if not isinstance(each, BrokenRow) and "\\" not in text:
            words = re.findall("[A-Za-z]+", " ".join((each.question, *each.options)))
            assert all(word in text.replace('"', "") or word in text for word in set(words) - SPELLED), each


SPELLED = {"True", "False", "inf"}
"""JSON's own words, as Python spells them."""


def _read(path):
    try:
        read = list(read_questions(path))
    except InputError as error:
        assert_one_line(error)
        return []
    ids = [each.id for each in read if not isinstance(each, BrokenRow)]
    assert len(set(ids)) == len(ids), ids
    for each in read:
        if isinstance(each, BrokenRow):
            assert_one_line(each)
    return read
