"""Prints TIR's expressions as C that has no undefined behaviour and draws no warning.

TVM's own C printer rounds constants, and needs its runtime's headers.

An integer carries its bounds. So a small index is a plain ``int``, which a 32-bit machine has, and
a comparison that they decide is left out, since a compiler would warn of it.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.tir import Tir, type_of

# How tightly a text binds. A compiler asks for brackets around each that is LOOSE.
LOOSE, _COMPARISON, _SUM, _PRODUCT, _PREFIX, ATOM = range(6)
_INT = range(-(2**31) + 1, 2**31)
_FLOATS = {"float16": "float", "float32": "float", "float64": "double"}
_RING: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "Add": ("+", operator.add),
    "Sub": ("-", operator.sub),
    "Mul": ("*", operator.mul),
}
_BITWISE = {"BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^", "LShift": "<<", "RShift": ">>"}
_COMPARISONS = {"LT": "<", "LE": "<=", "GT": ">", "GE": ">=", "EQ": "=="}
_BOUND = re.compile(r"(\w+) [<>=!]+ -?\w+(\(-?\d+\))?")


class CValue(NamedTuple):
    """With ``is_int``, C takes it for an ``int`` whatever TIR's type is."""

    text: str
    rank: int = ATOM
    low: float = -math.inf
    high: float = math.inf
    is_int: bool = False

    def at_least(self, rank: int) -> str:
        return self.text if self.rank >= rank else f"({self.text})"

    @property
    def fits_an_int(self) -> bool:
        return _INT.start <= self.low and self.high < _INT.stop


def value_type(type_: str) -> str:
    return _FLOATS.get(type_) or (type_ if type_ == "bool" else f"{type_}_t")


def stored_type(type_: str) -> str:
    return "uint16_t" if type_ == "float16" else value_type(type_)


@functools.cache
def _limits(type_: str) -> tuple[float, float, bool]:
    if type_ in _FLOATS or type_ == "void":
        return -math.inf, math.inf, False
    low, high = (0, 1) if type_ == "bool" else (np.iinfo(type_).min, np.iinfo(type_).max)
    return low, high, high < _INT.stop


def any_of(type_: str, text: str, rank: int = ATOM) -> CValue:
    """Nothing is known of it but its type."""
    return CValue(text, rank, *_limits(type_))


def literal(number: Any, type_: str) -> CValue:
    if type_ in _FLOATS:
        is_double = type_ == "float64"
        if math.isnan(number):
            return CValue("(double)NAN", _PREFIX) if is_double else CValue("NAN")
        size = float(abs(number)) if is_double else _rounded(abs(number), type_)
        digits = repr(size) if is_double else f"{np.float32(size)!s}f"
        text = digits if size < math.inf else "HUGE_VAL" if is_double else "INFINITY"
        return CValue(f"-{text}", _PREFIX) if math.copysign(1, number) < 0 else CValue(text)
    number, is_int = int(number), type_ not in ("uint32", "uint64") and int(number) in _INT
    if type_ == "bool":
        text = "true" if number else "false"
    elif is_int or type_ == "uint32":
        text = f"{number}" + "u" * (not is_int)
    else:
        is_least = number < 0 and number == _limits(type_)[0]
        text = f"{type_.upper()}_MIN" if is_least else f"{type_.upper()}_C({number})"
    return CValue(text, _PREFIX if number < 0 else ATOM, number, number, is_int)


@np.errstate(over="ignore")
def _rounded(number: float, type_: str) -> float:
    return float(np.dtype(type_).type(number))


def _call(type_: str, name: str, *operands: CValue) -> CValue:
    return any_of(type_, f"{name}({', '.join(x.text for x in operands)})")


def _cast(x: CValue, type_: str) -> CValue:
    return any_of(type_, f"({value_type(type_)}){x.at_least(_PREFIX)}", _PREFIX)


def _infix(a: CValue, sign: str, b: CValue, rank: int) -> str:
    return f"{a.at_least(rank)} {sign} {b.at_least(rank + 1)}"


def _bounded(x: CValue, type_: str, low: float, high: float) -> CValue:
    """With those bounds, unless it may wrap round."""
    least, most, _ = _limits(type_)
    if low < least or high > most:
        return x
    return literal(low, type_) if low == high else x._replace(low=low, high=high)


def _widened(x: CValue) -> CValue:
    return _cast(x, "int64")._replace(low=x.low, high=x.high) if x.is_int else x


def as_half(x: CValue) -> CValue:
    """Its bits."""
    return _call("uint16", "tg_to_half", x)


def from_half(bits: CValue) -> CValue:
    return _call("float16", "tg_from_half", bits)


def _arithmetic(kind: str, type_: str, a: CValue, b: CValue) -> CValue:
    sign, compute = _RING[kind]
    rank = _PRODUCT if kind == "Mul" else _SUM
    if kind == "Mul" and b.text in ("-1", "-1.0", "-1.0f") and a.low != a.high:
        negated = f"-({a.text})" if a.text[0] == "-" else f"-{a.at_least(_PREFIX)}"
        return CValue(negated, _PREFIX, -a.high, -a.low, a.is_int)
    if type_ in _FLOATS:
        return CValue(_infix(a, sign, b, rank), rank)
    if b.low == b.high == (kind == "Mul"):
        return a
    if a.low == a.high == (kind == "Mul") and kind != "Sub":
        return b
    ends = [compute(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    is_int = a.is_int and b.is_int and _INT.start <= min(ends) and max(ends) < _INT.stop
    a = _widened(a) if b.is_int and not is_int else a
    text = re.sub(r" \+ -(\w+)$", r" - \1", _infix(a, sign, b, rank))
    return _bounded(any_of(type_, text, rank)._replace(is_int=is_int), type_, min(ends), max(ends))


def _division(kind: str, type_: str, a: CValue, b: CValue) -> CValue:
    if type_ in _FLOATS and kind == "Mod":
        return _call(type_, "fmod" if type_ == "float64" else "fmodf", a, b)
    text = _infix(a, "/" if kind == "Div" else "%", b, _PRODUCT)
    if type_ in _FLOATS:
        return CValue(text, _PRODUCT)
    result = any_of(type_, text, _PRODUCT)._replace(is_int=a.is_int and b.is_int)
    if a.low >= 0 and b.low > 0:
        if kind == "Div":
            return _bounded(result, type_, a.low // b.high, a.high // b.low)
        return a if a.high < b.low else _bounded(result, type_, 0, b.high - 1)
    size = min(max(-a.low, a.high), result.high)
    return _bounded(result, type_, max(-size - 1, result.low), size)


def _bitwise(kind: str, type_: str, a: CValue, b: CValue) -> CValue:
    """The builder shifts only by less than the width, and to the left only what has no sign."""
    if kind.endswith("Shift") and a.is_int and not _limits(type_)[2]:
        a = _cast(a, type_)
    text = f"{a.at_least(_PREFIX)} {_BITWISE[kind]} {b.at_least(_PREFIX)}"
    result = any_of(type_, text, LOOSE)
    if kind == "LShift" or (a.is_int and b.is_int and not result.is_int):
        return _cast(result, type_) if a.is_int else result
    return result


def _comparison(sign: str, type_: str, a: CValue, b: CValue) -> CValue:
    if type_ not in _FLOATS:
        low, high = (0, 0) if a.text == b.text else (a.low - b.high, a.high - b.low)
        signs = {"<"} if low < 0 else set()
        signs |= ({"="} if low <= 0 <= high else set()) | ({">"} if high > 0 else set())
        if len(outcomes := {x in sign for x in signs}) == 1:
            return literal(outcomes.pop(), "bool")
    left, right = (x.at_least(ATOM if x.text[0] == "!" else _SUM) for x in (a, b))
    return any_of("bool", f"{left} {sign} {right}", _COMPARISON)


def _logical(kind: str, a: CValue, b: CValue) -> CValue:
    for known, other in ((a, b), (b, a)):
        if known.low == known.high:
            return other if known.low == (kind == "And") else known
    sign, (first, second) = (
        "&" if kind == "And" else "|",
        (_BOUND.fullmatch(x.text) for x in (a, b)),
    )
    if first and second and first[1] == second[1]:  # with &&, clang would reason about the two
        return any_of("bool", f"({a.text}) {sign} ({b.text})", LOOSE)
    text = f"{a.at_least(_COMPARISON)} {sign * 2} {b.at_least(_COMPARISON)}"
    return any_of("bool", text, LOOSE)


def _negation(a: CValue) -> CValue:
    if a.low == a.high:
        return literal(not a.low, "bool")
    if a.rank == _COMPARISON and a.text.count(" == ") == 1 and "(" not in a.text:
        return a._replace(text=a.text.replace(" == ", " != "))
    return any_of("bool", f"!{a.at_least(_PREFIX)}", _PREFIX)


def _choice(test: CValue, yes: CValue, no: CValue) -> CValue:
    if test.low == test.high or yes.text == no.text:
        return yes if test.low else no
    text = " ".join([test.at_least(_COMPARISON), "?", _infix(yes, ":", no, _COMPARISON)])
    return CValue(text, LOOSE, min(yes.low, no.low), max(yes.high, no.high), yes.is_int & no.is_int)


def _conversion(x: CValue, source: str, type_: str) -> CValue:
    if type_ == "bool":  # from the byte that it was kept in
        return x._replace(high=min(x.high, 1))
    if type_ in _FLOATS:
        if source not in _FLOATS and x.low == x.high and abs(x.low) < 1 << 24:
            return literal(x.low, type_)
        return x if value_type(source) == value_type(type_) else _cast(x, type_)
    if source in _FLOATS:
        wide = "int32" if _limits(type_)[2] else "int64"
        x, source = _call(wide, f"tg_{wide}" + "f" * (source != "float64"), x), wide
    low, high, is_int = _limits(type_)
    if source == type_ or (x.is_int and (is_int or low < 0) and low <= x.low and x.high <= high):
        return x
    if x.low == x.high:
        return literal((x.low - low) % (high - low + 1) + low, type_)
    return _bounded(_cast(x, type_), type_, x.low, x.high)


def _reinterpretation(x: CValue, source: str, type_: str) -> CValue:
    if source == type_:
        return x
    unsigned, f = f"uint{8 * np.dtype(type_).itemsize}", "f" * (np.dtype(type_).itemsize < 8)
    if source in _FLOATS:
        x, source = (
            as_half(x) if source == "float16" else _call(unsigned, f"tg_bits{f}", x),
            unsigned,
        )
    if type_ not in _FLOATS:
        return _conversion(x, source, type_)
    x = _conversion(x, source, unsigned)
    return from_half(x) if type_ == "float16" else _call(type_, f"tg_from_bits{f}", x)


def printed(node: Tir, named: Callable[[Tir], CValue]) -> CValue:
    """``named`` gives a variable, or a load."""
    kind = type(node).__name__
    if kind in ("Var", "TensorLoad"):
        return named(node)
    type_ = type_of(node)
    if kind in ("IntImm", "FloatImm"):
        return literal(node.value, type_)
    if kind == "Select":
        parts = node.condition, node.true_value, node.false_value
        return _choice(*(printed(part, named) for part in parts))
    if kind == "Not":
        return _negation(printed(node.a, named))
    if kind == "Call":
        first, *rest = node.args
        if node.op.name == "tirx.reinterpret":
            return _reinterpretation(printed(first, named), type_of(first), type_)
        return _call(type_, first.value, *(printed(x, named) for x in rest))
    if kind == "Cast":
        result = _conversion(printed(node.value, named), type_of(node.value), type_)
    else:
        result = _binary(kind, type_of(node.a), printed(node.a, named), printed(node.b, named))
    return from_half(as_half(result)) if type_ == "float16" else result


def _binary(kind: str, type_: str, a: CValue, b: CValue) -> CValue:
    if kind in _RING:
        return _arithmetic(kind, type_, a, b)
    if kind in _COMPARISONS:
        return _comparison(_COMPARISONS[kind], type_, a, b)
    if kind in _BITWISE:
        return _bitwise(kind, type_, a, b)
    if kind in ("And", "Or"):
        return _logical(kind, a, b)
    if kind in ("Div", "Mod"):
        return _division(kind, type_, a, b)
    assert kind == "Max", f"C has no spelling for {kind}"
    if a.low >= b.high or b.low >= a.high:
        return a if a.low >= b.high else b
    return _bounded(_call(type_, "tg_max", a, b), type_, max(a.low, b.low), max(a.high, b.high))
