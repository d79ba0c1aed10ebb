"""How a call of a NumPy function reaches its formula."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sharing import is_row_major
from tecgen.frontend.tensors.tensor import (
    Tensor,
    entangled,
    is_in_order,
    is_scalar,
    node_of,
    with_float_errors,
)
from tecgen.frontend.tracing import ownership
from tecgen.ir.dtypes import is_supported
from tecgen.numpy import (  # noqa: F401
    contractions,
    creation,
    indexing,
    joining,
    ordering,
    rearranging,
    scipy_ufuncs,
    sequences,
    statistics,
    ufunc_methods,
    ufuncs,
)
from tecgen.numpy.conversion import as_operand, is_symbolic, leaves, promoted
from tecgen.numpy.registry import IMPLEMENTATIONS, Implementation, depends_on_data

_DATA_DEPENDENT = (
    "argwhere extract compress unique unique_all unique_counts unique_inverse "
    "unique_values trim_zeros union1d intersect1d setdiff1d setxor1d"
)

_NEVER_FAIL = "norm vector_norm det slogdet matmul cross outer"
_WRITERS = ("fill_diagonal", "copyto", "put", "putmask", "put_along_axis")
_TOTALS = (
    "sum",
    "prod",
    "trace",
    "add.reduce",
    "multiply.reduce",
    "add.accumulate",
    "multiply.accumulate",
)
# With no axes, the results of these are arrays. Those of the others are scalars.
_GIVE_ARRAYS = "where select isin tensordot linalg.tensordot roll tile resize pad block cov"
_GIVE_PYTHONS = ("allclose", "array_equal", "linalg.matrix_rank")
# The results of these may not be row-major, though their operands are.
_REORDER = (
    "delete insert linspace logspace cross linalg.cross polyfit linalg.lstsq quantile percentile "
    "nanquantile nanpercentile"
)


def call(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What ``original``, a function of NumPy's, gives on tensors."""
    if ownership.is_of_numpys_random(original):
        from tecgen.numpy import generators

        return generators.call(original, args, kwargs)
    name, found = _name(original), _implementation(original)
    shown = name if name.startswith(scipy_ufuncs.MODULE) else f"np.{name}"
    symbolic = [x for x in leaves((*args, *kwargs.values())) if is_symbolic(x)]
    if not symbolic and (
        name in _WRITERS or name.endswith(".at")
    ):  # on an array that NumPy itself made
        return original(*args, **kwargs)
    is_constant = all(isinstance(x, Tensor) and constants.is_literal(node_of(x)) for x in symbolic)
    needs_formula = "descending" in kwargs or any(map(is_symbolic, leaves(kwargs.get("out"))))
    if not (found and (found.is_own or needs_formula or _has_out(found, args))) and is_constant:
        return _by_numpy(original, args, kwargs)
    if found is None:
        known = (
            constants.value_of(node_of(x), True) if isinstance(x, Tensor) else None
            for x in symbolic
        )
        if all(x is not None for x in known):
            return _by_numpy(original, args, kwargs)
        if name in _DATA_DEPENDENT.split():
            raise depends_on_data(f"the result of np.{name}")
        advice = "Write it with other functions, or call it outside the traced function."
        raise KindError(f"{shown} is not implemented for tensors", advice).at_users_line()
    if name.startswith("linalg.") and name.removeprefix("linalg.") not in _NEVER_FAIL.split():
        context.current().hazards.append(np.linalg.LinAlgError)
    try:
        with blame(shown):
            return _by_formula(found, original, args, kwargs)
    except UsageError as error:
        raise error.at_users_line() from None


def knows(original: Any) -> bool:
    return _implementation(original) is not None


def _name(original: Any) -> str:
    if isinstance(owner := getattr(original, "__self__", None), np.ufunc):
        return f"{owner.__name__}.{original.__name__}"
    if _is_special(original):
        return f"{scipy_ufuncs.MODULE}.{original.__name__}"
    module = (getattr(original, "__module__", None) or "").removeprefix("numpy").lstrip(".")
    return f"{module}.{original.__name__}" if module[:1].isalpha() else str(original.__name__)


def _implementation(original: Any) -> Implementation | None:
    if isinstance(owner := getattr(original, "__self__", None), np.ufunc):
        return ufunc_methods.method(owner, original.__name__)
    if _name(original).startswith(("linalg.", "roots")):  # the decompositions are slow to import
        from tecgen.numpy import matrices  # noqa: F401
    if original is np.piecewise:
        from tecgen.numpy import functions  # noqa: F401
    if _name(original).startswith("fft."):
        from tecgen.numpy import fourier  # noqa: F401
    return IMPLEMENTATIONS.get(_name(original) if _is_special(original) else original)


def _is_special(original: Any) -> bool:
    """SciPy's ufuncs know no module."""
    return (
        isinstance(original, np.ufunc) and scipy_ufuncs.ufunc_named(original.__name__) is original
    )


def _has_out(found: Implementation, args: Sequence[Any]) -> bool:
    pairs = zip(found.signature.parameters, args, strict=False)
    return any(name == "out" and is_symbolic(value) for name, value in pairs)


def _by_formula(
    found: Implementation, original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    for keyword in kwargs.keys() - found.signature.parameters.keys():
        if not any(p.kind is p.VAR_KEYWORD for p in found.signature.parameters.values()):
            advice = f"It takes {', '.join(found.signature.parameters)}."
            raise KindError(f"the keyword {keyword}= is not supported on tensors", advice)
    try:
        bound = found.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise KindError(
            f"{error}; on tensors it takes {', '.join(found.signature.parameters)}"
        ) from None
    name, given = _name(original), bound.arguments
    out = given.get("out")
    out = out[0] if isinstance(out, tuple) else out
    is_total = name.endswith(_TOTALS) and given.get("dtype") is None
    if is_total and isinstance(out, Tensor) and out.dtype.kind in "fc":
        given["dtype"] = promoted(args[0], out)  # integers are then added as floats
    formula = functools.partial(found.formula, *bound.args, **bound.kwargs)
    is_elementwise = isinstance(original, np.ufunc) and not original.signature
    if is_elementwise and "where" not in kwargs:
        operands = [
            as_operand(x) if isinstance(x, list | tuple) else x for x in args[: original.nin]
        ]
        result = with_float_errors(original.__name__, formula, operands)
    else:
        with np.errstate(all="ignore"):  # a formula's own steps may pass through NaN
            result = formula()
    if out is None:
        return result if found.shares else _as_new(result, name, (*args, *kwargs.values()))
    if not isinstance(out, Tensor):
        advice = "Pass it as an argument, or write x = x + y for x += y."
        raise KindError("a tensor cannot be written into a NumPy array", advice)
    if not np.can_cast(result.dtype, out.dtype, given.get("casting", "same_kind")):
        raise KindError(f"the {result.dtype} result cannot be written into {out}")
    if result.extents != out.extents and not is_elementwise:
        raise ShapeError(f"the result is {result}, but out is {out}")
    out[...] = result[...]
    return out


def _as_new(result: Any, name: str, arguments: Sequence[Any]) -> Any:
    """``result`` as NumPy makes it: in new memory, whose order follows that of the operands."""
    given = [*leaves(arguments)]
    is_product = name in ("dot", "matmul") and all(np.ndim(x) in (1, 2) for x in given[:2])
    is_by_rows = is_product or (all(map(is_in_order, given)) and name not in _REORDER.split())

    def new(x: Any) -> Any:
        if not isinstance(x, Tensor) or (isinstance(x, WeakNumber) and name in _GIVE_PYTHONS):
            return x
        return Tensor(node_of(x), name in _GIVE_ARRAYS.split(), is_by_rows)

    return trees.mapped(new, result)


def _by_numpy(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """On constants, while tracing. What it writes to their copies is written to them."""
    copies: list[tuple[Tensor, Any, Any]] = []

    def known(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (
                type(value)(map(known, value))
                if isinstance(value, list)
                else trees.like(value, map(known, value))
            )
        if not isinstance(value, Tensor):
            return value
        if is_scalar(value):
            return value.item() if isinstance(value, WeakNumber) else np.array(value)[()]
        copies.append((value, array := np.array(value), array.tobytes()))
        return array

    def traced(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (
                [*map(traced, value)]
                if isinstance(value, list)
                else trees.like(value, map(traced, value))
            )
        is_held = type(value) is np.ndarray and is_supported(value.dtype)
        if not is_held or not context.is_tracing():
            return value
        for tensor, array, _ in copies:
            if value is array and is_row_major(tensor):
                return tensor
            if np.may_share_memory(value, array):
                return entangled(tensor, constants.literal(value), _unshared(original))
        if all(is_in_order(tensor) for tensor, *_ in copies):
            return as_operand(value)
        return Tensor(constants.literal(value), is_array=True)

    result = original(*map(known, args), **{name: known(x) for name, x in kwargs.items()})
    for tensor, array, before in copies:
        if array.tobytes() != before:
            tensor[...] = array
    return traced(result)


def _unshared(original: Any) -> KindError:
    return KindError(
        f"np.{_name(original)} may give a view, and both it and its source are used after a write",
        "Copy the result, or take the view by indexing.",
    ).at_users_line()


def counterpart(original: Any, module: str, name: str) -> Any:
    """What ``tecgen.numpy`` has under a name of NumPy's."""
    if name in ("r_", "c_"):
        return joining.Joiner(original)
    if name in ("mgrid", "ogrid"):
        return _Grid(original)
    is_function = callable(original) and not isinstance(original, type) and name[0] != "_"
    if not is_function or name == "test":
        return original
    return _Function(original, module, name)


class _Grid:
    """``np.mgrid`` and ``np.ogrid``, whose arrays are tensors in a trace."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        return _by_numpy(self._original.__getitem__, (key,), {})


class _Function:
    """Acts as the function or the ufunc that it wraps, until a function is traced."""

    def __init__(self, original: Callable[..., Any], module: str, name: str) -> None:
        self.__wrapped__, self.__doc__ = original, original.__doc__
        self.__module__, self.__qualname__ = module, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.is_tracing():
            return call(self.__wrapped__, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a ufunc passes for one."""
        return np.ufunc if isinstance(self.__wrapped__, np.ufunc) else _Function

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if not inspect.isbuiltin(found) or name[0] == "_":
            return found
        made = _Function(found, self.__module__, f"{self.__qualname__}.{name}")
        return vars(self).setdefault(name, made)

    def __eq__(self, other: object) -> bool:
        return bool(
            self.__wrapped__ == getattr(other, "__wrapped__", other) or self.__wrapped__ is other
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, _: Any) -> str:
        return self.__qualname__


def _named(module: str, name: str) -> Any:
    """Released pickles call this."""
    return getattr(importlib.import_module(f"tecgen.{module}"), name)
