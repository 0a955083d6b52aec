"""The framing of a snapshot, which is one stored payload.

    8 bytes "STRMOCC\\n" | payload version, uint16 | CRC-32 of the body, uint32 | body, MessagePack

Integers in the header are little-endian.
"""

import struct
import zlib

from stream_occ.errors import SerializationError

_MAGIC = b"STRMOCC\n"
_HEADER = struct.Struct("<8sHI")


def wrap_body(version: int, body: bytes) -> bytes:
    """Return `body` with a header that holds `version` and its checksum."""
    return _HEADER.pack(_MAGIC, version, zlib.crc32(body)) + body


def read_version(data: bytes) -> int:
    """Return the payload version in the header of the snapshot `data`."""
    return _read_header(data)[0]


def read_body(data: bytes) -> memoryview:
    """Return the body of the snapshot `data`, after verifying its checksum."""
    body = memoryview(data)[_HEADER.size :]
    if _read_header(data)[1] != zlib.crc32(body):
        raise SerializationError("the snapshot is corrupt: its checksum does not match")
    return body


def _read_header(data: bytes) -> tuple[int, int]:
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise SerializationError("not a stream-occ snapshot")
    if len(data) < _HEADER.size:
        raise SerializationError(f"the snapshot is corrupt: it is truncated to {len(data)} bytes")
    _, version, checksum = _HEADER.unpack_from(data)
    if version == 0:
        raise SerializationError("the snapshot is corrupt: its version is 0")
    return version, checksum
