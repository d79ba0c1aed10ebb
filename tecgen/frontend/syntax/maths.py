"""``math`` and ``cmath`` on traced values. They give Python's numbers, and NaN for an error."""

import cmath
import functools
import operator
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.syntax import algorithms
from tecgen.frontend.syntax.builtins import as_complex, as_float, as_int, is_concrete, parts_of
from tecgen.frontend.syntax.calls import PACKAGES, StandIn, is_traced
from tecgen.frontend.syntax.functions import rewritten
from tecgen.frontend.syntax.walks import as_count, as_number
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import Tensor, elementwise, node_of
from tecgen.ir import functions as fn

_INVERSES = {f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")}
_TOTAL = "cbrt tanh fabs copysign degrees radians isnan isinf isfinite modf"
_PARTIAL = "sqrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh fmod nextafter"
_NUMPYS = {"pow": "power", "phase": "angle", **_INVERSES}
_NUMPYS |= {name: name for name in f"{_TOTAL} {_PARTIAL}".split()}
_NEVER_RAISE = f"{_TOTAL} atan atan2 asinh erf erfc frexp hypot isclose".split()


def _nearest_rest(x: Any, y: Any) -> Any:
    """It is exact for an ``x`` that is less than twice as large."""
    return x - np.where(abs(x) > abs(y) / 2, y * np.rint(x / y), 0)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    room = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= room))


_ON_FLOATS: dict[str, StandIn] = {
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *xs: functools.reduce(np.hypot, xs) if xs[1:] else abs(xs[0]),
    "erf": lambda x: elementwise(fn.ERF, x),
    "erfc": lambda x: elementwise(fn.ERFC, x),
    "gamma": lambda x: elementwise(fn.GAMMA, x),
    "lgamma": lambda x: elementwise(fn.GAMMALN, x),
    "remainder": lambda x, y: _nearest_rest(np.fmod(x, 2 * y), y),
    "frexp": lambda x: ((pair := np.frexp(x))[0], pair[1].astype(int)),
    "ulp": lambda x: np.nextafter(abs(x), np.inf) - abs(x),
    "isclose": _is_close,
    cmath.polar.__name__: lambda z: (abs(z), np.angle(z)),
    "rect": lambda r, angle: r.real * np.exp(1j * angle.real),
}


def _in_floats(name: str, convert: StandIn, *args: Any, **kwargs: Any) -> Any:
    def strong(x: Any) -> Any:
        return Tensor(x.node) if isinstance(x := convert(x), WeakNumber) else x

    def weak(x: Any) -> Any:
        if isinstance(x, tuple):
            return (*map(weak, x),)
        return (
            WeakNumber(node_of(x))
            if isinstance(x, Tensor)
            else x.item()
            if isinstance(x, np.generic)
            else x
        )

    if name not in _NEVER_RAISE:
        context.current().hazards += ValueError, OverflowError
    with np.errstate(all="ignore"):
        return weak(
            (_ON_FLOATS.get(name) or getattr(np, _NUMPYS[name]))(*map(strong, args), **kwargs)
        )


def _whole(rounding: StandIn) -> StandIn:
    def formula(x: Any) -> Any:
        is_float = getattr(x, "dtype", np.dtype(int)).kind == "f"
        return as_int(rounding(as_float(x)) if is_float else x)

    return formula


def _of_integers(algorithm: StandIn) -> StandIn:
    return lambda *args: rewritten(algorithm)(*(as_number(as_count(x)) for x in args))


def _fsum(iterable: Any) -> Any:
    """With Neumaier's correction, which makes it exact but for rare last bits."""
    items, element, test = parts_of(iterable)
    return rewritten(algorithms.corrected_total)(items, lambda x: as_float(element(x)), test)


_gcd = _of_integers(algorithms.gcd)
_OTHERS: dict[str, StandIn] = {
    "floor": _whole(np.floor),
    "ceil": _whole(np.ceil),
    "trunc": as_int,
    "gcd": lambda *args: abs(functools.reduce(_gcd, args)),
    "lcm": lambda *args: abs(functools.reduce(lambda a, b: a // _gcd(a, b + (b == 0)) * b, args)),
    "isqrt": _of_integers(algorithms.isqrt),
    "factorial": _of_integers(algorithms.factorial),
    "comb": _of_integers(algorithms.comb),
    "ldexp": lambda x, n: as_float(np.ldexp(as_float(x), as_int(n))),
    "prod": lambda items, *, start=1: rewritten(algorithms.product)(*parts_of(items), start),
    "fsum": _fsum,
    "dist": lambda p, q: _in_floats("hypot", as_float, *map(operator.sub, p, q)),
}


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name, is_complex = function.__name__, function.__module__ == "cmath"
    if not is_traced((args, kwargs)) and (name not in ("prod", "fsum") or is_concrete(args[0])):
        return function(*args, **kwargs)
    if name in _OTHERS:
        return _OTHERS[name](*args, **kwargs)
    if name in _ON_FLOATS or name in _NUMPYS:
        return _in_floats(name, as_complex if is_complex else as_float, *args, **kwargs)
    problem = f"{function.__module__}.{name} is not implemented for traced values"
    raise KindError(problem, "Write it with other functions.").at_users_line()


PACKAGES["math"] = PACKAGES["cmath"] = lambda function: functools.partial(_call, function)
