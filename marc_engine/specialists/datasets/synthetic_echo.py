"""Synthetic echo reports, since no labelled corpus is public. The phrases are model-written.

Each measurement is drawn at random and worded in one of several ways, and the conclusion grades it by the
usual adult thresholds. A model trained on these has seen no patient.
"""

import re
from dataclasses import dataclass
from random import Random

from marc_engine.specialists.datasets.study import Dataset, Study
from marc_engine.specialists.interface import Examination

SIZE = 8000
GRADES = ("mild", "moderate", "severe")


@dataclass(frozen=True)
class _Topic:
    """In a phrase, (a|b) is a choice, # the measurement, and ~ the grade."""

    conclusion: str
    share: float
    """Of the reports, those in which it is abnormal."""
    normal: tuple[str, ...]
    abnormal: tuple[str, ...]
    measured: tuple[str, ...] = ()
    edges: tuple[int, ...] = ()
    """Where normal, mild, moderate and severe begin, and where severe ends; falling if less is worse."""
    decimals: int = 0


def _regurgitation(valve: str, short: str, share: float) -> _Topic:
    name = f"({valve} (valve ||)(regurgitation|regurgitation|insufficiency)|{valve} regurgitation|{short})"
    normal = (
        f"(there is |)(no|no significant|trace|trace|trivial) {name}",
        f"(the |){valve} valve (is|appears) (normal|structurally normal|unremarkable)",
    )
    abnormal = (
        f"(there is |doppler (shows|reveals) |color flow shows |||)~ {name}( is (seen|present|noted)||)",
        f"(the |){valve} valve (is|appears) (normal|thickened|calcified) with ~ {name}",
    )
    return _Topic(f"~ {valve} regurgitation", share, normal, abnormal)


_LV = "(left ventricular|lv)"
_FUNCTION = _Topic(
    "~ly reduced left ventricular systolic function",
    0.35,
    (
        f"(normal|preserved) {_LV} (size and |)(systolic |)function",
        f"{_LV} systolic function (is|appears) normal",
    ),
    (f"~ly (reduced|decreased|depressed) {_LV} (systolic |)function", f"~ {_LV} systolic dysfunction"),
    (
        f"(the |estimated |)({_LV} ||)ejection fraction (is |of |is estimated at |estimated around |)"
        "#(%|%| percent)",
        "(lvef|ef)(:| is| of|) #%",
    ),
    (75, 51, 40, 29, 12),
)
_TOPICS = (
    _FUNCTION,
    _Topic(
        "~ left ventricular hypertrophy",
        0.22,
        (f"({_LV} |)wall thickness (is|appears) (normal|within normal limits)", f"no {_LV} hypertrophy"),
        (f"(there is |)~ (concentric |)({_LV} hypertrophy|lvh|hypertrophy of the left ventricle)",),
        ("(interventricular septum|septal thickness|ivsd|ivs)( is| measures|:|) # cm",),
        (6, 11, 14, 17, 22),
        1,
    ),
    _Topic(
        "~ left atrial enlargement",
        0.3,
        ("(the |)left atrium (is|appears) (normal|normal in size|not dilated)", "normal left atrial size"),
        ("~ left atrial (enlargement|dilatation)", "(the |)left atrium (is|appears) ~ly (dilated|enlarged)"),
        ("(left atrial diameter|left atrium|la diameter|la)( is| of| measures|:|) # cm",),
        (28, 41, 47, 52, 62),
        1,
    ),
    _Topic(
        "~ aortic stenosis",
        0.15,
        (
            "no (significant |)aortic stenosis",
            "(the |)aortic valve (is trileaflet|opens well|is sclerotic without stenosis)",
        ),
        ("(there is |consistent with |calcified aortic valve with |)~ aortic (valve |)stenosis",),
        ("(calculated |)(aortic valve area|aortic valve area|ava)( is| of|:|) # (cm2|sq cm|cm square)",),
        (38, 19, 15, 9, 4),
        1,
    ),
    _regurgitation("mitral", "mr", 0.35),
    _regurgitation("aortic", "ar", 0.15),
    _regurgitation("tricuspid", "tr", 0.3),
    _Topic(
        "~ pulmonary hypertension",
        0.22,
        ("no (evidence of |)pulmonary hypertension", "normal pulmonary (artery |)pressure"),
        ("~ pulmonary (artery |)hypertension", "~ly elevated pulmonary (artery |)(systolic |)pressure"),
        (
            "(estimated |calculated |)((pulmonary artery|pulmonary|pa|rv|right ventricular) systolic pressure"
            "|rvsp|pasp)( is| of|:|) # mmhg",
        ),
        (16, 36, 50, 70, 95),
    ),
    _Topic(
        "~ pericardial effusion",
        0.1,
        ("(there is |)no (significant |evidence of ||)pericardial effusion( or mass| is seen||)",),
        ("(there is a |a |)~ (circumferential |posterior ||)pericardial effusion( is (seen|present)|)",),
    ),
)
_ASIDES = (
    "(indication|reason for exam|history): (murmur|chest pain|shortness of breath|arrhythmia|stroke)",
    "(a |)(transthoracic|transesophageal|2-d) echocardiogram (with doppler |)was performed",
    "(the study|image quality) (is|was) (technically |)(adequate|limited|good)",
    "(the |)(aortic root|ascending aorta|right atrium|right ventricle) (is|appears|measures) (normal|@.@ cm)",
    "(normal|preserved) right ventricular size and (systolic |)function",
    "no (regional |)wall motion (abnormalities|abnormality)( are seen| identified|)",
    "no (evidence of |)(intracardiac |)(mass|thrombus|vegetation|shunt)( or thrombus|)",
    "(the |)(interatrial|atrial) septum is intact",
    "(the |)(pulmonic|pulmonary) valve is (not well visualized|normal)",
    "(trace|mild) (pulmonic|pulmonary) (insufficiency|regurgitation)",
    "(mild|moderate) (mitral annular calcification|aortic atherosclerosis)",
    "(heart rate|the patient is|deceleration time|e velocity|age) @@",
    "(the patient|she|he) (tolerated the procedure well|received @ mg of sedation|gave consent)",
)


def generate() -> Dataset:
    rng = Random(0)
    return Dataset([_study(rng, number) for number in range(SIZE)], coded=True, synthetic=True)


def _study(rng: Random, number: int) -> Study:
    sentences = [_worded(rng, phrase) for phrase in rng.sample(_ASIDES, rng.choice((0, 1, 1, 2, 3, 6)))]
    conclusions = []
    for topic in _TOPICS:
        grade = rng.choices((1, 2, 3), (5, 3, 2))[0] if rng.random() < topic.share else 0
        if not grade and topic is not _FUNCTION and rng.random() < 0.45:
            continue
        sentences.append(_sentence(rng, topic, grade))
        if grade:
            conclusions.append(_graded(topic.conclusion, grade))
        elif topic is _FUNCTION:
            conclusions.append("normal left ventricular systolic function")
    rng.shuffle(sentences)
    return Study(
        f"synthetic-{number}", Examination(text=". ".join(sentences) + "."), ". ".join(conclusions) + "."
    )


def _sentence(rng: Random, topic: _Topic, grade: int) -> str:
    """In words, as a measurement, or both."""
    words = _graded(_worded(rng, rng.choice(topic.abnormal if grade else topic.normal)), grade)
    if not topic.measured:
        return words
    start, end = topic.edges[grade : grade + 2]
    value = rng.randrange(start, end, 1 if start < end else -1) / 10**topic.decimals
    measured = _worded(rng, rng.choice(topic.measured)).replace("#", f"{value:.{topic.decimals}f}")
    return rng.choices((words, measured, f"{words}{rng.choice(('.', ' with'))} {measured}"), (3, 5, 2))[0]


def _graded(phrase: str, grade: int) -> str:
    names = ("small", "moderate", "large") if "effusion" in phrase else GRADES
    return phrase.replace("~", names[grade - 1])


def _worded(rng: Random, phrase: str) -> str:
    while "(" in phrase:
        phrase = re.sub(r"\(([^()]*)\)", lambda choice: rng.choice(choice[1].split("|")), phrase)
    return re.sub("@", lambda _: str(rng.randrange(1, 10)), phrase)
