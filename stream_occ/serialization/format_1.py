"""The definition of format 1, which release 0.1.0 wrote. It is frozen: never change it.

The names are the stored ones. Nothing is imported from the current model, whose layout may change.
Format 1 has no type tags, and its arrays are little-endian with aligned records.
"""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

# A field that only one payload type has, and the tag that this type has in later formats.
_TAGS_BY_FIELD = {
    "models": "model_file",
    "as_of": "model_record",
    "in_force": "manifest",
    "emitted": "progress",
}

History = dict[str, bytes]


class Detector(msgspec.Struct):
    parameters: dict[str, Any]
    columns: Annotated[list[tuple[Any, bool]], msgspec.Meta(max_length=2048)]
    labels: list[tuple[float, str | bool]]
    refused: list[Any]
    parts: dict[str, bytes]  # without their trailing zero bytes


class Model(msgspec.Struct):
    key: str | None
    detector: Detector
    history: History | None = None


class ModelFile(msgspec.Struct):
    models: list[Model]
    context: dict[str, Any] = {}
    frozen: bool = False


class ModelRecord(Model, kw_only=True):
    as_of: int


class Keys(msgspec.Struct):
    records: int
    arrivals: int
    models: int
    hand: int
    names: list[str | None]
    seat: list[int]
    activity: list[int]
    last_seen: list[int]
    longest_gap: list[float]


class Column(msgspec.Struct):
    name: Any
    is_category: bool


class Waiting(msgspec.Struct):
    layouts: list[list[Column]]
    layout: list[int]
    values: list[bytes]
    time: list[float]
    labels: list[list[tuple[float, str | bool]]]


class Cooldowns(msgspec.Struct):
    key: list[int]
    causes: list[list[dict[str, Any]]]
    is_open: list[bool]  # always true
    opened_position: list[int]
    opened_time: list[float]
    records_since: list[int]
    held: list[int]
    worst_score: list[float]
    worst_position: list[int]
    worst_time: list[float]


class Manifest(msgspec.Struct):
    fixed: dict[str, dict[str, Any]]
    in_force: dict[str, Any]
    keys: Keys
    waiting: Waiting
    cooldowns: Cooldowns


class _ShapeParameters(msgspec.Struct):
    """The parameters that determine the shapes of a detector's arrays."""

    method: str
    budget: Annotated[int, msgspec.Meta(ge=8, le=8192)]
    kernel: str
    standardize: Any


def _parse_dtype(fields: str) -> np.dtype[np.void]:
    pairs = (field.split(":") for field in fields.split())
    return np.dtype([(name, f"<{code}") for name, code in pairs], align=True)


_TALLY = _parse_dtype(
    "size:i8 seen:i8 age:i8 adoptions:i8 last_refit:i8 next_refit:i8 last_outlier:i8 shortfall:f8 "
    "has_merged:? is_cut_off:? total_beta:f8 taker:i8 covariance_count:f8 active:i8 slack:f8"
)
_CLOCK = _parse_dtype(
    "timed:? readings:i8 last:f8 before_last:f8 latest:f8 elapsed:f8 forgotten_until:f8"
)
_ALARM = _parse_dtype("suspicion:f8 is_on:? start:i8 start_time:f8")
_BOUNDARY = _parse_dtype("gamma:f8 median:f8 spread:f8 limit:f8 radius:f8 count:f8")
_FIELD = _parse_dtype("id:i8 last_seen:i8 count:i8 coordinate:i2 table:i2 status:i1")
_COORDINATE = _parse_dtype(
    "mean:f8 deviation:f8 step:f8 previous:f8 recent:f8 wander:f8 centre:f8 scale:f8 count:f4 "
    "change_share:f4 rise:f4 standard_mean:f4 reach:f4 votes:i4 dissent:i2 first_count:i1"
)
_HELD = _parse_dtype("cause:i8 last_seen:i8 last_occasion:i8 first_time:f8 occasions:i4 in_alarm:?")
_LEVEL_TABLE = _parse_dtype("size:i4 singletons:i4 novelty:f4")
_LEVEL = _parse_dtype("code:f8 first_seen:i8 last_seen:i8 count:i8")

_HISTORY_TALLY = _parse_dtype("records:i8")
_TRACK = _parse_dtype(
    "id:i8 last_seen:i8 readings:i8 streak:i8 late_run:i8 reading:f8 time:f8 reading_before:f8 "
    "time_before:f8 usual_step:f8 trend_count:i8 trend_level:f8 trend_slope:f8 trend_error:f8 "
    "signals:i8 signal:f8 signal_before:f8 smooth:f8 centre:f8 deviation:f8 place_mean:f8 "
    "place_variance:f8 fast_level:f8 slow_level:f8 volatility:f8 drift:f8 change_power:f8 "
    "lasting_change_power:f8 repeats:i8 excused_repeats:i8 runs:i8 longest_run:i8 "
    "second_longest_run:i8 hour:i8 hour_count:i8 hour_low:f8 hour_high:f8 residual:f8 "
    "residual_before:f8 residual_level:f8 calm_level:f8 block_count:i8 block_start:f8 "
    "unusual_run:i8 unusual_since:f8 first_aspect:i8"
)
_RANGE = _parse_dtype(
    "low:f8 high:f8 blocks:i8 lowest:f8 highest:f8 second_lowest:f8 second_highest:f8 fall:f8 "
    "rise:f8 block_count:i8 block_low:f8 block_high:f8"
)
_BAND = _parse_dtype("low:f8 high:f8")
_DAY_BANDS, _WEEK_BANDS = 3 * 24, 3 * 7 * 24

_ArraySpecs = Mapping[str, tuple[Any, tuple[int, ...]]]  # by name, the dtype and the shape


def infer_tag(field_names: Collection[str]) -> str | None:
    """Return the type tag of a payload with these top-level `field_names`, if it has a type."""
    return next((tag for name, tag in _TAGS_BY_FIELD.items() if name in field_names), None)


def decode_detector_arrays(detector: Detector) -> dict[str, NDArray[Any]]:
    """Return the arrays of `detector` by name, in their full shapes."""
    parameters = msgspec.convert(detector.parameters, _ShapeParameters)
    budget, field_count = parameters.budget, len(detector.columns)
    table_count = sum(is_category for _, is_category in detector.columns)
    width = field_count + 2 * table_count  # a categorical field has three coordinates
    is_radial = parameters.kernel in ("rational_quadratic", "rbf")
    is_standardized = parameters.standardize and (parameters.method == "svdd" or is_radial)
    whitened = width if is_standardized and width <= 128 else 0
    specs: _ArraySpecs = {
        "tally": (_TALLY, ()),
        "clock": (_CLOCK, ()),
        "alarm": (_ALARM, ()),
        "boundaries": (_BOUNDARY, (3,)),
        "fields": (_FIELD, (field_count,)),
        "coordinates": (_COORDINATE, (width,)),
        "whitening": ("<f4", (whitened, whitened)),
        "covariance": ("<f4", (whitened, whitened)),
        "weights": ("<f8", (budget,)),
        "beta": ("<f8", (budget,)),
        "kernel_sums": ("<f8", (budget,)),
        "taker_row": ("<f4", (budget,)),
        "merge_cost": ("<f4", (budget,)),
        "partner": ("<i2", (budget,)),
        "points": ("<f8", (budget, width)),
        "histogram": ("<f4", (3, 112)),
        "held": (_HELD, (8,)),
        "held_places": ("<f4", (8, width)),
        "first_values": ("<f8", (width, 8)),
        "level_tables": (_LEVEL_TABLE, (table_count,)),
        "levels": (_LEVEL, (table_count, 64)),
    }
    return _decode_arrays(detector.parts, specs, is_stripped=True)


def decode_history_arrays(history: History) -> dict[str, NDArray[Any]]:
    """Return the arrays of `history` by name. A season that is off has no bands."""
    field_count = len(history.get("tracks", b"")) // _TRACK.itemsize
    specs: _ArraySpecs = {
        "tally": (_HISTORY_TALLY, ()),
        "tracks": (_TRACK, (field_count,)),
        "ranges": (_RANGE, (field_count, 7)),
        "day": (_BAND, (field_count, _DAY_BANDS if history.get("day") else 0)),
        "week": (_BAND, (field_count, _WEEK_BANDS if history.get("week") else 0)),
    }
    return _decode_arrays(history, specs, is_stripped=False)


def _decode_arrays(
    parts: Mapping[str, bytes], specs: _ArraySpecs, *, is_stripped: bool
) -> dict[str, NDArray[Any]]:
    if parts.keys() != specs.keys():
        raise ValueError(f"the arrays {sorted(parts.keys() ^ specs.keys())} are missing or unknown")
    arrays = {}
    for name, (dtype, shape) in specs.items():
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        data = parts[name].ljust(byte_count, b"\0") if is_stripped else parts[name]
        if len(data) != byte_count:
            raise ValueError(f"the array {name!r} has {len(data)} bytes, not {byte_count}")
        arrays[name] = np.ndarray(shape, dtype, data)
    return arrays
