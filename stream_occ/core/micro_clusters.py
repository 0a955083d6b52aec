"""At most `budget` micro-clusters, each a weighted point, that summarize the stream.

A sample is merged into its nearest point, or takes the slot freed by merging the cheapest pair,
whichever costs less by Ward's criterion wᵢwⱼ/(wᵢ+wⱼ)·d². Each point caches its cheapest merge.
"""

import numpy as np

from stream_occ.core import solver
from stream_occ.core.encoder import embed_point, embed_regime_centers, move_point
from stream_occ.core.kernels import compute_squared_distances, find_argmin, load_point
from stream_occ.core.state import ModelState
from stream_occ.jit.decorators import jit_internal, jit_vectorized

_INFINITE_COST = np.float32(np.inf)
# A point of greater weight moves so little with one sample that Kβ can wait for the next refit.
_MAX_REINSERTION_WEIGHT = 4.0
_MAX_MERGE_ATTEMPTS = 4
_MIN_WEIGHT = 1e-12  # keeps the denominator of Ward's criterion positive


@jit_vectorized
def _select_merge_partner(model: ModelState, point: int) -> None:
    """Cache the cheapest merge of `point`, from its squared distances in `model.scratch_row`."""
    costs, weights, point_count = model.scratch_row, model.weights, model.counters.point_count
    weight = np.float32(weights[point])
    for j in range(point_count):
        other_weight = np.float32(weights[j])
        costs[j] *= weight * other_weight / (weight + other_weight)
    costs[point] = _INFINITE_COST
    partner = find_argmin(costs, point_count)
    model.merge_partner[point], model.merge_cost[point] = partner, costs[partner]


@jit_internal
def _reinsert_point(model: ModelState, point: int, beta: float) -> None:
    """Add a new or moved `point`, whose β is zero, to the dual with `beta`."""
    embed_point(model, point)
    solver.add_to_dual(model, point, beta)
    _select_merge_partner(model, point)


@jit_internal
def _merge_cheapest_pair(model: ModelState, max_cost: float) -> int:
    """Merge the cheapest pair if it costs less than `max_cost`. Return the freed slot, or -1."""
    for _ in range(_MAX_MERGE_ATTEMPTS):
        source = find_argmin(model.merge_cost, model.counters.point_count)
        if model.merge_cost[source] >= max_cost:
            break
        load_point(model, source)  # the cached cost may be stale
        compute_squared_distances(model, model.embedded, model.point_vector, model.scratch_row)
        _select_merge_partner(model, source)
        if model.merge_cost[source] < max_cost:
            target = model.merge_partner[source]
            beta = solver.remove_from_dual(model, source) + solver.remove_from_dual(model, target)
            model.weights[target] += model.weights[source]
            fraction = model.weights[source] / model.weights[target]
            move_point(model, target, model.points[source], fraction)
            _reinsert_point(model, target, beta)
            return source
    return -1


@jit_internal
def insert_sample(model: ModelState, weight: float) -> None:
    """Add the sample that `model` scored last, with `weight`, and ν × `weight` of β."""
    counters, weights = model.counters, model.weights
    nearest, beta = model.score_result.nearest, model.settings.nu * weight
    squared_distance = model.squared_distances[nearest] if counters.point_count else np.inf
    has_free_slot = counters.point_count < model.settings.budget
    slot = -1
    if has_free_slot and (squared_distance > 0 or counters.active_count == 0):
        slot = counters.point_count
        counters.point_count += 1
    elif squared_distance > 0:
        counters.has_merged = True
        merge_cost = squared_distance * weight * weights[nearest] / (weights[nearest] + weight)
        slot = _merge_cheapest_pair(model, merge_cost)

    if slot >= 0:
        weights[slot], model.beta[slot] = weight, 0.0
        for c in range(len(model.coordinates)):
            model.points[slot, c] = model.sample[c]
        _reinsert_point(model, slot, beta)
        return
    weights[nearest] += weight
    move_point(model, nearest, model.sample, weight / weights[nearest])
    if weights[nearest] <= _MAX_REINSERTION_WEIGHT * weight or model.settings.tolerance > 0:
        _reinsert_point(model, nearest, solver.remove_from_dual(model, nearest) + beta)
    else:
        embed_point(model, nearest)
        solver.add_weight_beta(model, nearest, weight)


@jit_internal
def decay(model: ModelState, decay_factor: float) -> None:
    """Multiply each weight and β by `decay_factor`. Kβ is stale until `rebuild_derived_state`."""
    model.counters.total_beta = 0.0
    for j in range(model.counters.point_count):
        model.weights[j] = max(model.weights[j] * decay_factor, _MIN_WEIGHT)
        model.beta[j] = min(max(model.beta[j], 0.0) * decay_factor, model.weights[j])
        model.counters.total_beta += model.beta[j]


@jit_internal
def embed_all_points(model: ModelState) -> None:
    """Recompute the embedded vector of each point and regime center of `model`."""
    embed_regime_centers(model)
    for j in range(model.counters.point_count):
        embed_point(model, j)


@jit_internal
def rebuild_derived_state(model: ModelState) -> None:
    """Recompute the embedded vectors, Kβ and merge costs after the scaling of `model` changed."""
    embed_all_points(model)
    for j in range(model.counters.point_count):
        solver.add_to_dual(model, j, 0.0)
        _select_merge_partner(model, j)
