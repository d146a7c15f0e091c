import numpy as np
import pytest
import scipy
import shap
from sklearn import metrics

from pacsnode.learning import classification, shapley

RNG = np.random.default_rng(0)
EVENTS = RNG.random(200) < 0.4
GOOD = scipy.special.expit(1.5 * EVENTS - 1 + RNG.normal(size=200)).round(2)
POOR = scipy.special.expit(4 * GOOD - 2 + RNG.normal(size=200)).round(1)


def test_scores_are_those_of_scikit_learn():
    assert classification.auc(EVENTS, POOR).value == pytest.approx(
        metrics.roc_auc_score(EVENTS, POOR)
    )
    assert classification.brier(EVENTS, GOOD) == pytest.approx(
        metrics.brier_score_loss(EVENTS, GOOD)
    )
    called = GOOD >= 0.5
    assert list(classification.rates(EVENTS, called).values()) == pytest.approx(
        [
            metrics.accuracy_score(EVENTS, called),
            metrics.recall_score(EVENTS, called),
            metrics.recall_score(~EVENTS, ~called),
            metrics.precision_score(EVENTS, called),
        ]
    )


def test_delong_agrees_with_the_bootstrap():
    def area(scores, rows):
        ill, well = scores[rows][EVENTS[rows]], scores[rows][~EVENTS[rows]]
        return (np.sign(ill[:, None] - well).mean() + 1) / 2

    draws = np.random.default_rng(1).integers(200, size=(2000, 200))
    good, poor = (np.array([area(each, rows) for rows in draws]) for each in (GOOD, POOR))
    found = classification.auc(EVENTS, GOOD)
    assert (found.low, found.high) == pytest.approx(np.percentile(good, (2.5, 97.5)), abs=0.01)
    z = scipy.stats.norm.isf(classification.delong(EVENTS, GOOD, POOR) / 2)
    assert z == pytest.approx((good - poor).mean() / (good - poor).std(), rel=0.06)
    assert classification.delong(EVENTS, GOOD, GOOD) == 1


def test_hosmer_lemeshow_rejects_true_probabilities_once_in_twenty():
    rng, true, squared = np.random.default_rng(2), [], []
    for _ in range(400):
        risks = rng.uniform(0.1, 0.9, 300)
        events = rng.random(300) < risks
        for found, given in ((true, risks), (squared, risks**2)):
            found.append(classification.calibration(events, given, held_out=True, resamples=2).p)
    assert 0.02 < np.mean(np.array(true) < 0.05) < 0.08
    assert np.mean(np.array(squared) < 0.05) > 0.95


def test_net_benefit_of_a_worked_example():
    """At 20%, two true and two false positives in five: 2/5 − 2/5 × 1/4."""
    events, risks = np.array([1, 1, 0, 0, 0], bool), np.array([0.9, 0.3, 0.6, 0.2, 0.1])
    assert classification.net_benefit(events, risks, np.array([0.2])) == pytest.approx([0.3])


def test_shapley_values_are_those_of_shap():
    def predict(rows):
        return scipy.special.expit(rows[:, 0] * rows[:, 1] + 2 * rows[:, 2] - 0.3 * rows[:, 3])

    background = shapley.synthetic_background(np.random.default_rng(3).normal(size=(50, 5)))
    row = np.array([1, 1.5, -0.5, 2, 3])
    found = shapley.shapley_values(predict, row, background)
    wanted = shap.KernelExplainer(predict, background).shap_values(row)
    assert found == pytest.approx(wanted, abs=0.005)
    assert found.sum() == pytest.approx(predict(row[None])[0] - predict(background).mean())


def test_a_perfect_ranking_of_few_cases_is_not_called_certain():
    found = classification.auc(np.arange(10) >= 5, np.arange(10.0))
    exact = scipy.stats.binomtest(5, 5).proportion_ci()
    assert (found.low, found.high) == pytest.approx(exact)
