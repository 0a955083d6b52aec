"""A histogram of z-scores. Bins are even near zero, and widen in proportion far from it."""

import math

from stream_occ.core.tuning import MAX_GAP_DENSITY
from stream_occ.jit.arrays import Float32Array
from stream_occ.jit.decorators import jit_internal, jit_vectorized

_BINS_PER_UNIT = 17.0  # of asinh(z / 2): the last of 112 bins starts at z = 210
_ZERO_BIN = 20


@jit_internal
def _get_bin(counts: Float32Array, z_score: float) -> int:
    half = min(abs(z_score) / 2, 1e100)
    if half < 1:  # a Padé approximant of asinh, within a tenth of a bin, for most samples
        offset = _BINS_PER_UNIT * half * (60 + 17 * half * half) / (60 + 27 * half * half)
    else:
        offset = _BINS_PER_UNIT * math.log(half + math.sqrt(half * half + 1))
    return int(max(0.0, min(_ZERO_BIN + math.copysign(offset, z_score), len(counts) - 1)))


@jit_internal
def get_z_score(position: float) -> float:
    """Return the z-score at `position`, a fractional bin index."""
    return 2 * math.sinh((position - _ZERO_BIN) / _BINS_PER_UNIT)


@jit_internal
def add_z_score(counts: Float32Array, z_score: float, weight: int) -> None:
    """Count `z_score` in `counts`, with `weight`."""
    counts[_get_bin(counts, z_score)] += weight


@jit_vectorized
def sum_bins(counts: Float32Array, start: int, end: int) -> float:
    """Return the sum of `counts[start:end]`."""
    total = 0.0
    for count in counts[start:end]:
        total += count
    return total


@jit_internal
def compute_quantile(counts: Float32Array, end: int, tail_mass: float) -> float:
    """Return the z-score with `tail_mass` above it, among `counts[:end]`."""
    for index in range(end - 1, -1, -1):
        if counts[index] > tail_mass:
            return get_z_score(index + 1 - tail_mass / counts[index])
        tail_mass -= counts[index]
    return get_z_score(0.0)


@jit_internal
def find_gap(counts: Float32Array, width: float, max_tail_mass: float) -> int:
    """Return the first bin after a nearly empty interval of `width`, or the number of bins.

    The mass from that bin on is positive, and at most `max_tail_mass`.
    """
    tail_mass = sum_bins(counts, _ZERO_BIN, len(counts))
    for end in range(_ZERO_BIN + 1, len(counts)):
        tail_mass -= counts[end - 1]
        if tail_mass < 1e-2:  # less than a remnant of one sample
            break
        if tail_mass <= max_tail_mass and counts[end - 1] <= MAX_GAP_DENSITY * tail_mass:
            start = _get_bin(counts, get_z_score(float(end)) - width)
            if sum_bins(counts, start, end) <= MAX_GAP_DENSITY * tail_mass:
                return end
    return len(counts)
