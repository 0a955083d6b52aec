"""Extreme values, missing values, changes of unit and constant features."""

import itertools
import math

import numpy as np
import pytest

from stream_occ import IncrementalSVDD
from tests import streams


@pytest.mark.parametrize("extreme_value", [1e12, 1e308, -1.79e308])
@pytest.mark.parametrize("row_index", [0, 1, 5, 50, 199, 600])
def test_extreme_value_does_not_impair_detection(rng, extreme_value, row_index):
    X = streams.make_gaussian(rng, 1000, 3)
    X[row_index, 0] = extreme_value
    model = IncrementalSVDD()
    assert np.isfinite(model.score_learn_many(X)).all()
    assert model.predict_one({0: 8.0, 1: 0.0, 2: 0.0})
    assert model.predict_one({0: extreme_value, 1: 0.0, 2: 0.0})
    assert np.mean(model.score_many(streams.make_gaussian(rng, 5000, 3)) > 0) < 0.01


def test_extreme_value_decays_from_support_vectors(rng):
    X = streams.make_gaussian(rng, 30_000, 2)
    X[20, 0] = 1e308
    for sphere in streams.fit_model(X, half_life=500).spheres:
        vectors, weights = sphere.center
        assert weights[np.abs(vectors).max(axis=1) > 6].sum() < 1e-6


@pytest.mark.parametrize("missing_value", [None, math.nan, math.inf, -math.inf, 10**400])
def test_non_finite_value_equals_absent_feature(rng, missing_value):
    samples = streams.to_dicts(streams.make_gaussian(rng, 1000, 3) + 100)
    sparse_samples = [{k: v for k, v in x.items() if k != i % 7} for i, x in enumerate(samples)]
    filled_samples = [{k: x.get(k, missing_value) for k in range(3)} for x in sparse_samples]
    model = IncrementalSVDD()
    assert np.array_equal(
        streams.score_then_learn(model, filled_samples),
        streams.score_then_learn(IncrementalSVDD(), sparse_samples),
    )
    assert np.abs(model.spheres[0].center.support_vectors - 100).max() < 6


def test_missing_value_is_not_zero_and_not_flagged(rng):
    X = streams.make_clustered(rng, 5000, 4) + 100
    X[:, 1] = X[:, 0] + 0.1 * rng.normal(size=len(X))
    model, X_test = streams.fit_model(X[:4000]), X[4000:].copy()
    X_test[:, 1] = np.nan
    assert np.mean(model.score_many(X_test) > 0) < 0.01
    assert (model.score_many(X_test + np.array([0, 0, 100, 0])) > 0).all()
    assert (model.score_many(np.nan_to_num(X_test)) > 0).all()
    assert not model.predict_one({})


def test_alert_rate_holds_with_missing_values(rng):
    X = streams.make_correlated(rng, 30_000, 8)
    X[rng.random(X.shape) < 0.3] = np.nan
    assert 0.005 < np.mean(IncrementalSVDD(alert_rate=0.01).score_learn_many(X) > 0) < 0.02


SCALES, OFFSETS = np.array([1e-3, 1, 1e9, 1]), np.array([0, 0, 0, 1e9])


def test_scores_are_equal_across_feature_scales(rng):
    model = streams.fit_model(streams.make_gaussian(rng, 3000, 4) * SCALES + OFFSETS)
    scores = model.score_many(10 * np.eye(4) * SCALES + OFFSETS)
    assert scores.min() > 0
    assert scores.max() < 1.15 * scores.min()


@pytest.mark.parametrize(
    "make_rows", [streams.make_gaussian, streams.make_clustered, streams.make_partly_discrete]
)
@pytest.mark.parametrize(("scales", "offsets"), [(SCALES, OFFSETS), (1e-200, 0), (-1e200, 0)])
def test_decisions_are_invariant_to_units(rng, make_rows, scales, offsets):
    X = make_rows(rng, 5000, 4)
    X[500::250, 2] += 30
    original_scores = IncrementalSVDD().score_learn_many(X)
    converted_scores = IncrementalSVDD().score_learn_many(X * scales + offsets)
    assert np.array_equal(original_scores > 0, converted_scores > 0)


@pytest.mark.parametrize("level", [0.0, 0.3, -5e9])
@pytest.mark.parametrize("feature_count", [1, 4])
def test_constant_stream_flags_nothing_and_ranks_changes_by_size(level, feature_count):
    X = np.full((20_000, feature_count), level)
    X[::3] = np.nextafter(level, 1) if level else 0
    model = IncrementalSVDD(alert_rate=0.05)
    assert (model.score_learn_many(X) < 0).all()
    scores = [model.score_one({0: level + change}) for change in (0.01, 1, 100, 1e6, 1e300)]
    assert scores[0] > 0
    assert all(a < b for a, b in itertools.pairwise(scores))


def test_spike_in_constant_feature_is_flagged(rng):
    X = np.c_[streams.make_gaussian(rng, 3000, 9), np.zeros(3000)]
    X[500::500, 9] = 3
    assert (IncrementalSVDD().score_learn_many(X)[500::500] > 0).all()


@pytest.mark.parametrize("noise_scale", [1e-6, 1, 1e6])
def test_model_recovers_when_constant_data_starts_to_vary(rng, noise_scale):
    model = streams.fit_model(np.full((2000, 2), 5.0))
    scores = model.score_learn_many(5 + noise_scale * streams.make_gaussian(rng, 4000, 2))
    assert np.mean(scores[600:] > 0) < 0.005
    assert model.predict_one({0: 5 + 8 * noise_scale, 1: 5})


@pytest.mark.parametrize("kernel", ["rational_quadratic", "rbf", "linear", "poly"])
@pytest.mark.parametrize("sign", [1, -1])
def test_score_increases_with_distance(rng, kernel, sign):
    model = streams.fit_model(streams.make_gaussian(rng, 2000, 3), kernel=kernel)
    distances = [10, 30, 100, 1e3, 1e4, 1e5, 1e6, 1e100]
    scores = model.score_many(sign * np.outer(distances, [1, 0, 0]))
    assert scores[0] > 0
    assert np.isfinite(scores).all()
    assert (np.diff(scores) > 0).all()


def test_scores_are_comparable_between_models(rng):
    scores = []
    for feature_count, scale, row_count in [
        (1, 1e-3, 1000),
        (3, 1, 20_000),
        (10, 1e6, 3000),
        (30, 7, 5000),
    ]:
        model = streams.fit_model(scale * streams.make_gaussian(rng, row_count, feature_count))
        scores.append(model.score_many(scale * np.outer([10, 100, 1e6], np.eye(feature_count)[0])))
    scores = np.array(scores)
    assert (scores.max(axis=0)[:-1] < scores.min(axis=0)[1:]).all(), scores


@pytest.mark.parametrize("width", [10, 30])
def test_incomplete_rows_score_like_complete_rows(width):
    rng = np.random.default_rng(0)
    model = IncrementalSVDD(alert_rate=0.01)
    model.learn_many(rng.normal(size=(5000, width)))
    rows = rng.normal(size=(5000, width))
    expected = np.median(model.score_many(rows))
    rows[:, : width // 2] = np.nan
    assert np.median(model.score_many(rows)) == pytest.approx(expected, abs=0.15)
