"""NumPy arrays to the fields of payloads, and back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

StoredArray = Any
"""An array's bytes or, if they are all zero, their count. A migration yields a NumPy array."""


def encode_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, StoredArray]:
    """Return the stored form of each of `arrays`, which must be little-endian."""
    encoded: dict[str, StoredArray] = {}
    for name, array in arrays.items():
        data = array.tobytes()
        encoded[name] = len(data) if data == bytes(len(data)) else data
    return encoded


def decode_arrays(stored: Mapping[str, StoredArray], targets: Mapping[str, NDArray[Any]]) -> None:
    """Copy each of `stored` into the contiguous array of the same name in `targets`.

    Raise ValueError unless names and sizes match exactly. NumPy arrays are copied by field name.
    """
    if stored.keys() != targets.keys():
        names = sorted(stored.keys() ^ targets.keys())
        raise ValueError(f"the arrays {names} are missing or unknown")
    for name, target in targets.items():
        source = stored[name]
        if isinstance(source, np.ndarray):
            _copy_by_field_name(name, source, target)
            continue
        if type(source) not in (bytes, int):
            raise ValueError(f"the array {name!r} is stored as {type(source).__name__}, not bytes")
        byte_count = source if isinstance(source, int) else len(source)
        if byte_count != target.nbytes:
            raise ValueError(f"the array {name!r} has {byte_count} bytes, not {target.nbytes}")
        if byte_count:
            target_bytes = np.ndarray(byte_count, np.uint8, target)
            target_bytes.data[:] = bytes(source)


def _copy_by_field_name(name: str, source: NDArray[Any], target: NDArray[Any]) -> None:
    if source.shape != target.shape:
        raise ValueError(f"the array {name!r} has shape {source.shape}, not {target.shape}")
    if source.dtype == target.dtype:
        target[...] = source
        return
    field_names = target.dtype.names or ()
    if mismatched := set(source.dtype.names or ()).symmetric_difference(field_names):
        raise ValueError(f"the fields {sorted(mismatched)} of {name!r} are missing or unknown")
    # NumPy assigns records by position, so first select the source's fields in the target's order.
    np.copyto(target, source[list(field_names)] if field_names else source, casting="same_kind")


def to_field_lists(records: NDArray[np.void], field_names: Iterable[str]) -> dict[str, list[Any]]:
    """Return a list of values for each of the `field_names` of `records`."""
    return {name: records[name].tolist() for name in field_names}


def from_field_lists(
    state: object, dtype: np.dtype[np.void], field_names: Sequence[str]
) -> NDArray[np.void]:
    """Return records of `dtype`, with `field_names` from the attributes of `state`, and zeros."""
    lists = {name: getattr(state, name) for name in field_names}
    lengths = {name: len(values) for name, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"its lists differ in length: {lengths}")
    records = np.zeros(lengths[field_names[0]], dtype)
    for name, values in lists.items():
        records[name] = values
    return records
