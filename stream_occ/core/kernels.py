"""Distances and kernel values between one embedded vector and every point of a model."""

import math

import numpy as np

from stream_occ.core.state import LINEAR, NARROW, RATIONAL_QUADRATIC, ModelState
from stream_occ.jit.arrays import Float32Array
from stream_occ.jit.decorators import jit_internal, jit_vectorized

_ONE = np.float32(1)
_POWER = 8  # the rational quadratic kernel is (1 + γd²/8)⁻⁸
# Kernel values have a floor near 1e-32, because arithmetic on subnormal float32 values is slow.
_MIN_BASE = np.float32(1e-4)
_MAX_BASE = np.float32(1e37)
_MAX_EXPONENT = np.float32(74)


@jit_internal
def is_radial(model: ModelState) -> bool:
    """Return whether the kernel of `model` depends on distance alone."""
    return bool(model.settings.kernel < LINEAR)


@jit_vectorized
def compute_squared_distances(
    model: ModelState, embedded: Float32Array, vector: Float32Array, out: Float32Array
) -> None:
    """Write the squared distance from `vector` to each point, a column of `embedded`, to `out`."""
    width, point_count = len(model.coordinates), model.counters.point_count
    for j in range(point_count):
        out[j] = 0
    for group in range(width // 4):  # unrolled by four coordinates, to save loads and stores
        c = 4 * group
        p, q, r, s = embedded[c], embedded[c + 1], embedded[c + 2], embedded[c + 3]
        a, b, u, v = vector[c], vector[c + 1], vector[c + 2], vector[c + 3]
        for j in range(point_count):
            da, db, du, dv = p[j] - a, q[j] - b, r[j] - u, s[j] - v
            out[j] += da * da + db * db + du * du + dv * dv
    for c in range(width - width % 4, width):
        p, a = embedded[c], vector[c]
        for j in range(point_count):
            out[j] += (p[j] - a) * (p[j] - a)


@jit_internal
def _get_bits(value: np.float32) -> np.int32:
    """Reinterpret `value` as an integer. A view of a whole array takes a second to compile."""
    return np.float32(value).view(np.int32)


@jit_vectorized
def find_argmin(values: Float32Array, count: int) -> int:
    """Return the first index of the minimum of `values[:count]`, which must be non-negative.

    Non-negative floats order as their bit patterns do, and integer minima vectorize.
    """
    minimum = _get_bits(values[0])
    for j in range(count):
        minimum = min(minimum, _get_bits(values[j]))
    index = np.int32(count)
    for j in range(count):
        index = min(index, np.int32(j if _get_bits(values[j]) == minimum else count))
    return int(index)


@jit_vectorized
def compute_radial_row(
    model: ModelState,
    gamma: float,
    squared_distances: Float32Array,
    reference: float,
    out: Float32Array,
) -> None:
    """Write the kernel values for `gamma` at `squared_distances` into `out`.

    Each is divided by the value at the squared distance `reference`, which alone may underflow.
    """
    if model.settings.kernel == RATIONAL_QUADRATIC:
        rate = np.float32(gamma / _POWER)
        numerator = min(_ONE + rate * np.float32(reference), _MAX_BASE)
        for j in range(model.counters.point_count):
            base = max(numerator / min(_ONE + rate * squared_distances[j], _MAX_BASE), _MIN_BASE)
            base *= base
            base *= base
            out[j] = base * base
    else:
        for j in range(model.counters.point_count):
            exponent = np.float32(gamma * (squared_distances[j] - reference))
            out[j] = math.exp(-min(exponent, _MAX_EXPONENT))


@jit_internal
def evaluate_radial_kernel(model: ModelState, gamma: float, squared_distance: float) -> float:
    """Return the value of the radial kernel with coefficient `gamma` at `squared_distance`."""
    if model.settings.kernel == RATIONAL_QUADRATIC:
        return math.pow(1 + gamma * squared_distance / _POWER, -_POWER)
    return math.exp(-gamma * squared_distance)


@jit_internal
def invert_radial_kernel(model: ModelState, gamma: float, reference: float, value: float) -> float:
    """Return the squared distance at which `compute_radial_row` would yield `value`.

    `gamma` and `reference` are as in that function.
    """
    if model.settings.kernel == RATIONAL_QUADRATIC:
        root = math.sqrt(math.sqrt(math.sqrt(value)))
        return max((_POWER / gamma + reference) / root - _POWER / gamma, 0.0)
    return max(reference - math.log(value) / gamma, 0.0)


@jit_internal
def _evaluate_dot_kernel(model: ModelState, dot: float) -> float:
    if model.settings.kernel == LINEAR:
        return dot
    base = model.boundaries[NARROW].gamma * dot + model.settings.coef0
    return max(-1e37, min(math.pow(base, model.settings.degree), 1e37))  # within float32


@jit_internal
def evaluate_self_kernel(model: ModelState, vector: Float32Array) -> float:
    """Return k(`vector`, `vector`)."""
    if is_radial(model):
        return 1.0
    squared_norm = 0.0
    for c in range(len(model.coordinates)):
        squared_norm += np.float64(vector[c]) * vector[c]
    return _evaluate_dot_kernel(model, squared_norm)


@jit_internal
def compute_kernel_row(model: ModelState, vector: Float32Array, out: Float32Array) -> None:
    """Write k(`vector`, point) for each point into `out`, with the narrow sphere's kernel.

    The squared distances are left in `model.scratch_row`.
    """
    compute_squared_distances(model, model.embedded, vector, model.scratch_row)
    if is_radial(model):
        gamma = model.boundaries[NARROW].gamma
        compute_radial_row(model, gamma, model.scratch_row, 0.0, out)
        return
    for j in range(model.counters.point_count):
        dot = 0.0
        for c in range(len(model.coordinates)):
            dot += np.float64(vector[c]) * model.embedded[c, j]
        out[j] = _evaluate_dot_kernel(model, dot)


@jit_internal
def load_point(model: ModelState, point: int) -> None:
    """Copy the embedded vector of `point` to `model.point_vector`."""
    for c in range(len(model.coordinates)):
        model.point_vector[c] = model.embedded[c, point]


@jit_internal
def compute_point_row(model: ModelState, point: int, out: Float32Array) -> None:
    """Write row `point` of the kernel matrix into `out`."""
    load_point(model, point)
    compute_kernel_row(model, model.point_vector, out)
