"""The MARC pipeline for one question (Figure 1 of the paper)."""

from collections.abc import Sequence
from math import ceil

from marc_engine.errors import InputError
from marc_engine.llm.generator import Generator
from marc_engine.panel.options import check_question
from marc_engine.panel.prompts_file import PromptsSource
from marc_engine.panel.scoring import DEFAULT_FORMULA, DEFAULT_THRESHOLD, judge
from marc_engine.panel.settings import Settings
from marc_engine.panel.specialist import Consultation
from marc_engine.panel.tasks import run_blocking, together
from marc_engine.panel.verdict import Verdict


class Panel:
    """Specialists who answer a multiple-choice question, verify their own reasoning, and vote.

    `prompts` is `role-last` (the default), `role-first` or the path of a TOML file. `formula` names the
    S-score: `multiplicative`, `weighted` or `pure`. A confidence under `threshold` defers the question.
    """

    def __init__(
        self,
        generator: Generator,
        *,
        mode: str = "full",
        prompts: PromptsSource = None,
        seed: int = 0,
        formula: str = DEFAULT_FORMULA,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        if not hasattr(generator, "chat"):
            raise InputError(f"a panel takes an engine, as in Panel(Engine(name)), not {generator!r:.80}")
        self.generator = generator
        self.settings = Settings(mode=mode, prompts=prompts, seed=seed, formula=formula, threshold=threshold)

    @property
    def concurrency(self) -> int:
        """How many questions in flight keep the generator busy."""
        return ceil(self.generator.concurrency / len(self.settings.prompts.specialists))

    def ask(self, question: str, options: Sequence[str]) -> Verdict:
        """`consult`, blocking until the verdict is in."""
        return run_blocking(self.consult(question, options))

    async def consult(self, question: str, options: Sequence[str]) -> Verdict:
        """The verdict on one question. If one of its calls fails, the others are cancelled."""
        options = check_question(question, options)
        settings = self.settings
        specialists = await together(
            *(
                Consultation(self.generator, settings, role, question, options).evidence()
                for role in settings.prompts.specialists
            )
        )
        return judge(specialists, options, settings.mode, settings.scoring)
