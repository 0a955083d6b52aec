"""How a change becomes the new normal: by adopting an alarm's samples, or by slow drift."""

import math

from stream_occ.core import alarm, calibration, categories, marginals, micro_clusters, scaling
from stream_occ.core.averages import find_median
from stream_occ.core.encoder import encode_row
from stream_occ.core.refit import refit
from stream_occ.core.score import score_row
from stream_occ.core.state import ModelState
from stream_occ.core.tuning import DRIFT_THRESHOLD, KNEE, WARM_UP
from stream_occ.core.whitening import update_covariance
from stream_occ.jit.decorators import jit_internal


@jit_internal
def _set_anchor(model: ModelState, c: int) -> None:
    stats = model.coordinates[c]
    stats.displacement = -stats.recent_offset
    stats.anchor_scale = model.locations[model.counters.last_regime, c].scale
    stats.anchor_value = model.sample[c]


@jit_internal
def detect_drift(model: ModelState) -> bool:
    """Return whether a feature has drifted far from its anchor, and record it in `score_result`."""
    for f in range(len(model.fields)):
        c = model.fields[f].coordinate
        stats = model.coordinates[c]
        distance = abs(stats.displacement + stats.recent_offset)
        if stats.anchor_scale == 0 or stats.scale == 0:
            _set_anchor(model, c)
        elif distance < stats.anchor_scale:  # a larger scale is then not the drift's own doing
            stats.anchor_scale = model.locations[model.counters.last_regime, c].scale
        elif distance > DRIFT_THRESHOLD * stats.anchor_scale and not model.is_missing[c]:
            result = model.score_result
            result.drifted_field, result.drift_origin = f, stats.anchor_value
            _set_anchor(model, c)
            return True
    return False


@jit_internal
def report_most_extreme_field(model: ModelState) -> None:
    """Record in `score_result` the field in which the sample is furthest from its regime's mean."""
    result, largest = model.score_result, -1.0
    for f in range(len(model.fields)):
        field = model.fields[f]
        for c in range(field.coordinate, field.coordinate + marginals.get_field_width(field)):
            offset = abs(model.standardized[c] - model.locations[result.regime, c].offset)
            if offset > largest and math.isfinite(model.row[f]):
                largest, result.drifted_field = offset, f
    c = model.fields[result.drifted_field].coordinate
    index = marginals.find_observed_value(model, c, model.locations[result.regime, c].mean)
    is_known = index >= 0 and model.coordinates[c].is_varying
    result.drift_origin = model.observed_values[c, index] if is_known else math.inf


@jit_internal
def _load_candidate(model: ModelState, age: int) -> None:
    """Copy the candidate that was stored `age` positions before the latest to `row`."""
    index = (model.alarm.candidate_count - 1 - age) % len(model.candidates)
    for f in range(len(model.fields)):
        model.row[f] = model.candidates[index, f]


@jit_internal
def _locate_candidates(model: ModelState, count: int) -> None:
    """Set `sample` to the median of `count` candidates, and `spreads` to their median deviation."""
    values, candidates = model.median_scratch, model.candidates
    for c in range(len(model.coordinates)):
        model.spreads[c] = 0.0
    for f in range(len(model.fields)):
        c, present_count = model.fields[f].coordinate, 0
        for age in range(count * (model.fields[f].table < 0)):
            value = candidates[(model.alarm.candidate_count - 1 - age) % len(candidates), f]
            if math.isfinite(value):
                values[present_count] = max(-scaling.MAX_VALUE, min(value, scaling.MAX_VALUE))
                present_count += 1
        if present_count:
            model.sample[c] = median = find_median(values, present_count)
            for index in range(present_count):
                values[index] = abs(values[index] - median)
            model.spreads[c] = find_median(values, present_count)


@jit_internal
def _is_near_regime(model: ModelState, regime: int) -> bool:
    squared_distance = 0.0
    for c in range(len(model.coordinates)):
        stats, location = model.coordinates[c], model.locations[regime, c]
        scale = max(location.scale, model.spreads[c]) * (stats.scale > 0 or stats.is_constant)
        if scale > 0:
            ratio = min(abs(model.sample[c] - location.mean) / scale, KNEE)
            squared_distance += ratio * ratio
        elif stats.is_constant and marginals.differs(model.sample[c], location.mean):
            return False
    return squared_distance < KNEE * KNEE


@jit_internal
def _allocate_regime(model: ModelState) -> int:
    """Return an unused regime, or else the one that has been idle longest."""
    counters, stalest = model.counters, 0
    if counters.regime_count < len(model.regime_recency):
        counters.regime_count += 1
        return int(counters.regime_count - 1)
    for regime in range(counters.regime_count):
        if model.regime_recency[regime] < model.regime_recency[stalest]:
            stalest = regime
    return stalest


@jit_internal
def _start_regime(model: ModelState, count: int) -> int:
    """Start a regime at the median of `count` candidates, and return its index."""
    calibration.unsettle(model, 0.0)  # earlier regimes will give up some of their points
    _locate_candidates(model, count)
    regime = nearest = scaling.find_regime(model, model.sample)
    if model.settings.standardize and not _is_near_regime(model, nearest):
        regime = _allocate_regime(model)
    model.regime_recency[regime] = 1.0
    for c in range(len(model.coordinates)):
        location, spread = model.locations[regime, c], model.spreads[c]
        if spread > 0 and not model.coordinates[c].is_varying:
            marginals.start_varying(model, c, spread)
        location.step = max(model.locations[nearest, c].step, spread)
        location.scale = model.locations[nearest, c].scale
        location.mean = location.center = model.sample[c]
        location.count, location.deviation, location.wander = 1.0, 0.0, 0.0
        model.coordinates[c].recent_offset = 0.0
    for index in range(model.settings.boundaries):
        model.distance_stats[regime, index].count = 0
    return regime


@jit_internal
def adopt_candidates(model: ModelState, count: int, weight: float, starts_regime: bool) -> None:
    """Learn the latest `count` candidates with `weight` each, as a new regime if `starts_regime`.

    The last half of them are scored first, which calibrates the regime without a warm-up.
    """
    counters = model.counters
    regime = _start_regime(model, count) if starts_regime else -1
    for age in range(count):
        _load_candidate(model, age)
        encode_row(model)
        if starts_regime:
            model.score_result.regime = regime
            marginals.update_marginals(model)
        for f in range(len(model.fields)):
            if model.fields[f].table >= 0 and math.isfinite(model.row[f]):
                categories.record_category(model, model.fields[f], model.row[f], False, False)
    counters.last_change, counters.next_sparse_fit = counters.sample_count - WARM_UP // 2, 0
    for age in range(count):
        if age == 0 or age == count // 2:
            refit(model)
        _load_candidate(model, age)
        score_row(model)
        if starts_regime and age >= count // 2:
            calibration.update_distance_stats(model)
        update_covariance(model, 1.0)
        marginals.record_observed_values(model)
        micro_clusters.insert_sample(model, weight)
    for c in range(len(model.coordinates)):
        _set_anchor(model, c)
    if not starts_regime:
        calibration.close_gaps(model)
    model.calibrator.correction = 0.0
    calibration.calibrate(model)
    alarm.reset_alarm(model)
