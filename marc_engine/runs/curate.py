"""A sweep that stops once it has enough candidates, and the question file drawn from them."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from marc_engine.errors import InputError
from marc_engine.files import write_whole
from marc_engine.llm.factory import Model
from marc_engine.panel import Settings
from marc_engine.panel.curation import PAPER_POOL, Mix, distinct_answers, subset
from marc_engine.panel.prompts_file import PromptsSource
from marc_engine.panel.verdict import Mode
from marc_engine.questions import Question, question_to_json
from marc_engine.runs.outputs import check_output
from marc_engine.runs.reader import Result
from marc_engine.runs.selection import Selection
from marc_engine.runs.sweeping import sweep


@dataclass(frozen=True)
class Curation:
    run: Path
    read: int
    """The questions that were looked at, unlabelled and failed ones too."""
    found: Mix
    wanted: Mix
    written: Mix | None
    """None if the sweep's time ran out first. Less than `wanted` if the files hold no more."""


def curate(
    out: str | PathLike[str],
    selection: Selection,
    model: Model,
    *,
    size: int = 250,
    seed: int = 0,
    pool: Mix = PAPER_POOL,
    run: str | PathLike[str] | None = None,
    prompts: PromptsSource = None,
    mode: Mode = "fast",
    **sweeping: Any,
) -> Curation:
    """Writes `size` questions to `out`. The answers are kept in `run`, from which a later call resumes.

    The sweep stops at `pool`, or at what the subset needs if that is more. `sweeping` goes to `sweep`.
    Kinds of question other than `choice` need the `mode` vote.
    """
    out, wanted = Path(out), Mix.of_subset(size)
    _check(out, selection)
    folder = out.with_suffix(".run") if run is None else Path(run)
    enough = Mix(max(pool.disagreeing, wanted.disagreeing), max(pool.agreeing, wanted.agreeing))
    candidates = _Candidates(selection, enough)
    settings = Settings(mode=mode, prompts=prompts, rotate=False)  # Only the specialty may differ.
    tally = sweep(folder, selection, model, settings, until=candidates.add, **sweeping)
    written = None
    if candidates.complete or not tally.pending:
        if not candidates.pool:
            raise InputError(
                f"none of the {candidates.read:,} questions has both a gold answer and a verdict"
            )
        chosen = subset(candidates.pool, wanted, seed)
        if not chosen:
            raise InputError(f"the specialists agree on all {len(candidates.pool):,} questions")
        lines = (json.dumps(question_to_json(each) | {"distinct_answers": count}) for each, count in chosen)
        write_whole(out, "".join(f"{line}\n" for line in lines).encode())
        agreeing = sum(count == 1 for _, count in chosen)
        written = Mix(len(chosen) - agreeing, agreeing)
    return Curation(folder, candidates.read, candidates.found, wanted, written)


class _Candidates:
    """The labelled questions that the panel has answered, up to the first that makes enough of both kinds."""

    def __init__(self, selection: Selection, enough: Mix) -> None:
        self.pool: list[tuple[Question, int]] = []
        self.read = self._agreeing = 0
        self._enough, self._limit = enough, selection.limit
        self._files = set(selection.names)
        self._subjects = {subject.casefold() for subject in selection.subjects}

    @property
    def found(self) -> Mix:
        return Mix(len(self.pool) - self._agreeing, self._agreeing)

    @property
    def complete(self) -> bool:
        found, enough = self.found, self._enough
        is_enough = found.disagreeing >= enough.disagreeing and found.agreeing >= enough.agreeing
        return is_enough or self.read == self._limit

    def add(self, result: Result) -> bool:
        """A run keeps what an earlier selection finished, so this passes over what is not selected now."""
        question = result.question
        on_subject = not self._subjects or (question.subject or "").casefold() in self._subjects
        if result.file in self._files and on_subject:
            self.read += 1
            if question.gold is not None and result.verdict and (count := distinct_answers(result.verdict)):
                self.pool.append((question, count))
                self._agreeing += count == 1
        return self.complete


def _check(out: Path, selection: Selection) -> None:
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise InputError(
            f"the subset is a JSON Lines file, so --out must name one, as in subset.jsonl: {out}"
        )
    if out.exists() and any(Path(file).exists() and out.samefile(file) for file in selection.files):
        raise InputError(f"{out} is one of the question files: choose another --out")
    check_output(out, ("question", "distinct_answers"), "subset")
    if selection.sample:
        raise InputError("curation reads the questions in order, and takes no sample")
