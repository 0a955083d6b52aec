import math

import numpy as np
import pytest

from stream_occ.jit.decorators import jit_entry, jit_internal, jit_vectorized


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


def test_jit_internal_compiles_once_for_literals_and_integer_widths():
    @jit_internal
    def double(value):
        return 2 * value

    @jit_entry
    def sum_doubles(value):
        return double(1) + double(np.int16(value)) + double(value)

    assert sum_doubles(10) == 42
    assert len(double.signatures) == 1


def test_jit_vectorized_preserves_nan_and_infinity():
    @jit_vectorized
    def sum_values(values):
        total = 0.0
        for index in range(len(values)):
            total += values[index]
        return total if math.isfinite(total) else -1.0

    @jit_entry
    def call_sum_values(values):
        return sum_values(values)

    totals = [call_sum_values(np.array([1.0, value])) for value in (2.0, np.nan, np.inf)]
    assert totals == [3.0, -1.0, -1.0]
