"""Random question sets, whose right answers are known because they are chosen first."""

import random
from string import ascii_uppercase

import pytest

from marc_engine.errors import InputError
from marc_engine.questions import BrokenRow, read_questions
from tests.tables.files import FORMATS, save

PLAIN = [
    "Aspirin",
    "Heparin",
    "β blocker",
    "肺炎链球菌",
    'a "cold" sore',
    "salt, then water",
    "one;two",
    "up\ndown",
]
TRICKY = [*"ABCDabO01234", "AB", "None", "NA", "Na", "-1", "007", "1.50", "1/2", "1,2", "OPC", "A+", "?"]
OPTIONS = {
    "columns": lambda texts: dict(zip(ascii_uppercase, texts, strict=False)),
    "list": lambda texts: {"choices": texts},
    "mapping": lambda texts: {"options": dict(zip(ascii_uppercase, texts, strict=False))},
    "lettered": lambda texts: {
        "options": [f"{ascii_uppercase[at]}. {text}" for at, text in enumerate(texts)]
    },
    "string": lambda texts: {
        "options": "\n".join(f"({ascii_uppercase[at]}) {t}" for at, t in enumerate(texts))
    },
}
ANSWERS = {
    "letter": lambda texts, at: ascii_uppercase[at],
    "from 0": lambda texts, at: at,
    "from 1": lambda texts, at: at + 1,
    "text": lambda texts, at: texts[at],
}


def write(rng, folder, truth):
    options, answer = rng.choice(list(OPTIONS.values())), rng.choice(list(ANSWERS.values()))
    name = rng.choice(["answer", "Correct Answer", "label"])
    rows = [
        {"question": f"{rng.choice(PLAIN)} {number}?", **options(texts), name: answer(texts, at)}
        for number, (texts, at) in enumerate(truth)
    ]
    return save(folder / f"questions.{rng.choice(FORMATS)}", rows), rows


def draw(rng, pool, count):
    sizes = rng.choice([[4], [2, 3, 4, 5], [4, 4, 4, 5]])
    sets = [rng.sample(pool, rng.choice(sizes)) for _ in range(count)]
    return [(texts, rng.randrange(len(texts))) for texts in sets]


@pytest.mark.parametrize("seed", range(60))
def test_every_form_gives_back_what_was_written(tmp_path, seed):
    rng = random.Random(seed)
    truth = [*draw(rng, PLAIN, 20), (PLAIN[:5], 0), (PLAIN[:5], 4)]
    path, rows = write(rng, tmp_path, truth)
    assert [(each.question, list(each.options), each.gold) for each in read_questions(path)] == [
        (row["question"], texts, ascii_uppercase[at]) for row, (texts, at) in zip(rows, truth, strict=True)
    ]


def test_no_gold_letter_is_wrong_without_a_message(tmp_path):
    asked = right = 0
    for seed in range(300):
        rng = random.Random(seed)
        truth = draw(rng, TRICKY + PLAIN * (seed % 2), rng.choice([1, 2, 3, 10, 30]))
        path, _ = write(rng, tmp_path, truth)
        asked += len(truth)
        try:
            rows = list(read_questions(path))
        except InputError:
            continue
        for row, (texts, at) in zip(rows, truth, strict=True):
            if not isinstance(row, BrokenRow):
                unlabelled = (
                    row.gold is None and texts[at] == "-1"
                )  # Its usual meaning, where nothing else tells.
                assert list(row.options) == texts and (row.gold == ascii_uppercase[at] or unlabelled), seed
                right += 1
    assert right > 0.9 * asked


def test_a_damaged_file_gives_questions_or_one_line(tmp_path):
    outcomes = set()
    for seed in range(100):
        rng = random.Random(seed)
        path, _ = write(rng, tmp_path, draw(rng, PLAIN, 8))
        data = bytearray(path.read_bytes())
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 20, len(data)])] = rng.choice(
            [b"", *(bytes([c]) for c in b'"{[,\n\0')]
        )
        path.write_bytes(data)
        try:
            outcomes |= {type(row).__name__ for row in read_questions(path)}
        except InputError as error:
            assert str(error).startswith(f"{path}: ") and "\n" not in str(error), seed
            outcomes.add("refusal")
    assert outcomes == {"Question", "BrokenRow", "refusal"}
