"""Integer expressions for sizes and indices.

An ``Index`` is a plain ``int`` or a polynomial over atoms, always in normal form. So equal
expressions compare equal, and a stride can be read off as a coefficient.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, TypeAlias

from tecgen.errors import KindError
from tecgen.runtime.variables import set_to

Index: TypeAlias = "int | Term"
Shape: TypeAlias = "tuple[Index, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"

# What a schedule assumes of a run-time size that it has never seen.
TYPICAL_SIZE = 1 << 16
_NO_VARIABLES: frozenset[Var] = frozenset()
_assumed: ContextVar[Mapping[str, int]] = ContextVar("sizes", default=MappingProxyType({}))


class Term:
    """An integer that is not known while compiling."""

    __array_ufunc__ = None
    key: tuple[Any, ...]
    terms: Terms

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.key == other.key

    def __repr__(self) -> str:
        return show(self)

    @property
    def variables(self) -> frozenset[Var]:
        return variables(*[atom for monomial in self.terms for atom in monomial])

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, int | Term):
            return NotImplemented
        if type(other) is int and not other:
            return self
        total = dict(self.terms)
        for monomial, factor in terms(other).items():
            total[monomial] = total.get(monomial, 0) + factor
        return from_terms(total)

    def __mul__(self, other: Index) -> Index:
        if not isinstance(other, int | Term):
            return NotImplemented
        if isinstance(other, int):
            return self if other == 1 else from_terms({m: f * other for m, f in self.terms.items()})
        total: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms(other).items()):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
            total[monomial] = total.get(monomial, 0) + a * b
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other if isinstance(other, int | Term) else NotImplemented

    def __rsub__(self, other: Index) -> Index:
        return -self + other if isinstance(other, int) else NotImplemented

    def __floordiv__(self, other: Index) -> Index:
        return _divide(self, other)[0] if isinstance(other, int | Term) else NotImplemented

    def __rfloordiv__(self, other: int) -> Index:
        return _divide(other, self)[0] if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Index) -> Index:
        return _divide(self, other)[1] if isinstance(other, int | Term) else NotImplemented

    def __rmod__(self, other: int) -> Index:
        return _divide(other, self)[1] if isinstance(other, int) else NotImplemented

    def _needs_a_value(self, other: object) -> Any:
        if not isinstance(other, int | float | complex | Term):
            return NotImplemented
        raise KindError(
            f"the size {self} is not known until run time, so it takes only +, -, *, // and %",
            "Combine it with a tensor, as in x.sum() / n.",
        )

    __lt__ = __le__ = __gt__ = __ge__ = _needs_a_value
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _needs_a_value


class Sum(Term):
    """A polynomial that is more than a single atom."""

    def __init__(self, parts: Terms) -> None:
        ordered = sorted((tuple(a.key for a in m), factor, m) for m, factor in parts.items())
        self.terms = {monomial: factor for _, factor, monomial in ordered}
        self.key = (7, tuple(entry[:2] for entry in ordered))


class Atom(Term):
    """A factor that polynomial arithmetic does not look into."""

    operands: tuple[Index, ...] = ()

    @property
    def terms(self) -> Terms:  # type: ignore[override]
        return {(self,): 1}

    @property
    def variables(self) -> frozenset[Var]:
        return variables(*self.operands)


class Symbol(Atom):
    """A size that is given at run time. ``hint`` may guide a schedule, but never its result."""

    def __init__(self, name: str, hint: int = TYPICAL_SIZE, factors: Sequence[int] = ()) -> None:
        self.name, self._hint = name, hint
        self.factors = factors  # the lengths of the axes that were merged into it
        self.key = (1, name)

    @property
    def hint(self) -> int:
        return _assumed.get().get(self.name, self._hint)


def assuming(hints: Mapping[str, int]) -> AbstractContextManager[object]:
    """Within it, the run-time sizes of these names have other hints."""
    return set_to(_assumed, hints)


class Var(Atom):
    """An index that runs over ``range(extent)``."""

    _serial = itertools.count()

    def __init__(self, extent: Index, name: str = "i") -> None:
        self.extent, self.name = extent, name
        self.key = (2, next(Var._serial))

    __hash__, __eq__ = object.__hash__, object.__eq__  # several times as quick as by key

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset((self,))


class Lane(Var):
    """The position within a SIMD vector. An index that holds it stands for a whole vector."""

    def __init__(self, width: int) -> None:
        self.extent = self.width = width
        self.name = "lane"
        self.key = (3, width)

    __hash__, __eq__ = Term.__hash__, Term.__eq__


class Quotient(Atom):
    def __init__(self, dividend: Index, divisor: Index) -> None:
        self.operands = (dividend, divisor)
        self.key = (4, _key(dividend), _key(divisor))


class Remainder(Atom):
    def __init__(self, dividend: Index, divisor: Index) -> None:
        self.operands = (dividend, divisor)
        self.key = (5, _key(dividend), _key(divisor))


class Positive(Atom):
    """``max(operand, 0)``, from which minima and maxima are made."""

    def __init__(self, operand: Term) -> None:
        self.operands = (operand,)
        self.key = (6, operand.key)


def _key(index: Index) -> tuple[Any, ...]:
    return index.key if isinstance(index, Term) else (0, index)


def terms(index: Index) -> Terms:
    if isinstance(index, Term):
        return index.terms
    return {(): index} if index else {}


def from_terms(parts: Terms) -> Index:
    parts = {monomial: factor for monomial, factor in parts.items() if factor}
    if len(parts) > 1:
        return Sum(parts)
    monomial, factor = next(iter(parts.items()), ((), 0))
    if not monomial:
        return factor
    return monomial[0] if factor == 1 and len(monomial) == 1 else Sum(parts)


def _divide(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """Python's ``divmod``, with whole multiples of the divisor taken out."""
    if isinstance(divisor, Term):
        return (Quotient(dividend, divisor), Remainder(dividend, divisor)) if dividend else (0, 0)
    if divisor < 0:
        quotient, remainder = _divide(-dividend, -divisor)
        return quotient, -remainder
    whole = from_terms(
        {m: f // divisor for m, f in terms(dividend).items() if not m or f % divisor == 0}
    )
    rest = dividend - whole * divisor
    low, high = interval(rest)
    if low >= 0 and high < divisor:
        return whole, rest
    # Huge factors, as in a hash, are reduced first so that the remainder cannot overflow.
    small = from_terms({m: f % divisor if abs(f) >> 31 else f for m, f in terms(rest).items()})
    remainder = Remainder(rest, divisor) if small == rest else _divide(small, divisor)[1]
    return whole + Quotient(rest, divisor), remainder


def maximum(a: Index, b: Index) -> Index:
    gap = a - b
    low, high = interval(gap)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    assert isinstance(gap, Term)
    # One sign for the operand, so that max(a, b) and max(b, a) are the same expression.
    if list(gap.terms.values())[-1] > 0:
        return b + Positive(gap)
    return maximum(b, a)


def minimum(a: Index, b: Index) -> Index:
    return a + b - maximum(a, b)


def absolute(a: Index) -> Index:
    return maximum(a, -a)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def round_up(a: Any, multiple: Any) -> Any:
    return ceil_div(a, multiple) * multiple


def product(factors: Sequence[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = result * factor
    return result


def exact_quotient(total: Index, known: Index) -> Index:
    """``total / known``, if that is plain to see. The caller checks the result."""
    if total == known:
        return 1
    if isinstance(known, int) or len(known.terms) > 1:
        return total // known
    ((symbols, factor),) = known.terms.items()
    rest: Terms = {}
    for monomial, coefficient in terms(total).items():
        left = list(monomial)
        for symbol in (s for s in symbols if s in left):
            left.remove(symbol)
        rest[tuple(left)] = coefficient
    return from_terms(rest) // factor


def interval(index: Index) -> tuple[float, float]:
    """Bounds that hold for every value of the run-time sizes."""
    low = high = 0.0
    for monomial, factor in terms(index).items():
        ends = [float(factor)]
        for atom in monomial:
            ends = [a * b if a and b else 0.0 for a in ends for b in _atom_interval(atom)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def least(index: Index) -> float:
    """A lower bound in which run-time sizes can cancel, as in ``n - i``."""
    if is_affine(index):
        for var in variables(index):
            if isinstance(step := stride(index, var), int):
                index = substitute(index, {var: 0 if step > 0 else var.extent - 1})
    kinks = [a for a in atoms(index) if isinstance(a, Positive) and not variables(a)]
    if (low := interval(index)[0]) == -math.inf and 0 < len(kinks) <= 4:
        return min(least(substitute(index, {kinks[0]: x})) for x in (0, *kinks[0].operands))
    return low


def ends(index: Index) -> tuple[Index, Index]:
    """Bounds in terms of the run-time sizes alone. Divisors must be positive."""

    def of_atom(atom: Atom) -> tuple[Index, Index]:
        if isinstance(atom, Var):
            return 0, maximum(atom.extent - 1, 0)
        if not variables(atom) or isinstance(atom, Remainder):
            return (0, atom.operands[1] - 1) if variables(atom) else (atom, atom)
        low, high = ends(atom.operands[0])
        if isinstance(atom, Positive):
            return maximum(low, 0), maximum(high, 0)
        return low // atom.operands[1], high // atom.operands[1]

    lowest: Index = 0
    highest: Index = 0
    for monomial, factor in terms(index).items():
        corners = [factor * product(pick) for pick in itertools.product(*map(of_atom, monomial))]
        lowest += functools.reduce(minimum, corners)
        highest += functools.reduce(maximum, corners)
    return lowest, highest


def _atom_interval(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return 0, math.inf
    if isinstance(atom, Var):
        return 0, max(interval(atom.extent)[1] - 1, 0)
    low, high = interval(atom.operands[0])
    if isinstance(atom, Positive):
        return max(low, 0), max(high, 0)
    least, most = interval(atom.operands[1])
    if least < 0:
        return -math.inf, math.inf
    if isinstance(atom, Remainder):
        return 0, most - 1
    if least < most:
        return min(low, 0), max(high, 0)
    return (low // most if low > -math.inf else low), (high // most if high < math.inf else high)


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom, with those inside other atoms."""
    for monomial in terms(index):
        for atom in monomial:
            yield atom
            for operand in atom.operands:
                yield from atoms(operand)


def variables(*indices: Index) -> frozenset[Var]:
    return _NO_VARIABLES.union(*[x.variables for x in indices if isinstance(x, Term)])


def symbol_names(*indices: Index) -> set[str]:
    return {atom.name for index in indices for atom in atoms(index) if isinstance(atom, Symbol)}


def divisors(index: Index) -> Iterator[Term]:
    """Those that are not known while compiling."""
    operands = (atom.operands[1] for atom in atoms(index) if len(atom.operands) == 2)
    return (operand for operand in operands if isinstance(operand, Term))


def is_affine(index: Index) -> bool:
    return not any(variables(*atom.operands) for atom in atoms(index))


class Evaluator:
    """Rebuilds indices from the values of their symbols and variables.

    Its arithmetic is that of ints, arrays and indices, and a subclass may have another. In all of
    them a divisor of 0 counts as 1, so that an axis which is empty at run time cannot trap.
    """

    add: Callable[[Any, Any], Any] = staticmethod(operator.add)
    multiply: Callable[[Any, Any], Any] = staticmethod(operator.mul)

    def __init__(self, leaf: Callable[[Any], Any]) -> None:
        self._leaf = leaf

    def __call__(self, index: Index) -> Any:
        products = []
        for monomial, factor in reversed(terms(index).items()):
            factors = [*map(self.atom, monomial)]
            factors += [self.number(factor)] if factor != 1 or not factors else []
            products.append(functools.reduce(self.multiply, factors))
        return functools.reduce(self.add, products) if products else self.number(0)

    def atom(self, atom: Atom) -> Any:
        if not atom.operands:
            return self._leaf(atom)
        if isinstance(atom, Positive):
            return self.positive(self(atom.operands[0]))
        dividend, divisor = map(self, atom.operands)
        if isinstance(atom.operands[1], Term):
            divisor = self.one_if_zero(divisor, atom.operands[1])
        return self.divide(dividend, divisor, atom)[isinstance(atom, Remainder)]

    def number(self, value: int) -> Any:
        return value

    def positive(self, x: Any) -> Any:
        return maximum(x, 0) if isinstance(x, Term) else x * (x > 0)

    def one_if_zero(self, x: Any, index: Term) -> Any:
        return x if isinstance(x, Term) else x + (x == 0)

    def divide(self, a: Any, b: Any, atom: Atom) -> tuple[Any, Any]:
        """Python's ``divmod``, for the operands of ``atom``."""
        return _divide(a, b) if isinstance(a, Term) or isinstance(b, Term) else divmod(a, b)


class _Substitution(Evaluator):
    def __init__(self, values: Mapping[Any, Index]) -> None:
        super().__init__(lambda atom: atom)
        self._values = values

    def atom(self, atom: Atom) -> Any:
        return self._values[atom] if atom in self._values else super().atom(atom)


def substitute(index: Index, values: Mapping[Any, Index]) -> Index:
    """``index`` with values for some of its atoms."""
    if isinstance(index, int | Var):
        return values.get(index, index)
    result: Index = _Substitution(values)(index)
    return result


def value_of(size: int | str, sizes: Mapping[str, int]) -> int:
    """A size that was stored as text, at given run-time sizes."""
    return int(Evaluator(lambda symbol: sizes[symbol.name])(parse(size)))


def estimate(size: Index) -> int:
    """The likely value of a size."""
    return size if isinstance(size, int) else int(Evaluator(lambda symbol: symbol.hint)(size))


def magnitude(index: Index) -> int:
    """A bound on the absolute value of ``index`` and of its terms, at the likely sizes."""

    def largest(atom: Atom) -> int:
        if not atom.operands:
            return estimate(atom.extent if isinstance(atom, Var) else atom)
        if isinstance(atom, Quotient):
            return magnitude(atom.operands[0]) // max(abs(estimate(atom.operands[1])), 1) + 1
        return magnitude(atom.operands[-1])

    return sum(abs(f) * math.prod(map(largest, m)) for m, f in terms(index).items())


def stride(index: Index, var: Var) -> Index | None:
    """How far ``index`` moves for each step of ``var``; ``None`` if that varies."""
    step: Terms = {}
    for monomial, factor in terms(index).items():
        if monomial.count(var) > 1 or any(var in variables(*a.operands) for a in monomial):
            return None
        if var in monomial:
            step[tuple(atom for atom in monomial if atom != var)] = factor
    return from_terms(step)


def row_major_strides(shape: Sequence[Index]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def offset(indices: Sequence[Index], strides: Sequence[Index]) -> Index:
    """The position in memory. The ``//`` and ``%`` of a contiguous reshape cancel here."""
    flat: Index = sum(i * step for i, step in zip(indices, strides, strict=True))
    if is_affine(flat):
        return flat

    def expand(atom: Atom) -> Index:
        if not isinstance(atom, Remainder):
            return atom
        dividend, divisor = atom.operands
        return dividend - divisor * (dividend // divisor)

    expanded: Index = sum(f * product([expand(a) for a in m]) for m, f in terms(flat).items())
    return expanded if is_affine(expanded) else flat


def unravel(flat: Index, shape: Sequence[Index]) -> Shape:
    """The row-major coordinates of a position that lies within ``shape``."""
    digits: list[Index] = []
    for extent in reversed(shape[1:]):
        digits.append(flat % extent)
        flat = flat // extent
    return (flat, *reversed(digits)) if shape else ()


def show(index: Index, name: Callable[[Any], str] = lambda atom: atom.name) -> str:
    def grouped(part: Index) -> str:
        return f"({show(part, name)})" if isinstance(part, Sum) else show(part, name)

    def factor_text(atom: Atom) -> str:
        if isinstance(atom, Positive):
            return f"max({show(atom.operands[0], name)}, 0)"
        if atom.operands:
            sign = " // " if isinstance(atom, Quotient) else " % "
            return f"({sign.join(map(grouped, atom.operands))})"
        return name(atom)

    text = ""
    for monomial, factor in sorted(terms(index).items(), key=lambda term: not term[0]):
        number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
        sign = (" - " if factor < 0 else " + ") if text else ("-" if factor < 0 else "")
        text += sign + "*".join(number + [factor_text(atom) for atom in monomial])
    return text or "0"


@functools.lru_cache(maxsize=1024)
def parse(size: int | str) -> Index:
    """The size that ``show`` wrote as this text, which is never executed."""
    signs = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv"}

    def read(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            combine = getattr(operator, signs.get(type(node.op), "mod"))
            return combine(read(node.left), read(node.right))
        if isinstance(node, ast.UnaryOp):
            return -read(node.operand)
        if isinstance(node, ast.Call):
            return maximum(*map(read, node.args))
        return Symbol(node.id) if isinstance(node, ast.Name) else int(node.value)

    index: Index = read(ast.parse(str(size), mode="eval").body)
    return index
