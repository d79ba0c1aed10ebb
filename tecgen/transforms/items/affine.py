"""Integers from data that move by a constant in each step of a loop, as indices.

A clamp or a wrap of such an integer is dropped, under a condition that it does nothing. Each
condition is an index that must not be negative, so the steps in which all hold can be counted
before the first of them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from tecgen.ir import functions as fn, index as ix
from tecgen.ir.dtypes import BOOL, INT64
from tecgen.ir.index import Index, Symbol, Var
from tecgen.ir.scalar import Apply, Const, Position, Scalar, applies
from tecgen.ir.updates import ON_AXIS

# With numbers and factors below these, no index here overflows.
MAX_NUMBER, _MAX_FACTORS = 1 << 40, 1 << 20
_numbers = itertools.count()


class NotAffine(Exception):
    pass


class AffineForms:
    """``step`` counts from 0. What ``is_fixed`` is the same in every step."""

    def __init__(self, step: Var, is_fixed: Callable[[Scalar], bool]) -> None:
        self._step, self._is_fixed = step, is_fixed
        self.symbols: dict[Scalar, Symbol] = {}  # their values may be negative
        self.conditions: list[Index] = []

    def symbol(self, value: Scalar) -> Symbol:
        return self.symbols.setdefault(value, Symbol(f"#fixed{next(_numbers)}"))

    def of(self, value: Scalar) -> Index | None:
        count = len(self.conditions)
        try:
            return self._form(value)
        except NotAffine:
            del self.conditions[count:]
            return None

    def implying(self, test: Scalar, truth: bool = True) -> list[Index] | None:
        """Conditions under which ``test`` has that truth. For a comparison, it has it only then."""
        count = len(self.conditions)
        try:
            return self._implying(test, truth)
        except NotAffine:
            del self.conditions[count:]
            return None

    def _form(self, x: Scalar) -> Index:
        found = self._unchecked(x) if x.dtype == INT64 else None
        if found is None or not isinstance(ix.stride(found, self._step), int):
            raise NotAffine
        terms = ix.terms(found)
        factors = sum(abs(factor) for monomial, factor in terms.items() if monomial)
        if factors >= _MAX_FACTORS or abs(terms.get((), 0)) >= MAX_NUMBER:
            raise NotAffine
        return found

    def _unchecked(self, x: Scalar) -> Index | None:
        if isinstance(x, Const):
            return int(x.value.real)
        if isinstance(x, Position):
            return x.index
        if applies(x, ON_AXIS):
            return self._form(x.operands[0])
        if applies(x, fn.ADD, fn.SUB):
            a, b = map(self._form, x.operands)
            return a + b if x.op is fn.ADD else a - b
        if applies(x, fn.NEG):
            return -self._form(x.operands[0])
        if self._is_fixed(x):
            return self.symbol(x)
        if applies(x, fn.MUL) and any(isinstance(factor, Const) for factor in x.operands):
            return ix.product([*map(self._form, x.operands)])
        if applies(x, fn.MINIMUM, fn.MAXIMUM) and any(map(self._is_fixed, x.operands)):
            moving, limit = sorted(x.operands, key=self._is_fixed)
            pair = (moving, limit) if x.op is fn.MINIMUM else (limit, moving)
            self.conditions.append(self._gap(*pair))
            return self._form(moving)
        if applies(x, fn.WHERE) and applies(x.operands[0], fn.LT):  # as for a negative index
            self.conditions += self._implying(x.operands[0], False)
            return self._form(x.operands[2])
        return None

    def _gap(self, low: Scalar, high: Scalar) -> Index:
        """``high - low``, or any number with its sign."""
        for x, other, sign in ((low, high, -1), (high, low, 1)):
            if isinstance(x, Const) and x.dtype == INT64:
                # No form comes near this.
                return sign * (max(min(int(x.value.real), 1 << 62), -1 << 62) - self._form(other))
        return self._form(high) - self._form(low)

    def _implying(self, test: Scalar, truth: bool) -> list[Index]:
        if isinstance(test, Const):
            return [0 if bool(test.value) == truth else -1]
        if not isinstance(test, Apply):
            raise NotAffine
        first, last = test.operands[0], test.operands[-1]
        if test.op is fn.NOT:
            return self._implying(first, not truth)
        if test.op is (fn.AND if truth else fn.OR):
            return self._implying(first, truth) + self._implying(last, truth)
        if test.op in (fn.LT, fn.LE):
            gap = self._gap(first, last) - (test.op is fn.LT)
            return [gap if truth else -1 - gap]
        if test.op is fn.EQ and truth and _is_zero(last):
            return self._zero(first)
        raise NotAffine

    def _zero(self, code: Scalar) -> list[Index]:
        """Conditions under which the code of a check is 0."""
        if code.dtype == BOOL:
            return self._implying(code, False)
        if applies(code, fn.CAST):
            return self._zero(code.operands[0])
        if applies(code, fn.WHERE) and _is_zero(code.operands[2]):
            return self._zero(code.operands[1])
        raise NotAffine


def _is_zero(x: Scalar) -> bool:
    return isinstance(x, Const) and x.value == 0
