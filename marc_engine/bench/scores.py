"""The score kernels side by side with scikit-learn, torchmetrics, Python sets and NumPy."""

import math
import string
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marc_engine import metrics
from marc_engine.errors import MarcError, needs_extra
from marc_kernels import jaccard
from marc_kernels.jaccard_words import SHORT_WORD, STOP_WORDS

SIZES = (250, 194_000, 2_000_000)
BINS = 5
DRAWS, LOOP_DRAWS = 1000, 20
SECONDS = 0.3
"""A call is repeated for this long, and its best time counts."""
MAX_FLOATS = 2**28
"""Embeddings are 768 wide, or as wide as this allows."""

Score = Callable[[NDArray[np.float64], NDArray[np.bool_]], float]


@dataclass(frozen=True)
class ScoreComparison:
    name: str
    rows: int
    seconds: float
    peers: dict[str, float]
    """Each peer's seconds."""

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        """The fastest peer's time over ours."""
        return self.peers[self.fastest] / self.seconds

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.ratio}


def measure(sizes: Sequence[int] = SIZES, seconds: float = SECONDS) -> list[ScoreComparison]:
    list(_comparisons(100, 0))  # imports and compilation
    return [comparison for rows in sizes for comparison in _comparisons(rows, seconds)]


def table(comparisons: Sequence[ScoreComparison]) -> str:
    line = "{:<22} {:>9} {:>11} {:>11} {:>7}  {}".format
    lines = [line("Score", "Rows", "Ours, ms", "Peer, ms", "Ratio", "Fastest peer")]
    for each in comparisons:
        times = (f"{1000 * seconds:,.3f}" for seconds in (each.seconds, each.peers[each.fastest]))
        lines.append(line(each.name, f"{each.rows:,}", *times, f"{each.ratio:.1f}x", each.fastest))
    return "\n".join(lines)


def _comparisons(rows: int, seconds: float) -> Iterator[ScoreComparison]:
    random = np.random.default_rng(0)
    confidence = random.random(rows)  # all distinct, which is the bootstrap's slowest case
    answers = confidence, random.random(rows) < confidence**2
    fastest: dict[str, Score] = {}
    for name, ours in (("AUROC", metrics.auroc), ("ECE", partial(metrics.ece, bins=BINS))):
        peers = _peers()[name]
        comparison = _compare(name, rows, ours, peers, answers, seconds)
        fastest[name] = peers[comparison.fastest]
        yield comparison

    def loop() -> None:
        for _ in range(LOOP_DRAWS):
            drawn = random.integers(rows, size=rows)
            resampled = answers[0][drawn], answers[1][drawn]
            for score in fastest.values():
                score(*resampled)

    resampling, _ = _timed(partial(metrics.resample, *answers, BINS, DRAWS), seconds)
    looping = {"a loop over the fastest": _timed(loop, seconds)[0] * DRAWS / LOOP_DRAWS}
    yield ScoreComparison(f"Bootstrap, {DRAWS:,} draws", rows, resampling, looping)

    texts = _pairs_of_texts(random, rows)
    yield _compare("Jaccard", rows, jaccard.consistent, {"Python sets": _consistent_by_sets}, texts, seconds)

    width = min(768, MAX_FLOATS // rows)
    embeddings = random.random((rows // 3, 3, width), np.float32)
    embeddings -= 0.5
    name = f"Conflict, 3 x {width}"
    yield _compare(name, rows, metrics.conflict_matrix, {"NumPy": _conflict_by_numpy}, [embeddings], seconds)


def _compare(
    name: str,
    rows: int,
    ours: Callable[..., Any],
    peers: Mapping[str, Callable[..., Any]],
    inputs: Sequence[Any],
    seconds: float,
) -> ScoreComparison:
    our_time, result = _timed(partial(ours, *inputs), seconds)
    times = {}
    for peer, call in peers.items():
        times[peer], theirs = _timed(partial(call, *inputs), seconds)
        if not np.allclose(result, theirs, atol=1e-4):
            raise MarcError(f"{name} of {rows:,} rows differs from {peer}'s, so their times do not compare")
    return ScoreComparison(name, rows, our_time, times)


def _timed(call: Callable[[], Any], seconds: float) -> tuple[float, Any]:
    best, end = math.inf, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        result = call()
        now = time.perf_counter()
        best = min(best, now - start)
        if now >= end:
            return best, result


def _peers() -> dict[str, dict[str, Score]]:
    """torchmetrics runs with its input checks off. Ours stay on."""
    import torch
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import roc_auc_score

    with needs_extra("bench", "the comparison of the scores"):
        from torchmetrics.functional.classification import binary_auroc, binary_calibration_error

    def on_tensors(score: Callable[..., torch.Tensor], **options: int) -> Score:
        return lambda confidence, correct: float(
            score(torch.from_numpy(confidence), torch.from_numpy(correct), validate_args=False, **options)
        )

    def ece(confidence: NDArray[np.float64], correct: NDArray[np.bool_]) -> float:
        accuracy, stated = calibration_curve(correct, confidence, n_bins=BINS, strategy="uniform")
        counts = np.bincount((confidence * BINS).astype(np.intp))
        return float(np.average(abs(accuracy - stated), weights=counts[counts > 0]))

    return {
        "AUROC": {
            "scikit-learn": lambda confidence, correct: roc_auc_score(correct, confidence),
            "torchmetrics": on_tensors(binary_auroc),
        },
        "ECE": {"scikit-learn": ece, "torchmetrics": on_tensors(binary_calibration_error, n_bins=BINS)},
    }


def _pairs_of_texts(random: np.random.Generator, rows: int) -> list[list[str]]:
    """Sentences of 20 words, a third of them stop words. The second of a pair keeps some of the first's."""
    letters = list(string.ascii_lowercase)
    made_up = ["".join(random.choice(letters, length)) for length in random.integers(3, 12, 800)]
    words = np.array([*made_up, *sorted(STOP_WORDS) * 10])
    first, other = (words[random.integers(len(words), size=(min(rows, 20_000), 20))] for _ in range(2))
    second = np.where(random.random(first.shape) < 0.6, first, other)
    sides = ([" ".join(each).capitalize() + "." for each in side.tolist()] for side in (first, second))
    return [(side * math.ceil(rows / len(side)))[:rows] for side in sides]


def _consistent_by_sets(first: Sequence[str], second: Sequence[str]) -> list[bool]:
    no_punctuation = str.maketrans("", "", string.punctuation)

    def overlap(a: set[str], b: set[str]) -> float:
        shared = len(a & b)
        return shared / max(len(a) + len(b) - shared, 1)

    def consistent(one: str, two: str) -> bool:
        a = set(one.lower().translate(no_punctuation).split()) - STOP_WORDS
        b = set(two.lower().translate(no_punctuation).split()) - STOP_WORDS
        if overlap(a, b) >= jaccard.THRESHOLD:
            return True
        a, b = {word for word in a if len(word) > SHORT_WORD}, {word for word in b if len(word) > SHORT_WORD}
        return overlap(a, b) >= jaccard.CONTENT_THRESHOLD

    return list(map(consistent, first, second))


def _conflict_by_numpy(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scales the dot products, which is faster than scaling the vectors first."""
    products = embeddings @ embeddings.transpose(0, 2, 1)
    norms = np.sqrt(np.einsum("cii->ci", products))
    return (1 - products / (norms[:, :, None] * norms[:, None, :])) / 2
