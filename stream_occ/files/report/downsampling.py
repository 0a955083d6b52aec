"""Streaming min-max downsampling of many series that share an x axis, in bounded memory."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_occ.jit.arrays import Float64Array

MAX_BUCKETS = 2048  # at least half are in use, which is more than a chart has pixels
MAX_SERIES = 4200  # the values and the markers of every feature that a model can hold

_MIN_BUCKET_WIDTH = 2.0**-10  # about a millisecond, or less than a row


class Band(NamedTuple):
    """The minimum (`low`) and maximum (`high`) of one series, in ascending order of `x`."""

    x: Float64Array
    low: Float64Array
    high: Float64Array


class MinMaxDownsampler:
    """Keeps the minimum and maximum of each series in equal-width buckets of x.

    Only non-empty buckets are stored, so an extreme timestamp costs no resolution. The width
    doubles whenever there would be more than MAX_BUCKETS. Values may arrive in any order.
    """

    def __init__(self) -> None:
        self._bucket_width = _MIN_BUCKET_WIDTH
        self._bucket_rows: dict[float, int] = {}  # the row of `_low` and `_high` for each bucket
        self._series_columns: dict[Hashable, int] = {}
        self._low = np.empty((MAX_BUCKETS, 0))
        self._high = np.empty((MAX_BUCKETS, 0))

    def add_values(self, x: Float64Array, names: Sequence[Hashable], values: Float64Array) -> None:
        """Add `values`, which has a row for each of `x` and a column for each series in `names`.

        NaN is ignored, as is every series after the first MAX_SERIES.
        """
        tracked_indices = self._allocate_series(names)
        if len(tracked_indices) < len(names):
            values = values[:, tracked_indices]
        columns = [self._series_columns[names[index]] for index in tracked_indices]
        if (np.diff(x) < 0).any():
            order = np.argsort(x)
            x, values = x[order], values[order]
        while True:
            buckets, starts = find_runs(np.floor(x / self._bucket_width))
            if (
                len(buckets) <= MAX_BUCKETS
                and len(self._bucket_rows.keys() | buckets.tolist()) <= MAX_BUCKETS
            ):
                break
            self._double_bucket_width()
        rows = [
            self._bucket_rows.setdefault(bucket, len(self._bucket_rows))
            for bucket in buckets.tolist()
        ]
        cells = np.ix_(rows, columns)
        self._low[cells] = np.fmin(self._low[cells], np.fmin.reduceat(values, starts))
        self._high[cells] = np.fmax(self._high[cells], np.fmax.reduceat(values, starts))

    def get_band(self, name: Hashable) -> Band:
        """Return the non-empty buckets of the series `name`. An unknown series has none."""
        if name not in self._series_columns:
            return Band(np.empty(0), np.empty(0), np.empty(0))
        buckets, rows = self._sort_buckets()
        column = self._series_columns[name]
        low, high = self._low[rows, column], self._high[rows, column]
        has_value = ~np.isnan(low)
        return Band(buckets[has_value] * self._bucket_width, low[has_value], high[has_value])

    def _allocate_series(self, names: Sequence[Hashable]) -> list[int]:
        """Allocate a column for each new name. Return the indices of the `names` that have one."""
        columns, capacity = self._series_columns, self._low.shape[1]
        for name in names:
            if len(columns) < MAX_SERIES:
                columns.setdefault(name, len(columns))
        if len(columns) > capacity:
            padding = ((0, 0), (0, min(2 * len(columns), MAX_SERIES) - capacity))
            self._low = np.pad(self._low, padding, constant_values=np.nan)
            self._high = np.pad(self._high, padding, constant_values=np.nan)
        return [index for index, name in enumerate(names) if name in columns]

    def _sort_buckets(self) -> tuple[Float64Array, NDArray[np.intp]]:
        """Return the buckets in ascending order, and the row of each."""
        buckets = np.array(list(self._bucket_rows))
        rows = np.argsort(buckets)
        return buckets[rows], rows

    def _double_bucket_width(self) -> None:
        self._bucket_width *= 2
        if not self._bucket_rows:
            return
        buckets, rows = self._sort_buckets()
        merged, starts = find_runs(np.floor(buckets / 2))
        for extrema, reducer in ((self._low, np.fmin), (self._high, np.fmax)):
            extrema[: len(merged)] = reducer.reduceat(extrema[rows], starts)
            extrema[len(merged) :] = np.nan
        self._bucket_rows = {bucket: row for row, bucket in enumerate(merged.tolist())}


def find_runs(sorted_values: Float64Array) -> tuple[Float64Array, NDArray[np.intp]]:
    """Return the distinct values in `sorted_values`, and the index at which each run starts."""
    starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf))
    return sorted_values[starts], starts
