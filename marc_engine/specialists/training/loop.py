"""The paper's training (appendix F): Adam with warm-up, smoothed labels, and early stopping on accuracy."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from marc_engine.errors import ModelError
from marc_engine.specialists.checkpoint import Card
from marc_engine.specialists.eager import Eager
from marc_engine.specialists.shapes import TrainingConfig
from marc_engine.specialists.training.examples import ROUND_REAL, ROUND_SIMULATED, Example, Simulator, batches
from marc_engine.specialists.training.state import Epoch, State
from marc_engine.specialists.vocabulary import BLANK

AVERAGED_STEPS = 100
PROGRESS_SECONDS = 30
FINE_TUNING = 1e-4
"""The highest learning rate for pretrained weights."""


def learning_rate(step: int, peak: float, warmup: int) -> float:
    """Up in a line, then down with the square root, from step 1."""
    return peak * min(step / warmup, math.sqrt(warmup / step))


def best_epoch(history: Sequence[Epoch]) -> int:
    """By validation accuracy, then loss. Of the rounds of pre-training, only the last can be chosen."""
    first = max(sum(epoch.pretraining for epoch in history) - 1, 0)
    return max(
        range(first, len(history)),
        key=lambda i: (history[i].validation_accuracy, -history[i].validation_loss),
    )


@dataclass(frozen=True)
class TrainingLoop:
    card: Card
    config: TrainingConfig
    seed: int
    train: Sequence[Example]
    validation: Sequence[Example]
    device: torch.device
    bfloat16: bool
    say: Callable[[str], None]

    @property
    def warmup(self) -> int:
        """The paper's 4,000 steps, or a tenth of all the steps where that is less."""
        config, real = self.config, len(self.train)
        examples = config.epochs * real + config.pretraining * (ROUND_SIMULATED + min(real, ROUND_REAL))
        return min(config.warmup, math.ceil(examples / config.batch / 10))

    def run(self, state: State, after_epoch: Callable[[], None]) -> None:
        """An epoch's random draws depend on its number alone, so resuming changes nothing."""
        config, history, simulator = self.config, state.history, Simulator(self.config.pretraining)
        while (index := len(history)) < config.pretraining + config.epochs:
            if history and index - 1 - best_epoch(history) >= config.patience:
                self.say(f"stopping early: no gain in {config.patience} epochs")
                return
            rng, pretraining = np.random.default_rng([self.seed, index]), index < config.pretraining
            torch.manual_seed(rng.integers(2**63))
            name = f"epoch {index + 1 - config.pretraining}/{config.epochs}"
            name = f"pre-training {index + 1}/{config.pretraining}" if pretraining else name
            losses = self._learn(
                state, simulator.round(self.train, rng) if pretraining else self.train, rng, name
            )
            steps = len(losses) + (history[-1].steps if history else 0)
            epoch = Epoch(pretraining, steps, fmean(losses), *self._validate(state))
            if not math.isfinite(epoch.loss + epoch.validation_loss):
                raise ModelError(f"training diverged in {name}: the loss is not a number")
            history.append(epoch)
            if best_epoch(history) == index:
                state.best.load_state_dict(state.average.state_dict())
            after_epoch()
            self.say(
                f"{name}: loss {epoch.loss:.3f}, validation loss {epoch.validation_loss:.3f}, "
                f"accuracy {epoch.validation_accuracy:.1%}"
            )

    def _learn(
        self, state: State, examples: Sequence[Example], rng: np.random.Generator, name: str
    ) -> list[float]:
        config, model = self.config, Eager(state.network, self.config.dropout).to(self.device).train()
        done = state.history[-1].steps if state.history else 0
        averages, currents = (
            [each for each in network.state_dict().values() if each.is_floating_point()]
            for network in (state.average, state.network)
        )
        losses, spoke = [], time.monotonic()
        for step, batch in enumerate(batches(self.card, examples, config.batch, self.device, rng), done + 1):
            for group in state.optimizer.param_groups:
                peak = min(config.learning_rate, FINE_TUNING) if group["pretrained"] else config.learning_rate
                group["lr"] = learning_rate(step, peak, self.warmup)
            loss = self._loss(*self._predict(model, *batch))
            state.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            state.optimizer.step()
            for average, current in zip(averages, currents, strict=True):
                average.lerp_(current, max(1 / AVERAGED_STEPS, 9 / (step + 8)))
            losses.append(loss.item())
            if time.monotonic() > spoke + PROGRESS_SECONDS:
                spoke = time.monotonic()
                self.say(
                    f"{name}: {len(losses) * config.batch:,} of {len(examples):,}, loss {fmean(losses):.3f}"
                )
        return losses

    @torch.no_grad()
    def _validate(self, state: State) -> tuple[float, float]:
        model, loss, right, count = Eager(state.average).to(self.device).eval(), 0.0, 0, 0
        for batch in batches(self.card, self.validation, self.config.batch, self.device):
            logits, targets = self._predict(model, *batch)
            loss += self._loss(logits, targets).item() * len(targets)
            right, count = right + int((logits.argmax(1) == targets).sum()), count + len(targets)
        return loss / count, right / count

    def _predict(self, model: Eager, inputs: Tensor, reports: Tensor) -> tuple[Tensor, Tensor]:
        """The logits before each token of the reports, and those tokens, without the padding."""
        with torch.autocast(self.device.type, torch.bfloat16, self.bfloat16):
            logits = model(model.read(inputs), reports[:, :-1])
        real = reports[:, 1:] != BLANK
        return logits[real].float(), reports[:, 1:][real]

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets, label_smoothing=self.config.label_smoothing)
