"""The estimators' constructor and parameter attributes, derived from `EstimatorParameters`."""

import functools
from typing import TYPE_CHECKING, Any

from stream_occ.parameters import ESTIMATOR_PARAMETER_NAMES, EstimatorParameters


class _ReadOnlyParameter:
    """Reads a parameter from the detector, so that a model never shows a value it is not using."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        return self if model is None else getattr(model._detector.parameters, self._name)

    def __set__(self, model: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is read-only: use clone({{{self._name!r}: ...}})")


if TYPE_CHECKING:
    # For a type checker, the dataclass has the same signature and read-only attributes.
    class ParameterMixin(EstimatorParameters): ...

else:

    class ParameterMixin:
        """Passes the keyword arguments to `_initialize`, and exposes each as an attribute."""

        # River clones and prints an estimator by inspecting this signature.
        @functools.wraps(EstimatorParameters.__init__, assigned=())
        def __init__(self, **parameters):
            self._initialize(EstimatorParameters(**parameters))

    for _name in ESTIMATOR_PARAMETER_NAMES:
        setattr(ParameterMixin, _name, _ReadOnlyParameter(_name))
