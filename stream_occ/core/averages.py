"""Running averages and medians of scalars."""

import math

from stream_occ.jit.arrays import Float64Array
from stream_occ.jit.decorators import jit_internal


@jit_internal
def median_of_three(a: float, b: float, c: float) -> float:
    """Return the median of `a`, `b` and `c`, which is also `b` clipped to between `a` and `c`."""
    return max(min(a, b), min(max(a, b), c))


@jit_internal
def update_ema(mean: float, value: float, count: int, window: int) -> float:
    """Return `mean` updated with `value`, which is value number `count`.

    The result is a cumulative mean while `count <= window`, then an exponential moving average
    with alpha = 1 / `window`.
    """
    return mean + (value - mean) / min(count, window)


@jit_internal
def find_median(values: Float64Array, count: int) -> float:
    """Return the lower median of `values[:count]`. It takes quadratic time, and sorts nothing."""
    median = math.inf
    for i in range(count):
        not_above_count = 0
        for j in range(count):
            not_above_count += values[j] <= values[i]
        if 2 * not_above_count >= count:
            median = min(median, values[i])
    return median
