import itertools

import numpy as np
import pytest
from scipy import stats

from marc_engine.metrics.proportions import mcnemar, newcombe, wilson


def paired(gained, lost, n):
    row = np.arange(n)
    return mcnemar(row >= gained, (row < gained) | (row >= gained + lost))


@pytest.mark.parametrize("n", [1, 2, 7, 50, 100_000])
def test_wilsons_interval_is_scipys(n):
    for count in {0, 1, n // 3, n - 1, n}:
        assert wilson(count, n) == pytest.approx(
            tuple(stats.binomtest(count, n).proportion_ci(method="wilson"))
        )


def test_newcombes_interval_is_the_one_in_his_first_example():
    found = newcombe(np.arange(80) < 48, np.arange(70) < 56)
    assert (found.value, *found.interval) == pytest.approx((0.2, 0.0524, 0.3339), abs=5e-5)


@pytest.mark.parametrize("n", [24, 5000])
def test_a_paired_interval_leaves_out_0_just_when_the_exact_test_rejects(n):
    for gained, lost in itertools.product(range(13), repeat=2):
        found = paired(gained, lost, n)
        p = stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1
        assert (found.gained, found.lost, found.p) == (gained, lost, pytest.approx(p))
        assert -1 <= found.interval.low <= found.value <= found.interval.high <= 1
        assert (found.interval.low <= 0 <= found.interval.high) == (p > 0.05)


@pytest.mark.parametrize(
    ("gained", "lost", "n"), [(4, 0, 50), (40, 0, 400), (9, 2, 11), (3, 12, 30), (9000, 8000, 190_000)]
)
def test_a_paired_interval_is_that_of_simulating_its_definition(gained, lost, n):
    random, m, draws = np.random.default_rng(0), gained + lost, 200_000
    shares = random.beta(m, n - m + 1, draws), random.beta(m + 1, n - m, draws) if m < n else 1
    low, high = random.beta(gained, lost + 1, draws), random.beta(gained + 1, lost, draws) if lost else 1
    expected = (
        min(np.quantile(share * (2 * low - 1), 0.025) for share in shares),
        max(np.quantile(share * (2 * high - 1), 0.975) for share in shares),
    )
    assert paired(gained, lost, n).interval == pytest.approx(expected, abs=0.005 * np.ptp(expected))


def test_a_paired_interval_covers_the_true_difference_in_a_small_sample():
    n = 12
    found = {(g, k): paired(g, k, n).interval for g in range(n + 1) for k in range(n + 1 - g)}
    for gain, loss in (0.02, 0.02), (0.3, 0.01), (0.2, 0.5), (0.9, 0.05):
        covering = [
            (g, k, n - g - k) for (g, k), ends in found.items() if ends.low <= gain - loss <= ends.high
        ]
        assert stats.multinomial.pmf(covering, n, [gain, loss, 1 - gain - loss]).sum() >= 0.95
