"""The sentences are model-written. IU X-Ray's MeSH terms are its publishers' own labels."""

import csv
import re
from collections import Counter

import pytest

from marc_engine.specialists.findings import NONE_LISTED, terms
from marc_engine.specialists.vocabulary import report_tokens, text_of

PTX, FLUID, HEART, NODULE = "pneumothorax", "pleural effusion", "cardiomegaly", "nodule or mass"
XRAYS = {
    # A term is a word, and no part of another.
    "Findings consistent with persistent, inconsistent inspiration.": [],
    "Prior tuberculosis. Prominent tuberosity. Portable film. Scarce markings.": [],
    "Massive effusion.": [FLUID],
    "Pericardial effusion. Subcutaneous emphysema and soft tissue edema.": [],
    "Coronary stents.": ["device"],
    "The heart is normal and the aorta is dilated.": [],
    "The heart size is again mildly enlarged.": [HEART],
    "Non-enlarged heart.": [],
    "Raised body mass index. Portacath.": ["device"],
    # A form's field may be named again in its answer.
    "Pneumothorax: No pneumothorax.": [],
    "Pleural effusion: no significant effusion.": [],
    "Effusion: small effusion.": [FLUID],
    "Effusion: small, no loculated effusion.": [FLUID],
    "Pneumothorax: yes, but no tension pneumothorax.": [PTX],
    "Pleural effusion: present on the left, no right effusion.": [FLUID],
    "Left pleural effusion no right effusion": [FLUID],
    "Effusion: left effusion has resolved.": [],
    "Right pneumothorax: no pneumothorax.": [],
    "Pneumothorax: no change in the pneumothorax.": [PTX],
    "Pneumothorax (-). Effusion: there is none.": [],
    "No evidence of pneumonia vs. edema.": [],
    "Atelectasis rather than pneumonia.": ["atelectasis"],
    "No pneumothorax following chest tube removal.": [],
    "Little if any change in the effusion.": [FLUID],
    # A denied change leaves the finding there.
    "No change in the left pneumothorax.": [PTX],
    "No significant interval change in the effusion.": [FLUID],
    "There has been no appreciable increase in size of the nodule.": [NODULE],
    "No increase or decrease in the effusion.": [FLUID],
    "Without improvement of the edema.": ["edema"],
    "The effusion has not resolved.": [FLUID],
    "The effusion has not completely resolved.": [FLUID],
    "Partial resolution of the effusion.": [FLUID],
    "Nearly resolved effusion.": [FLUID],
    "The pneumothorax is not significantly changed.": [PTX],
    "The nodule is no larger.": [NODULE],
    "Pneumonia cannot be excluded.": ["pneumonia"],
    "Cannot rule out pneumonia.": ["pneumonia"],
    "Pneumothorax is not ruled out.": [PTX],
    "Not only an effusion but also a nodule.": [FLUID, NODULE],
    "No change in the effusion, and no pneumothorax.": [FLUID],
    "No evidence for interval enlargement of the nodule.": [NODULE],
    "No enlargement of the heart.": [],
    "A nodule, not seen on the prior study.": [NODULE],
    "Opacity not present before.": ["opacity"],
    "Effusion not previously seen.": [FLUID],
    "No acute change or pneumothorax.": [],
    "No new effusion. No interval development of pneumothorax.": [],
    # A denial may follow.
    "Pneumothorax: no": [],
    "Pneumothorax: None. Effusion: absent. Nodule: negative. Edema - no. Fracture? No. Mass (none)": [],
    "Pneumothorax: not seen": [],
    "Pneumothorax: No\nEffusion: Yes\nImpression: see above.": [FLUID],
    "Pneumothorax:\r\nNo\r\nEffusion:\r\nSmall, left": [FLUID],
    "Pneumothorax: no, effusion: yes, nodule: no": [FLUID],
    "Pneumothorax: no Effusion: small": [FLUID],
    "Pneumothorax, no. Effusion: no evidence of. Fracture: no acute.": [],
    "The pneumothorax has not recurred.": [],
    "Effusion or pneumothorax: none": [],
    "Pneumothorax: no change": [PTX],
    "Cardiomegaly: no effusion": [HEART],
    "The left pleural effusion has resolved.": [],
    "The previously seen effusion at the left base is no longer visible.": [],
    "Effusion and pneumothorax are not seen.": [],
    "Effusion, consolidation and pneumothorax are absent.": [],
    "Pneumothorax was ruled out.": [],
    "The chest tube has been removed.": [],
    "Stable cardiomegaly, the effusion has resolved.": [HEART],
    "The heart is enlarged and the effusion has resolved.": [HEART],
    "Cardiomegaly and resolved effusion.": [HEART],
    "Interval resolution of the effusion.": [],
    # A denial has a scope.
    "No focal consolidation, large effusion, or pneumothorax.": [],
    "No consolidation, effusion, pneumothorax.": [],
    "Neither effusion nor pneumothorax.": [],
    "No pneumothorax, small left effusion.": [FLUID],
    "No pneumothorax and the effusion persists.": [FLUID],
    "No pneumothorax, effusion is unchanged.": [FLUID],
    "No pneumothorax, cardiomegaly is present.": [HEART],
    "No consolidation, effusion, pneumothorax is present.": [],
    "No abnormality except a nodule.": [NODULE],
    "No pneumothorax after placement of a chest tube.": ["device"],
    "Effusion without pneumothorax.": [FLUID],
    "Cardiomegaly with no effusion.": [HEART],
    "No opacity consistent with pneumonia.": [],
    "The heart is not significantly enlarged.": [],
    "The heart isn't enlarged.": [],
    "Trace effusion.": [FLUID],
    "Evaluate for pneumonia. If there is concern for fracture, consider CT.": [],
}
ECHOES = {
    "Trace mitral and mild tricuspid regurgitation.": ["tricuspid regurgitation"],
    "Trace to mild mitral regurgitation.": ["mitral regurgitation"],
    "Mitral regurgitation: trivial. Pericardial effusion: none.": [],
    "Mild mitral, aortic and tricuspid regurgitation.": [
        f"{valve} regurgitation" for valve in ("mitral", "aortic", "tricuspid")
    ],
    "No change in the aortic stenosis.": ["aortic stenosis"],
    "No mitral regurgitation or stenosis.": [],
    "Abnormal systolic function.": [],
    "Systolic function is severely reduced.": ["reduced systolic function"],
    "Right ventricular systolic function is normal.": [],
    "The left atrium is not dilated.": [],
    "No pericardial effusion, normal LV function.": ["normal systolic function"],
}


@pytest.mark.parametrize(
    ("modality", "report", "expected"),
    [*(("cxr", *each) for each in XRAYS.items()), *(("echo", *each) for each in ECHOES.items())],
)
def test_a_report_gives_the_findings_that_it_states(modality, report, expected):
    assert terms(modality, report) == set(expected or [NONE_LISTED])


@pytest.mark.parametrize(
    ("report", "written"),
    [
        ("Pneumothorax: no\nEffusion: yes.", "pneumothorax no. effusion yes."),
        ("Pneumothorax: no, effusion: yes", "pneumothorax no. effusion yes."),
        (
            "Heart, lungs: normal.\nNo effusion at\nabout 10:30.",
            "heart lungs normal. no effusion at about 10 30.",
        ),
    ],
)
def test_a_model_learns_a_forms_fields_apart(report, written):
    assert text_of(report_tokens(report)) == written and terms("cxr", written) == terms("cxr", report)


MESH = {
    HEART: "Cardiomegaly|Cardiac Shadow/[^;]*(enlarged|borderline)",
    "opacity": "Opacity|Infiltrate|Airspace Disease",
    "consolidation": "Consolidation",
    "pneumonia": "Pneumonia",
    "atelectasis": "Atelectasis",
    "edema": "Pulmonary Edema|Pulmonary Congestion",
    FLUID: "Pleural Effusion",
    PTX: "[Pp]neumothorax",
    NODULE: "Nodule|Mass",
    "granuloma": "Granuloma",
    "emphysema": "(?<!Subcutaneous )Emphysema|Chronic Obstructive|hyperdistention",
    "scarring": "Cicatrix|Fibrosis",
    "fracture": "Fractures",
    "degenerative changes": "degenerative|Spondylosis|Osteophyte",
    "device": "Catheters|Tube, Inserted|Medical Device|Stents",
}


def test_real_reports_agree_with_their_publishers_labels(shared_data):
    """On the odd-numbered reports. The rules were tuned on the even ones. `-s` prints the figures."""
    with (shared_data / "iu_xray/indiana_reports.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["uid"]) % 2]
    counts, differing = Counter(), 0
    for row in rows:
        report = f"{row['findings']}. {row['impression']}"
        ours = terms("cxr", report) - {NONE_LISTED}
        theirs = {name for name, pattern in MESH.items() if re.search(pattern, row["MeSH"])}
        counts.update(ours=len(ours), theirs=len(theirs), both=len(ours & theirs))
        differing += terms("cxr", text_of(report_tokens(report))) - {NONE_LISTED} != ours
    precision, recall = counts["both"] / counts["ours"], counts["both"] / counts["theirs"]
    print(
        f"{len(rows)} reports: precision {precision:.3f}, recall {recall:.3f}; {differing} need punctuation"
    )
    assert precision > 0.86 and recall > 0.91 and differing < 10


@pytest.mark.parametrize(
    ("report", "found"),
    [
        ("Mitral valve: moderate regurgitation.", "mitral regurgitation"),
        ("Aortic valve: calcified, with severe stenosis.", "aortic stenosis"),
        ("Mitral valve: no stenosis, mild regurgitation.", "mitral regurgitation"),
        ("Mitral valve: no regurgitation or stenosis.", NONE_LISTED),
        ("The mitral valve is normal, with mild tricuspid regurgitation.", "tricuspid regurgitation"),
        ("Mitral regurgitation is trivial.", NONE_LISTED),
        ("Mr. Doe was examined.", NONE_LISTED),
    ],
)
def test_a_valves_fault_may_stand_apart_from_its_name(report, found):
    assert terms("echo", report) == {found}
