"""The one reader and writer of model files."""

import os
import secrets
import zlib
from pathlib import Path

from stream_occ.serialization.codec import (
    decode_payload,
    decode_snapshot,
    encode_payload,
    wrap_decode_errors,
)
from stream_occ.serialization.envelope import read_version
from stream_occ.serialization.payloads import ModelFile, Snapshot


def write_model_file(path: str | os.PathLike[str], model_file: ModelFile) -> None:
    """Write `model_file` to `path` atomically: a crash leaves the old file or the new one."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(encode_payload(model_file))
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read_model_file(path: str | os.PathLike[str]) -> tuple[ModelFile, int]:
    """Return the model file at `path` in the current version, and the CRC-32 of its bytes.

    Checkpoints identify the file by that checksum, which a migration therefore must not change.
    """
    data = Path(path).read_bytes()
    with wrap_decode_errors(os.fspath(path)):
        return decode_payload(data, ModelFile), zlib.crc32(data)


def read_snapshot_file(path: str | os.PathLike[str]) -> tuple[Snapshot, int]:
    """Return the payload of any type at `path` in the current version, and its stored version."""
    data = Path(path).read_bytes()
    with wrap_decode_errors(os.fspath(path)):
        return decode_snapshot(data), read_version(data)
