"""Multivariate anomalies, and their explanations."""

import itertools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from stream_occ import IncrementalSVDD
from tests import streams


def test_ring_interior_is_flagged(rng):
    model = streams.fit_model(streams.make_ring(rng, 2000))
    assert (model.score_many(0.3 * streams.make_ring(rng, 200)) > 0).all()
    assert np.mean(model.score_many(streams.make_ring(rng, 2000)) > 0) < 0.01


def test_sharp_edged_ring_interior_is_flagged(rng):
    X = streams.make_ring(rng, 5000)
    X *= rng.uniform(4, 6, (5000, 1)) / np.linalg.norm(X, axis=1, keepdims=True)
    assert streams.fit_model(X).predict_one({0: 0.0, 1: 0.0})


@pytest.mark.parametrize("feature_count", [2, 10])
def test_broken_correlation_is_flagged_and_explained(rng, feature_count):
    X = streams.make_gaussian(rng, 3000, feature_count)
    X[:, 1] = X[:, 0] + 0.2 * X[:, 1]
    model = streams.fit_model(X)
    x = dict.fromkeys(range(feature_count), 0.0) | {0: 1.2, 1: -1.2}
    assert model.predict_one(x)
    assert not model.predict_one(x | {1: 1.2})
    assert {contribution.feature for contribution in model.explain_one(x)[:2]} == {0, 1}


@pytest.mark.parametrize("feature_count", [100, 1000])
def test_single_outlying_feature_is_flagged_in_high_dimensions(rng, feature_count):
    model = streams.fit_model(streams.make_gaussian(rng, 1500, feature_count))
    X = streams.make_gaussian(rng, 50, feature_count)
    X[:, 17] = 10
    assert (model.score_many(X) > 0).all()


@pytest.mark.parametrize(
    "make_rows", [streams.make_gaussian, streams.make_clustered, streams.make_correlated]
)
@pytest.mark.parametrize("frequency", [0.01, 0.05])
def test_anomaly_cluster_ranks_high(rng, make_rows, frequency):
    default_aucs, narrow_kernel_aucs = [], []
    for feature_count, cluster_scale in itertools.product([2, 5, 20], [0.02, 0.3, 1]):
        X, is_anomaly = streams.add_anomaly_cluster(
            rng, make_rows(rng, 6000, feature_count), frequency, cluster_scale
        )
        for aucs, gamma in ((default_aucs, None), (narrow_kernel_aucs, 48 / feature_count)):
            scores = IncrementalSVDD(gamma=gamma).score_learn_many(X)
            aucs.append(roc_auc_score(is_anomaly[256:], scores[256:]))
    assert np.mean(default_aucs) > 0.9
    assert np.mean(default_aucs) > np.mean(narrow_kernel_aucs)


@pytest.mark.parametrize(
    "make_rows", [streams.make_gaussian, streams.make_correlated, streams.make_clustered]
)
def test_explain_one_ranks_shifted_feature_first(rng, make_rows):
    X = make_rows(rng, 4500, 10) * 10.0 ** np.arange(-4, 6)
    model, X_test = streams.fit_model(X[:4000]), X[4000:].copy()
    shifted_columns = rng.integers(0, 10, len(X_test))
    X_test[np.arange(len(X_test)), shifted_columns] += (
        rng.choice([-6, 6], len(X_test)) * X.std(axis=0)[shifted_columns]
    )
    top_features = [model.explain_one(x)[0].feature for x in streams.to_dicts(X_test)]
    assert np.mean(top_features == shifted_columns) >= 0.95


def test_explain_one_reports_original_units(rng):
    model = IncrementalSVDD()
    for pressure, flow in rng.normal([4, 250], [0.1, 10], (2000, 2)):
        model.learn_one({"pressure": pressure, "flow": flow, "valve": "open"})
    explanation = model.explain_one({"pressure": 9.1, "flow": 250, "valve": "open", "new": 1})
    top_contribution = explanation[0]
    assert (top_contribution.feature, top_contribution.value) == ("pressure", 9.1)
    assert top_contribution.expected == pytest.approx(4, abs=0.1)
    assert top_contribution.share > 0.95
    assert sum(contribution.share for contribution in explanation) == pytest.approx(1)
    assert {contribution.feature for contribution in explanation} == {"pressure", "flow", "valve"}
    assert IncrementalSVDD().explain_one({"pressure": 9.1}) == []


def test_explain_one_expects_nearest_mode(rng):
    X = streams.make_gaussian(rng, 3000, 1) + 100 * rng.integers(0, 2, (3000, 1))
    (contribution,) = streams.fit_model(X).explain_one({0: 60.0})
    assert contribution.expected == pytest.approx(100, abs=4)
