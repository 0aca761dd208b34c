"""How often the guaranteed risk and coverage hold, in worlds whose true rates are known exactly.

python -m bench.confidence.promises
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.confidence.tables import show
from marc_engine.metrics import conformal_cutoff, risk_threshold

RISK, COVERAGE, PROBABILITY, LABELS = 0.1, 0.9, 0.9, 2000
GRID = (np.arange(1000) + 0.5) / 1000


@dataclass(frozen=True)
class World:
    """Rising confidences, how common each is, and the chance that an answer with it is right."""

    confidence: NDArray[np.float64]
    weight: NDArray[np.float64]
    chance: NDArray[np.float64]


def _even(confidence: NDArray[np.float64], chance: NDArray[np.float64]) -> World:
    return World(confidence, np.ones(len(confidence)), chance)


WORLDS = {
    "Calibrated, mostly sure": World(GRID, GRID**3, GRID),
    "Calibrated, spread from 0.25 to 1": _even(0.25 + 0.75 * GRID, 0.25 + 0.75 * GRID),
    "Calibrated, spread from 0 to 1": _even(GRID, GRID),
    "Overconfident": _even(1 - (1 - GRID) ** 4, np.minimum(0.4 + 0.75 * GRID, 0.97)),
    "A step from 45% to 94% right": _even(GRID, np.where(GRID > 0.6, 0.94, 0.45)),
    "The surest answers are worse": _even(GRID, np.select([GRID > 0.95, GRID > 0.4], [0.8, 0.96], 0.4)),
    "Four tied levels": World(*np.array([[0.3, 0.45, 0.6, 0.75], [3, 4, 5, 8], [0.3, 0.5, 0.75, 0.95]])),
    "Two tied levels, one just too risky": _even(np.array([0.5, 0.75]), np.array([0.828, 0.97])),
    "One level, just too risky": _even(np.array([0.75]), np.array([0.899])),
    "A useless confidence, just too risky": _even(GRID, np.full(len(GRID), 0.899)),
}


class Kept(NamedTuple):
    """Shares of the calibrations, and then shares of the questions."""

    risk: float
    coverage: float
    answered: float
    best: float


def simulate(world: World, calibrations: int = 1000, labels: int = LABELS) -> Kept:
    """For answer sets, the right option scores the confidence if it is the answer, or half the rest."""
    weight, dice = world.weight / world.weight.sum(), np.random.default_rng(0)
    answered = np.cumsum(weight[::-1])[::-1]
    risk = np.cumsum((weight * (1 - world.chance))[::-1])[::-1] / answered
    best = answered[risk <= RISK].max(initial=0)
    rest = (1 - world.confidence) / 2
    outcomes = []
    for _ in range(calibrations):
        drawn = dice.choice(len(weight), labels, p=weight)
        confidence, correct = world.confidence[drawn], dice.random(labels) < world.chance[drawn]
        threshold = risk_threshold(confidence, correct, RISK, PROBABILITY)
        cutoff = conformal_cutoff(np.where(correct, confidence, rest[drawn]), COVERAGE, PROBABILITY)
        covered = weight @ (
            world.chance * (world.confidence >= cutoff) + (1 - world.chance) * (rest >= cutoff)
        )
        if threshold is None:
            outcomes.append((True, covered >= COVERAGE, 0.0))
        else:
            level = np.searchsorted(world.confidence, threshold)
            outcomes.append((risk[level] <= RISK, covered >= COVERAGE, min(answered[level], best)))
    return Kept._make([*np.array(outcomes, float).mean(axis=0), best])


def main() -> None:
    rows = []
    for name, world in WORLDS.items():
        kept = simulate(world)
        ratio = f"{kept.answered / kept.best:.0%}" if kept.best else ""
        rows.append([name, f"{kept.risk:.1%}", f"{kept.coverage:.1%}", f"{kept.best:.0%}", ratio])
    show(["World", "Risk held", "Coverage held", "The best threshold answers", "We answer, of that"], rows)


if __name__ == "__main__":
    main()
