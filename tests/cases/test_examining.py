"""Every file that a case names is read, or shown and escalated; and only sound findings reach the model."""

import json

import pytest
from PIL import Image

from marc_engine.cases import Examination, read_all, reviewing
from tests.cases.standins import SICK, Model, Reader, case, codes, orchestrator
from tests.specialists.making import chest, save_dicom

PICTURE, TEXT, OTHER = "image/png", "text/plain; charset=utf-8", "application/octet-stream"
SOUND = {"ecg_finding": "sinus rhythm"}


@pytest.fixture
def assess(store, tmp_path):
    """Gives a case's outcome, the media types of what the clinician is shown, and the model's prompt."""
    Image.fromarray(chest()).save(tmp_path / "a scan.png")
    Image.fromarray(chest()).save(tmp_path / "b.jpg")
    save_dicom(tmp_path / "c.dcm", chest(), Modality="CT")
    save_dicom(tmp_path / "SERIES", chest(), Modality="CT")
    (tmp_path / "d.pdf").write_bytes(b"%PDF-1.7")
    (tmp_path / "e.txt").write_text("Potassium 7.1")
    (tmp_path / "pending.txt").write_text("Report to follow.\n")

    def assess(fields, *specialists):
        (tmp_path / "case.json").write_text(json.dumps(fields))
        [one], _ = read_all([tmp_path / "case.json"], tasks=[SICK])
        with orchestrator(store, model := Model(), 1, specialists=specialists) as each:
            outcome = each.assess(one)
            shown = [each["media_type"] for each in reviewing.entry(each.store, outcome.key)["exhibits"]]
        return outcome, shown, model.prompts[0]

    return assess


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"xray": "a scan.png"}, [PICTURE]),
        ({"Chest X-ray 2": "b.jpg"}, [PICTURE]),
        ({"ecg_file_2": "b.jpg"}, [PICTURE]),
        ({"ecg2": "b.jpg"}, [PICTURE]),
        ({"second_ecg": "b.jpg"}, [PICTURE]),
        ({"ecg_file": "b.jpg"}, [PICTURE]),
        ({"attachments": ["d.pdf", "e.txt"]}, [OTHER, TEXT]),
        ({"clinical_letter": "d.pdf"}, [OTHER]),
        ({"eeg_file": "d.pdf"}, [OTHER]),
        ({"ct_finding": "Normal", "ct_file": "c.dcm; b.jpg"}, [PICTURE, PICTURE]),
        ({"lab_finding": "Normal", "lab_file": "e.txt"}, [TEXT]),
        ({"lab_report": "d.pdf"}, [OTHER]),
        ({"mri": "c.dcm"}, [PICTURE]),
        ({"echo_file": "a scan.png"}, [PICTURE]),
        ({"echo_file": "b.jpg", "echo_finding": "Normal"}, [PICTURE]),
        ({"cxr_file": "d.pdf"}, [OTHER]),
        ({"photo": "gone.png"}, []),
    ],
    ids=str,
)
def test_a_file_that_is_not_read_is_shown_and_escalated(assess, fields, shown):
    outcome, media_types, prompt = assess(SOUND | fields, Reader())
    assert (codes(outcome), media_types) == (["unread"], shown)
    assert not any(suffix in prompt for suffix in (".png", ".jpg", ".pdf", ".dcm", ".txt"))


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({"scan": "SERIES"}, [PICTURE]),
        ({"image": "IM0002"}, []),
        ({"path": "IM0002"}, []),
        ({"dicom_dir": "studies/17"}, []),
        ({"imaging": [{"file": "a scan.png", "view": "PA"}]}, [PICTURE]),
        ({"imaging": {"lost": "gone.png", "note": "PA film"}}, []),
        ({"history": "Fell at home (b.jpg). The letter is d.pdf."}, [PICTURE, OTHER]),
    ],
    ids=str,
)
def test_a_file_with_no_suffix_or_among_other_text_is_shown_and_escalated(assess, fields, shown):
    outcome, media_types, _ = assess(SOUND | fields)
    assert (codes(outcome), media_types) == (["unread"], shown)


def test_text_that_only_resembles_a_file_is_none(assess):
    fields = {
        "path": "benign",
        "image": "N/A",
        "images": "3",
        "icd": "I50.9",
        "history": "Uses drugs.html 2/7",
    }
    assert not assess(SOUND | fields)[0].escalated


@pytest.mark.parametrize(
    "fields",
    [{"path": "pT2N0"}, {"path": "benign/reactive"}, {"lab_finding": "Sample received: potassium normal"}],
    ids=str,
)
def test_pathology_is_no_path_and_a_samples_result_no_placeholder(assess, fields):
    outcome, _, prompt = assess(SOUND | fields)
    assert not outcome.escalated and all(text in prompt for text in fields.values())


@pytest.mark.parametrize(
    ("name", "reasons"), [("scans/doe", ["unread"]), ("SE0001", ["unread"]), ("normal", [])]
)
def test_a_folder_that_a_case_names_is_escalated_but_a_plain_word_is_none(assess, tmp_path, name, reasons):
    (tmp_path / name).mkdir(parents=True)
    assert codes(assess(SOUND | {"scan": name})[0]) == reasons


def test_a_second_file_column_and_a_report_column_are_read(assess):
    outcome, _, prompt = assess({"echo_report": "e.txt", "echo_file_2": "e.txt"}, Reader())
    assert not outcome.escalated and prompt.count("Potassium 7.1") == 2


def test_prose_stays_clinical_information(assess):
    outcome, _, prompt = assess(SOUND | {"xray": "Clear lungs.", "history": "Sent by j.smith at nhs.uk"})
    assert not outcome.escalated and "xray: Clear lungs." in prompt and "nhs.uk" in prompt


def test_a_view_that_the_specialist_left_out_is_unread(assess):
    outcome, _, _ = assess({"echo_file": "e.txt"}, Reader(left_out=("c.png",)))
    assert codes(outcome) == ["unread"] and "c.png" in outcome.reasons[0].text
    assert not assess({"echo_text": "EF 60%"}, Reader(notes=("the letterhead is left out",)))[0].escalated


@pytest.mark.parametrize(
    "text", ["pending", "N/A", "n.a.", "-", "TBD", "Not done.", "Awaiting formal report", "Sent to lab"]
)
@pytest.mark.parametrize("column", ["ecg_finding", "lab_text", "echo_text", None])
def test_a_placeholder_is_no_finding(assess, column, text):
    fields = {column: text} if column else {"examinations": [{"modality": "ct", "finding": text}]}
    outcome, _, prompt = assess(fields, Reader())
    assert codes(outcome) == ["unread"] and not outcome.findings and "Findings:" not in prompt


def test_a_pending_result_beside_a_finding_is_unread_and_an_absent_one_is_not(assess):
    for fields, reasons in (({"lab_finding": "pending"}, ["unread"]), ({"lab_finding": "N/A"}, [])):
        assert codes(assess(SOUND | fields)[0]) == reasons
    assert codes(assess({"echo_file": "pending.txt"}, Reader())[0]) == ["unread"]
    outcome, _, _ = assess({"echo_file": "e.txt", "echo_finding": "pending"}, Reader())
    assert [each.text for each in outcome.findings] == ["Potassium 7.1"] and not outcome.escalated


@pytest.mark.parametrize(
    "doubt", [{"beat_constant": False}, {"warnings": ("synthetic",)}, {"calibrated": 0.001}]
)
def test_a_finding_in_doubt_is_shown_to_the_clinician_and_kept_from_the_model(store, doubt):
    examinations = [Examination("echo", text="zebra"), Examination("ecg", finding="horse", confidence=0.03)]
    with orchestrator(store, model := Model(), 1, specialists=[Reader(**doubt)], ablate=True) as each:
        outcome, _ = each.assess_all(
            [case(examinations=examinations, patient="p"), case("next", patient="p")]
        )
    assert [(each.text, each.weight) for each in outcome.findings] == [("zebra", 0), ("horse", 1)]
    assert codes(outcome) == ["unreliable"] and outcome.uncertainty.confidence == 0.97
    assert "horse" in str(model.calls) and "zebra" not in str(model.calls)
