"""Run-time numbers with Python's operators: scalar or SIMD, real or complex, all alike.

Each operation is built as a raw TIR node and bound to a name. TVM's operators would fold
``x * 0`` and ``x - x``, which is wrong for NaN and infinity.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tecgen.codegen.emitter import Emitter, Part
from tecgen.codegen.pending import Pending
from tecgen.codegen.tir import Tir, tirx
from tecgen.ir.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    DType,
    is_complex,
    real_part,
    working,
)
from tecgen.ir.scalar import Number

Like: TypeAlias = "Value | Number"


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    return real_part(dtype).name + (f"x{lanes}" if lanes > 1 else "")


def splat(scalar: Tir, lanes: int) -> Tir:
    return tirx.Broadcast(scalar, lanes) if lanes > 1 else scalar


def _whole_magic(dtype: DType) -> float:
    """Added to a small whole number, this leaves the number in the lowest bits."""
    return 2.0 ** np.finfo(dtype).nmant


def constant(emitter: Emitter, number: Number, dtype: DType, lanes: int = 1) -> Value:
    numbers = [number.real, number.imag] if is_complex(dtype) else [number]
    convert: Any = {"b": bool, "i": int, "u": int}.get(dtype.kind, float)
    literals = (emitter.bind(emitter.literal(convert(n), type_name(dtype))) for n in numbers)
    parts = [splat(literal, lanes) for literal in literals]
    value = Value(emitter, parts, dtype, lanes)
    value.known = number
    return value


class Value:
    """``lanes`` numbers. A complex value has two parts, the real and the imaginary."""

    __slots__ = ("dtype", "emitter", "known", "lanes", "operands")

    def __init__(self, emitter: Emitter, parts: Sequence[Part], dtype: DType, lanes: int) -> None:
        self.emitter, self.dtype, self.lanes = emitter, dtype, lanes
        self.operands = tuple(parts)  # its parts, as `Emitter.compute` takes them
        self.known: Number | None = None  # if it is a constant

    @staticmethod
    def of(
        emitter: Emitter, dtype: DType, lanes: int, make: Callable[..., Tir], *operands: Any
    ) -> Value:
        """The real value that ``Emitter.compute`` gives."""
        part = emitter.compute(type_name(dtype, lanes), make, *operands)
        return Value(emitter, (part,), dtype, lanes)

    @property
    def parts(self) -> tuple[Tir, ...]:
        return tuple(x.kept() if isinstance(x, Pending) else x for x in self.operands)

    def _new(self, parts: Sequence[Part], dtype: DType | None = None) -> Value:
        return Value(self.emitter, parts, self.dtype if dtype is None else dtype, self.lanes)

    def _each(self, make: Callable[..., Tir], dtype: DType | None = None) -> Value:
        """``make`` of each part."""
        type_ = type_name(self.dtype if dtype is None else dtype, self.lanes)
        return self._new([self.emitter.compute(type_, make, x) for x in self.operands], dtype)

    def _aligned(self, *others: Like) -> list[Value]:
        values = [self, *map(self.like, others)]
        lanes = max([value.lanes for value in values])
        return [value.broadcast(lanes) for value in values]

    def _partwise(
        self, node: Callable[..., Tir], *others: Like, first: Sequence[Part] = ()
    ) -> Value:
        values, dtype = self._aligned(*others), self.dtype
        if any(value.dtype != dtype for value in values):
            dtype = max((value.dtype for value in values), key=is_complex)
            values = [value.cast(dtype) for value in values]
        compute, type_ = self.emitter.compute, type_name(dtype, values[0].lanes)
        columns = zip(*[value.operands for value in values], strict=True)
        return values[0]._new([compute(type_, node, *first, *column) for column in columns], dtype)

    def _compare(self, node: Callable[..., Tir], other: Like) -> Value:
        a, b = self._aligned(other)
        return Value.of(self.emitter, BOOL, a.lanes, node, a.operands[0], b.operands[0])

    def like(self, number: Like) -> Value:
        if isinstance(number, Value):
            return number
        return constant(self.emitter, number, real_part(self.dtype))

    def intrinsic(self, name: str, *others: Like) -> Value:
        """A function by LLVM's name for it, such as ``"sqrt"``, on each part."""
        return self._partwise(self.emitter.intrinsic, *others, first=[name])

    # Complex numbers

    @property
    def real(self) -> Value:
        return self._new(self.operands[:1], real_part(self.dtype))

    @property
    def imag(self) -> Value:
        return self._new(self.operands[1:], real_part(self.dtype))

    def with_imag(self, imag: Value) -> Value:
        a, b = self._aligned(imag)
        return a._new(a.operands + b.operands, np.result_type(a.dtype, np.complex64))

    def conj(self) -> Value:
        return self.real.with_imag(-self.imag) if is_complex(self.dtype) else self

    def components(self) -> list[Value]:
        return [self._new([part], real_part(self.dtype)) for part in self.operands]

    # Arithmetic

    def _arithmetic(self, node: Callable[..., Tir], other: Like) -> Value:
        if self.dtype.kind not in "iu":
            return self._partwise(node, other)
        a, b = self._aligned(other)
        return a._by_real(functools.partial(self.emitter.wrapping, node), b)

    def _by_real(self, node: Callable[..., Tir], other: Value) -> Value:
        """``node`` of each part, and of a real number with as many lanes."""
        compute, type_ = self.emitter.compute, type_name(self.dtype, self.lanes)
        return self._new([compute(type_, node, x, other.operands[0]) for x in self.operands])

    def __add__(self, other: Like) -> Value:
        return self._arithmetic(tirx.Add, other)

    def __sub__(self, other: Like) -> Value:
        return self._arithmetic(tirx.Sub, other)

    def __neg__(self) -> Value:
        if self.dtype.kind in "iu":
            return self.like(0) - self
        return self._by_real(tirx.Mul, self.like(-1).broadcast(self.lanes))

    def __mul__(self, other: Like) -> Value:
        a, b = sorted(self._aligned(other), key=lambda value: not is_complex(value.dtype))
        if is_complex(b.dtype):
            return (a.real * b.real - a.imag * b.imag).with_imag(a.real * b.imag + a.imag * b.real)
        if a.dtype.kind in "iu":
            return a._arithmetic(tirx.Mul, b)
        return a._by_real(self.emitter.rounded_product, b)

    def __truediv__(self, other: Like) -> Value:
        """Division by a real number."""
        a, b = self._aligned(other)
        return a._by_real(tirx.Div, b)

    def __rtruediv__(self, other: Number) -> Value:
        return self.like(other) / self

    def __abs__(self) -> Value:
        """The magnitude of a real number."""
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return self if self.dtype.kind in "ub" else (self < 0).select(-self, self)

    def sqrt(self) -> Value:
        return self.intrinsic("sqrt")

    def multiply_add(self, factor: Value, total: Value) -> Value:
        """``self * factor + total``, fused where the CPU can."""
        if self.dtype.kind in "iu":
            return self * factor + total
        if not is_complex(self.dtype):
            return self.intrinsic("fmuladd", factor, total)
        real = self.real.multiply_add(factor.real, total.real)
        imag = self.real.multiply_add(factor.imag, total.imag)
        real = (-self.imag).multiply_add(factor.imag, real)
        return real.with_imag(self.imag.multiply_add(factor.real, imag))

    def product_error(self, factor: Value, rounded: Value) -> Value:
        """Exactly what ``rounded``, the product of two real numbers, lacks. Slow without an FMA."""
        return self.intrinsic("fma", factor, -rounded)

    def power(self, exponent: Value) -> Value:
        """Of integers."""
        base, result = self, self.like(1)
        for bit in range(np.iinfo(self.dtype).max.bit_length()):
            result = exponent.masked(1 << bit).equals(0).select(result, result * base)
            base = base * base
        # The integer part of a negative power is zero, unless the base is 1 or -1.
        return ((exponent < 0) & ~abs(self).equals(1)).select(self.like(0), result)

    def truncated_division(self, other: Value) -> tuple[Value, Value]:
        """C's quotient and remainder. For integers both are 0 where the divisor is."""
        if self.dtype.kind == "f":
            return self / other, self._partwise(tirx.Mod, other)
        # The machine traps on 0, and on the least integer over -1.
        is_zero = other.equals(0)
        negates = other.equals(-1) if self.dtype.kind == "i" else is_zero
        divisor = (is_zero | negates).select(other.like(1), other)
        quotient = negates.select(-self, self._partwise(tirx.Div, divisor))
        return is_zero.select(self.like(0), quotient), self._partwise(tirx.Mod, divisor)

    def clipped(self, low: float, high: float) -> Value:
        """NaN stays. Each bound is one instruction."""
        raised = (self < low).select(self.like(low), self)
        return (raised > high).select(self.like(high), raised)

    def maximum(self, other: Like) -> Value:
        """Propagates NaN, as ``minimum`` does."""
        return self._or_nan(self > other).select(self, other)

    def minimum(self, other: Like) -> Value:
        return self._or_nan(self < other).select(self, other)

    def _or_nan(self, is_chosen: Value) -> Value:
        return is_chosen if self.dtype.kind in "iu" else is_chosen | self.is_nan()

    def bitwise(self, name: str, other: Like) -> Value:
        """An operation on integers by TVM's name for it, such as ``"bitwise_xor"``."""
        return self._partwise(getattr(tirx, name), other)

    def masked(self, mask: int) -> Value:
        """The number with only these bits kept."""
        return self.bits()._partwise(tirx.bitwise_and, mask).bits_as(self.dtype)

    def shifted(self, places: int) -> Value:
        """An integer's bits moved to the left, or to the right if ``places`` is negative."""
        return self._partwise(tirx.shift_left if places > 0 else tirx.shift_right, abs(places))

    def bits(self) -> Value:
        return self.bits_as(np.dtype(f"u{self.dtype.itemsize}"))

    def bits_as(self, dtype: DType) -> Value:
        operands = self.operands[0], type_name(dtype, self.lanes)
        return Value.of(self.emitter, dtype, self.lanes, self.emitter.reinterpreted, *operands)

    def split(self) -> tuple[Value, Value]:
        """The exponent and the mantissa, from 1 to 2, of a positive finite number.

        This moves bits, because AVX2 cannot convert 64-bit integers.
        """
        limits, magic = np.finfo(self.dtype), _whole_magic(self.dtype)
        bias, is_subnormal = limits.maxexp - 1, self < float(limits.tiny)
        normal = is_subnormal.select(self * magic, self)
        field = normal.bits().shifted(-limits.nmant) + ((bias + limits.nmant) << limits.nmant)
        offset = is_subnormal.select(self.like(magic + bias + limits.nmant), magic + bias)
        mantissa = normal.masked((1 << limits.nmant) - 1).bits() + (bias << limits.nmant)
        return field.bits_as(self.dtype) - offset, mantissa.bits_as(self.dtype)

    def power_below(self) -> Value:
        """The largest power of two that is at most its magnitude; 0 for a subnormal number."""
        limits = np.finfo(self.dtype)
        return self.masked(((1 << limits.nexp) - 1) << limits.nmant)

    def reciprocal_power(self) -> Value:
        """``1 / power_below()`` without a division, for a number far from overflow."""
        limits, bits = np.finfo(self.dtype), self.power_below().bits()
        return (bits.like((2 * limits.maxexp - 2) << limits.nmant) - bits).bits_as(self.dtype)

    def two_to_the(self) -> Value:
        """``2 ** self``, for a whole number in the normal range."""
        limits = np.finfo(self.dtype)
        biased = self + (_whole_magic(self.dtype) + limits.maxexp - 1)
        return biased.bits().shifted(limits.nmant).bits_as(self.dtype)

    # Conditions

    def __lt__(self, other: Like) -> Value:
        return self._compare(tirx.LT, other)

    def __le__(self, other: Like) -> Value:
        return self._compare(tirx.LE, other)

    def __gt__(self, other: Like) -> Value:
        return self._compare(tirx.GT, other)

    def __ge__(self, other: Like) -> Value:
        return self._compare(tirx.GE, other)

    def equals(self, other: Like) -> Value:
        if not is_complex(self.dtype):
            return self._compare(tirx.EQ, other)
        other = self.like(other).cast(self.dtype)
        return self.real.equals(other.real) & self.imag.equals(other.imag)

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def __and__(self, other: Like) -> Value:
        return self._compare(tirx.And, other)

    def __or__(self, other: Like) -> Value:
        return self._compare(tirx.Or, other)

    def __invert__(self) -> Value:
        return self._each(tirx.Not)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth while compiling: use select or when")

    def select(self, yes: Value, no: Like) -> Value:
        yes, no, mask = yes._aligned(no, self)
        return yes._partwise(tirx.Select, no, first=mask.operands[:1])

    def unless(self, condition: Value, rare: Callable[[], Value]) -> Value:
        """``rare()`` where ``condition`` holds, which is computed only if some lane needs it."""
        k: Any = self.emitter
        result = k.variable(self.broadcast(max(self.lanes, condition.lanes)))
        with k.when(condition.any(), is_rare=True):
            result.value = condition.select(rare(), self)
        chosen: Value = result.value
        return chosen

    def iterated(
        self, first: Sequence[Value], step: Callable[..., tuple[Value, Sequence[Value]]]
    ) -> list[Value]:
        """``step`` gives whether to go on, and the next state. Each lane stops by itself."""
        k: Any = self.emitter
        state = [k.variable(x.broadcast(self.lanes)) for x in first]
        active, going = (k.variable(k.constant(True, BOOL, n)) for n in (self.lanes, 1))
        with k.repeat(going):
            was_active, olds = active.value, [x.value for x in state]
            goes_on, news = step(*olds)
            for variable, new, old in zip(state, news, olds, strict=True):
                variable.value = was_active.select(new, old)
            active.value = was_active & goes_on
            going.value = active.value.any()
        return [x.value for x in state]

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        operands = "bool", "llvm.vector.reduce.or", self.operands[0]
        return Value.of(self.emitter, BOOL, 1, tirx.call_llvm_pure_intrin, *operands)

    def cast(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        if self.dtype == BOOL:
            return self.select(constant(self.emitter, 1, dtype), constant(self.emitter, 0, dtype))
        # Other conversions of float16 would call helpers from a C compiler's library.
        if FLOAT16 in (dtype, self.dtype) and FLOAT32 not in (dtype, self.dtype):
            return self.cast(FLOAT32).cast(dtype)
        if is_complex(dtype) and not is_complex(self.dtype):
            real = self.cast(real_part(dtype))
            return real.with_imag(real.like(0))
        return self._each(functools.partial(tirx.Cast, type_name(dtype, self.lanes)), dtype)

    def defined_cast(self, dtype: DType) -> Value:
        """Like ``cast``, for a float that may not fit an integer ``dtype``.

        LLVM may assume that it does, and so drop a later check of an index. It gives the least
        int32 or int64 instead, as on x86.
        """
        if self.dtype.kind != "f" or dtype.kind not in "iu":
            return self.cast(dtype)
        source = self.cast(working(self.dtype))
        wide = INT32 if np.can_cast(dtype, INT32) else INT64
        edge = -float(np.iinfo(wide).min)
        if dtype == np.uint64:
            source = (source >= edge).select(source - 2 * edge, source)
        if self.lanes == 1:  # a branch is off the critical path
            least = constant(self.emitter, np.iinfo(wide).min, wide)
            return source.cast(wide).unless(~(abs(source) < edge), lambda: least).cast(dtype)

        def whole() -> Value:
            return (abs(source) < edge).select(source, -edge).cast(wide)

        k: Any = self.emitter
        if wide == INT64 and k.target.vector_bytes == 32:  # AVX2 converts vectors only to 32 bits
            return source.cast(INT32).cast(wide).unless(~(abs(source) < 2.0**31), whole).cast(dtype)
        return whole().cast(dtype)

    # Lanes

    def broadcast(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1
        compute, type_ = self.emitter.compute, type_name(self.dtype, lanes)
        parts = [
            compute(type_, splat, x, lanes) if isinstance(x, Pending) else splat(x, lanes)
            for x in self.operands
        ]
        return Value(self.emitter, parts, self.dtype, lanes)

    def padded(self, lanes: int, filler: Like) -> Value:
        if lanes == self.lanes:
            return self
        rest = self.like(filler).cast(self.dtype).broadcast(lanes - self.lanes)
        return shuffle([self._opaque(), rest], range(lanes))

    def _opaque(self) -> Value:
        """For AVX-512, LLVM never finishes padding 3 to 7 integers that it sees are conditions."""
        if self.dtype.kind not in "iu" or self.dtype.itemsize < 4 or self.lanes == 1:
            return self
        floats = self.bits_as(np.dtype(f"f{self.dtype.itemsize}"))
        return floats.intrinsic("arithmetic.fence").bits_as(self.dtype)

    def across_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine a power of two of lanes pairwise, into a scalar."""
        value = self
        while (half := value.lanes // 2) > 0:
            value = combine(shuffle([value], range(half)), shuffle([value], range(half, 2 * half)))
        return value


class Unpaired(Value):
    """Complex numbers, from a vector of ``pairs`` of a real and an imaginary part."""

    def __init__(self, pairs: Value) -> None:
        real, imag = (shuffle([pairs], range(part, pairs.lanes, 2)) for part in (0, 1))
        whole, self.pairs = real.with_imag(imag), pairs
        super().__init__(whole.emitter, whole.operands, whole.dtype, whole.lanes)


def shuffle(values: Sequence[Value], picks: Sequence[int]) -> Value:
    """The chosen lanes of the values, laid end to end."""
    first = values[0]
    if list(picks) == list(range(first.lanes)):
        return first
    columns = zip(*(value.operands for value in values), strict=True)
    compute, type_ = first.emitter.compute, type_name(first.dtype, len(picks))
    parts = [compute(type_, _shuffled, list(picks), *column) for column in columns]
    return Value(first.emitter, parts, first.dtype, len(picks))


def _shuffled(picks: list[int], *parts: Tir) -> Tir:
    return tirx.Shuffle(parts, picks)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of a tile, by swapping blocks of 1, 2, 4, ... lanes between pairs of rows."""
    height, width = len(rows), rows[0].lanes
    pairs = [row.pairs for row in rows if isinstance(row, Unpaired)]
    if len(pairs) == height > 1 and width > 1:  # the parts come apart by themselves
        halves = ([shuffle([x], range(n, n + width)) for x in pairs] for n in (0, width))
        parts = [column for half in halves for column in transpose(half)]
        return [*map(Value.with_imag, parts[::2], parts[1::2])]
    if 1 in (height, width):
        return [shuffle(rows, range(c, height * width, width)) for c in range(width)]
    size = 1 << (width - 1).bit_length()
    if height % size:
        size = 1 << (max(height, width) - 1).bit_length()
    # A tall tile is several squares side by side, which the same shuffles serve at once.
    lanes = max(height, size)
    padded = [rows[min(r, height - 1)].padded(size, 0) for r in range(lanes)]
    tile = [shuffle(padded[r::size], range(lanes)) for r in range(size)]
    for block in (1 << level for level in range(size.bit_length() - 1)):
        low = [lane - block + lanes if lane & block else lane for lane in range(lanes)]
        high = [lane + block for lane in low]
        for r in (r for r in range(size) if not r & block):
            pair = [tile[r], tile[r + block]]
            tile[r], tile[r + block] = shuffle(pair, low), shuffle(pair, high)
    return [shuffle([column], range(height)) for column in tile[:width]]
