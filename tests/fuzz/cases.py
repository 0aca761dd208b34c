"""Case files: any accepted form reads back as written, and a case that is accepted has lost no text."""

import json
import re
from dataclasses import asdict, replace

import yaml

from marc_engine.cases import BUILT_IN, Case, Examination, read_all
from marc_engine.cases.case import case_from_json
from tests.cases.test_reader import SAME
from tests.fuzz.inputs import MARKS, assert_one_line, damage
from tests.tables.files import save

TEXTS = ["no", "007", "1.50", "=", "<<", "1:30", "Pain, then rash", "β: 肺", "[see notes]", "a\nb"]
NAMES = ["history", "History", "clinical_history", "notes", "Notes", "clinical", "clinical_information"]
NAMES += ["clinical_age", "age", "request", "ecg", "ekg", "ecg_finding", "finding", "text", "examinations"]
PIECES = [*NAMES, *TEXTS, "&a ", "*a", "<<: ", "!!binary ", "!!set ", "? ", "\n---\n", "~x/", "cases", ">89"]


def check(dice, folder):
    dice.choice([_intact, _with_more_fields, _damaged])(dice, folder)


def _draw(dice):
    """A case, and its fields in one of the ways to type them."""
    kinds = sorted(dice.sample(["ecg", "echo", "cxr", "lab"], dice.randint(1, 2)))
    found = {kind: dice.choice([*TEXTS, f"x{dice.choice(MARKS).strip()}y"]) for kind in kinds}
    tasks = dice.sample(list(BUILT_IN), dice.randint(1, 2))
    case = Case(
        "007",
        tuple(Examination(kind, finding=text, confidence=0.5) for kind, text in found.items()),
        tuple(BUILT_IN[name] for name in tasks),
        age=dice.choice([None, 0, 67.5]),
        clinical=dice.choice([{}, {"history": dice.choice(TEXTS)}]),
        labels=dice.choice([{}, {tasks[0]: True}, {tasks[-1]: False}]),
    )
    parts = {kind: {"finding": text, "confidence": dice.choice([0.5, "50%"])} for kind, text in found.items()}
    forms = [
        [{"tasks": tasks}, {"Task": "; ".join(tasks)}],
        [{}] if case.age is None else [{"age": case.age}, {"patient": {"Age": f"{case.age} years"}}],
        [case.clinical, {"clinical": case.clinical} if case.clinical else {}],
        [{f"label_{task}": int(truth) for task, truth in case.labels.items()}, {"labels": case.labels}],
        [
            {"examinations": parts},
            {"examinations": [{"modality": kind, **each} for kind, each in parts.items()]},
            {f"{kind}_{name}": value for kind, each in parts.items() for name, value in each.items()},
        ],
        [{"id": "007"}, {}],
    ]
    return case, {name: value for each in forms for name, value in dice.choice(each).items()}


def _write(dice, folder, fields):
    path = folder / f"a.{dice.choice(['json', 'jsonl', 'csv', 'tsv', 'yaml'])}"
    if path.suffix != ".yaml":
        return save(path, [fields])
    text = yaml.safe_dump(fields, default_flow_style=dice.choice([False, None]), sort_keys=False)
    path.write_text(re.sub(r"(?<= )'([\w.:=<, ]+)'", r"\1", text) if dice.random() < 0.5 else text)
    return path


def _intact(dice, folder):
    case, fields = _draw(dice)
    path = _write(dice, folder, fields)
    read = _read(path)
    if read or path.suffix != ".yaml":  # Without its quotes, YAML may be refused.
        assert [replace(each, id="007") for each in read] == [case], read


def _with_more_fields(dice, folder):
    _, fields = _draw(dice)
    words = [f"word{letter}" for letter in "abc"[: dice.randint(1, 3)]]
    for word in words:
        inner = {dice.choice(NAMES): word}
        fields[dice.choice(NAMES)] = dice.choice([word, word, [word], inner, {dice.choice(NAMES): inner}])
    for case in _read(_write(dice, folder, fields)):
        assert all(word in repr(case) for word in words if word in repr(fields)), case


def _damaged(dice, folder):
    if dice.random() < 0.5:
        path = _write(dice, folder, _draw(dice)[1])
    else:
        path = folder / dice.choice(list(SAME))
        path.write_text(SAME[path.name], "utf-8")
    path.write_text(damage(dice, path.read_text("utf-8"), PIECES), "utf-8")
    _read(path)


def _read(path):
    cases, errors = read_all([path])
    assert cases or errors
    for error in errors:
        assert_one_line(error)
    for case in cases:  # As the store keeps it.
        assert case_from_json(json.loads(json.dumps(asdict(case), allow_nan=False))) == case
    return cases
