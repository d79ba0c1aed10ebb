"""Elementwise functions. A row of ``ir.functions`` stands for the ufunc that is its meaning."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.tensors.numbers import ANY_INTEGER, WeakNumber
from tecgen.frontend.tensors.tensor import (
    Expr,
    Traced,
    detached,
    elementwise,
    is_number,
    is_scalar,
    node_of,
)
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import BOOL, FLOAT64, DType, as_dtype, is_bfloat16, is_complex, is_integer
from tecgen.numpy.conversion import as_operand, for_promotion, promoted
from tecgen.numpy.registry import implements, require_default

_choose = functools.partial(elementwise, fn.WHERE)


def weakly(x: Any) -> Any:
    """A Python number stays one, so that it takes the dtype of what it meets."""
    if isinstance(x, np.ndarray) and not x.ndim:
        x = x[()]
    return x if is_number(x) or isinstance(x, Traced | np.generic) else as_operand(x)


def strongly(x: Any) -> Any:
    return x if isinstance(x, Expr) else as_operand(x)


def promoted_for(
    ufunc: np.ufunc, *operands: Any, dtype: DType | None = None, casting: Any = "same_kind"
) -> list[Any]:
    """The operands in the dtypes that NumPy computes in, for results of ``dtype``."""
    kinds = [
        kind if isinstance(kind, np.dtype) else BOOL if isinstance(kind, bool) else type(kind)
        for kind in map(for_promotion, operands)
    ]
    signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    try:
        dtypes = ufunc.resolve_dtypes(
            (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting
        )
    except TypeError:
        given = " and ".join(np.dtype(k).name for k in kinds)
        wanted = "" if dtype is None else f" for dtype={dtype}"
        raise KindError(f"it does not take {given}{wanted}") from None
    return [
        x.astype(t) if isinstance(x, Expr) else as_operand(x, t)
        for x, t in zip(operands, dtypes, strict=False)
    ]


def _promoting(ufunc: np.ufunc, formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: formula(*promoted_for(ufunc, *operands))


def _truths(row: Any) -> Callable[..., Any]:
    return lambda *operands: elementwise(row, *(strongly(x).astype(BOOL) for x in operands))


def _of_each_part(test: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: test(x.real) | test(x.imag) if is_complex(x.dtype) else test(x)


def _is_infinite(x: Any) -> Any:
    return abs(x) == math.inf if x.dtype.kind == "f" else x != x


def _fmax(row: Any) -> Callable[[Any, Any], Any]:
    return lambda x, y: _choose(x != x, y, _choose(y != y, x, elementwise(row, x, y)))


def _signbit(x: Any) -> Any:
    return elementwise(fn.COPYSIGN, 1, x) < 0


def _reciprocal(x: Any) -> Any:
    return _choose(x == 0, x, 1 / x).astype(x.dtype) if is_integer(x.dtype) else 1 / x


def _ldexp(x: Any, n: Any) -> Any:
    """In three factors, the largest step last, so that only the last product can be rounded."""
    rest, factors = np.clip(n.astype(FLOAT64), -3000, 3000), []
    for _ in range(3):
        factors.append(elementwise(fn.POWER_OF_TWO, step := np.clip(rest, -1022, 1022)))
        rest = rest - step
    return math.prod(factors[::-1], start=x.astype(FLOAT64)).astype(x.dtype)


def _frexp(x: Any) -> Any:
    n = _choose(np.isfinite(x) & (x != 0), elementwise(fn.EXPONENT, abs(x)) + 1, 0)
    return _ldexp(x, -n), n.astype(np.intc)


_isinf = _of_each_part(_is_infinite)
FORMULAS: dict[np.ufunc, Callable[..., Any]] = {
    row.reference: functools.partial(elementwise, row)
    for row in fn.every_row()
    if isinstance(row.reference, np.ufunc) and row.name == row.reference.__name__
}
FORMULAS |= {
    np.logical_and: _truths(fn.AND),
    np.logical_or: _truths(fn.OR),
    np.logical_not: _truths(fn.NOT),
    np.logical_xor: _truths(fn.BIT_XOR),
    np.greater: lambda x, y: elementwise(fn.LT, y, x),
    np.greater_equal: lambda x, y: elementwise(fn.LE, y, x),
    np.not_equal: lambda x, y: ~elementwise(fn.EQ, x, y),
}
_ON_PROMOTED: dict[Any, Callable[..., Any]] = {
    np.positive: lambda x: +x,
    np.conjugate: lambda x: x.conj(),
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.fabs: abs,
    np.float_power: lambda x, y: x**y,
    np.divmod: divmod,
    np.ldexp: _ldexp,
    np.frexp: _frexp,
    np.modf: lambda x: (np.copysign(_choose(_isinf(x), 0, x - np.trunc(x)), x), np.trunc(x)),
    np.isnan: lambda x: x != x,
    np.isinf: _isinf,
    np.isfinite: lambda x: (x == x) & ~_isinf(x),
    np.signbit: _signbit,
    np.fmax: _fmax(fn.MAXIMUM),
    np.fmin: _fmax(fn.MINIMUM),
    np.heaviside: lambda x, y: _choose(x == 0, y, _choose(x == x, (x > 0).astype(x.dtype), x)),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}
FORMULAS |= {ufunc: _promoting(ufunc, formula) for ufunc, formula in _ON_PROMOTED.items()}


def _register(ufunc: np.ufunc, formula: Callable[..., Any]) -> None:
    def apply(operands: tuple[Any, ...], out: Any, where: Any, dtype: Any, casting: str) -> Any:
        require_default("casting", casting, "same_kind", "unsafe")
        operands = tuple(map(weakly, operands))
        if dtype is not None:
            operands = tuple(promoted_for(ufunc, *operands, dtype=as_dtype(dtype), casting=casting))
        if ufunc.nout > 1 and out is not None:
            raise KindError("the keyword out= is not supported for several results")
        result = formula(*operands)
        if is_bfloat16(dtype) and ufunc.nout == 1:
            result = result.astype(dtype)
        if where is True:
            return result
        kept = out[0] if isinstance(out, tuple) else out
        return _choose(strongly(where), result, result.dtype.type(0) if kept is None else kept)

    def unary(
        x: Any,
        /,
        out: Any = None,
        *,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Any:
        return apply((x,), out, where, dtype, casting)

    def binary(
        x: Any,
        y: Any,
        /,
        out: Any = None,
        *,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
    ) -> Any:
        return apply((x, y), out, where, dtype, casting)

    implements(ufunc)(unary if ufunc.nin == 1 else binary)


for _ufunc, _formula in FORMULAS.items():
    _register(_ufunc, _formula)


@implements()
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return np.nonzero(as_operand(condition))
    return _choose(strongly(condition), weakly(x), weakly(y))


@implements()
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise OptionError("condlist and choicelist must have the same length")
    default = strongly(default).astype(promoted(*choicelist, default))
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        if (dtype := strongly(condition).dtype) != BOOL:
            raise KindError(f"a condition must be bool, not {dtype}")
        default = where(condition, choice, default)
    return default


@implements()
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    x = strongly(a)
    for row, bound in (
        (fn.MAXIMUM, a_min),
        (fn.MAXIMUM, min),
        (fn.MINIMUM, a_max),
        (fn.MINIMUM, max),
    ):
        if isinstance(bound, int | WeakNumber) and is_integer(promoted(x, bound)):
            bound = _within(bound, np.iinfo(promoted(x, bound)), is_lower=row is fn.MAXIMUM)
        x = x if bound is None else elementwise(row, x, weakly(bound))
    return x


def _within(bound: Any, ends: Any, is_lower: bool) -> Any:
    """A Python integer beyond the dtype bounds nothing."""
    end = ends.min if is_lower else ends.max
    if isinstance(bound, int):
        return max(bound, end) if is_lower else min(bound, end)
    low, high = bound.limits
    if ends.min <= low and high <= ends.max:
        return bound
    end = min(end, ANY_INTEGER[1])
    limits = (max(low, end), max(high, end)) if is_lower else (min(low, end), min(high, end))
    return WeakNumber(
        node_of(elementwise(fn.MAXIMUM if is_lower else fn.MINIMUM, bound, end)), limits
    )


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x, scale = strongly(a), 10.0 ** abs(decimals)
    if is_integer(x.dtype):
        return x if decimals >= 0 else (np.rint(x / scale) * scale).astype(x.dtype)
    if is_complex(x.dtype):
        return elementwise(fn.COMPLEX, round(x.real, decimals), round(x.imag, decimals))
    if decimals and x.dtype == BOOL:
        raise KindError("bools have no decimals to round")
    if not decimals:
        return np.rint(x)
    return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale


@implements()
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(strongly(x))


@implements(own=True)
def real(val: Any) -> Any:
    return val.real if isinstance(val, Traced) or is_number(val) else as_operand(val).real


@implements(own=True)
def imag(val: Any) -> Any:
    return val.imag if isinstance(val, Traced) or is_number(val) else as_operand(val).imag


@implements()
def angle(z: Any, deg: bool = False) -> Any:
    z = strongly(z)
    radians = np.arctan2(z.imag if is_complex(z.dtype) else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@implements()
def sinc(x: Any) -> Any:
    return elementwise(fn.SINC, strongly(x))


@implements()
def i0(x: Any) -> Any:
    return elementwise(fn.I0, strongly(x))


@implements()
def isreal(x: Any) -> Any:
    return strongly(x).imag == 0


@implements()
def iscomplex(x: Any) -> Any:
    return strongly(x).imag != 0


@implements()
def isposinf(x: Any, out: Any = None) -> Any:
    return np.isinf(x) & (strongly(x) > 0)


@implements()
def isneginf(x: Any, out: Any = None) -> Any:
    return np.isinf(x) & (strongly(x) < 0)


@implements()
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = weakly(a), weakly(b) * 1.0
    is_close = ((abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y)) | (x == y)
    return is_close | (np.isnan(x) & np.isnan(y)) if equal_nan else is_close


@implements(own=True)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    def finite(part: Any) -> Any:
        most = float(np.finfo(part.dtype).max)
        part = _choose(part == math.inf, most if posinf is None else posinf, original := part)
        part = _choose(original == -math.inf, -most if neginf is None else neginf, part)
        return _choose(original != original, nan, part).astype(original.dtype)

    x = strongly(x)
    if is_complex(x.dtype):
        result = elementwise(fn.COMPLEX, finite(x.real), finite(x.imag))
    else:
        result = finite(x) if x.dtype.kind == "f" else detached(x)
    if copy or is_scalar(x):
        return result
    x[...] = result
    return x if x.ndim else x[()]
