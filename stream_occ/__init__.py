"""Streaming novelty detection with an incremental SVDD."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_occ.estimators.methods import IncrementalOneClassSVM, IncrementalSVDD
    from stream_occ.estimators.time_context import TimeContext

__version__ = "0.1.0"
__all__ = ["IncrementalOneClassSVM", "IncrementalSVDD", "TimeContext"]

# Imported on first use, so that `stream-occ --help` does not wait for Numba.
_MODULE_NAMES = {
    "IncrementalOneClassSVM": "methods",
    "IncrementalSVDD": "methods",
    "TimeContext": "time_context",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.estimators.{_MODULE_NAMES[name]}")
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
