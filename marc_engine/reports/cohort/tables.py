"""A cohort's evaluation as tables, for the terminal and for the page."""

from collections.abc import Mapping
from os import PathLike

from marc_engine.reports.cohort.evaluation import Evaluation, TaskReport, Variant
from marc_engine.reports.cohort.routing import Split
from marc_engine.reports.cohort.scores import SCORES, TESTED
from marc_engine.reports.tables import Cell, Table, number, p_value, ranges_note, score_cell

TITLES = {name: name.capitalize() for name in SCORES} | {"auroc": "AUROC", "npv": "NPV"}


def facts(evaluation: Evaluation) -> str:
    setup = ", ".join(
        f"{name} {value}" for name, value in evaluation.setup.items() if value and name != "revision"
    )
    text = f"{evaluation.n:,} labelled cases, with {setup}."
    if evaluation.unlabelled or evaluation.left_out:
        text += (
            f" Left out: {evaluation.unlabelled:,} with no label, and {evaluation.left_out:,} earlier "
            "or withdrawn assessments, or ones with other models."
        )
    return text


def note(evaluation: Evaluation) -> str:
    ablated = any(each.by_modality for each in evaluation.tasks.values())
    return (
        f"{ranges_note(evaluation.method, 'a proportion')} "
        "No p-value is corrected for the number of tests. "
        + ("" if ablated else "`marc case --ablate` adds the baseline and the ablations of the evidence. ")
        + "This is decision support, not a medical device."
    )


def tables(evaluation: Evaluation) -> list[Table]:
    reasons = ", ".join(f"{code} {count:,}" for code, count in evaluation.reasons.items()) or "none"
    found = [
        _scores(evaluation.tasks),
        _splits("Escalation", evaluation.escalation, f"Cases by reason: {reasons}. " + _AIR),
        _splits(
            "Routing by uncertainty alone",
            evaluation.by_uncertainty,
            f"Forced escalations play no part. The threshold starts at {_cell(evaluation.threshold).text}, "
            f"{evaluation.threshold_source}. That wrong decisions have the higher uncertainty: "
            f"p {p_value(evaluation.uncertainty_p)} (Mann-Whitney).",
        ),
        _splits("The parts of the uncertainty", evaluation.by_parts, "Each aims at the same share of cases."),
        _splits(
            "Routing by the decision alone",
            evaluation.by_decision,
            "Each aims at the share of cases that the fixed threshold on the uncertainty escalates.",
        ),
    ]
    for task, each in evaluation.tasks.items():
        found.append(_variants(f"{task}, by modality", each.by_modality))
        found.append(_variants(f"{task}, by weight annotation", each.by_annotation))
        found.append(_subgroups(task, each))
    return found


def write_page(evaluation: Evaluation, name: str, path: str | PathLike[str]) -> None:
    from marc_engine.reports.page import write_html

    values = {"facts": facts(evaluation), "shown": tables(evaluation), "note": note(evaluation)}
    write_html(path, "cohort.html", title=f"Cohort report: {name}", **values)


_AIR = (
    "AIR is the F1 of the cases kept over that of the escalated ones; p is Mann-Whitney's, one-sided. "
    "F1 is n/a with no positive label or decision on its side, and AIR then too, or if it would divide by 0."
)


def _scores(tasks: Mapping[str, TaskReport]) -> Table:
    cards = [each.card for each in tasks.values()]
    rows = [
        [Cell("Cases"), *(Cell(f"{card.n:,}") for card in cards)],
        [Cell("Positive"), *(Cell(f"{card.positives / card.n:.1%}") for card in cards)],
        [Cell("Undecided"), *(Cell(f"{card.undecided:,}") for card in cards)],
        *(
            [Cell(TITLES[name]), *(score_cell("auroc", card.scores[name]) for card in cards)]
            for name in SCORES
        ),
    ]
    return Table(
        "The model's decisions", ["", *tasks], rows, "Before any review. An undecided case is a wrong one."
    )


def _splits(title: str, splits: Mapping[str, Split], note: str) -> Table:
    rows = []
    for name, split in splits.items():
        heading = [
            Cell(name, "" if split.threshold is None else f"θ {split.threshold:.4f}"),
            Cell(f"{split.escalated:,}", f"{split.share:.1%}"),
            Cell(p_value(split.p)),
        ]
        for task, ratio in split.tasks.items():
            rows.append([heading[0], Cell(task), heading[1], *map(_cell, vars(ratio).values()), heading[2]])
            heading = [Cell("")] * 3
    return Table(title, ["", "Task", "Escalated", "F1 kept", "F1 esc.", "AIR", "p"], rows, note, labels=2)


def _variants(title: str, variants: Mapping[str, Variant]) -> Table:
    rows = []
    for name, variant in variants.items():
        row = [Cell(name, f"n = {variant.n:,}")]
        for score in TESTED:
            change = variant.changes.get(score)
            row.append(_cell(variant.scores[score]))
            row += [score_cell(score, change), Cell(p_value(change.p))] if change else [Cell("")] * 2
        rows.append(row)
    head = ["", *(name for score in TESTED for name in (TITLES[score], "Δ", "p"))]
    return Table(
        title,
        head,
        rows,
        "Each Δ is against the first row, by a paired bootstrap; F1's p is by an exact permutation test.",
    )


def _subgroups(task: str, report: TaskReport) -> Table:
    rows = [
        [
            Cell(name),
            Cell(f"{each.n:,}"),
            *map(_cell, (each.auroc, each.f1, each.accuracy)),
            Cell(p_value(each.p)),
        ]
        for name, each in report.subgroups.items()
    ]
    note = (
        "p is Fisher's exact test of a group's accuracy against that of the other groups of its kind. "
        "AUROC is n/a in a group of one class, and F1 in one with no positive label or decision."
    )
    return Table(f"{task}, by sex and age", ["", "n", "AUROC", "F1", "Accuracy", "p"], rows, note)


def _cell(value: float | None) -> Cell:
    """Every score of a cohort is a plain fraction, as AUROC is."""
    return Cell(number("auroc", value))
