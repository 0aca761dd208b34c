"""Which columns of a question file play which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from string import ascii_lowercase
from typing import Any

from marc_engine.errors import InputError
from marc_engine.questions.images import image_columns
from marc_engine.tables.records import column_name

# For each role, its usual names, the likeliest first.
_NAMES = {
    "id": "id question_id qid realidx pubid uid uuid",
    "question": "question_text questiontext question questions_text lead_in leadin stem question_stem qtext "
    "sent1 prompt query "
    "pregunta pergunta frage domanda вопрос 问题 题目 题干 問題 질문",
    "context": "context contexts passage vignette clinical_vignette case_vignette case clinical_case "
    "case_text case_description patient_case scenario clinical_scenario history patient_history presentation "
    "stem question_stem patient_note clinical_note",
    "options": "options choices answer_choices answer_options option answers endings "
    "opciones alternativas optionen opzioni варианты 选项 選択肢",
    "answer": "answer answer_idx answer_index answer_letter answer_key answer_text cop correct_answer "
    "correct_answers correct_option correct_choice correct_index correct_letter right_answer final_decision "
    "correct_key correct_answer_id correct_answer_key correct_option_id correct_option_key correct_choice_id "
    "correct_ans ra respuesta respuesta_correcta resposta resposta_correta gabarito antwort richtige_antwort "
    "lösung réponse bonne_réponse risposta risposta_corretta ответ правильный_ответ 答案 正确答案 正解 정답",
    "subject": "subject subject_name category specialty topic meta_info",
    "image": "",
    "kind": "kind",
    "unit": "unit units answer_unit",
    "limits": "limits",
    "tolerance": "relative_tolerance rel_tol tolerance",
    "margin": "margin absolute_tolerance abs_tol",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
# Beside one of these, `answer` is a model's.
_GOLD = (
    *("accepted_answers", "gold", "gold_answer", "gold_answers", "gold_label", "gold_index"),
    *("ground_truth", "ground_truth_answer", "true_answer", "true_label"),
)
_LIMITS = (
    *((f"lower{end}", f"upper{end}") for end in ("_limit", "_bound", "")),
    *(("low", "high"), ("min", "max"), ("minimum", "maximum")),
)
# These can mean other things, so they give the answer only where no plainer name does.
_VAGUE_ANSWERS = ("correct", "label", "target", "key", "ans", "solution", "right", "truth", "answer_id")
# An answer in several columns: one for each right option, or one for each option that says if it is right.
_ANSWER_PART = re.compile(
    r"(?:answer|(?:is_)?correct(?:_answer|_option)?)_?(\d\d?)|(?:is_)?correct_([a-z])"
    r"|(?:option_|answer_|choice_)?([a-z]|\d\d?)_(?:is_)?correct"
)
_LIKE_AN_ANSWER = re.compile(r"(answer|correct|gold|right|true)_.*")

# Options in columns of their own: a prefix and a letter or a number. The value is (prefix, position).
_PREFIXES = ("op", "option", "opt", "choice", "ending", "answer", "opción", "opcion", "选项", "")
OPTION_COLUMNS = {
    f"{prefix}{joint}{label}": (prefix, position)
    for prefix in _PREFIXES
    for joint in (("", "_") if prefix else ("",))
    for position, label in [*enumerate(ascii_lowercase), *((number - 1, number) for number in range(28))]
    if f"{prefix}{joint}{label}" not in (*_PREFIXES, "answers", "options", "choices", "endings")
}


@dataclass(frozen=True)
class Layout:
    """The columns for each role. A role that the file lacks has none."""

    id: tuple[str, ...]
    question: tuple[str, ...]
    context: tuple[str, ...]
    options: tuple[str, ...]
    answer: tuple[str, ...]
    subject: tuple[str, ...]
    options_again: tuple[str, ...] = ()
    """A column of all the options beside those that hold one each. They must agree."""
    answer_parts: tuple[str, ...] = ()
    """Columns that give one answer together, as Moodle's `Answer 1` and `Answer 2` do."""
    image: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    """The other columns in which an image may stand."""
    others: tuple[str, ...] = ()
    """All the columns that have no role."""
    kind: tuple[str, ...] = ()
    unit: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    tolerance: tuple[str, ...] = ()
    """A share of the answer."""
    margin: tuple[str, ...] = ()
    """A distance from the answer."""
    tolerance_is_vague: bool = False
    """Whether only the bare name `tolerance` says what that column is. In Moodle it is a margin."""


def chosen_columns(columns: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """The user's choice of columns, checked and spelled as records spell them."""
    chosen = {}
    for typed, names in columns.items():
        role = "answer" if typed == "gold" else typed
        if role not in NAMES:
            raise InputError(f"{typed!r} is not a column's role; the roles are {', '.join(NAMES)}")
        chosen[role] = tuple(filter(None, map(column_name, names.split(","))))
    return chosen


def header_names(chosen: Mapping[str, tuple[str, ...]]) -> set[str]:
    """The names by which a header, or a row in JSON, is known."""
    usual = {
        *NAMES["question"],
        *NAMES["options"],
        *NAMES["answer"],
        *_GOLD,
        *_VAGUE_ANSWERS,
        *OPTION_COLUMNS,
    }
    return {name for name in usual if not name.isdigit()}.union(*chosen.values())


def find_layout(names: Sequence[str], chosen: Mapping[str, tuple[str, ...]]) -> Layout:
    free = set(names).difference(*chosen.values())
    found = {role: tuple(name for name in usual if name in free) for role, usual in NAMES.items()}
    roles = {role: columns[:1] for role, columns in found.items()}
    parts = _answer_parts(free, has_options="options" in chosen or bool(roles["options"]))
    free.difference_update(parts)
    if "options" not in chosen and (each := option_columns(sorted(free))):
        roles["options_again"] = tuple(name for name in roles["options"] if name not in ("answers", "option"))
        roles["options"] = each
    roles["limits"] = next((pair for pair in _LIMITS if free.issuperset(pair)), roles["limits"])
    roles |= chosen
    if "context" not in chosen:  # Every part of the case is read, a stem beside a lead-in too.
        roles["context"] = tuple(name for name in found["context"] if name not in roles["question"])
    if "answer" not in chosen:
        others = free.difference(*(roles[role] for role in NAMES if role != "answer"))
        if parts and others.isdisjoint(_GOLD):
            roles["answer_parts"] = parts
        roles["answer"] = () if "answer_parts" in roles else _answer_columns(others)
    if "image" not in chosen:
        roles["image"], roles["unused"] = image_columns(sorted(free.difference(*roles.values())))
    is_vague = "tolerance" not in chosen and roles["tolerance"] == ("tolerance",)
    roles["others"] = tuple(
        sorted(free.difference(*(roles[role] for role in roles if role != "unused"), [""]))
    )
    return Layout(**roles, tolerance_is_vague=is_vague)


def _answer_parts(free: set[str], *, has_options: bool) -> tuple[str, ...]:
    """
    >>> _answer_parts({"a", "b", "c", "answer_1", "answer_2"}, has_options=False)
    ('answer_1', 'answer_2')
    """
    places = {name: match[match.lastindex or 0] for name in free if (match := _ANSWER_PART.fullmatch(name))}
    rest = free - places.keys()
    if not has_options and not option_columns(sorted(rest)):  # Then `answer_1` is an option.
        places = {name: place for name, place in places.items() if name not in OPTION_COLUMNS}
    parts = sorted(places, key=lambda name: (len(places[name]), places[name]))
    plain = [name for name in NAMES["answer"] if name in rest]
    if parts and len(plain) == 1 and places[parts[0]] == "2":  # `Answer` and `Answer 2`.
        return (*plain, *parts)
    return tuple(parts) if len(parts) > 1 and not plain else ()


def _answer_columns(free: set[str]) -> tuple[str, ...]:
    """Every column that gives the answer is read, so that they check each other."""

    def present(*names: str) -> tuple[str, ...]:
        return tuple(name for name in names if name in free)

    plain = present(*NAMES["answer"])
    if answers := present(*_GOLD) or (plain and plain + present("label", "target")):
        return answers
    if answers := present(*_VAGUE_ANSWERS, "answers"):
        return answers[:1]
    for name in sorted(filter(_LIKE_AN_ANSWER.fullmatch, free)):
        raise InputError(f"does {name!r} hold the answers? Give --column answer={name}, or answer=- for none")
    return ()


def option_columns(names: Sequence[str]) -> tuple[str, ...]:
    """Those of `names` that hold one option each, in order. One that is missing keeps its place.

    >>> option_columns(["opd", "question", "opa", "opb"])
    ('opa', 'opb', '?', 'opd')
    """
    families: dict[str, dict[int, str]] = {}
    for name in names:
        if name in OPTION_COLUMNS:
            prefix, position = OPTION_COLUMNS[name]
            families.setdefault(prefix, {})[position] = name
    for prefix in _PREFIXES:
        family = families.get(prefix, {})
        if not prefix:  # A column `n` or `y` far from A, B, C, D is no option.
            family = {
                at: name for at, name in family.items() if at < 5 or at - 1 in family or at - 2 in family
            }
        if len(family) > 1:
            # A header may change its style along the way, as in A, B, C, D, Option E.
            others = {at: name for each in families.values() if len(each) == 1 for at, name in each.items()}
            others |= family
            first = -1 if -1 in family or prefix == "ending" else 0
            end = next(at for at in count(max(family)) if at not in others)
            return tuple(others.get(position, "?") for position in range(first, end))
    return ()


def mmlu_header(rows: list[list[Any]]) -> list[str] | None:
    """Names for MMLU's layout, which has no header: the question, its options, the answer's letter."""
    rows = [[str(cell).strip() for cell in row] for row in rows]
    rows = [row[: max(at for at, cell in enumerate(row, 1) if cell)] for row in rows]
    rows = [row for row in rows if len(row) >= 4]
    if not rows or any(column_name(cell) in NAMES["question"] for cell in rows[0]):
        return None
    width = len(rows[0])
    lettered = [row for row in rows if len(row) == width and re.fullmatch("[A-Za-z]", row[-1])]
    if rows[0] not in lettered or 2 * len(lettered) < len(rows) or width > 28:
        return None
    # In any width but MMLU's, only answers that reach to the last option show that each column is one.
    if width != 6 and ascii_lowercase[width - 3] != max(row[-1].lower() for row in lettered):
        return None
    # An id or a subject in front would turn the question into option A, and move every answer by one.
    lengths = [sum(len(row[at]) for row in lettered) for at in range(width)]
    asks = [sum(row[at].endswith(("?", ":", "\uff1f")) for row in lettered) for at in range(width)]
    if (asks[0], lengths[0]) < max(zip(asks, lengths, strict=True)):
        return None
    return ["question", *ascii_lowercase[: width - 2], "answer"]
