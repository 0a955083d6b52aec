"""A lower-triangular matrix W that decorrelates standardized values.

Up to `MAX_DENSE_WIDTH` coordinates, W is the inverse Cholesky factor of the running correlation
matrix. Beyond, it is a sparse approximation in linear memory (Vecchia, 1988): each coordinate is
regressed on a few earlier ones, which matching pursuit selects from a sketch of recent samples.
"""

import math

import numpy as np

from stream_occ.core.state import ModelState
from stream_occ.core.tuning import MIN_SHRINKAGE, MIN_VARIANCE, PARENT_SIGNIFICANCE, SHORT_WINDOW
from stream_occ.jit.arrays import Float32Array
from stream_occ.jit.decorators import jit_internal, jit_vectorized

_SWEEP_COUNT = 6
_SKETCH_STRIDE = 8  # samples, so that an autocorrelated stream fills the sketch with varied rows

_MAX_COUNT = 1e5  # smaller updates would vanish in float32 rounding


@jit_vectorized
def whiten(model: ModelState, vector: Float32Array, out: Float32Array) -> None:
    """Write W × `vector` into `out`."""
    if len(model.whitening):
        for c in range(len(model.coordinates)):
            row, total = model.whitening[c], np.float32(0)
            for k in range(c + 1):
                total += row[k] * vector[k]
            out[c] = total
        return
    for c in range(len(model.coordinates)):
        out[c] = vector[c]
    for c in range(len(model.parents)):
        for k in range(model.parents.shape[1]):
            if model.coefficients[c, k] == 0:
                break
            out[c] += model.coefficients[c, k] * vector[model.parents[c, k]]


@jit_vectorized
def whiten_transposed(model: ModelState, vector: Float32Array, out: Float32Array) -> None:
    """Write Wᵀ × `vector` into `out`."""
    for c in range(len(model.coordinates)):
        out[c] = 0 if len(model.whitening) else vector[c]
    for c in range(len(model.whitening)):
        for k in range(c + 1):
            out[k] += model.whitening[c, k] * vector[c]
    for c in range(len(model.parents)):
        for k in range(model.parents.shape[1]):
            out[model.parents[c, k]] += model.coefficients[c, k] * vector[c]


@jit_vectorized
def update_covariance(model: ModelState, weight: float) -> None:
    """Add the encoded sample, relative to its regime, with `weight`."""
    counters, offsets = model.counters, model.scratch_vector
    counters.covariance_count = min(counters.covariance_count + weight, _MAX_COUNT)
    rate = np.float32(weight / counters.covariance_count)
    for c in range(len(model.coordinates)):
        offsets[c] = model.standardized[c] - model.locations[model.score_result.regime, c].offset
    for c in range(len(model.covariance)):
        row, offset = model.covariance[c], offsets[c]
        for k in range(c + 1):
            row[k] += rate * (offset * offsets[k] - row[k])
    if model.score_result.missing:
        _add_imputation_variance(model, float(rate))
    # Far samples, and those that were seen through the first scales, would suggest false parents.
    if len(model.sketch) and weight > 0.5 and counters.sample_count > 2 * SHORT_WINDOW:
        count, row_count = counters.sketch_count, model.sketch.shape[1]
        counters.sketch_count += 1
        if count < row_count or count % _SKETCH_STRIDE == 0:
            index = count if count < row_count else count // _SKETCH_STRIDE % row_count
            for c in range(len(model.sketch)):
                model.sketch[c, index] = offsets[c]


@jit_internal
def _add_imputation_variance(model: ModelState, rate: float) -> None:
    """Add the conditional variance that each imputed value lacks, as the EM algorithm does."""
    for c in range(len(model.covariance)):
        if model.is_missing[c] and model.coordinates[c].scale > 0:
            precision = 0.0
            for k in range(c, len(model.covariance)):
                precision += model.whitening[k, c] * model.whitening[k, c]
            model.covariance[c, c] += rate / max(precision, 1.0)


@jit_vectorized
def _fit_dense(model: ModelState) -> None:
    """Compute the Cholesky factor of the shrunk correlation matrix, and invert it in place."""
    width, factor, sigmas = len(model.coordinates), model.whitening, model.scratch_vector
    counters, inverse_row = model.counters, model.point_vector
    aspect_ratio = counters.active_count / (counters.covariance_count + 1)
    shrinkage = MIN_SHRINKAGE + aspect_ratio * min(aspect_ratio, 0.5)
    for c in range(width):
        sigmas[c] = math.sqrt(max(model.covariance[c, c], MIN_VARIANCE))
        for k in range(c + 1):
            correlation = model.covariance[c, k] / (sigmas[c] * sigmas[k])
            total = 1.0 if k == c else max(1 - shrinkage, 0.0) * correlation
            for i in range(k):
                total -= factor[c, i] * factor[k, i]
            factor[c, k] = math.sqrt(max(total, MIN_SHRINKAGE)) if k == c else total / factor[k, k]
    for c in range(width):
        for i in range(c + 1):
            inverse_row[i] = i == c
        for k in range(c):
            multiple, earlier_row = factor[c, k], factor[k]
            for i in range(k + 1):
                inverse_row[i] -= multiple * earlier_row[i]
        diagonal = factor[c, c]
        for i in range(c + 1):
            factor[c, i] = inverse_row[i] / diagonal


@jit_vectorized
def compute_dot(a: Float32Array, b: Float32Array) -> float:
    """Return the dot product of `a` and `b`."""
    total = np.float32(0)
    for index in range(len(a)):
        total += a[index] * b[index]
    return float(total)


@jit_vectorized
def _regress_on_parents(model: ModelState, c: int, parent_count: int, norms: Float32Array) -> None:
    """Improve the coefficients of row `c` by Gauss-Seidel sweeps, and update its residual."""
    residual = model.sketch_residual
    for _ in range(_SWEEP_COUNT):
        for k in range(1, parent_count + 1):
            parent = model.sketch[model.parents[c, k]]
            amount = np.float32(compute_dot(residual, parent) / norms[model.parents[c, k]])
            model.coefficients[c, k] -= amount
            for index in range(len(residual)):
                residual[index] -= amount * parent[index]


@jit_internal
def _fit_sparse_row(model: ModelState, c: int, row_count: int, norms: Float32Array) -> None:
    """Fit row `c` of W − I. Its first entry is the diagonal."""
    residual, coefficients = model.sketch_residual, model.coefficients[c]
    for index in range(len(residual)):
        residual[index] = model.sketch[c, index]
    for k in range(len(coefficients)):
        model.parents[c, k], coefficients[k] = c, 0
    min_fraction, parent_count = PARENT_SIGNIFICANCE * math.log(len(norms)) / row_count, 0
    while parent_count + 1 < len(coefficients):
        parent = -1
        best_gain = min_fraction * (compute_dot(residual, residual) + MIN_SHRINKAGE * norms[c])
        for other in range(c):
            dot = compute_dot(residual, model.sketch[other])
            if dot * dot > best_gain * norms[other]:
                parent, best_gain = other, dot * dot / norms[other]
        if parent < 0:
            break
        parent_count += 1
        model.parents[c, parent_count] = parent
        _regress_on_parents(model, c, parent_count, norms)
    if parent_count:
        explained = compute_dot(model.sketch[c], model.sketch[c]) - compute_dot(residual, residual)
        gain = 1 / math.sqrt(max(1 - explained / norms[c], 0.0) + MIN_SHRINKAGE)
        for k in range(1, parent_count + 1):
            coefficients[k] *= gain
        coefficients[0] = gain - 1


@jit_internal
def _fit_sparse(model: ModelState) -> None:
    """The fit is quadratic in the width, so its period is proportional to the width."""
    counters, norms = model.counters, model.scratch_vector
    row_count = min(counters.sketch_count, model.sketch.shape[1])
    if counters.sample_count < counters.next_sparse_fit or row_count == 0:
        return
    period = min(counters.sample_count, _SKETCH_STRIDE * len(norms))
    counters.next_sparse_fit = counters.sample_count + period
    for c in range(len(norms)):
        norms[c] = max(compute_dot(model.sketch[c], model.sketch[c]), MIN_VARIANCE * row_count)
        _fit_sparse_row(model, c, row_count, norms)


@jit_internal
def fit_whitening(model: ModelState) -> None:
    """Recompute W."""
    if len(model.whitening):
        _fit_dense(model)
    elif len(model.sketch):
        _fit_sparse(model)


@jit_internal
def reset_correlations(model: ModelState, c: int) -> None:
    """Forget the correlations of coordinate `c`."""
    for k in range(len(model.covariance)):
        model.covariance[c, k] = model.covariance[k, c] = k == c
