"""HetMedAgent's Algorithm 1: a case goes in, and a recommendation or an escalation comes out."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Self

from marc_engine.cases import ablations, prompts, reviewing
from marc_engine.cases.batching import Batched
from marc_engine.cases.calibration import Setup
from marc_engine.cases.case import Case
from marc_engine.cases.evidence import Embedder, EntailmentJudge, Weigher, load_embedder
from marc_engine.cases.examining import Examined, Examiners, SpecialistSource
from marc_engine.cases.history import History, history_of
from marc_engine.cases.memory import AgentStep, Assessment, Memory, as_stored
from marc_engine.cases.ordering import consult_all
from marc_engine.cases.outcome import CaseFinding, Outcome, Reason, Review, TaskDecision, Withdrawal
from marc_engine.cases.reasoning import Reasoned, Reasoner, candidates
from marc_engine.cases.routing import Routing
from marc_engine.cases.store import Store
from marc_engine.cases.visits import DIGEST, Filing, file_cases, file_under
from marc_engine.coroutines import run_blocking
from marc_engine.defaults import DEFAULT_EMBEDDER, DEFAULT_ENTAILMENT, DEFAULT_STEP_TOKENS, DEFAULT_STORE
from marc_engine.digests import digest
from marc_engine.errors import InputError
from marc_engine.llm import Generator
from marc_engine.llm.identity import identify


class Orchestrator:
    """Assesses cases, and keeps each with its reviews. Use it in a `with` block, which closes the store.

    Args:
        generator: The language model that reasons and decides: an `Engine` or a remote one.
        store: The case store's folder. It is made if it is new.
        embedder: The sentence encoder that measures conflict and coherence, or its name or folder.
        entailment: The model that finds contradictions between findings, or its name or folder.
        specialists: Those that read the examinations, or their checkpoints' folders: one for each modality.
            Any other modality goes to its ready reader.
        routing: When a case goes to a clinician. By default, always.
        step_tokens: The most tokens in each step of the reasoning. With 0, the model decides without it.
        ablate: Also reason over variants of the evidence, for `marc report`.
        device: Where the embedder and the specialists run.
    """

    def __init__(
        self,
        generator: Generator,
        *,
        store: str | PathLike[str] = DEFAULT_STORE,
        embedder: Embedder | str | PathLike[str] = DEFAULT_EMBEDDER,
        entailment: EntailmentJudge | str | PathLike[str] = DEFAULT_ENTAILMENT,
        specialists: Iterable[SpecialistSource] = (),
        routing: Routing | None = None,
        step_tokens: int = DEFAULT_STEP_TOKENS,
        ablate: bool = False,
        device: str = "auto",
    ) -> None:
        self.generator, self.routing = generator, routing or Routing()
        self._step_tokens, self._ablate = step_tokens, ablate
        self._examiners = Examiners(specialists, device)
        self.reads = self._examiners.reads
        """The modalities that have a specialist or a ready reader."""
        encoder = load_embedder(embedder, device)
        self._weigher = Weigher(encoder, entailment, self.routing.calibration)
        setup: Setup = {
            **(identify(generator) or {"model": type(generator).__qualname__}),
            "embedder": encoder.name,
            "entailment model": _name(entailment),
            "prompts": f"version {prompts.VERSION} with {step_tokens} tokens a step",
            **{f"{modality} specialist": name for modality, name in self._examiners.names.items()},
        }
        start, calibration = self.routing.start, self.routing.calibration
        if calibration:
            calibration.check(setup)
        self.store = Store(store)
        setup, settings = as_stored(self.store, setup), asdict(self.routing)
        for name in ("population", "curves"):  # As the stores made with an older calibration have it.
            if calibration and not getattr(calibration, name):
                del settings["calibration"][name]
        self._settings = digest([setup, settings, ablate], DIGEST)
        self.memory = Memory(
            self.store, setup, digest([setup, repr(start), repr(calibration)], DIGEST), start
        )
        self._save = Batched(self.memory.save_all)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def assess(self, case: Case) -> Outcome:
        """Assesses one case, and blocks until its outcome is stored."""
        return run_blocking(self.consult(case))

    def assess_all(
        self, cases: Iterable[Case], on_outcome: Callable[[Outcome], None] | None = None
    ) -> list[Outcome]:
        """Many cases at once. The outcomes are returned, and passed to `on_outcome`, in their order."""
        checked = list(map(_checked, cases))
        filings = file_cases(self.store, checked, Path())
        return run_blocking(
            consult_all(checked, filings, self._consult, self.generator.concurrency, on_outcome)
        )

    def review(
        self, outcome: Outcome, reviewer: str, decisions: dict[str, str] | None = None, note: str = ""
    ) -> Review:
        """Records `reviewer`'s review of `outcome`, with a `note`. `decisions` has changes, by task."""
        return reviewing.review(self.store, outcome.key or 0, reviewer, decisions, note)

    def withdraw(self, outcome: Outcome, reviewer: str, reason: str) -> Withdrawal:
        """Records that `reviewer` withdraws the outcome's case, for a `reason`. No model sees it again."""
        return reviewing.withdraw(self.store, outcome.key or 0, reviewer, reason)

    async def consult(self, case: Case, generator: Generator | None = None, folder: Path = Path()) -> Outcome:
        """The stored outcome if the case has one that still holds, and else a new one.

        `generator` is a client of the orchestrator's own model, and the case's files are found from `folder`.
        Only a failure of a model or of the store is raised: a fault of the case escalates it.
        """
        [filing] = await asyncio.to_thread(file_cases, self.store, [_checked(case)], folder)
        return await self._consult(case, filing, generator, folder)

    async def correct(
        self, key: int, case: Case, generator: Generator | None = None, folder: Path = Path()
    ) -> Outcome:
        """As `consult`, with `case` as the next version of the entry `key`, wherever that came from."""
        case, visit = await asyncio.to_thread(reviewing.correction, self.store, key, _checked(case))
        filing = await asyncio.to_thread(file_under, self.store, visit, case, folder)
        return await self._consult(case, filing, generator, folder)

    async def _consult(
        self, case: Case, filing: Filing, generator: Generator | None = None, folder: Path = Path()
    ) -> Outcome:
        inputs = digest([self._settings, dict(case.labels)], DIGEST)
        if stored := await asyncio.to_thread(self.memory.stored, case, filing, inputs):
            return stored
        reasoner = Reasoner(generator or self.generator, self._step_tokens)
        # Algorithm 1, lines 3-6: each specialist reads its examination.
        readings = await self._examiners.examine(case.examinations, folder, generator or self.generator)
        history = await asyncio.to_thread(history_of, self.store, case, filing.visit)
        outcome = await self._assess(case, readings, history, reasoner)
        exhibits = {position: each.exhibits for position, each in enumerate(readings)}
        steps = _steps(case, readings, reasoner)
        assessment = Assessment(case, outcome, filing, inputs, steps, exhibits, history.versions)
        return (await self._save([assessment]))[0]

    async def _assess(
        self, case: Case, readings: Sequence[Examined], history: History, reasoner: Reasoner
    ) -> Outcome:
        """The rest of Algorithm 1, by its line numbers. The clinician's lines, 15 and 16, are `review`."""
        found = [each.finding for each in readings if each.finding]
        doubted = [replace(each, weight=0.0) for each in found if each.doubts]
        # 7-8: the findings' conflicts and weights.
        findings = await self._weigher.weigh([each for each in found if not each.doubts])
        # 9-10: the preliminary decisions, from the findings and the patient's context.
        reasoned = await self._reason(case, history.earlier, findings, reasoner)
        # 11: their uncertainty.
        uncertainty = await self._weigher.uncertainty(findings, reasoned.chain.values())
        # 12-14: over the threshold a clinician decides, and so with any other reason for doubt.
        contradictions = await self._weigher.contradictions(findings)
        faults = _faults(readings, reasoned)
        outcome = Outcome(
            case.id,
            reasoned.decisions,
            tuple(sorted([*findings, *doubted], key=lambda each: each.examination)),
            reasoned.chain,
            uncertainty,
            cut=reasoned.cut,
            errors=tuple(each.text for each in (*faults, *contradictions) if each.code != "contradiction"),
            ablations=reasoned.ablations,
        )
        outcome = self.routing.applied(await asyncio.to_thread(self.memory.threshold), case, outcome)
        reasons = (
            *faults,
            *(Reason("unread", each.only_shown) for each in readings if each.only_shown),
            *([] if case.examinations else [Reason("unexamined", "The case has no examination")]),
            *history.strangers,
            *contradictions,
            *outcome.reasons,
        )
        return replace(outcome, reasons=reasons)

    async def _reason(
        self,
        case: Case,
        earlier: Sequence[prompts.Earlier],
        findings: Sequence[CaseFinding],
        reasoner: Reasoner,
    ) -> Reasoned:
        context = prompts.context(case, earlier)
        try:
            tasks = await reasoner.identify(case, context)
            reasoned = await reasoner.reason(prompts.evidence(context, findings), tasks)
            if not self._ablate:
                return reasoned
            found = await ablations.probabilities(
                case, earlier, findings, tasks, self._weigher.weigh, reasoner
            )
            return replace(reasoned, ablations=found)
        except InputError as error:
            return Reasoned({}, (), tuple(map(TaskDecision, candidates(case))), error=str(error))


def _checked(case: Case) -> Case:
    if not isinstance(case, Case):
        raise InputError(f"expected a Case, not {case!r:.200}")
    return case


def _faults(readings: Sequence[Examined], reasoned: Reasoned) -> list[Reason]:
    faults = [Reason("unread", each.error) for each in readings if each.error]
    if reasoned.error is not None:
        faults.append(Reason("undecided", f"The model could not take this case: {reasoned.error}"))
    return faults


def _steps(case: Case, readings: Sequence[Examined], reasoner: Reasoner) -> list[AgentStep]:
    read = [
        AgentStep(f"{each.modality.upper()} specialist", ", ".join(each.files) or each.text or "", result)
        for each, reading in zip(case.examinations, readings, strict=True)
        if (reading.finding.source != "given" if reading.finding else not each.finding)
        and (result := reading.finding.text if reading.finding else reading.error)
    ]
    return [*read, *(AgentStep("Language model", *exchange) for exchange in reasoner.exchanges)]


def _name(model: object) -> str:
    return fspath(model) if isinstance(model, str | PathLike) else type(model).__qualname__
