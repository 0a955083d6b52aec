"""Trained one sample at a time, the textbook forms equal the batch solution."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.svm import OneClassSVM

from stream_occ import IncrementalOneClassSVM, IncrementalSVDD
from tests import streams
from tests.core.references import compute_gram_matrix, solve_svdd

TOLERANCE = 2e-5  # kernel values are float32, as in LIBSVM's cache


def fit_textbook_model(estimator_class, X, **parameters):
    model = estimator_class.textbook(**parameters)
    for x in streams.to_dicts(X):
        model.learn_one(x)
    return model


def compute_distances(model, X):
    sphere = model.spheres[0]
    return np.array([sphere.distance(x) for x in streams.to_dicts(X)])


@pytest.mark.parametrize(
    ("estimator_class", "kernel"),
    [
        (IncrementalSVDD, "rbf"),
        (IncrementalOneClassSVM, "rbf"),
        (IncrementalOneClassSVM, "linear"),
        (IncrementalOneClassSVM, "poly"),
    ],
)
@pytest.mark.parametrize("nu", [0.033, 0.207, 0.61])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_textbook_model_equals_libsvm(rng, estimator_class, kernel, nu, has_duplicates):
    X, Z = rng.normal(3, 1, (250, 3)), rng.normal(3, 2, (300, 3))
    if has_duplicates:
        X = X[rng.integers(0, 100, 250)]
    settings = {"kernel": kernel, "gamma": 0.4, "degree": 3, "coef0": 1.0}
    batch_model = OneClassSVM(nu=nu, tol=1e-10, **settings).fit(X)
    model = fit_textbook_model(
        estimator_class, X, nu=nu, budget=100 if has_duplicates else 250, **settings
    )

    (sphere,) = model.spheres
    vectors, weights = sphere.center
    expected = batch_model.score_samples(Z) / (nu * len(X))
    absolute_tolerance = TOLERANCE * np.abs(expected).max()
    assert compute_gram_matrix(Z, vectors, **settings) @ weights == pytest.approx(
        expected, abs=5 * absolute_tolerance
    )
    decision = batch_model.decision_function(Z) / (nu * len(X))
    is_clear = np.abs(decision) > 5 * absolute_tolerance
    assert np.array_equal((model.score_many(Z) > 0)[is_clear], (decision < 0)[is_clear])
    assert np.array_equal(compute_distances(model, Z) > sphere.radius, model.score_many(Z) > 0)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rational_quadratic"])
@pytest.mark.parametrize("nu", [0.043, 0.31])
def test_textbook_svdd_equals_quadratic_program(rng, kernel, nu):
    X, Z = rng.normal(1, 1, (70, 3)), rng.normal(1, 2, (100, 3))
    settings = {"kernel": kernel, "gamma": 0.5, "degree": 2, "coef0": 1.0}
    distance, radius = solve_svdd(X, nu, **settings)
    model = fit_textbook_model(IncrementalSVDD, X, nu=nu, **settings)
    assert compute_distances(model, Z) == pytest.approx(distance(Z), rel=5 * TOLERANCE)
    assert model.spheres[0].radius == pytest.approx(radius, rel=5 * TOLERANCE)
    assert np.array_equal(model.score_many(Z) > 0, distance(Z) > radius)


@pytest.mark.parametrize("seed", range(40))
def test_nu_bounds_and_kkt_conditions_hold_throughout_stream(seed):
    rng = np.random.default_rng(seed)
    estimator_class = [IncrementalSVDD, IncrementalOneClassSVM][seed % 2]
    settings = {
        "kernel": ["rbf", "rational_quadratic", "linear", "poly"][seed // 2 % 4],
        "gamma": rng.uniform(0.1, 2),
    }
    nu, X = rng.uniform(0.02, 1), rng.normal(3, 1, (90, rng.integers(1, 6)))
    model = estimator_class.textbook(nu=nu, **settings)
    for row_count in range(15, 91, 15):
        model.learn_many(X[row_count - 15 : row_count])
        X_seen, (vectors, weights) = X[:row_count], model.spheres[0].center
        assert np.sum(model.score_many(X_seen) > 0) <= nu * row_count <= len(weights) + 1e-9

        alpha = (X_seen[:, None] == vectors).all(axis=2) @ weights
        upper_bound, K = 1 / (nu * row_count), compute_gram_matrix(X_seen, X_seen, **settings)
        assert alpha.sum() == pytest.approx(1)
        assert alpha.max() <= upper_bound * (1 + 1e-9)
        gradient = K @ alpha - (estimator_class is IncrementalSVDD) * K.diagonal() / 2
        can_increase, can_decrease = alpha < upper_bound * (1 - 1e-9), alpha > 0
        max_violation = gradient[can_decrease].max() - gradient[can_increase].min(initial=np.inf)
        assert max_violation < TOLERANCE * K.max()


@pytest.mark.parametrize(
    ("budget", "min_rank_correlation", "min_agreement"),
    [(400, 0.99, 0.95), (128, 0.98, 0.95), (32, 0.95, 0.92)],
)
@pytest.mark.parametrize("feature_count", [2, 5])
def test_budgeted_model_approximates_batch_model(
    rng, feature_count, budget, min_rank_correlation, min_agreement
):
    X = streams.make_clustered(rng, 3000, feature_count) / 2
    X, X_test = X[:1000], X[1000:]
    Z = np.r_[X_test, X_test + rng.normal(size=X_test.shape)]
    batch_model = OneClassSVM(nu=0.1, gamma=0.2 / feature_count, tol=1e-8).fit(X)
    model = fit_textbook_model(IncrementalSVDD, X, nu=0.1, gamma=0.2 / feature_count, budget=budget)
    scores = model.score_many(Z)
    assert len(model.spheres[0].center.weights) <= budget
    assert spearmanr(scores, -batch_model.decision_function(Z)).statistic > min_rank_correlation
    assert np.mean((scores > 0) == (batch_model.predict(Z) < 0)) > min_agreement
    assert 0.06 < np.mean(scores[: len(X_test)] > 0) < 0.15
