"""The weighted dual of SVDD and the one-class SVM, solved by warm-started SMO.

    minimize ½ βᵀKβ − ½ s B Σ βᵢ kᵢᵢ    subject to 0 ≤ βᵢ ≤ wᵢ,  Σ βᵢ = B = ν Σ wᵢ

with s = 1 for the sphere and 0 for the hyperplane. The center is Σ βᵢ φ(xᵢ) / B, and `kernel_sums`
holds Kβ. A lower gradient means a point further from the center.

A step of sequential minimal optimization (SMO) moves β from `low_index` to `up_index`. The pair
comes from second-order working set selection (Fan, Chen and Lin, 2005).
"""

import math

from stream_occ.core.kernels import compute_point_row
from stream_occ.core.state import ModelState
from stream_occ.jit.arrays import Float32Array, Float64Array
from stream_occ.jit.decorators import jit_internal, jit_vectorized

_MIN_CURVATURE = 1e-12  # duplicate points have none
# A damped step leaves no two gradients equal, so rounding never selects the next working set.
_STREAMING_DAMPING = 0.97
_MAX_STEPS_PER_POINT = 1000
_BOUND_TOLERANCE = 1e-12  # a β within this fraction of its weight from a bound is at that bound
_ROUNDING_MARGIN = 3e-7  # relative to the largest kᵢᵢ; kernel rows are float32


@jit_vectorized
def compute_weighted_sum(weights: Float64Array, row: Float32Array, count: int) -> float:
    """Return the dot product of the first `count` elements of `weights` and `row`."""
    total = 0.0
    for j in range(count):
        total += weights[j] * row[j]
    return total


@jit_vectorized
def _update_beta(model: ModelState, point: int, amount: float, kernel_row: Float32Array) -> None:
    """Add `amount` to the β of `point`, and update Kβ from its `kernel_row`."""
    kernel_sums = model.kernel_sums
    for j in range(model.counters.point_count):
        kernel_sums[j] += amount * kernel_row[j]
    model.beta[point] += amount


@jit_internal
def add_beta(model: ModelState, point: int, amount: float) -> None:
    """Add `amount` to the β of `point` and to B."""
    compute_point_row(model, point, model.kernel_row)
    _update_beta(model, point, amount, model.kernel_row)
    model.counters.total_beta += amount


@jit_internal
def add_weight_beta(model: ModelState, point: int, weight: float) -> None:
    """Add ν × `weight` to B, for the weight that `point` has gained.

    It goes to `up_index`, whose kernel row is cached, unless that would exceed its upper bound.
    """
    up_index, beta = model.counters.up_index, model.settings.nu * weight
    if model.beta[up_index] + beta <= model.weights[up_index]:
        _update_beta(model, up_index, beta, model.up_kernel_row)
        model.counters.total_beta += beta
    else:
        add_beta(model, point, beta)


@jit_internal
def add_to_dual(model: ModelState, point: int, beta: float) -> None:
    """Recompute the cached kernel values of a new or moved `point`, and add `beta` to its β."""
    counters, kernel_row = model.counters, model.kernel_row
    compute_point_row(model, point, kernel_row)
    model.kernel_sums[point] = compute_weighted_sum(model.beta, kernel_row, counters.point_count)
    if beta:
        _update_beta(model, point, beta, kernel_row)
        counters.total_beta += beta
    model.up_kernel_row[point] = kernel_row[counters.up_index]
    if point == counters.up_index:
        for j in range(counters.point_count):
            model.up_kernel_row[j] = kernel_row[j]


@jit_internal
def remove_from_dual(model: ModelState, point: int) -> float:
    """Set the β of `point` to zero, and return its previous value."""
    beta: float = model.beta[point]
    add_beta(model, point, -beta)
    return beta


@jit_internal
def _compute_gradient(model: ModelState, point: int) -> float:
    linear_weight = 0.5 * model.counters.total_beta * model.settings.is_sphere
    return float(model.kernel_sums[point] - linear_weight * model.self_kernel[point])


@jit_internal
def _is_below_upper_bound(model: ModelState, point: int) -> bool:
    return bool(model.beta[point] < (1 - _BOUND_TOLERANCE) * model.weights[point])


@jit_internal
def _is_support_vector(model: ModelState, point: int) -> bool:
    return bool(model.beta[point] > _BOUND_TOLERANCE * model.weights[point])


@jit_internal
def _select_up_index(model: ModelState) -> tuple[int, float]:
    """Return the point of minimum gradient whose β can increase, or -1, and that gradient."""
    up_index, min_gradient = -1, math.inf
    for j in range(model.counters.point_count):
        gradient = _compute_gradient(model, j) if _is_below_upper_bound(model, j) else math.inf
        if gradient < min_gradient:
            up_index, min_gradient = j, gradient
    return up_index, min_gradient


@jit_internal
def run_smo_steps(model: ModelState, step_count: int) -> None:
    """Run `step_count` SMO steps or, if `tolerance` is set, as many as convergence takes."""
    counters, tolerance = model.counters, model.settings.tolerance
    point_count, is_exact = counters.point_count, tolerance > 0
    for _ in range(point_count * _MAX_STEPS_PER_POINT if is_exact else step_count):
        up_index, up_gradient = _select_up_index(model)
        if up_index < 0:
            return
        counters.up_index, up_row = up_index, model.up_kernel_row
        compute_point_row(model, up_index, up_row)
        # `low_index` is the support vector that decreases the objective most.
        low_index, best_gain, best_curvature, max_gap, max_self_kernel = -1, 0.0, 1.0, 0.0, 0.0
        for j in range(point_count):
            gap = max(_compute_gradient(model, j) - up_gradient, 0.0) * _is_support_vector(model, j)
            curvature = max(
                model.self_kernel[j] + model.self_kernel[up_index] - 2 * up_row[j], _MIN_CURVATURE
            )
            max_gap, max_self_kernel = max(max_gap, gap), max(max_self_kernel, model.self_kernel[j])
            if gap * gap > best_gain * curvature:
                low_index, best_gain, best_curvature = j, gap * gap / curvature, curvature
        if low_index < 0 or max_gap <= tolerance * max_self_kernel * counters.total_beta:
            return
        amount = (_compute_gradient(model, low_index) - up_gradient) / best_curvature
        amount *= 1.0 if is_exact else _STREAMING_DAMPING
        amount = min(amount, model.weights[up_index] - model.beta[up_index], model.beta[low_index])
        _update_beta(model, up_index, amount, up_row)
        compute_point_row(model, low_index, model.kernel_row)
        _update_beta(model, low_index, -amount, model.kernel_row)


@jit_internal
def compute_boundary_gradient(model: ModelState) -> float:
    """Return the gradient on the boundary that the dual of `model` defines, divided by B.

    It is that of the outermost free support vector, less a margin so that rounding puts none
    outside. Without one it is the midpoint between the points inside and outside, as in LIBSVM.
    """
    _, inside = _select_up_index(model)
    outside, has_free_vector, max_self_kernel = -math.inf, False, 0.0
    for j in range(model.counters.point_count):
        max_self_kernel = max(max_self_kernel, model.self_kernel[j])
        if _is_support_vector(model, j):
            outside = max(outside, _compute_gradient(model, j))
            has_free_vector |= _is_below_upper_bound(model, j)
    if has_free_vector:
        gradient = inside
    else:
        gradient = outside if inside == math.inf else (inside + outside) / 2
    return float(gradient / model.counters.total_beta - _ROUNDING_MARGIN * max_self_kernel)
