"""The radius follows `alert_rate`, for any distribution and behind River's filters."""

import numpy as np
import pytest
from river import anomaly, datasets
from sklearn.metrics import roc_auc_score

from stream_occ import IncrementalSVDD
from tests import streams

DISTRIBUTIONS = [
    streams.make_gaussian,
    streams.make_clustered,
    streams.make_skewed,
    streams.make_partly_discrete,
    streams.make_drifting,
]


@pytest.mark.parametrize("make_rows", DISTRIBUTIONS)
@pytest.mark.parametrize("feature_count", [1, 2, 10, 50])
@pytest.mark.parametrize("alert_rate", [0.05, 0.01, 0.001])
def test_alert_rate_is_met_within_factor_of_two(rng, make_rows, feature_count, alert_rate):
    scores = IncrementalSVDD(alert_rate=alert_rate).score_learn_many(
        make_rows(rng, 40_000, feature_count)
    )
    assert alert_rate / 2 < np.mean(scores[1000:] > 0) < alert_rate * 2


@pytest.mark.parametrize("feature_count", [1, 2, 10, 50])
@pytest.mark.parametrize(("alert_rate", "frequency"), [(0.001, 0.01), (0.001, 0.03), (0.01, 0.05)])
def test_radius_ignores_frequent_clear_outliers(rng, feature_count, alert_rate, frequency):
    X = streams.make_gaussian(rng, 20_000, feature_count)
    is_outlier = rng.random(len(X)) < frequency
    norms = np.sqrt(feature_count) + rng.uniform(7, 10, (len(X), 1))
    X[is_outlier] = (X / np.linalg.norm(X, axis=1, keepdims=True) * norms)[is_outlier]
    is_flagged = IncrementalSVDD(alert_rate=alert_rate).score_learn_many(X)[2000:] > 0
    assert is_flagged[is_outlier[2000:]].mean() > 0.95
    assert is_flagged[~is_outlier[2000:]].mean() < 2 * alert_rate


@pytest.mark.parametrize(
    ("feature_count", "alert_rate"), [(1, 0.001), (5, 0.001), (5, 0.01), (2, 0.05)]
)
def test_radius_does_not_shrink_behind_threshold_filter(rng, feature_count, alert_rate):
    model = IncrementalSVDD(alert_rate=alert_rate)
    filtered_model = anomaly.ThresholdFilter(model, threshold=0)
    X_test = streams.make_gaussian(rng, 50_000, feature_count)
    rates = []
    for _ in range(6):
        for x in streams.to_dicts(streams.make_gaussian(rng, 10_000, feature_count)):
            filtered_model.learn_one(x)
        rates.append(np.mean(model.score_many(X_test) > 0))
    assert max(rates) < 3 * alert_rate, rates
    assert np.mean(rates[-2:]) < 1.5 * np.mean(rates[:2]) + alert_rate / 2, rates
    assert model.predict_one(dict.fromkeys(range(feature_count), 6.0))


@pytest.mark.parametrize("quantile", [0.99, 0.95])
@pytest.mark.parametrize("feature_count", [1, 5])
def test_ranking_holds_behind_quantile_filter(rng, quantile, feature_count):
    model = IncrementalSVDD()
    filtered_model = anomaly.QuantileFilter(model, q=quantile)
    for x in streams.to_dicts(streams.make_gaussian(rng, 40_000, feature_count)):
        filtered_model.learn_one(x)
    X_test, is_anomaly = streams.make_gaussian(rng, 2000, feature_count), np.arange(2000) < 200
    X_test[is_anomaly, 0] = 5
    assert roc_auc_score(is_anomaly, model.score_many(X_test)) > 0.99


def test_radius_ignores_extreme_values_in_shuttle():
    """Under 1% of Shuttle's normal rows hold a reading that is tens to thousands of sigmas out."""
    records, labels = zip(*datasets.Shuttle(), strict=True)
    X, is_fault = np.array([list(x.values()) for x in records], float), np.array(labels, bool)
    model = IncrementalSVDD()
    for chunk in np.array_split(X[~is_fault], 15):
        model.learn_many(chunk)
        assert np.mean(model.score_many(X[is_fault]) > 0) > 0.95


def test_mutate_alert_rate_applies_immediately(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 10_000, 4))
    model.mutate({"alert_rate": 0.05})
    assert model.ready
    assert 0.025 < np.mean(model.score_many(streams.make_gaussian(rng, 10_000, 4)) > 0) < 0.1


@pytest.mark.parametrize("nu", [0.05, 0.3])
def test_nu_sets_outlier_fraction_without_alert_rate(rng, nu):
    model = IncrementalSVDD(alert_rate=None, nu=nu)
    scores = model.score_learn_many(streams.make_gaussian(rng, 10_000, 3))
    assert np.mean(scores[1000:] > 0) == pytest.approx(nu, rel=0.25)
