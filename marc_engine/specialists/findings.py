"""The findings in a report, by which reports are compared.

Where reports are lists of statements, each statement is a finding. In free text, a finding is one of the
terms below that its sentence does not deny. The terms are English and model-written, and know no grades.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

from marc_engine.specialists.negation import is_denied
from marc_engine.specialists.vocabulary import report_tokens, sentences, text_of

Findings = frozenset[str]
NONE_LISTED = "no listed finding"


_VALVES = "mitral|aortic|tricuspid|pulmon(?:ic|ary)"
_IS = (
    r"(?:[ :]+(?:size|silhouettes?|shadow|contours?|is|are|was|remains?|appears?|has|been|to|be|not|\w+n't"
    r"|now|again|still|also|borderline|mild|moderate|severe|at|least|stable|x{4}|\w+ly)\b){0,6}[ :]+"
)
"""What may stand between an organ and what is said of it."""
_LARGE = r"(?:enlarge|dilat|large\b)"
_LV = r"(?:left ventric\w+|lv)"
_REDUCED = "(?:reduced|decreased|depressed|impaired|diminished)"
_FUNCTION = rf"(?:(?:global|overall) )?(?:{_LV} (?:size and )?)?(?:systolic )?function"
_SYSTOLIC = "(?<!right ventricular )(?<!rv )systolic"


def _under_heading(valve: str) -> str:
    """As in "Mitral valve: thickened, with mild regurgitation", up to the fault's name."""
    return rf"{valve} valve\b(?:(?!{_VALVES}).){{0,100}}?\b"


def _regurgitation(valve: str, short: str) -> str:
    listed = rf"{valve}(?:[ ,/]+(?:valves?|valvular|and|or|{_VALVES})){{0,6}} "
    return rf"(?:{listed}|{_under_heading(valve)})(?:regurg|insuff)|{short}\b"


def _stenosis(valve: str) -> str:
    named = rf"{valve} (?:valve |valvular )?(?:(?:regurg|insuff)\w+ (?:and|or) )?"
    return rf"(?:{named}|{_under_heading(valve)})stenosis"


TERMS = {
    "cxr": {
        "cardiomegaly": rf"cardiomegaly|(?:heart|cardiac|cardio ?mediastinal){_IS}{_LARGE}"
        r"|enlarge(?:d|ment of)(?: the)? (?:heart|cardiac)",
        "opacity": r"opacit|opacifi|infiltrat|air ?space disease",
        "consolidation": r"consolidat",
        "pneumonia": r"(?:broncho)?pneumonia",
        "atelectasis": r"(?:micro)?atelecta",
        "edema": r"(?<!tissue )o?edema|congestion",
        "pleural effusion": r"(?<!pericardial )(?<!joint )effusion|pleural fluid|hydro(?:pneumo)?thora",
        "pneumothorax": r"(?:hydro|ha?emo)?pneumothora|ptx\b",
        "nodule or mass": r"(?:micro)?nodules?\b|(?<!body )mass(?:es)?\b(?! effect)",
        "granuloma": r"granulom",
        "emphysema": r"(?<!subcutaneous )(?<!surgical )emphysem|hyper-? ?(?:inflat|expan)|copd\b",
        "scarring": r"scar(?:s|red|ring)?\b|fibro(?:sis|tic)",
        "fracture": r"fractur",
        "degenerative changes": r"degenerat|spondylos|osteophyt",
        "device": r"(?:catheter|tube|pacemaker|pacer|defibrillator|a?icd|picc|stent|port|\w+acath)s?\b"
        r"|(?:venous|central) lines?\b|sternotomy",
    },
    "echo": {
        "normal systolic function": rf"(?:normal|preserved) {_FUNCTION}"
        rf"|(?:{_SYSTOLIC}|{_LV}) function{_IS}(?:normal|preserved)",
        "reduced systolic function": rf"{_REDUCED} {_FUNCTION}|{_SYSTOLIC} dysfunction"
        rf"|(?:{_SYSTOLIC}|{_LV}) function{_IS}{_REDUCED}",
        "diastolic dysfunction": r"diastolic dysfunction|(?:impaired|abnormal) (?:\w+ ){0,2}relaxation",
        "ventricular hypertrophy": r"(?<!lipomatous )(?<!atrial )hypertroph(?:y|ied)|lvh\b",
        "atrial enlargement": rf"(?:left |bi-?)atri(?:um|al){_IS}{_LARGE}"
        r"|(?:enlarge|dilat)\w+(?: of the)? left atri",
        "aortic stenosis": _stenosis("aortic"),
        "mitral stenosis": _stenosis("mitral"),
        "mitral regurgitation": _regurgitation("mitral", "mr"),
        "aortic regurgitation": _regurgitation("aortic", "ar"),
        "tricuspid regurgitation": _regurgitation("tricuspid", "tr"),
        "pulmonary hypertension": r"pulmonary (?:arter\w+ )?hypertension|elevated pulmonary",
        "pericardial effusion": r"pericardial effusion",
        "thrombus or vegetation": r"thromb(?:us|i)\b|vegetation",
        "shunt": r"patent foramen ovale|pfo\b|septal defect|shunt",
    },
}
"""Each pattern matches from the start of a word."""
_PATTERNS = {
    modality: {name: re.compile(rf"\b(?<!non-)(?:{pattern})\w*") for name, pattern in named.items()}
    for modality, named in TERMS.items()
}
_SHORT_FORMS = re.compile(r"\b(?:(vs)\.|Mr\.?(?= [A-Z]))")
"""The full stop of "vs." ends no sentence, and "Mr." is no regurgitation."""
_PHYSIOLOGICAL = re.compile(r"\b(?:trace|trivial|physiologic(?:al)?)\b(?![ -]+(?:to[ -]+)?mild)")
"""In an echo report, so little is a normal finding."""
_HEADING = re.compile(r"[^:?]{0,30}[:?]| no [\w ]*$")
"""After a term that only names a form's field, as the first does in "Effusion: no pleural effusion"."""
_SO_MUCH = (
    r"(?:yes|present|positive|left|right|bilateral|tiny|small|mild|moderate|large|severe|stable|unchanged)"
)
_AFFIRMED = re.compile(rf"[^:?]{{0,30}}[:?] ?{_SO_MUCH}\b.*\b(?:no|not|without)\b")
_DESCRIBED = re.compile(rf"\b{_SO_MUCH} (?:\w+ )?$")


def _is_heading(text: str, first: re.Match[str], second: re.Match[str]) -> bool:
    """Not in "Effusion: small, no loculated effusion", nor in "left effusion no right effusion"."""
    between = text[first.end() : second.start()]
    if between.startswith(" no ") and _DESCRIBED.search(text, max(first.start() - 40, 0), first.start()):
        return False
    return bool(_HEADING.match(between)) and not _AFFIRMED.match(between)


def statements(report: str) -> Findings:
    return frozenset(filter(None, re.split(r"\.(?: |$)", text_of(report_tokens(report)))))


def terms(modality: str, report: str) -> Findings:
    """
    >>> sorted(terms("cxr", "No effusion or pneumothorax, but a nodule. The heart is mildly enlarged."))
    ['cardiomegaly', 'nodule or mass']
    """
    found = set()
    for sentence in sentences(_SHORT_FORMS.sub(r"\1", report)):
        text = _PHYSIOLOGICAL.sub("no", sentence) if modality == "echo" else sentence
        for name, pattern in _PATTERNS[modality].items():
            mentions = list(pattern.finditer(text))
            if len(mentions) > 1 and _is_heading(text, *mentions[:2]):
                del mentions[0]
            if not all(is_denied(text, each.start(), each.end()) for each in mentions):
                found.add(name)
    return frozenset(found or [NONE_LISTED])


def beyond_terms(modality: str, statement: str) -> str:
    """What a lower-case statement says besides its terms.

    >>> beyond_terms("echo", "eccentric mitral regurgitation, no shunt")
    'eccentric , no shunt'
    """
    for name in sorted(terms(modality, statement) - {NONE_LISTED}):
        statement = _PATTERNS[modality][name].sub("", statement)
    return statement


def finder(modality: str, coded: bool, reports: Sequence[str]) -> Callable[[str], Findings]:
    """Terms, unless under a fifth of the reports name one: in another language all would seem to agree."""
    if coded or modality not in TERMS:
        return statements
    named = sum(NONE_LISTED not in terms(modality, report) for report in reports)
    return partial(terms, modality) if 5 * named >= len(reports) else statements
