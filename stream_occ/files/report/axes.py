"""Axis ranges, ticks and tick labels."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from stream_occ.jit.arrays import Float64Array

_SECONDS_PER_DAY = 86_400
_SECONDS_PER_YEAR = 365.25 * _SECONDS_PER_DAY
_STEP_SECONDS = (
    *(1, 2, 5, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 15, 30, 60, 120, 180, 360, 720)),
    *(_SECONDS_PER_DAY * days for days in (1, 2, 7, 14)),
)
_STEP_MONTHS = (1, 2, 3, 6, *(12 * years for years in (1, 2, 5, 10, 20, 50, 100, 500, 2000)))
_FENCE_QUANTILES = (0.02, 0.98)
_MAX_MAGNITUDE = 1e300  # differences of such numbers are still finite


class Tick(NamedTuple):
    """A `label` at a `position` on an axis."""

    position: float
    label: str


class AxisRange(NamedTuple):
    """The interval from `low` to `high` that an axis shows. Never empty."""

    low: float
    high: float

    def normalize_values(self, values: Float64Array | float) -> Float64Array:
        """Clip `values` to the range, and map them linearly to [0, 1]."""
        return np.asarray(
            (np.clip(values, self.low, self.high) - self.low) / (self.high - self.low)
        )


def compute_axis_range(values: Float64Array, fence_factor: float) -> AxisRange:
    """Return the range of `values` without the extreme ones, which would flatten the chart.

    As with Tukey's fences, a value is extreme if it lies outside _FENCE_QUANTILES by more than
    `fence_factor` times the distance between them.
    """
    values = np.clip(values, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    low, high = np.quantile(values, _FENCE_QUANTILES, method="nearest").tolist()
    if high > low:
        margin = fence_factor * (high - low)
        values = values[(values >= low - margin) & (values <= high + margin)]
    low, high = float(values.min()), float(values.max())
    if high - low <= max(abs(high) * 1e-12, 1 / _MAX_MAGNITUDE):
        return AxisRange(low - max(abs(low) / 100, 1), high + max(abs(high) / 100, 1))
    return AxisRange(low, high)


def compute_number_ticks(
    axis_range: AxisRange, max_intervals: int, min_step: float = 0
) -> list[Tick]:
    """Return ticks that divide `axis_range` into at most `max_intervals`.

    The step is 1, 2 or 5 times a power of ten, and at least `min_step`.
    """
    low, high = axis_range
    raw_step = max((high - low) / max_intervals, min_step)
    unit = 10.0 ** math.floor(math.log10(raw_step))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= raw_step)
    digits = math.ceil(math.log10(max(abs(low), abs(high), step) / step)) + 1
    return [
        Tick(value, format_number(value, digits)) for value in _list_multiples(axis_range, step)
    ]


def compute_time_ticks(axis_range: AxisRange, max_intervals: int) -> list[Tick]:
    """Return ticks that divide `axis_range`, in epoch seconds, into at most `max_intervals`."""
    raw_step = (axis_range.high - axis_range.low) / max_intervals
    if step := next((step for step in _STEP_SECONDS if step >= raw_step), None):
        return [
            Tick(seconds, _format_time_tick(seconds, step))
            for seconds in _list_multiples(axis_range, step)
        ]
    step_months = next(step for step in _STEP_MONTHS if step * _SECONDS_PER_YEAR / 12 >= raw_step)
    first, last = to_datetime(axis_range.low), to_datetime(axis_range.high)
    month_starts = (
        datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC)
        for month in range(12 * first.year, 12 * last.year + 12)
        if month % step_months == 0
    )
    label_format = "%b %Y" if step_months < 12 else "%Y"
    return [
        Tick(start.timestamp(), f"{start:{label_format}}")
        for start in month_starts
        if first <= start <= last
    ]


def to_datetime(seconds: float) -> datetime:
    """Return the epoch `seconds` as a UTC datetime."""
    return datetime.fromtimestamp(seconds, UTC)


def format_number(value: float, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits, or as an integer if that is more precise."""
    if 10**digits <= abs(value) < 1e10:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}"  # adding 0.0 turns -0.0 into 0.0


def _format_time_tick(seconds: float, step_seconds: int) -> str:
    timestamp = to_datetime(seconds)
    if not seconds % _SECONDS_PER_DAY:
        return f"{timestamp.day} {timestamp:%b}"
    return f"{timestamp:%H:%M:%S}" if step_seconds < 60 else f"{timestamp:%H:%M}"


def _list_multiples(axis_range: AxisRange, step: float) -> list[float]:
    first, last = math.ceil(axis_range.low / step), math.floor(axis_range.high / step)
    return [index * step for index in range(first, last + 1)]
