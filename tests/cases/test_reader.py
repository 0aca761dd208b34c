import json
import random
from dataclasses import replace

import pytest

from marc_engine.cases import BUILT_IN, Case, Examination, Task, read_all, read_tasks
from marc_engine.errors import InputError

FIELDS = {
    "id": "007",
    "patient": "p1",
    "date": "2024-03-12",
    "age": 67,
    "sex": "F",
    "history": "no",
    "examinations": [
        {"modality": "ECG", "file": "a.png"},
        {"modality": "echo", "finding": "No effusion.", "confidence": 0.8},
    ],
    "tasks": ["admission", "acuity"],
    "labels": {"admission": "high risk", "acuity": False},
}
SAME = {
    "case.json": json.dumps(FIELDS, indent=1),
    "list.json": "\ufeff" + json.dumps([FIELDS]),
    "lines.jsonl": json.dumps(FIELDS),
    "shared.json": json.dumps(
        {"tasks": FIELDS["tasks"], "cases": [{k: v for k, v in FIELDS.items() if k != "tasks"}]}
    ),
    "case.yaml": """
        id: 007
        patient: {id: p1, age: 67 years, gender: female}
        date: 2024-03-12
        clinical: {history: no, symptoms: null}
        examinations:
          ecg: {file: a.png}
          echo: {finding: No effusion., confidence: 80%}
        tasks: [Admission, acuity]
        labels: {admission: yes, acuity: non-acute}
    """,
    "table.csv": "Case ID;Patient ID;Date;Age;Sex;History;Echo finding;Echo confidence;ECG;CXR file;Tasks;"
    "Admission;Label acuity\r\n"
    "007;p1;2024-03-12 00:00:00;67,0;f;no;No effusion.;0,8;a.png;N/A;admission, acuity;1;0\r\n",
}


def read(folder, name, content, **settings):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    cases, errors = read_all([folder / name], **settings)
    return cases, [str(error).replace(f"{folder}/", "") for error in errors]


@pytest.mark.parametrize("name", SAME)
def test_every_form_of_a_case_reads_alike(tmp_path, name):
    examinations = (
        Examination("ecg", tmp_path / "a.png"),
        Examination("echo", finding="No effusion.", confidence=0.8),
    )
    tasks, labels = (BUILT_IN["admission"], BUILT_IN["acuity"]), {"admission": True, "acuity": False}
    expected = Case(
        "007", examinations, tasks, "p1", "2024-03-12", 67, "female", {"history": "no"}, None, labels
    )
    assert read(tmp_path, name, SAME[name]) == ([expected], [])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"age": 212}, "the age 212 is impossible"),
        ({"age": -1}, "the age -1 is impossible"),
        ({"age": "6 months"}, "number of years, not '6 months'"),
        ({"sex": 1}, "the sex must be"),
        ({"date": "01/02/2024"}, "written as 2024-03-31"),
        ({"tasks": ["admision"]}, "unknown task 'admision'"),
        ({"tasks": [{"name": "x"}]}, "needs a name and a question"),
        ({"tasks": ["acuity", "acuity"], "labels": None}, "given twice"),
        ({"labels": {"acuity": "maybe"}}, "must be acute, non-acute"),
        ({"labels": {"acuty": 1}}, "'acuty' is unknown in labels"),
        ({"died": 1}, "'died' might give the label away"),
        ({"examinatons": ["x"]}, "did you mean 'examinations'"),
        ({"examinations": [{"modality": "ecg"}]}, "needs a file, a report's text or a finding"),
        ({"examinations": [{"file": "a"}]}, "needs a modality"),
        ({"examinations": [{"modality": "ecg", "finding": "x", "confidance": 1}]}, "'confidance' is unknown"),
        ({"examinations": [{"modality": "ecg", "finding": "x", "confidence": 80}]}, "must be from 0 to 1"),
        ({"examinations": [{"modality": "eeg", "file": "a"}], "tasks": []}, "the modality 'eeg'"),
        ({"clinical_history": "gout"}, "'history' is given twice"),
        ({"age": "90+", "clinical_age": "frail"}, "'clinical_age' is given twice"),
        ({"cxr": {"finding": "Clear."}, "cxr_finding": "Effusion."}, "'finding' is given twice"),
        ({"labels": '{"acuity": 1, "acuity": 0}'}, "'acuity' is given twice"),
        ({"history": "\ud800"}, "not valid Unicode"),
        ({"history": "x" * 100_001}, "the limit is 100,000"),
    ],
)
def test_a_fault_is_named_with_its_case_and_the_others_are_read(tmp_path, change, named):
    cases, [error] = read(tmp_path, "a.json", [FIELDS, FIELDS | change, FIELDS | {"id": "3"}])
    assert [case.id for case in cases] == ["007", "3"]
    assert error.startswith("a.json, case 2: ") and named in error


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("a.json", '{"age": 3,\n"sex"}', "line 2 is not valid JSON"),
        ("a.json", '{"age": 3, "age": 30, "tasks": "acuity"}', "'age' is given twice"),
        ("a.json", "[" * 100_000, "while decoding a JSON array"),
        ("a.json", " ", "holds no cases"),
        ("a.yaml", "age: 3\nage: 30", "a field is given twice"),
        ("a.yaml", "history: &a [*a]", "nested over 8 deep"),
        (
            "a.yaml",
            "a: &a [x,x,x,x,x,x,x,x,x,x,x]\nb: &b [" + "*a," * 99 + "]\nc: [" + "*b," * 99 + "]",
            "values at most",
        ),
        ("a.yaml", "history: !!python/name:os.getcwd", "not valid YAML"),
        ("a.yaml", "history: !!map [a]", "not valid YAML"),
        ("a.yaml", f"a: &a {'x' * 5000}\nb: [{'*a,' * 999}]", "4,000,000 characters"),
        ("a.csv", "id,age,tasks\n1,50\n", "line 2: 2 cells"),
        ("a.csv", "tasks,CD4+,CD4 %\nacuity,200,14\n", "'cd4' is given twice"),
        ("a.yaml", "tasks: acuity\nclinical: {history: gout, asthma}", "line 2 is not valid YAML: between {"),
        ("a.json", {"cases": [{}], **dict.fromkeys(range(10_001))}, "share over 10,000 fields"),
    ],
    ids=range(14),
)
def test_a_broken_file_is_named(tmp_path, name, content, named):
    cases, [error] = read(tmp_path, name, content)
    assert not cases and error.startswith(name) and named in error


@pytest.mark.parametrize(("name", "place"), [("a.json", "a.json"), ("a.jsonl", "a.jsonl, line 1")])
def test_lists_of_one_length_are_one_case_and_not_columns(tmp_path, name, place):
    [case], _ = read(tmp_path, name, {key: FIELDS[key] for key in ("examinations", "tasks")})
    assert (len(case.examinations), len(case.tasks), case.id) == (2, 2, str(tmp_path / place))


def test_columns_that_share_a_name_may_be_left_out(tmp_path):
    [case], _ = read(tmp_path, "a.csv", ",,tasks,Notes,notes\n0,1,acuity,x,y\n", ignore=["notes"])
    assert case.clinical == {}


def test_yaml_merges_stay_small_and_its_signs_stay_text(tmp_path):
    merges = "".join(f"- &a{n + 1} {{<<: [*a{n}, *a{n}], age: {n}}}\n" for n in range(60))
    cases, errors = read(tmp_path, "a.yaml", "- &a0 {tasks: acuity, pupils: =}\n" + merges)
    assert not errors and (cases[-1].age, cases[-1].clinical) == (59, {"pupils": "="})


@pytest.mark.parametrize("age", [">89", "> 89", "90+", ">=90", "≥90 years", "Over 89", "90 or older"])
def test_a_deidentified_age_stays_as_typed_and_so_does_any_id(tmp_path, age):
    [case], _ = read(tmp_path, "a.json", FIELDS | {"age": age, "id": "none"})
    assert (case.id, case.age, case.clinical["age"]) == ("none", None, age)


def test_other_fields_are_clinical_information(tmp_path):
    fields = {"tasks": "acuity", "Labs": {"K": 6.8}, "allergies": ["a", "b"], "clinical_skin_finding": "rash"}
    [case], _ = read(tmp_path, "a.json", fields)
    assert case.clinical == {"allergies": "a; b", "labs": "K: 6.8", "skin finding": "rash"}


def test_a_users_task_takes_its_label_and_other_columns_must_be_declared(tmp_path):
    (tmp_path / "t.yaml").write_text("name: Death event\nquestion: Will they die?\nseverity: 1")
    tasks = read_tasks([str(tmp_path / "t.yaml")])
    assert tasks == (Task("death_event", "Will they die?", severity=1),)
    table = "patient,age,clinical_ef,time,DEATH_EVENT\nN/A,75,20,4,1\nN/A,,38,6,\n"
    assert len(read(tmp_path, "a.csv", table, tasks=tasks)[1]) == 2
    (first, second), _ = read(tmp_path, "a.csv", table, tasks=tasks, ignore=["Time"])
    assert (first.clinical, first.labels, first.patient) == ({"ef": "20"}, {"death_event": True}, None)
    assert second == replace(first, id=second.id, age=None, clinical={"ef": "38"}, labels={})
    with pytest.raises(InputError, match="unknown task 'x'"):
        read_tasks(["x"])


def test_any_value_in_any_field_gives_a_case_or_a_message(tmp_path):
    dice = random.Random(0)
    names = [
        *FIELDS,
        "modality",
        "file",
        "finding",
        "confidence",
        "name",
        "question",
        "clinical",
        "ecg",
        "x_file",
        "",
    ]

    def value(depth=0):
        kind = dice.randrange(4 if depth < 3 else 2)
        if kind < 2:
            return dice.choice(
                [
                    None,
                    True,
                    0,
                    -1e999,
                    float("nan"),
                    "",
                    "ecg",
                    "[1]",
                    '{"a":1,"a":2}',
                    "~nobody/x",
                    "\0",
                    0.5,
                ]
            )
        size = range(dice.randrange(3))
        return (
            [value(depth + 1) for _ in size]
            if kind == 2
            else {dice.choice(names): value(depth + 1) for _ in size}
        )

    cases, errors = read(tmp_path, "a.json", [FIELDS | {dice.choice(names): value()} for _ in range(1500)])
    assert len(cases) + len(errors) == 1500 and min(len(cases), len(errors)) > 100
    assert all(error.startswith("a.json, case ") for error in errors)
