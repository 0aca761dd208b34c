"""The public sets load with no flag, and their gold letters are the files' own."""

import csv
import gzip
import json

import pytest

from marc_engine.questions import ImageRow, Question, read_questions


def own_rows(path):
    text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text("utf-8")
    if path.suffix == ".csv":
        return list(csv.reader(text.splitlines(keepends=True)))
    if text.startswith('{"'):
        return [json.loads(line) for line in text.split("\n") if line]
    whole = json.loads(text)
    return list(whole.values()) if isinstance(whole, dict) else whole


def test_the_two_forms_of_medmcqa_agree_on_every_row(shared_data):
    original, hub = (
        [(each.question, each.options, each.gold) for each in read_questions(shared_data / "medmcqa" / name)]
        for name in ("dev.json", "validation_hf_0based.jsonl")
    )
    assert len(original) == 4183 and original == hub


def by_text(row):
    return next(option[0] for option in row["options"] if option[3:] == row["answer"])


@pytest.mark.parametrize(
    ("pattern", "count", "own_gold"),
    [
        ("medmcqa/dev.json", 4183, lambda row: " ABCD"[row["cop"]]),
        ("medmcqa/test_unlabelled.jsonl", 6150, lambda row: None),
        ("medqa/phrases_no_exclude_test.jsonl", 1273, lambda row: row["answer_idx"]),
        ("medqa/test_5opt.jsonl", 1273, lambda row: row["answer_idx"]),
        ("medqa/dev_array.json", 1272, by_text),
        ("mmlu/*.csv", 644, lambda row: row[5]),
        ("other_questions/mmlu_pro_health.jsonl", 818, lambda row: row["answer_idx"]),
        ("other_questions/headqa_es_test.json", 2742, lambda row: row["answer"][1]),
        ("other_questions/ori_pqal.json", 1000, lambda row: "ABC"["ynm".index(row["final_decision"][0])]),
        ("marc_paper/medqa_250_questions.json", 250, lambda row: row["answer_idx"]),
        ("replies/*.jsonl.gz", 818, lambda row: row["answer"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gold_letters_are_the_files_own(shared_data, pattern, count, own_gold):
    paths = sorted(shared_data.glob(pattern))
    questions = [each for path in paths for each in read_questions(path)]
    assert len(questions) == count and all(isinstance(each, Question) for each in questions)
    assert [each.gold for each in questions] == [own_gold(row) for path in paths for row in own_rows(path)]


def test_one_question_of_the_papers_medmcqa_set_has_pictures_for_options(shared_data):
    path = shared_data / "marc_paper" / "medmcqa_250_questions.json"
    read = ["image" if isinstance(each, ImageRow) else each.gold for each in read_questions(path)]
    assert read == ["image" if "<img" in row["opa"] else " ABCD"[row["cop"]] for row in own_rows(path)]
    assert read.count("image") == 1


def test_pubmedqa_keeps_its_abstract_and_not_its_conclusion(shared_data):
    path = shared_data / "other_questions" / "ori_pqal.json"
    question, row = next(read_questions(path)), own_rows(path)[0]
    assert question.id == "21645374"
    assert question.question == "\n".join(row["CONTEXTS"]) + "\n\n" + row["QUESTION"]
