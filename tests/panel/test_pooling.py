import numpy as np
from sklearn.linear_model import LogisticRegression

from marc_engine.panel.pooling import softmax_fit, stack


def test_a_softmax_over_two_options_is_a_logistic_regression_on_their_difference():
    dice = np.random.default_rng(0)
    x = dice.normal(size=(200, 2, 3))
    first = (x[:, 0] - x[:, 1]) @ [1, -1, 0] + dice.logistic(size=200) > 0
    right, sizes = np.c_[first, ~first].ravel(), np.full(200, 2)
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(x[:, 0] - x[:, 1], first).coef_[0]
    assert np.allclose(softmax_fit(x.reshape(-1, 3), right, sizes, np.zeros(3), 1), expected, atol=1e-3)
    assert softmax_fit(x.reshape(-1, 3), right, sizes, np.zeros(3), 1, least=0)[1] == 0


def test_two_weaker_models_that_err_together_do_not_outvote_the_best():
    """Where both oppose it, it is right 60 times in 110."""
    counts = {
        (1, 1, 1): 600,
        (1, 0, 0): 60,
        (0, 1, 1): 50,
        (1, 1, 0): 90,
        (1, 0, 1): 90,
        (0, 0, 1): 30,
        (0, 1, 0): 30,
    }
    correct = np.repeat(list(counts), list(counts.values()), 0)
    accuracy = correct.mean(0)
    scores = np.stack([correct, 1 - correct], 1).reshape(-1, 3) * np.log(accuracy / (1 - accuracy))
    right, sizes = np.tile([True, False], len(correct)), np.full(len(correct), 2)

    def best_prevails(weights):
        return np.log(accuracy / (1 - accuracy)) * weights @ [1, -1, -1] > 0

    assert not best_prevails(softmax_fit(scores, right, sizes, np.zeros(3), 0.01, 0))
    weights = stack(scores, right, sizes)
    assert best_prevails(weights) and weights.min() > 0
