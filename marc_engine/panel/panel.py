"""The MARC pipeline for one question (Figure 1 of the paper)."""

from collections.abc import Callable, Sequence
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
    SupportsChat,
    check_images,
    require_logprobs,
    require_thinking,
)
from marc_engine.llm.identity import identify
from marc_engine.panel.rotation import orders
from marc_engine.panel.scoring import Scoring, beats_chance, conclude, verified
from marc_engine.panel.settings import Settings
from marc_engine.panel.specialist import Agent, informed
from marc_engine.panel.verdict import Mode, Specialist, Stage, Verdict
from marc_engine.questions import Question

Observer = Callable[[Stage], object]


class Panel:
    """Specialists who answer a multiple-choice question, verify their own reasoning, and vote.

    Args:
        generator: The language model: an `Engine` or a `Remote`.
        **settings: Those of `Settings`, such as `mode`, `prompts`, `calibrator` and `corpus`.
    """

    def __init__(self, generator: Generator, **settings: Any) -> None:
        if not isinstance(generator, SupportsChat):
            raise InputError(f"a panel takes an engine, as in Panel(Engine(name)), not {generator!r:.80}")
        self.generator = generator
        self.settings = checked = Settings(**settings)
        if checked.mode == "fast":
            require_logprobs(generator)
        if checked.thinking:
            require_thinking(generator)
        if checked.calibrator and (identity := identify(generator)):
            checked.calibrator.require_model(identity)
        if checked.corpus:
            checked.corpus.prepare()
        self._entailment = load_entailment(checked.entailment_model) if checked.entailment_model else None

    @property
    def concurrency(self) -> int:
        """How many questions in flight keep the generator busy."""
        return ceil(self.generator.concurrency / len(self.settings.prompts.specialists))

    def ask(
        self, question: Question | str, options: Sequence[str] | None = None, *, images: Sequence[bytes] = ()
    ) -> Verdict:
        """The verdict on one question. It blocks, where `consult` is awaited.

        Args:
            question: A `Question`, or its text.
            options: Beside a text, the texts of its 2 to 26 options.
            images: The bytes of image files, which a vision-language model is shown in every call.
        """
        return run_blocking(self.consult(question, options, images=images))

    async def consult(
        self,
        question: Question | str,
        options: Sequence[str] | None = None,
        on_stage: Observer = lambda stage: None,
        *,
        images: Sequence[bytes] = (),
    ) -> Verdict:
        """The verdict on one question. If one of its calls fails, the others are cancelled.

        Args:
            question: A `Question`, or its text.
            options: Beside a text, the texts of its 2 to 26 options.
            on_stage: Called on the event loop as each specialist finishes a stage.
            images: The bytes of image files, which a vision-language model is shown in every call.
        """
        if not isinstance(question, Question):
            question = Question.of(question, options)
        elif options is not None:
            raise InputError("a Question holds its options: give no others")
        if (images := check_images(images)) and self.settings.calibrator:
            raise InputError(
                "the calibrator was fitted on questions with no images, and does not hold for this one"
            )
        generator = _WithImages(self.generator, images) if images else self.generator
        settings, agents = self.settings, self._convene(generator, question)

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

        if settings.mode in ("fast", "auto"):  # Our shortcut: the letters alone may decide.
            impressions = await together(*map(first_impression, agents))
            if settings.unsure is None or is_sure(impressions, question, settings):
                return conclude(impressions, question, "fast", settings)
        specialists = await together(*map(evidence, agents))
        mode: Mode = "vote" if settings.mode == "vote" else "full"
        return conclude(specialists, question, mode, settings)  # Component 3: fusion.

    def _convene(self, generator: Generator, question: Question) -> list[Agent]:
        settings, roles = self.settings, self.settings.prompts.specialists
        shown = (
            orders(question.question, question.options, len(roles))
            if settings.rotate
            else [None] * len(roles)
        )
        return [
            Agent(generator, self._entailment, settings, role, question, order)
            for role, order in zip(roles, shown, strict=True)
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
