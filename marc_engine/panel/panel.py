"""The MARC pipeline for one question (Figure 1 of the paper)."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from marc_engine.coroutines import run_blocking, together
from marc_engine.errors import InputError
from marc_engine.llm.entailment import load_entailment
from marc_engine.llm.generator import (
    Completion,
    Generator,
    Message,
    check_images,
    require_logprobs,
    require_thinking,
)
from marc_engine.llm.identity import identify, joint_identity
from marc_engine.panel.agreement import grouped
from marc_engine.panel.many import Verdicts, ask_all
from marc_engine.panel.members import Generators, assign, named
from marc_engine.panel.rotation import orders
from marc_engine.panel.scoring import Scoring, beats_chance, conclude, verified
from marc_engine.panel.settings import Settings
from marc_engine.panel.shots import require_unseen
from marc_engine.panel.specialist import Agent, informed
from marc_engine.panel.verdict import Mode, Specialist, Stage, Verdict
from marc_engine.questions import Question

Observer = Callable[[Stage], object]


class Panel:
    """Specialists who answer a question, verify their own reasoning, and vote.

    Args:
        generator: The language model: an `Engine` or a `Remote`. Or several, as a list or by name: each then
            plays every specialist, unless the prompts name a specialist's `model`.
        **settings: Those of `Settings`, such as `mode`, `prompts`, `calibrator` and `corpus`.
    """

    def __init__(self, generator: Generators, **settings: Any) -> None:
        self.members = named(generator)
        self.settings = checked = Settings(**settings)
        self.assignments = assign(checked.prompts.specialists, self.members)
        self.require(checked)
        if checked.calibrator:
            identities = [identify(each) for each in self.members.values()]
            checked.calibrator.require_count(len(identities))
            if all(identities):
                checked.calibrator.require_model(joint_identity(list(filter(None, identities))))
        if checked.corpus:
            checked.corpus.prepare()
        self._entailment = load_entailment(checked.entailment_model) if checked.entailment_model else None

    def require(self, settings: Settings) -> None:
        """Refuses `settings` that one of the models cannot follow."""
        for each in self.members.values():
            if settings.mode == "fast":
                require_logprobs(each)
            if settings.thinking:
                require_thinking(each)

    @property
    def generator(self) -> Generator:
        """The first of `members`."""
        return next(iter(self.members.values()))

    @property
    def concurrency(self) -> int:
        """How many questions in flight keep every generator busy."""
        calls = Counter(member for member, _ in self.assignments)
        return max(ceil(each.concurrency / calls[name]) for name, each in self.members.items())

    def ask(self, question: Question | str, options: Sequence[str] | None = None, **more: Any) -> Verdict:
        """The verdict on one question. It blocks, where `consult` is awaited.

        Args:
            question: A `Question`, or its text.
            options: Beside a text, the texts of its 2 to 26 options, if it has any.
            **more: `kind`, `unit`, `tolerance` and `images`, as for `consult`.
        """
        return run_blocking(self.consult(question, options, **more))

    def ask_all(
        self,
        rows: Iterable[Any],
        *,
        columns: Mapping[str, str] | None = None,
        label_base: int | None = None,
        kind: str | None = None,
        tolerance: float | None = None,
        progress: bool = True,
    ) -> Verdicts:
        """A list of the rows' verdicts, in order. As many are asked at once as keep the models busy.

        A row that fails has None, and the list's `errors` holds the cause by its place. So have the rows that
        are left when a model fails. Only if no row has a verdict is the error raised.

        Args:
            rows: A DataFrame, a `datasets.Dataset` or dicts, read as a question file is. Or `Question`s.
            columns: The rows' column for a role, as in `read_questions`.
            label_base: The number, 0 or 1, by which the rows' answers call the first option.
            kind: That of every row, where the rows do not show it: `choice`, `several`, `number` or `text`.
            tolerance: That of every number, as 0.05 is for 5%.
            progress: Whether to show a bar.
        """
        reading = {"columns": columns, "label_base": label_base, "kind": kind, "tolerance": tolerance}
        return ask_all(self.consult, self.concurrency, rows, progress, **reading)

    async def consult(
        self,
        question: Question | str,
        options: Sequence[str] | None = None,
        on_stage: Observer = lambda stage: None,
        *,
        kind: str | None = None,
        unit: str | None = None,
        tolerance: float | None = None,
        images: Sequence[bytes] = (),
    ) -> Verdict:
        """The verdict on one question. If one of its calls fails, the others are cancelled.

        Args:
            question: A `Question`, or its text.
            options: Beside a text, the texts of its 2 to 26 options, if it has any.
            on_stage: Called on the event loop as each specialist finishes a stage.
            kind: Beside a text: `choice`, `several`, `number` or `text`. By default, as in `Question.of`.
            unit: Beside a text, the unit in which a number is wanted.
            tolerance: Beside a text, the relative difference within which two numbers agree.
            images: The bytes of image files, which a vision-language model is shown in every call.
        """
        if not isinstance(question, Question):
            question = Question.of(question, options, kind=kind, unit=unit, tolerance=tolerance)
        elif any(each is not None for each in (options, kind, unit, tolerance)):
            raise InputError(
                "a Question holds its options, its kind, its unit and its tolerance: give no others"
            )
        if images := check_images(images):
            question = replace(question, images=question.images + images)
        self.settings.require_kind(question.kind)
        require_unseen(question, self.settings.examples)
        settings, agents = self.settings, self._convene(question)

        async def opinion(agent: Agent) -> Specialist:
            specialist = await agent.diagnose()  # Component 1: an answer, with its reasoning.
            on_stage(Stage("diagnosis", specialist))
            if settings.mode != "vote":  # Component 2: two-phase verification, which gives the S-score.
                specialist = verified(await agent.ground(await agent.verify(specialist)), settings.formula)
                on_stage(Stage("checks", specialist))
            return specialist

        async def evidence(agent: Agent) -> Specialist:
            return informed(*await together(opinion(agent), agent.read_letters()))

        async def first_impression(agent: Agent) -> Specialist:
            impression = await agent.read_letters()
            on_stage(Stage("letters", impression))
            return impression

        if question.kind != "choice":
            specialists = await grouped(await together(*map(opinion, agents)), question, self.generator)
        else:
            if settings.mode in ("fast", "auto"):  # Our shortcut: the letters alone may decide.
                impressions = await together(*map(first_impression, agents))
                if settings.unsure is None or is_sure(impressions, question, settings):
                    return conclude(impressions, question, "fast", settings)
            specialists = await together(*map(evidence, agents))
        mode: Mode = "vote" if settings.mode == "vote" else "full"
        return conclude(specialists, question, mode, settings)  # Component 3: fusion.

    def _convene(self, question: Question) -> list[Agent]:
        settings, roles, images = self.settings, self.settings.prompts.specialists, question.images
        shown = (
            orders(question.question, question.options, len(roles))
            if settings.rotate and question.kind == "choice"
            else [None] * len(roles)
        )
        members = {name: _WithImages(each, images) if images else each for name, each in self.members.items()}
        return [
            Agent(
                members[name],
                self._entailment,
                settings,
                roles[place],
                question,
                shown[place],
                name if len(members) > 1 else None,
            )
            for name, place in self.assignments
        ]


class _WithImages:
    """A generator that puts the images at the start of each call's user message, where calls share them."""

    def __init__(self, generator: Generator, images: tuple[bytes, ...]) -> None:
        self._generator, self._images, self.concurrency = generator, images, generator.concurrency

    async def chat(self, messages: Sequence[Message], *arguments: Any, **keywords: Any) -> Completion:
        *earlier, last = messages
        return await self._generator.chat(
            [*earlier, replace(last, images=self._images)], *arguments, **keywords
        )


def is_sure(impressions: Sequence[Specialist], question: Question, settings: Settings) -> bool:
    """By the uncalibrated confidence, so that a calibrator does not change what evidence is gathered."""
    rule = "pooled" if settings.rule == "paper" else settings.rule
    verdict = conclude(impressions, question, "fast", Scoring(threshold=settings.unsure, rule=rule))
    if verdict.confidence is None or not beats_chance(verdict.confidence, question):
        return False
    return not verdict.deferred if rule == "majority" else "threshold" not in verdict.reasons
