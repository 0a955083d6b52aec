"""Payloads to snapshots or to the state of a pickle, and back from any released version."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast, get_args

import msgspec

from stream_occ.errors import SerializationError
from stream_occ.serialization import envelope, format_1
from stream_occ.serialization.migrations import MIGRATIONS
from stream_occ.serialization.payloads import Payload, Snapshot

_SNAPSHOT_TYPES: dict[str, type[Snapshot]] = {
    snapshot_type.__struct_config__.tag: snapshot_type for snapshot_type in get_args(Snapshot)
}
_MAX_VERSION = max(snapshot_type.VERSION for snapshot_type in _SNAPSHOT_TYPES.values())
_FIELDS_DECODER = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])


def encode_payload(payload: Snapshot) -> bytes:
    """Return `payload` as a snapshot, in the current version of its type."""
    return envelope.wrap_body(payload.VERSION, msgspec.msgpack.encode(payload))


def decode_payload[Expected: Snapshot](data: bytes, payload_type: type[Expected]) -> Expected:
    """Return the payload in the snapshot `data`, migrated to the current version.

    Raise SerializationError if it is corrupt, newer than this release, or not a `payload_type`.
    """
    payload = decode_snapshot(data)
    if not isinstance(payload, payload_type):
        raise SerializationError(
            f"the snapshot is {payload.DESCRIPTION}, not {payload_type.DESCRIPTION}"
        )
    return payload


def decode_snapshot(data: bytes) -> Snapshot:
    """Like `decode_payload`, for a snapshot `data` of any type."""
    version = envelope.read_version(data)
    _check_version(version, _MAX_VERSION)  # first, because a later format may have another body
    body = envelope.read_body(data)
    with _report_corruption():
        payload_type = _identify_type(body, version)
        return _decode_version(
            payload_type, version, lambda schema: msgspec.msgpack.decode(body, type=schema)
        )


def to_pickle_state(payload: Payload) -> dict[str, Any]:
    """Return `payload` as a dict with its type and version, so that a pickle names no class."""
    header = {"type": payload.__struct_config__.tag, "version": payload.VERSION}
    return header | msgspec.structs.asdict(payload)


def from_pickle_state[Expected: Payload](
    state: Mapping[str, Any], payload_type: type[Expected]
) -> Expected:
    """Return `state` as a current `payload_type`. A `state` without a version has format 1."""
    with _report_corruption():
        version = state.get("version", 1)
        return _decode_version(payload_type, version, lambda schema: msgspec.convert(state, schema))


@contextmanager
def wrap_decode_errors(subject: str) -> Iterator[None]:
    """Raise any error from loading stored data as a SerializationError that names `subject`.

    A valid checksum and valid types do not prove that the content is consistent.
    """
    try:
        yield
    except SerializationError as error:
        raise SerializationError(f"{subject}: {error}") from None
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise SerializationError(f"{subject} is corrupt: {error}") from None


@contextmanager
def _report_corruption() -> Iterator[None]:
    try:
        yield
    except SerializationError:
        raise
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise SerializationError(f"the snapshot is corrupt: {error}") from None


def _identify_type(body: memoryview, version: int) -> type[Snapshot]:
    fields = _FIELDS_DECODER.decode(body)
    tag = format_1.infer_tag(fields) if version == 1 else None
    if "type" in fields:
        tag = msgspec.msgpack.decode(fields["type"], type=str)
    if tag is None:
        raise ValueError("it has no payload type")
    if tag not in _SNAPSHOT_TYPES:
        raise SerializationError(f"the snapshot has the unknown type {tag!r}: upgrade stream-occ")
    return _SNAPSHOT_TYPES[tag]


def _decode_version[Expected: Payload](
    payload_type: type[Expected], version: int, decode_as: Callable[[Any], Any]
) -> Expected:
    """Call `decode_as` with the schema of `version`, and migrate the result."""
    _check_version(version, payload_type.VERSION)
    if version == payload_type.VERSION:
        return cast(Expected, decode_as(payload_type))
    old_type, migrate = MIGRATIONS[payload_type, version]
    return cast(Expected, migrate(decode_as(old_type)))


def _check_version(version: int, supported_version: int) -> None:
    if version > supported_version:
        raise SerializationError(
            f"the snapshot has format {version}, newer than this release's {supported_version}: "
            "upgrade stream-occ"
        )
