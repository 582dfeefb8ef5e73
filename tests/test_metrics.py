"""The metrics and their intervals, against scikit-learn, SciPy and worked examples."""

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn import metrics as reference

from r3dg.models import metrics


def rounded_accuracy(predicted, true, limit):
    def rounded(score):
        return round(max(-limit, min(limit, score)))

    return np.mean([rounded(p) == rounded(t) for p, t in zip(predicted.tolist(), true.tolist(), strict=True)])


def test_sentiment_against_scikit_learn():
    random = np.random.default_rng(0)
    true = random.integers(-6, 7, 400) / 2
    predicted = (true + random.normal(0, 1.5, 400)).round(1)
    nonzero = true != 0
    assert metrics.sentiment(predicted, true) == pytest.approx(
        {
            "mae": reference.mean_absolute_error(true, predicted),
            "corr": pearsonr(true, predicted).statistic,
            "has0_acc2": reference.accuracy_score(true >= 0, predicted >= 0),
            "has0_f1": reference.f1_score(true >= 0, predicted >= 0, average="weighted"),
            "non0_acc2": reference.accuracy_score(true[nonzero] > 0, predicted[nonzero] > 0),
            "non0_f1": reference.f1_score(true[nonzero] > 0, predicted[nonzero] > 0, average="weighted"),
            "acc5": rounded_accuracy(predicted, true, 2),
            "acc7": rounded_accuracy(predicted, true, 3),
        }
    )


def test_classes_against_scikit_learn():
    true, predicted = np.random.default_rng(0).choice([0, 1, 1, 3], (2, 200))
    scores = metrics.classification(predicted, true, "abcd")
    assert [scores[name] for name in ("weighted_f1", "macro_f1")] == pytest.approx(
        [reference.f1_score(true, predicted, average=kind) for kind in ("weighted", "macro")]
    )
    assert [scores[f"f1_{name}"] for name in "abd"] == pytest.approx(reference.f1_score(true, predicted, average=None))


def test_sims_bins_include_their_upper_edge():
    scores = metrics.sims(np.array([0.1, 0.0, 2.0, -0.7]), np.array([0.0, -0.2, 1.0, -0.6]))
    assert [scores[name] for name in ("acc2", "acc3", "acc5", "mae")] == pytest.approx([0.75, 0.75, 0.5, 0.1])


def test_the_interval_has_the_binomial_width():
    true = np.arange(400) % 2
    predicted = np.where(np.arange(400) < 320, true, 1 - true)
    estimate = metrics.with_intervals(lambda p, t: metrics.classification(p, t, "ab"), predicted, true)["accuracy"]
    assert estimate == pytest.approx((0.8, 0.8 - 0.039, 0.8 + 0.039), abs=0.006)
