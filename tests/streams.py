"""Seeded data generators, and helpers that train a model on their output.

Each `make_*` function draws an array of `row_count` by `feature_count` from the generator `rng`.
"""

import numpy as np

from stream_occ import IncrementalSVDD


def make_gaussian(rng, row_count, feature_count):
    return rng.normal(size=(row_count, feature_count))


def make_clustered(rng, row_count, feature_count):
    centers = 6 * rng.normal(size=(4, feature_count))
    return centers[rng.choice(4, row_count, p=[0.5, 0.25, 0.17, 0.08])] + make_gaussian(
        rng, row_count, feature_count
    )


def make_skewed(rng, row_count, feature_count):
    return rng.lognormal(size=(row_count, feature_count))


def make_partly_discrete(rng, row_count, feature_count):
    X = np.round(8 * make_gaussian(rng, row_count, feature_count))
    column_factories = [
        lambda: rng.poisson(2, row_count),
        lambda: rng.random(row_count) < 0.05,
        lambda: rng.integers(0, 5, row_count),
        lambda: rng.random(row_count) < 0.01,
    ]
    for column_index in range(1, feature_count, 2):
        X[:, column_index] = column_factories[column_index // 2 % len(column_factories)]()
    return X


def make_drifting(rng, row_count, feature_count):
    return make_gaussian(rng, row_count, feature_count) + np.arange(row_count)[:, None] / 3000


def make_correlated(rng, row_count, feature_count):
    return make_gaussian(rng, row_count, feature_count) @ rng.normal(
        size=(feature_count, feature_count)
    )


def make_ring(rng, row_count):
    angles = rng.uniform(0, 2 * np.pi, row_count)
    return np.c_[np.cos(angles), np.sin(angles)] * rng.normal(5, 0.3, (row_count, 1))


def add_anomaly_cluster(rng, X, frequency, cluster_scale):
    """Replace a fraction `frequency` of `X` with a cluster, drawn from `rng`.

    The cluster lies three standard deviations beyond a typical row, and `cluster_scale` is its
    relative standard deviation. Return the new rows and a mask of the replaced ones.
    """
    feature_count, is_anomaly = X.shape[1], rng.random(len(X)) < frequency
    direction = rng.normal(size=feature_count)
    cluster_center = direction / np.linalg.norm(direction) * (np.sqrt(feature_count) + 3)
    cluster = X.mean(axis=0) + X.std(axis=0) * (
        cluster_center + cluster_scale * make_gaussian(rng, len(X), feature_count)
    )
    return np.where(is_anomaly[:, None], cluster, X), is_anomaly


def to_dicts(X):
    """Convert the rows of `X` to dicts keyed by column index."""
    return [dict(enumerate(row)) for row in np.asarray(X).tolist()]


def fit_model(X, **parameters):
    """Return `IncrementalSVDD(**parameters)` after it has learned `X`."""
    model = IncrementalSVDD(**parameters)
    model.learn_many(X)
    return model


def score_then_learn(model, samples):
    """Score and then learn each of `samples` with `model`, and return the scores."""
    scores = []
    for x in samples:
        scores.append(model.score_one(x))
        model.learn_one(x)
    return np.array(scores)
