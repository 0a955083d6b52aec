"""A model's boundaries as the literature defines them, for inspection. Scoring uses surrogates."""

import math

from stream_occ.core import calibration, kernels
from stream_occ.core.solver import compute_weighted_sum
from stream_occ.core.state import BALL, NARROW, open_model
from stream_occ.jit.decorators import jit_entry


@jit_entry
def get_radius(address: int, boundary_index: int, regime: int) -> float:
    """Return the surrogate radius of `boundary_index` in `regime`, of the model at `address`."""
    return calibration.compute_radius(open_model(address), regime, boundary_index)


@jit_entry
def compute_squared_center_norm(address: int, boundary_index: int) -> float:
    """Return ‖a‖², where a is the center of boundary `boundary_index` of the model at `address`."""
    model = open_model(address)
    weights = model.beta if boundary_index == NARROW else model.weights
    row, point_count = model.kernel_row, model.counters.point_count
    total, norm = 0.0, 0.0
    for j in range(point_count):
        if boundary_index == NARROW:
            kernels.compute_point_row(model, j, row)
        else:
            points, gamma = model.standardized_points, model.boundaries[boundary_index].gamma
            for c in range(len(model.coordinates)):
                model.point_vector[c] = points[c, j]
            kernels.compute_squared_distances(model, points, model.point_vector, model.scratch_row)
            kernels.compute_radial_row(model, gamma, model.scratch_row, 0.0, row)
        norm += weights[j] * compute_weighted_sum(weights, row, point_count)
        total += weights[j]
    return norm / (total * total) if total else 0.0


@jit_entry
def to_feature_space_distance(
    address: int, boundary_index: int, surrogate_distance: float, squared_center_norm: float
) -> float:
    """Convert `surrogate_distance` to ‖φ(x) − a‖ or, for a non-radial hyperplane, to −w·φ(x).

    `squared_center_norm` is `compute_squared_center_norm(address, boundary_index)`.
    """
    model = open_model(address)
    if boundary_index >= BALL:  # φ is the identity
        return surrogate_distance
    if kernels.is_radial(model):
        gamma = model.boundaries[boundary_index].gamma
        squared_distance = surrogate_distance * surrogate_distance
        kernel_value = kernels.evaluate_radial_kernel(model, gamma, squared_distance)
        return math.sqrt(max(1 - 2 * kernel_value + squared_center_norm, 0.0))
    if model.settings.is_sphere:
        return math.sqrt(max(2 * surrogate_distance + squared_center_norm, 0.0))
    return surrogate_distance
