"""Slow reference implementations of the batch methods, which share no code with the product."""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits


def compute_gram_matrix(A, B, kernel, gamma=1.0, degree=2, coef0=1.0):
    """Return the Gram matrix of `A` and `B` under `kernel`, with `gamma`, `degree` and `coef0`."""
    if kernel == "linear":
        return A @ B.T
    if kernel == "poly":
        return (gamma * A @ B.T + coef0) ** degree
    squared_distances = cdist(A, B, "sqeuclidean")
    return (
        np.exp(-gamma * squared_distances)
        if kernel == "rbf"
        else (1 + gamma * squared_distances / 8) ** -8
    )


def solve_svdd(X, nu, **kernel):
    """Solve the SVDD dual for `X` and `nu` with SLSQP.

    `kernel` holds the arguments of `compute_gram_matrix`. Return a function from samples to their
    distances from the center, and the radius.
    """
    K, row_count = compute_gram_matrix(X, X, **kernel), len(X)
    upper_bound, scale = 1 / (nu * row_count), K.diagonal().max()
    result = threadpool_limits.wrap(limits=1)(minimize)(
        lambda alpha: (alpha @ K @ alpha - alpha @ K.diagonal()) / scale,
        np.full(row_count, 1 / row_count),
        jac=lambda alpha: (2 * K @ alpha - K.diagonal()) / scale,
        bounds=[(0, upper_bound)] * row_count,
        constraints={"type": "eq", "fun": lambda a: a.sum() - 1, "jac": np.ones_like},
        method="SLSQP",
        options={"ftol": 1e-15, "maxiter": 2000},
    )
    alpha = result.x

    def compute_distances(Z):
        self_similarities = compute_gram_matrix(Z, Z, **kernel).diagonal()
        return np.sqrt(
            self_similarities - 2 * compute_gram_matrix(Z, X, **kernel) @ alpha + alpha @ K @ alpha
        )

    is_free = (alpha > 1e-4 * upper_bound) & (alpha < (1 - 1e-4) * upper_bound)
    return compute_distances, compute_distances(X[is_free]).mean()
