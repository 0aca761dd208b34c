import json
import random
import re
from collections import Counter

import pytest

from marc_engine.errors import InputError
from marc_engine.specialists.datasets import read_studies, synthetic_echo
from marc_engine.specialists.datasets.simulated_ecg import STATEMENTS
from marc_engine.specialists.findings import statements
from marc_engine.specialists.training.trainer import open_data
from marc_engine.specialists.vocabulary import Vocabulary, report_tokens
from tests.specialists.making import chest, save_image, save_table


def splits_by_patient(studies):
    pairs = {(study.patient, study.split) for study in studies}
    assert len(pairs) == len(dict(pairs)), "a patient is in two splits"
    return dict(pairs)


@pytest.mark.parametrize("seed", range(5))
def test_no_patient_is_in_two_splits_whatever_the_order_or_spelling(tmp_path, seed):
    rng = random.Random(seed)
    patients = [*range(100), *rng.choices(range(100), k=150)]
    spellings = ("{}", "{:04}", "{}.0", " {} ", "{:e}")
    rows = [
        [rng.choice(spellings).format(patient), f"{n}.png", "normal" if patient % 5 else "effusion"]
        for n, patient in enumerate(patients)
    ]
    splits = splits_by_patient(
        read_studies("cxr", save_table(tmp_path / "a.csv", "patient file report", rows)).studies
    )
    assert Counter(splits.values()) == {"train": 70, "validation": 10, "test": 20}
    assert Counter(splits[str(n)] for n in range(0, 100, 5)) == {"train": 14, "validation": 2, "test": 4}
    rng.shuffle(rows)
    shuffled = save_table(tmp_path / "b.csv", "PatientID Path Findings", rows)
    assert splits_by_patient(read_studies("cxr", shuffled).studies) == splits


def test_given_splits_stay_and_a_missing_one_comes_from_training(tmp_path):
    rows = [[n, f"{n}.hea", "normal", "Test" if n < 5 else "train"] for n in range(25)]
    dataset = read_studies("ecg", save_table(tmp_path / "t.csv", "patient file report split", rows))
    assert [study.patient for study in dataset.studies if study.split == "test"] == list("01234")
    assert str(dataset) == "25 studies: 18 train, 2 validation, 5 test"


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("patient file report split", ["7 a x train", "007 b x test"], "patient 7 is in train and in test"),
        ("patient file report split", ["1,024 a x train", "1024 b x test"], "patient 1024 is in train and"),
        ("patient file report split", ["2.001.024 a x dev", "2001024 b x test"], "patient 2001024 is in"),
        ("patient file report split study", ["1 a x train s", "1 b x val s"], "the splits overlap"),
        ("patient file report", ["1 a x", "2 ./a x"], "listed for two patients"),
        ("patient file report split", ["1 a x holdout"], "line 2: the split 'holdout'"),
        ("name file report", ["1 a x"], "no column is named patient"),
        ("patient scan report", ["1 a x"], "no column is named file or frontal"),
    ],
)
def test_a_table_that_would_leak_or_lacks_a_column_is_refused(tmp_path, header, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_studies("cxr", save_table(tmp_path / "t.csv", header, [row.split() for row in rows]))


def test_each_study_is_used_or_skipped_with_a_reason(tmp_path):
    for name in "abcdefgh":
        save_image(tmp_path / f"{name}.png", chest(lateral=name in "bf"))
    rows = [
        ["1", "s1", "a.png", "PA", "Frontal only."],
        ["2", "s1", "b.png", "lateral", "Lateral first."],
        ["2", "s1", "c.png", "PA", ""],
        ["3", "", "d.png; e.png; f.png", "PA;AP;L", "Three views."],
        ["4", "", "g.png", "", " . "],
        ["#N/A", "", "h.png", "", "No patient."],
        ["5", "", "", "", "No file."],
        ["6", "", "absent.png", "", "Unreadable."],
        ["7", "too", "few"],
    ]
    said = []
    opened = open_data(
        "cxr", save_table(tmp_path / "t.csv", "patient study file view report", rows), said.append
    )
    assert [len(study.examination.files) for study in opened.dataset.studies] == [1, 2, 3]
    reasons = sorted(each.reason for each in opened.dataset.skipped)
    assert reasons == ["broken row", "empty findings", "no file", "no patient", "unreadable"]
    assert str(opened.dataset).startswith("8 studies") and "absent.png: No such file" in said[-1]


def test_iu_xray_is_read_from_xml_and_from_annotations(tmp_path):
    reports, pictures = tmp_path / "xml/ecgen-radiology", tmp_path / "xml/NLMCXR_png"
    for folder in (reports, pictures, tmp_path / "r2gen/images/CXR1_1_IM-0001"):
        folder.mkdir(parents=True)
    for number, findings in ((1, "Clear lungs."), (2, ""), (10, "No image.")):
        parts = (
            f'<AbstractText Label="COMPARISON">None.</AbstractText><AbstractText Label="FINDINGS">{findings}'
        )
        (reports / f"{number}.xml").write_text(
            f"<eCitation><Abstract>{parts}</AbstractText></Abstract></eCitation>"
        )
    (reports / "3.xml").write_text("<eCitation><Abs")
    for view in (0, 1):
        (pictures / f"CXR1_1_IM-0001-{view}001.png").touch()
        (tmp_path / f"r2gen/images/CXR1_1_IM-0001/{view}.png").touch()
    (tmp_path / "r2gen/annotation.json").write_text(
        json.dumps({" ": [{"id": "CXR1_1_IM-0001", "report": "Clear lungs."}]})
    )
    for name, reasons in (("xml", ["broken XML", "empty findings", "no image"]), ("r2gen", [])):
        dataset = read_studies("cxr", tmp_path / name)
        assert [(each.report, len(each.examination.files)) for each in dataset.studies] == [
            ("Clear lungs.", 2)
        ]
        assert sorted(each.reason for each in dataset.skipped) == reasons


def test_table_13_on_the_real_reports_gives_the_papers_counts(shared_data, tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("indiana_reports.csv", "indiana_projections.csv"):
        (tmp_path / name).symlink_to(shared_data / "iu_xray" / name)
    for name in re.findall(r"[^,\n]+\.png", (tmp_path / "indiana_projections.csv").read_text()):
        (tmp_path / "images" / name).touch()  # Only 13 of the images are here, and no step below opens one.
    dataset = read_studies("cxr", tmp_path)
    assert len(dataset.studies) == 3337 and len(dataset.skipped) == 3851 - 3337
    counts = Counter(splits_by_patient(dataset.studies).values())
    assert counts == pytest.approx({"train": 2335, "validation": 334, "test": 668}, abs=1)
    assert all(set(study.examination.views) <= {"Frontal", "Lateral"} for study in dataset.studies)
    taught = [study.report for study in dataset.studies if study.split == "train"]
    words = Counter(word for report in taught for word in re.findall(r"\b\w+\b", report.lower()))
    ours = Vocabulary.of(map(report_tokens, taught)).words
    assert set(filter(str.isalpha, ours)) == {word for word, n in words.items() if n > 1 and word.isalpha()}
    assert 800 < len(ours) < 1100


def test_ptbxl_has_its_folds_and_the_simulators_words(shared_data):
    dataset = read_studies("ecg", shared_data / "ptbxl")
    assert str(dataset) == "500 studies: 309 train, 44 validation, 147 test"
    assert Counter(splits_by_patient(dataset.studies).values())["test"] == 127
    first = "sinus rhythm. low qrs voltages in the frontal and horizontal leads. normal ecg."
    assert dataset.studies[0].report == first
    assert statements(". ".join(STATEMENTS)) <= statements(" ".join(each.report for each in dataset.studies))


def test_real_xrays_are_grouped_by_day_and_real_echo_reports_lose_their_conclusions(shared_data):
    xrays = read_studies("cxr", shared_data / "cxr_covid").studies
    assert sum(len(study.examination.files) for study in xrays) == 311
    assert len(splits_by_patient(xrays)) == 156
    echoes = read_studies("echo", shared_data / "echo")
    assert (len(echoes.studies), len(echoes.skipped)) == (14, 5)
    assert not any("IMPRESSION" in study.examination.text for study in echoes.studies)


def test_synthetic_conclusions_follow_the_thresholds(monkeypatch):
    monkeypatch.setattr(synthetic_echo, "SIZE", 400)
    dataset, checked = read_studies("echo", "synthetic"), 0
    assert "synthetic" in str(dataset)
    for study in dataset.studies:
        if found := re.search(r"(?:ejection fraction|\blvef|\bef)\b[a-z: ]*(\d+)", study.examination.text):
            ef, checked = int(found[1]), checked + 1
            grade = (
                "normal" if ef >= 52 else "mildly" if ef > 40 else "moderately" if ef >= 30 else "severely"
            )
            assert study.report.split()[0] == grade
    assert checked > 200
