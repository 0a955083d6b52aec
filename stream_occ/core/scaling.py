"""The map between the user's units and *standardized* units. It changes only at a refit.

A value is centered on its regime and scaled. Beyond `KNEE` it grows logarithmically, and the more
slowly the heavier the feature's tail is, so that no feature's ordinary extremes drown out another's
faults. The regime's offset from the first regime is then added.
"""

import math

from stream_occ.core import categories, whitening
from stream_occ.core.kernels import is_radial
from stream_occ.core.marginals import differs, estimate_scale, get_field_width
from stream_occ.core.state import ACTIVE, LINEAR, MONOTONIC, TOO_MANY_VALUES, VANISHED, ModelState
from stream_occ.core.tuning import (
    ABSENCE_PER_SAMPLE,
    CUBE_SIDE,
    EARLY_WANDER_VARIANCE,
    FAR_TAIL_WEIGHT,
    HEAVY_TAIL_FRACTION,
    HEAVY_TAIL_SCALE,
    KNEE,
    MIN_RECURRENCES,
    MONOTONIC_FRACTION,
    NORMAL_TAIL_SCALE,
    NOVELTY_PENALTY,
    SETTLED_COUNT,
    STATIONARY_WANDER,
    WANDER_VARIANCE,
    WARM_UP,
)
from stream_occ.jit.arrays import Float64Array, Record
from stream_occ.jit.decorators import jit_internal

MAX_VALUE = 1e307  # so that differences stay finite
_MAX_RAW = 1e16  # its square, summed over the widest model, fits a float32
_MAX_RATIO = 1e150


@jit_internal
def is_linear(model: ModelState, scale: float, offset: float) -> bool:
    """Return whether `offset` from the center, in a coordinate with `scale`, is not compressed."""
    return bool(offset <= KNEE * scale or not model.settings.standardize)


@jit_internal
def _compress(model: ModelState, c: int, offset: float, scale: float) -> float:
    if scale == 0:
        return 0.0
    stats, ratio = model.coordinates[c], offset / scale
    if abs(ratio) <= KNEE:
        return ratio
    if not model.settings.standardize:
        return math.copysign(min(abs(ratio), _MAX_RAW), ratio)
    excess = (min(abs(ratio), _MAX_RATIO) - KNEE) / stats.tail_scale
    return math.copysign(KNEE + stats.tail_scale * math.log1p(excess), ratio)


@jit_internal
def standardize(model: ModelState, regime: int, c: int, value: float) -> float:
    """Return the standardized offset of `value` from the center of `regime`, in coordinate `c`."""
    location = model.locations[regime, c]
    return _compress(model, c, value - location.center, location.scale)


@jit_internal
def unstandardize(model: ModelState, regime: int, c: int, offset: float) -> float:
    """Return the value for which `standardize`, with `regime` and `c`, gives `offset`."""
    location = model.locations[regime, c]
    stats = model.coordinates[c]
    if abs(offset) > KNEE and model.settings.standardize:
        excess = stats.tail_scale * math.expm1((abs(offset) - KNEE) / stats.tail_scale)
        offset = math.copysign(KNEE + min(excess, _MAX_RATIO), offset)
    return float(max(-MAX_VALUE, min(location.center + offset * location.scale, MAX_VALUE)))


@jit_internal
def find_regime(model: ModelState, values: Float64Array) -> int:
    """Return the regime in which `values` are most likely. NaN is missing.

    It reads only what a refit sets, so that a stored point's regime can be derived again.
    """
    nearest, min_cost = 0, math.inf
    for regime in range(model.counters.regime_count * (model.counters.regime_count > 1)):
        cost = 2 * model.regime_log_scales[regime]
        for c in range(len(model.coordinates)):
            if math.isnan(values[c]):
                continue
            offset = standardize(model, regime, c, values[c])
            cost += offset * offset
            if model.coordinates[c].is_constant:
                cost += NOVELTY_PENALTY * differs(values[c], model.locations[regime, c].center)
        if cost < min_cost:
            nearest, min_cost = regime, cost
    return nearest


@jit_internal
def _select_fields(model: ModelState) -> None:
    """Exclude vanished fields, and row numbers unless there is nothing else to watch."""
    active_count = 0
    for f in range(len(model.fields)):
        field = model.fields[f]
        max_timeout = max(model.settings.half_life, ABSENCE_PER_SAMPLE * WARM_UP / 2)
        timeout = min(WARM_UP + ABSENCE_PER_SAMPLE * field.count, max_timeout)
        min_monotonicity = MONOTONIC_FRACTION * max(1 - MIN_RECURRENCES / (field.count + 1), 0.5)
        if model.counters.sample_count - field.last_seen > timeout:
            field.status, field.count = VANISHED, 0
        elif model.coordinates[field.coordinate].monotonicity > min_monotonicity:
            field.status = MONOTONIC
        elif field.status != TOO_MANY_VALUES:
            field.status = ACTIVE
            active_count += 1
    for f in range(len(model.fields) * (active_count == 0)):
        if model.fields[f].status == MONOTONIC:
            model.fields[f].status = ACTIVE


@jit_internal
def is_warming_up(model: ModelState, field: Record) -> bool:
    """Return whether `field` appeared too recently to be compared."""
    return bool(2 * field.count < min(model.counters.sample_count, WARM_UP))


@jit_internal
def _compute_youth(model: ModelState) -> float:
    """Return nearly 1 until twice the warm-up, and then less, down to 0 at `2 * SETTLED_COUNT`."""
    age = max(model.counters.sample_count, 2 * WARM_UP)
    return float(max(2 * WARM_UP / age - WARM_UP / SETTLED_COUNT, 0.0))


@jit_internal
def _compute_wander_factor(model: ModelState, c: int) -> float:
    """Return the factor on the deviation of coordinate `c`, and update `youth_inflation`.

    Any stretch of a wandering series shows only part of its range, and a short one much less.
    """
    current = model.locations[model.counters.last_regime, c]
    wander = current.wander
    if wander == 0:
        return 1.0
    excess = max(
        min(wander / max(current.deviation, current.step / 2), 1.0) - STATIONARY_WANDER, 0.0
    )
    early_excess = excess * _compute_youth(model)
    early_variance = EARLY_WANDER_VARIANCE * early_excess * early_excess
    model.counters.youth_inflation += early_variance / (1 + early_variance)
    return math.sqrt(1 + WANDER_VARIANCE * excess + early_variance)


@jit_internal
def _fit_numeric_scales(model: ModelState, c: int) -> float:
    """Set the scale of coordinate `c` in each regime, and return the largest.

    Regimes of similar spread share the larger scale, which keeps their correlations alike.
    """
    factor, largest = _compute_wander_factor(model, c), 0.0
    for regime in range(model.counters.regime_count):
        location = model.locations[regime, c]
        own_scale = location.scale = estimate_scale(location.deviation * factor, location.step)
        for other in range(model.counters.regime_count):
            other_location = model.locations[other, c]
            scale = estimate_scale(other_location.deviation * factor, other_location.step)
            if scale <= KNEE * own_scale:
                location.scale = max(location.scale, scale)
        largest = max(largest, location.scale)
    return largest


@jit_internal
def _fit_scales(model: ModelState, field: Record, c: int) -> float:
    """Set the scale of coordinate `c` of `field` in each regime, and return the largest."""
    stats, is_compared = (
        model.coordinates[c],
        field.status == ACTIVE and not is_warming_up(model, field),
    )
    stats.is_constant = model.settings.standardize and is_compared and field.table < 0
    stats.is_constant &= not stats.is_varying
    if not model.settings.standardize:
        scale = 1.0 if field.table < 0 else categories.POSITION_RANGE
    elif not is_compared or stats.is_constant:
        scale = 0.0
    elif field.table >= 0:
        scale = categories.POSITION_RANGE / CUBE_SIDE
    else:
        return _fit_numeric_scales(model, c)
    for regime in range(model.counters.regime_count):
        model.locations[regime, c].scale = scale
    return scale


@jit_internal
def _fit_coordinate(model: ModelState, field: Record, c: int) -> bool:
    """Return whether coordinate `c` of `field` has just started to contribute to distances."""
    stats, settings, first = model.coordinates[c], model.settings, model.locations[0, c]
    scale = _fit_scales(model, field, c)
    is_activated = scale > 0 and stats.scale == 0
    if (scale > 0) != (stats.scale > 0):
        whitening.reset_correlations(model, c)
    stats.scale = scale
    heaviness = min(stats.near_tail, FAR_TAIL_WEIGHT * stats.far_tail) / HEAVY_TAIL_FRACTION
    stats.tail_scale = max(NORMAL_TAIL_SCALE / (1 + heaviness * heaviness), HEAVY_TAIL_SCALE)
    # Centering changes no distance and saves precision, but other kernels depend on the origin.
    is_centered = is_radial(model) or (settings.is_sphere and settings.kernel == LINEAR)
    current = model.locations[model.counters.last_regime, c]
    for regime in range(model.counters.regime_count):
        location = model.locations[regime, c]
        if location.count == 0:  # the feature appeared in another regime
            location.mean = current.mean
        location.center = location.mean * (is_centered or settings.standardize)
        location.offset = _compress(model, c, location.center - first.center, scale)
        if location.scale < scale:
            model.regime_log_scales[regime] += math.log(location.scale) - math.log(scale)
    if is_activated and field.count < model.counters.sample_count:  # some points had no value
        for j in range(model.counters.point_count):
            model.points[j, c] = current.mean
    return bool(is_activated)


@jit_internal
def fit_scaling(model: ModelState) -> int:
    """Select the fields and set their scales. Return how many coordinates were activated."""
    counters, activated_count = model.counters, 0
    if model.settings.standardize:
        _select_fields(model)
    counters.active_count, counters.youth_inflation = 0, 0.0
    for regime in range(counters.regime_count):
        model.regime_log_scales[regime] = 0.0
    for f in range(len(model.fields)):
        field = model.fields[f]
        for c in range(field.coordinate, field.coordinate + get_field_width(field)):
            activated_count += _fit_coordinate(model, field, c)
            counters.active_count += model.coordinates[c].scale > 0
    # The mean squared distance that wandering features will add, and a margin for its spread.
    mean = counters.youth_inflation
    counters.youth_inflation = mean + (KNEE + 1) * min(mean, math.sqrt(mean))
    counters.youth_inflation += (
        _compute_youth(model) / KNEE
    )  # no feature has shown its whole range yet
    return activated_count
