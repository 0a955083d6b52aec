"""Text in records: the tokens for a missing value, and the formatting of values in messages."""

import reprlib
from collections.abc import Collection
from itertools import islice

# Never a category. "NA" and "none" are not here, since they can be a region and an error state.
MISSING_TOKENS = frozenset({"", "n/a", "N/A", "#N/A", "NaN", "nan", "Infinity", "-Infinity"})

_MAX_LIST_ITEMS = 20
_TRUNCATING_REPR = reprlib.Repr(maxstring=60, maxlevel=2)


def format_value(value: object) -> str:
    """Return a truncated, single-line repr of `value`, with control characters escaped."""
    return _TRUNCATING_REPR.repr(value)


def format_list(values: Collection[object]) -> str:
    """Return the first few `values`, formatted and comma-separated, and a count of the rest."""
    text = ", ".join(map(format_value, islice(values, _MAX_LIST_ITEMS)))
    omitted_count = len(values) - _MAX_LIST_ITEMS
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def pluralize(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
