"""A report's tables as text, for the terminal and for the page."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from marc_engine.metrics import SCORES
from marc_engine.metrics.bootstrap import Difference, ScoreEstimate
from marc_engine.metrics.proportions import McNemar
from marc_engine.reports.report import Breakdown, Report, Summary
from marc_engine.reports.scorecard import Method, Scorecard, difference
from marc_engine.reports.section import STEPS, Section

TITLES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "ece": "ECE",
    "ece_equal_mass": "ECE, equal mass",
    "auroc": "AUROC",
    "brier": "Brier score",
    "brier_skill": "Brier skill",
    "mean_confidence": "Mean confidence",
    "aurc": "AURC",
    "ece_relative": "ECE, relative",
}
CONFIG_TITLES = {"c1": "C1 single", "c2": "C2 single, verified", "c3": "C3 panel", "c4": "C4 panel, verified"}
HEADLINE = ("accuracy", "ece", "auroc")
UNDEFINED = "n/a"
F1_NOTE = "Where several options are right, accuracy is exact match, and F1 is over those questions' options."
SMALL_SAMPLE = 30
GLOSSARY = (
    "ECE: the mean gap between confidence and accuracy over the bins. 0 is best.",
    "AUROC: the chance that a right answer has more confidence than a wrong one. 0.5 is guessing, 1 is best.",
    "Brier skill: the share of squared error saved against always stating the accuracy. Below 0 is a loss.",
    "AURC: the mean error rate of the most confident answers, over every share kept. 0 is best.",
)


class Cell(NamedTuple):
    text: str
    interval: str = ""
    best: bool = False
    remark: str = ""
    """A few words below the interval."""
    why: str | None = None
    """A sentence for the table's note."""


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    labels: int = 1
    """How many of the first columns hold names."""

    @property
    def notes(self) -> str:
        """Its note, and once each, what its cells have to explain."""
        whys = dict.fromkeys(cell.why for row in self.rows for cell in row)
        return " ".join(filter(None, [self.note, *whys]))


def best(score: str, values: Iterable[float | None]) -> float | None:
    """The best value of one of the `HEADLINE` scores; None where all are equal."""
    defined = {value for value in values if value is not None}
    return (min if score == "ece" else max)(defined) if len(defined) > 1 else None


def with_f1(names: Sequence[str], held: Iterable[Container[str]]) -> list[str]:
    """F1 follows accuracy, if any of the sets of scores that are `held` has it."""
    return [names[0], *["f1"] * any("f1" in each for each in held), *names[1:]]


def judged_mark(section: Section) -> str:
    return "model-judged" if section.judged else ""


def ranges_note(method: Method, exact: str) -> str:
    return (
        f"Ranges are 95% intervals: Wilson's for {exact}, and otherwise a bootstrap's "
        f"({method.draws:,} draws, seed {method.seed})."
    )


def method_note(method: Method) -> str:
    return (
        f"{ranges_note(method, 'accuracy')} A paired Δ in accuracy shows the answers gained and lost, and "
        f"McNemar's exact test with its range. ECE has {method.bins} bins. "
        "A failed or unanswered question is a wrong one. This is decision support, not a medical device."
    )


def verdict(summary: Summary) -> Table:
    card, same = summary.whole.verdict, summary.whole.verdict_is
    baselines = {name: number(name, value) for name, value in card.constant.items()}
    baselines["accuracy"] = f"chance {number('accuracy', card.chance)}"
    baselines["f1"] = f"every option {number('f1', card.f1_of_every_option)}"
    rows = []
    for name in with_f1(SCORES, [card.scores]):
        cell = score_cell(name, card.scores[name])
        title = Cell(TITLES[name], judged_mark(summary.whole) if name == "accuracy" else "")
        baseline = Cell(baselines[name], _majority(card) if name == "accuracy" else "")
        rows.append([title, Cell(cell.text), cell._replace(text=cell.interval, interval=""), baseline])
    note = "From ECE down, the baseline is one constant confidence for every answer, equal to the accuracy."
    if summary.source.chance_assumed:
        note += " Chance is a guess among the gold labels seen; --options gives the true number."
    if 0 < card.n < SMALL_SAMPLE:
        note += " With so few questions, a bootstrap's range is too narrow."
    heading = f"The verdict ({same.upper()})" if same else "The verdict"
    return Table(heading, ["", "Value", "95% interval", "Baseline"], rows, note)


def configurations(section: Section) -> Table:
    cards = section.configs
    rows = [
        [Cell(TITLES[name]), *(_scored(name, card, cards.values()) for card in cards.values())]
        for name in with_f1(SCORES, (card.scores for card in cards.values()))
        if cards
    ]
    head = ["", *(CONFIG_TITLES.get(config, config) for config in cards)]
    return Table("Configurations", head, rows, _shared_note(section) if cards else "")


def main_results(report: Report) -> Table:
    """The paper's Table 1, and the verdict."""
    rows = [row for section in report.datasets for row in _main_rows(section)]
    head = ["Dataset", "Configuration", "Accuracy", "Δ", "ECE", "Δ", "AUROC", "Δ", TITLES["mean_confidence"]]
    note = (
        "Each Δ is against C1, and paired. The best on a dataset's shared questions is bold. "
        "A constant confidence can score ECE 0."
    )
    return Table("Table 1. Main results", head, rows, note, labels=2)


def _main_rows(section: Section) -> Iterator[list[Cell]]:
    cards = {
        Cell(CONFIG_TITLES.get(config, config), "Verdict" if config == section.verdict_is else ""): card
        for config, card in section.configs.items()
    }
    if section.shared_verdict:
        cards[Cell("Verdict")] = section.shared_verdict
    shared, c1 = list(cards.values()), section.configs.get("c1")
    if section.verdict.n > (shared[0].n if shared else 0):
        cards[Cell("Verdict", f"on all {section.verdict.n:,}" if shared else "")] = section.verdict
    for position, (label, card) in enumerate(cards.items()):
        baselines = f"n = {card.n:,}, chance {number('accuracy', card.chance)}"
        baselines = ", ".join(filter(None, [baselines, judged_mark(section)]))
        row = [Cell("") if position else Cell(section.name, baselines, remark=_majority(card)), label]
        rivals = shared if position < len(shared) else []
        step = difference(c1, card) if c1 and rivals and card is not c1 else None
        for score, change in zip(HEADLINE, ("accuracy", "ece_relative", "auroc"), strict=True):
            row += [_scored(score, card, rivals), score_cell(change, step[change]) if step else Cell("")]
        yield [*row, score_cell("mean_confidence", card.scores["mean_confidence"])]


def ablation(section: Section, title: str = "What each part adds") -> Table:
    """The paper's Table 2."""
    names = with_f1(("accuracy", "ece", "ece_relative", "auroc"), section.ablation.values())
    rows = [
        [Cell(f"{old.upper()}→{new.upper()}", STEPS[old, new]), *_cells(names, step)]
        for (old, new), step in section.ablation.items()
    ]
    note = "Paired differences. One whose interval holds 0 is inconclusive."
    return Table(title, ["", *(f"Δ {TITLES[name]}" for name in names)], rows, note)


def breakdown(kind: str, parts: Breakdown, names: Sequence[str], config: str | None = None) -> Table:
    """One row for each file, subject or kind: its verdicts, or one configuration."""
    cards = {
        Cell(each.name, judged_mark(each)): each.configs.get(config) if config else each.verdict
        for each in parts.sections
    }
    names = with_f1(names, (card.scores for card in cards.values() if card))
    rows = [
        [
            name,
            Cell(f"{card.n:,}"),
            Cell(number("accuracy", card.chance)),
            Cell(number("accuracy", card.majority and card.majority.accuracy)),
            *_cells(names, card.scores),
        ]
        for name, card in cards.items()
        if card
    ]
    title = f"{CONFIG_TITLES.get(config, config)}, by {kind}" if config else f"By {kind}"
    note = f"{parts.unlisted:,} smaller {kind}s are not listed." if parts.unlisted else ""
    return Table(title, ["", "n", "Chance", "Majority", *(TITLES[name] for name in names)], rows, note)


def comparisons(report: Report, names: Sequence[str]) -> Table:
    rows, first = [], report.summaries[0].whole
    names = with_f1(names, (each.comparison.changes for each in report.summaries if each.comparison))
    for summary in report.summaries:
        if comparison := summary.comparison:
            pairing = f"paired on {comparison.shared:,}" if comparison.shared else "unpaired"
            mark = judged_mark(first) or judged_mark(summary.whole)
            why = "Each one's model-judged grades are its own judge's, so a Δ may reflect the judges too."
            name = Cell(summary.whole.name, pairing, remark=mark, why=why if mark else None)
            rows.append([name, *_cells(names, comparison.changes)])
    note = (
        "A difference whose interval holds 0 is inconclusive. An unpaired one has no question in common "
        "with the first, so it reflects the questions too."
    )
    head = ["", *(f"Δ {TITLES[name]}" for name in names)]
    return Table(f"Against {first.name}", head, rows, note)


def _shared_note(section: Section) -> str:
    card = next(iter(section.configs.values()))
    chance = number("accuracy", card.chance)
    note = f"On the {card.n:,} questions that they share: chance {chance}, {_majority(card)}."
    gaps = [f"{config.upper()} for {count:,}" for config, count in section.missing.items() if count]
    return f"{note} Missing: {', '.join(gaps)}." if gaps else note


def _majority(card: Scorecard) -> str:
    return f"always {card.majority.answer:.20} {card.majority.accuracy:.1%}" if card.majority else ""


def _cells(names: Sequence[str], scores: Mapping[str, ScoreEstimate | Difference]) -> list[Cell]:
    return [score_cell(name, scores[name]) if name in scores else Cell("") for name in names]


def _scored(name: str, card: Scorecard, rivals: Iterable[Scorecard]) -> Cell:
    estimate = card.scores[name]
    winner = best(name, (each.scores[name].value for each in rivals))
    wins = name in HEADLINE and estimate.value is not None and estimate.value == winner
    return score_cell(name, estimate)._replace(best=wins)


def score_cell(name: str, estimate: ScoreEstimate | Difference) -> Cell:
    signed = isinstance(estimate, Difference)
    ends = (number(name, end, signed).rstrip("% p") for end in estimate.interval or ())
    remark, why = "", estimate.why
    if isinstance(estimate, McNemar):
        remark = f"+{estimate.gained:,} -{estimate.lost:,}, p {p_value(estimate.p)}"
    elif estimate.undefined_draws:
        remark = f"{estimate.undefined_draws:,} draw{'s' * (estimate.undefined_draws > 1)} n/a"
        why = "A range leaves out the draws in which its score is n/a, as AUROC is with one outcome."
    why = why or (F1_NOTE if name == "f1" else None)
    return Cell(number(name, estimate.value, signed), " to ".join(ends), remark=remark, why=why)


def printable(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name)


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number("p", p)


def number(name: str, value: float | None, signed: bool = False) -> str:
    if value is None:
        return UNDEFINED
    sign = "+" if signed else ""
    if name in ("accuracy", "f1") and signed:
        return f"{100 * value:+z.1f} pp"
    return f"{value:{sign}z.1%}" if name in ("accuracy", "f1", "ece_relative") else f"{value:{sign}z.3f}"
