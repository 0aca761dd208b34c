"""The modes side by side on MMLU's medical subjects, from stored runs.

python -m bench.confidence.study questions ../shared/data/mmlu > mmlu.jsonl
python -m bench.confidence.study modes FAST_RUN FULL_RUN...
python -m bench.confidence.study voting FULL_RUN VOTERS_RUN
python -m bench.confidence.study guessing FAST_RUN FULL_RUN
"""

import json
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer

from bench.confidence.replay import Replay
from bench.confidence.tables import HEAD, changes, scorecard, show, values
from marc_engine.panel import Decision, Settings, Specialist, Verdict
from marc_engine.panel.specialist import informed
from marc_engine.questions import Question, read_questions
from marc_engine.reports.scorecard import Scorecard
from marc_engine.runs import Run, database

AUTO_COST = 0.25
"""The share of `full`'s cost that `auto` aims at. It leaves room under a third for the luck of a sample."""

Panels = Mapping[Question, Sequence[Specialist]]
app = typer.Typer(add_completion=False)


class ScoredMode(NamedTuple):
    card: Scorecard
    tokens: float
    verdicts: list[Verdict]


class Stored:
    """Each run's questions up to its first pending one, since the short ones finish early."""

    def __init__(self, *paths: Path) -> None:
        self.panels: dict[Question, Sequence[Specialist]] = {}
        for path in paths:
            with Run(path) as run:
                self.recipe, results = run.recipe, {each.question.id: each for each in run.results()}
            with closing(database.read(path)) as db:
                ids = [id for (id,) in db.execute("SELECT id FROM questions ORDER BY file, position")]
            for id in takewhile(results.__contains__, ids):
                verdict = results[id].verdict
                assert verdict, results[id].error
                self.panels[results[id].question] = verdict.specialists

    def replay(self, panels: Panels, size: int | None = None, **settings: Any) -> ScoredMode:
        """With `size`, only that many of the specialists. The study is of the pooled rule."""
        prompts = self.recipe["prompts"] | {"specialists": self.recipe["prompts"]["specialists"][:size]}
        checked = Settings(prompts=prompts, seed=self.recipe["seed"], **{"rule": "pooled"} | settings)
        replay = Replay(_tokenizer(self.recipe["model"]), checked)
        verdicts = [replay.ask(question, specialists) for question, specialists in panels.items()]
        decisions = [Decision(each.answer, each.confidence) for each in verdicts]
        return ScoredMode(_card(panels, decisions), replay.tokens, verdicts)

    def one_letter(self, panels: Panels) -> ScoredMode:
        """The first specialist's likeliest letter and its probability, with the options unrotated."""
        return self.replay(panels, size=1, mode="fast", rule="paper")


@app.command()
def questions(folder: Path) -> None:
    found = []
    for path in sorted(folder.glob("*.csv")):
        subject = path.stem.removesuffix("_test")
        for row, each in enumerate(read_questions(path), 1):
            assert isinstance(each, Question), each
            found.append(replace(each, id=f"{subject}-{row}", subject=subject))
    random.Random(0).shuffle(found)
    print(*(json.dumps(asdict(each)) for each in found), sep="\n")


@app.command()
def modes(fast_run: Path, full_runs: list[Path]) -> None:
    fast, full = Stored(fast_run), Stored(*full_runs)
    everything = {
        "One letter probability": fast.one_letter(fast.panels),
        "`fast`, plain mean": fast.replay(fast.panels, mode="fast", rule="paper"),
        "`fast`": fast.replay(fast.panels, mode="fast"),
    }
    _compare(everything, [("One letter probability", "`fast`"), ("`fast`, plain mean", "`fast`")])

    rotated = {question: fast.panels[question] for question in full.panels}
    rows = {
        "One letter probability": fast.one_letter(rotated),
        "`fast`": fast.replay(rotated, mode="fast"),
        "`vote`": full.replay(full.panels, mode="vote"),
        "`full`": full.replay(full.panels),
        "C3": full.replay(full.panels, mode="vote", rule="paper"),
        "C4": full.replay(full.panels, rule="paper"),
    }
    verdicts = zip(fast.panels, everything["`fast`"].verdicts, strict=True)
    others = np.array([each.confidence for question, each in verdicts if question not in full.panels])
    share = AUTO_COST - rows["`fast`"].tokens / rows["`full`"].tokens
    unsure = round(float(np.quantile(others, share)), 2)
    both = {each: list(map(informed, full.panels[each], rotated[each], strict=False)) for each in full.panels}
    rows["`auto`"] = auto = full.replay(both, mode="auto", unsure=unsure)
    reasoned = sum(each.mode == "full" for each in auto.verdicts)
    print(f"unsure {unsure}, chosen on {len(others)} other questions; auto reasons on {reasoned}\n")
    pairs = [
        ("C4", "`full`"),
        ("`vote`", "`full`"),
        ("One letter probability", "`full`"),
        ("`fast`", "`full`"),
    ]
    _compare(rows, [*pairs, ("`full`", "`auto`"), ("`fast`", "`auto`")])


@app.command()
def guessing(fast_run: Path, full_run: Path) -> None:
    """How sure a model sounds that knows nothing."""
    fast, full = Stored(fast_run), Stored(full_run)
    rows = {
        "One letter probability": fast.one_letter(fast.panels),
        "`fast`": fast.replay(fast.panels, mode="fast"),
        "`vote`": full.replay(full.panels, mode="vote"),
        "`full`": full.replay(full.panels),
        "C3": full.replay(full.panels, mode="vote", rule="paper"),
    }
    show(
        ["", "Questions", "Accuracy", "Mean confidence", "Highest"],
        (
            [
                name,
                card.n,
                *values(card, ["accuracy", "mean_confidence"]),
                f"{card.confidence.max():.3f}",
            ]
            for name, (card, _, _) in rows.items()
        ),
    )


@app.command()
def voting(full_run: Path, voters_run: Path) -> None:
    """The panel against a majority of samples at the same cost, with its share as the confidence."""
    full, voters = Stored(full_run), Stored(voters_run)
    panels = {question: each for question, each in full.panels.items() if question in voters.panels}
    samples = {question: voters.panels[question] for question in panels}
    rows = {"One letter probability": full.one_letter(panels), "`full`": full.replay(panels)}
    sizes = range(1, len(voters.recipe["prompts"]["specialists"]) + 1)
    tried = (voters.replay(samples, size, mode="vote") for size in sizes)
    plain = min(tried, key=lambda row: abs(row.tokens - rows["`full`"].tokens))
    size = len(plain.verdicts[0].specialists)
    winners = (Counter(one.answer for one in each.specialists).most_common(1)[0] for each in plain.verdicts)
    name = f"Plain vote of {size}"
    rows[name] = plain._replace(card=_card(panels, [Decision(one, count / size) for one, count in winners]))
    rows["C4"] = full.replay(panels, rule="paper")
    _compare(rows, [(name, "`full`"), ("C4", "`full`")])


def _card(panels: Panels, decisions: Sequence[Decision]) -> Scorecard:
    return scorecard(
        decisions, [each.is_right(one.answer) for each, one in zip(panels, decisions, strict=True)]
    )


def _compare(rows: Mapping[str, ScoredMode], pairs: Sequence[tuple[str, str]]) -> None:
    count = len(next(iter(rows.values())).verdicts)
    body = [[name, *values(row.card), f"{row.tokens:,.0f}"] for name, row in rows.items()]
    show([f"{count} questions", *HEAD, "Tokens"], body)
    body = [[f"{new} less {old}", *changes(rows[old].card, rows[new].card)] for old, new in pairs]
    show(["Paired", *HEAD], body)


@cache
def _tokenizer(model: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model)


if __name__ == "__main__":
    app()
