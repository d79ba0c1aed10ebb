"""Discrete Fourier transforms along one axis, of any length in n log n. None is normalized.

A short one is a primitive. A long one is two shorter ones (Cooley and Tukey, 1965), and one with a
large prime factor is a convolution (Bluestein, 1970).
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor, elementwise, node_of
from tecgen.ir import functions as fn, graph, index as ix
from tecgen.ir.dtypes import FLOAT64, INT64, DType, real_part
from tecgen.ir.graph import Form
from tecgen.ir.index import Index
from tecgen.ir.scalar import Position, Scalar, cast, equal, where as choose
from tecgen.ops import butterflies
from tecgen.ops.elementwise import where
from tecgen.ops.primitives import Differentiable, applied
from tecgen.ops.shape import broadcast_to

# A vector of longer columns would not stay in L1.
_MAX_SHORT = 256
_MAX_TABLE = 4096
_EXACT = 1 << 25  # below it, floats hold the square of an index, and they divide in vectors

FOURIER = Differentiable(
    "fourier", serial=butterflies.transform, has_columns=True, is_oblivious=True,
    stays_in_threads=True,
    reference=lambda x, _, is_inverse: [
        np.fft.ifft(x, axis=0, norm="forward") if is_inverse else np.fft.fft(x, axis=0)
    ],
    pullback=lambda g, _, x, roots, is_inverse: [_short(g[0], not is_inverse)],
)  # fmt: skip


def transform(x: Tensor, axis: int, is_inverse: bool) -> Tensor:
    """Of a complex tensor."""
    return _along(x, axis, lambda columns: _columns(columns, is_inverse))


def of_real(x: Tensor, axis: int) -> Tensor:
    """The frequencies that are not negative. Pairs of numbers are taken as one complex number."""

    def spectrum(x: Any) -> Tensor:
        (*batch, n, m), dtype = x.extents, np.result_type(x.dtype, np.complex64)
        if n % 2:
            whole = _columns(x.astype(dtype), False)[..., : n // 2 + 1, :]
            return _each(whole.extents, lambda b, k, j: _real_at(k == 0, whole[*b, k, j]))
        z = _columns(elementwise(fn.COMPLEX, x[..., ::2, :], x[..., 1::2, :]), False)
        h, roots = n // 2, _roots((n // 2 + 1,), lambda k: 4 * k + n, 4 * n, dtype)
        shares: Any = Tensor(constants.evaluated(node_of(roots * 0.5 + 0.5)))

        def element(b: Any, k: Any, j: Any) -> Any:
            own, mirrored, first = z[*b, k, j], z[*b, h - k, j].conj(), z[*b, 0, j]
            inner = _multiply_add(own - mirrored, shares[k], mirrored)
            end = first.real + where(k == 0, first.imag, -first.imag)
            return where((k > 0) & (k < h), inner, end.astype(dtype))

        return _each((*batch, h + 1, m), element)

    return _along(x, axis, spectrum)


def to_real(x: Tensor, axis: int, n: int) -> Tensor:
    """The inverse of that, from ``n // 2 + 1`` frequencies."""

    def signal(x: Any) -> Tensor:
        (*batch, _, m), h = x.extents, n // 2
        if n % 2:

            def extended(b: Any, k: Any, j: Any) -> Any:
                return where(k <= h, _real_at(k == 0, x[*b, k, j]), x[*b, n - k, j].conj())

            return _columns(_each((*batch, n, m), extended), True).real  # type: ignore[no-any-return]
        roots = _roots((h,), lambda k: k, n, x.dtype)

        def paired(b: Any, k: Any, j: Any) -> Any:
            own, mirrored = (_real_at(k == 0, y) for y in (x[*b, k, j], x[*b, h - k, j].conj()))
            return own + mirrored + _times_i(own - mirrored) * roots[k].conj()

        z: Any = _columns(_each((*batch, h, m), paired), True)

        def part(*at: Any) -> Any:
            pair = z[*at[:-2], at[-1]]
            return where(at[-2] == 0, pair.real, pair.imag)

        return compute((*batch, h, 2, m), part).reshape((*batch, n, m))

    return _along(x, axis, signal)


def _along(x: Tensor, axis: int, of_columns: Callable[[Tensor], Tensor]) -> Tensor:
    before, after = x.extents[:axis], x.extents[axis + 1 :]
    batch = [ix.product(before)] * bool(before)
    found = of_columns(x.reshape((*batch, x.extents[axis], ix.product(after))))
    return found.reshape((*before, found.extents[-2], *after))


def _each(shape: Sequence[Index], element: Callable[..., Any]) -> Tensor:
    return compute(shape, lambda *at: element(at[:-2], *at[-2:]))


def _multiply_add(z: Any, w: Any, total: Any) -> Any:
    fused = functools.partial(elementwise, fn.MULTIPLY_ADD)
    real = fused(z.real, w.real, fused(-z.imag, w.imag, total.real))
    return elementwise(fn.COMPLEX, real, fused(z.real, w.imag, fused(z.imag, w.real, total.imag)))


def _times_i(z: Any) -> Any:
    return elementwise(fn.COMPLEX, -z.imag, z.real)


def _real_at(condition: Any, z: Any) -> Any:
    return elementwise(fn.COMPLEX, z.real, where(condition, 0, z.imag))


def _columns(x: Any, is_inverse: bool) -> Tensor:
    """``(..., n, m) -> (..., n, m)``."""
    *batch, n, m = x.extents
    if not _is_smooth(n, butterflies.MAX_PRIME):
        return _by_convolution(x, is_inverse)
    if n <= _MAX_SHORT:
        return _short(x.reshape((*batch, n, 1, m)), is_inverse).reshape(x.extents)
    passes = math.ceil(math.log(n, _MAX_SHORT) - 1e-9)
    divisors = (d for d in range(2, _MAX_SHORT + 1) if n % d == 0)
    last = min(divisors, key=lambda d: (d**passes < n, abs(math.log(d**passes / n))))
    first = n // last
    y: Any = _columns(x.reshape((*batch, first, last * m)), is_inverse)
    twiddle = _twiddles(first, last, x.dtype)

    def turned(*at: Any) -> Any:
        *b, j, k, column = at
        w = twiddle(k, j)
        return y[*b, k, j * m + column] * (w.conj() if is_inverse else w)

    return _short(compute((*batch, last, first, m), turned), is_inverse).reshape(x.extents)


def _short(x: Tensor, is_inverse: bool) -> Tensor:
    """Along the third axis from the end."""
    *batch, n, _, _ = x.extents
    roots = broadcast_to(_roots((n,), lambda k: k, n, x.dtype), (*batch, n))
    form, options = Form(x.extents, x.dtype, 3), {"is_inverse": is_inverse}
    return applied(FOURIER, [x, roots], [3, 1], [form], options)[0]


def _twiddles(rows: int, columns: int, dtype: DType) -> Callable[[Any, Any], Any]:
    """A large table is the product of two small ones."""
    n, step = rows * columns, 1 << (rows.bit_length() // 2)
    if n <= _MAX_TABLE:
        table = _roots((rows, columns), lambda k, j: k * j, n, dtype)
        return lambda k, j: table[k, j]
    coarse = _roots((-(-rows // step), columns), lambda k, j: k * j * step, n, dtype)
    fine = _roots((step, columns), lambda k, j: k * j, n, dtype)
    return lambda k, j: coarse[k // step, j] * fine[k % step, j]


def _by_convolution(x: Any, is_inverse: bool) -> Tensor:
    *batch, n, m = x.extents
    unit = 1 << max(n.bit_length() - 4, 3)  # mostly twos, whose passes are the cheapest
    size = next(
        k for k in itertools.count(-(-(2 * n - 1) // unit) * unit, unit) if _is_smooth(k, 5)
    )
    sign, wide = -1 if is_inverse else 1, np.dtype(complex)
    chirp = _roots((n,), lambda k: k * k * sign, 2 * n, wide)

    def wrapped(k: Any, _: Any) -> Any:
        return where(k < n, chirp[k], where(k > size - n, chirp[size - k], 0)).conj() * (1 / size)

    spectrum = _columns(compute((size, 1), wrapped), False).astype(x.dtype)
    kernel, own = Tensor(constants.evaluated(node_of(spectrum))), chirp.astype(x.dtype)
    padded = _each((*batch, size, m), lambda b, k, j: where(k < n, x[*b, k, j] * own[k], 0))
    y: Any = _columns(_columns(padded, False) * kernel, True)
    return _each(x.extents, lambda b, k, j: y[*b, k, j] * own[k])


def _is_smooth(n: int, largest: int) -> bool:
    for factor in range(2, largest + 1):
        while n % factor == 0:
            n //= factor
    return n == 1


def _roots(shape: Sequence[int], power: Callable[..., Any], n: int, dtype: DType) -> Any:
    """``exp(-2j * pi * power(*at) / n)``. Whole quarter turns are taken out exactly."""

    def root(*at: Index) -> Scalar:
        t = power(*(cast(Position(i), FLOAT64 if n < _EXACT else INT64) for i in at)) * 4
        quarters = fn.FLOOR_DIVIDE(t + n // 2, n)
        angle = cast(t - quarters * n, FLOAT64) * (math.pi / 2 / n)
        cosine, sine, turn = fn.COS(angle), fn.SIN(angle), fn.REMAINDER(quarters, 4)
        is_odd, sign = equal(turn, 1) | equal(turn, 3), choose(turn < 2, 1.0, -1.0)
        parts = choose(is_odd, -sine, cosine), -choose(is_odd, cosine, sine)
        return fn.COMPLEX(*(cast(part * sign, real_part(dtype)) for part in parts))

    return Tensor(constants.evaluated(graph.compute(shape, root)))
