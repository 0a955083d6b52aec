import pickle

import pytest

from stream_occ.jit.decorators import jit_entry
from stream_occ.jit.state_buffer import ArraySpec, BufferSchema, StateBuffer, record_dtype

SCHEMA = BufferSchema(
    "TestBuffer",
    {
        "counters": ArraySpec(record_dtype(is_set="?", total="f8")),
        "weights": ArraySpec("<i2", ("rows",)),
        "matrix": ArraySpec("<f4", ("rows", "columns")),
    },
)
open_buffer = SCHEMA.open


def create_buffer(rows=3, columns=2):
    return StateBuffer(SCHEMA.get_layout(rows=rows, columns=columns))


def test_compiled_code_accesses_arrays_of_any_shape(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    @jit_entry
    def fill_matrix(address):
        buffer = open_buffer(address)
        for row in range(len(buffer.weights)):
            for column in range(buffer.matrix.shape[1]):
                buffer.matrix[row, column] = buffer.weights[row] * (column + 1)
                buffer.counters.total += buffer.matrix[row, column]

    for columns, expected in [(2, [[1, 2], [10, 20]]), (1, [[1], [10]]), (0, [[], []])]:
        buffer = create_buffer(2, columns)
        buffer["weights"][:] = 1, 10
        fill_matrix(buffer.address)
        assert buffer["matrix"].tolist() == expected
        assert buffer["counters"]["total"] == sum(map(sum, expected))


def test_arrays_are_zeroed_and_aligned():
    buffer = create_buffer()
    for name in SCHEMA.specs:
        assert not any(buffer[name].tobytes())
        assert buffer[name].ctypes.data % 32 == 0


def test_copy_is_independent():
    original = create_buffer()
    original["weights"][:] = 7
    copy = original.copy()
    original["weights"][:] = 0
    assert copy["weights"].tolist() == [7, 7, 7]
    assert copy.address != original.address


def test_pickle_is_rejected():
    with pytest.raises(TypeError, match=r"use `copy\(\)`"):
        pickle.dumps(create_buffer())
