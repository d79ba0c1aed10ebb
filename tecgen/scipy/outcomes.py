"""How a solver reports on each item."""

import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import OptimizeResult

from tecgen.errors import KindError, OptionError
from tecgen.frontend.syntax.handlers import handled_where
from tecgen.frontend.syntax.texts import text
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import node_of
from tecgen.numpy.conversion import as_operand

_NOT_KEPT = ("hess_inv", "njev", "nlu", "cov_x", "fjac", "qtf", "ipvt", "method")


class SolverResult(OptimizeResult):  # type: ignore[misc]
    """SciPy's result. A kernel cannot return text, so its message is made when it is asked for."""

    messages: ClassVar[Mapping[int, str]] = {}

    def __missing__(self, key: str) -> Any:
        if key in _NOT_KEPT:
            raise KindError(f"this compiled solver does not keep {key}").at_users_line()
        if key != "message":
            raise KeyError(key)
        return self.message_for(self["status"])

    @classmethod
    def message_for(cls, status: Any) -> Any:
        def worded(status: Any) -> Any:
            return np.array([cls.messages[x] for x in np.ravel(status).tolist()]).reshape(
                np.shape(status)
            )[()]

        return text(worded, status)


def pythons(x: Any) -> Any:
    """As Python's number, which SciPy gives there."""
    return WeakNumber(node_of(as_operand(x)))


def refused(is_bad: Any, problem: str) -> Any:
    """For arguments for which SciPy raises a ``ValueError``. So do constants here."""
    is_bad = as_operand(np.any(is_bad))
    if (known := constants.value_of(node_of(is_bad))) is None:
        handled_where(node_of(is_bad), ValueError(problem))
    elif known:
        raise OptionError(problem)
    return is_bad


def failed(is_bad: Any, problem: str, kind: type[Exception] = RuntimeError) -> Any:
    """For a search whose failure SciPy raises."""
    handled_where(node_of(as_operand(is_bad)), kind(problem))
    return is_bad


def warned(is_bad: Any, problem: str, kind: type[Warning]) -> None:
    """SciPy warns for these items. That matters only if a filter makes it an exception."""
    try:
        with warnings.catch_warnings(record=True):
            warnings.warn(problem, kind, stacklevel=1)
    except kind:
        failed(is_bad, problem, kind)


def nan_where(is_bad: Any, x: Any) -> Any:
    """Its derivative is NaN there too."""
    return x * np.where(is_bad, np.nan, 1)
