"""A JSON decoder for a stream's inferred schema, over twice as fast as a schemaless one.

It accepts only records that are within every limit, and returns a struct with the values that the
dict would hold. The inferred schema therefore affects the speed and never the result.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from stream_occ.decoding.deserializer import MAX_PATH_LENGTH
from stream_occ.features.table import MAX_FEATURES

NUMBER = float | None  # the type of a field that needs no further type check; NaN when absent

_SCALAR = int | float | str | bool | None
_MAX_SCHEMA_SIZE_RATIO = 4  # to one record's size, since absent fields cost decoding time too
_MISMATCHES_PER_UPDATE = 64  # defining a struct type costs about as much as this many mismatches

# Maps a field name to NUMBER, _SCALAR, a nested schema, or the maximum length of an array.
type _Schema = dict[str, Any]


class InferredSchemaDecoder:
    """Decodes JSON objects to structs. `decode(payload)` raises ValueError on a schema mismatch.

    `is_feature` tells whether the field at a dotted path is a feature. Other fields are not
    converted to float, so that a large integer key keeps its digits.
    """

    def __init__(self, is_feature: Callable[[str], bool]) -> None:
        self._is_feature = is_feature
        self._mismatches_until_update = 1
        self._set_schema({})

    def record_mismatch(self, record: dict[str, Any]) -> None:
        """Count `record` as a schema mismatch, and periodically extend the schema to accept it."""
        self._mismatches_until_update -= 1
        if self._mismatches_until_update:
            return
        self._mismatches_until_update = _MISMATCHES_PER_UPDATE
        record_schema = self._merge_schema({}, record, "")
        schema = self._merge_schema(self._schema, record, "")
        if _count_fields(schema) > _MAX_SCHEMA_SIZE_RATIO * _count_fields(record_schema):
            schema = record_schema
        if schema != self._schema and _count_fields(schema) <= MAX_FEATURES:
            self._set_schema(schema)

    def _set_schema(self, schema: _Schema) -> None:
        self._schema = schema
        self.decode: Callable[[bytes], object] = msgspec.json.Decoder(_define_struct(schema)).decode

    def _merge_schema(self, schema: _Schema, record: dict[str, Any], prefix: str) -> _Schema:
        """Return `schema` extended to accept `record`, whose paths start with `prefix`."""
        merged = dict(schema)
        for name, value in record.items():
            path, current = prefix + name, schema.get(name)
            if len(path) > MAX_PATH_LENGTH or not _is_valid_field_name(name):
                continue
            if isinstance(value, dict):
                nested = current if isinstance(current, dict) else {}
                merged[name] = self._merge_schema(nested, value, f"{path}.")
            elif isinstance(value, list):
                merged[name] = max(len(value), current if isinstance(current, int) else 0)
            elif value is None and current is not None:
                continue
            elif isinstance(value, str | bool) or current is _SCALAR or not self._is_feature(path):
                merged[name] = _SCALAR
            else:
                merged[name] = NUMBER
        return merged


def _is_valid_field_name(name: str) -> bool:
    """Return whether msgspec accepts `name` as the encoded name of a struct field."""
    return name.isprintable() and '"' not in name and "\\" not in name


def _count_fields(node: object) -> int:
    if isinstance(node, dict):
        return 1 + sum(map(_count_fields, node.values()))
    return 1 + node if isinstance(node, int) else 1


def _define_struct(schema: _Schema) -> type[msgspec.Struct]:
    names = {f"field{index}": name for index, name in enumerate(schema)}
    fields = [
        (attribute, _get_field_type(schema[name]), math.nan if schema[name] is NUMBER else None)
        for attribute, name in names.items()
    ]
    return msgspec.defstruct("Record", fields, rename=names, forbid_unknown_fields=True, gc=False)


def _get_field_type(node: Any) -> Any:
    if isinstance(node, dict):
        return _define_struct(node) | None
    if isinstance(node, int):
        return Annotated[list[_SCALAR], msgspec.Meta(max_length=node)] | None
    return node
