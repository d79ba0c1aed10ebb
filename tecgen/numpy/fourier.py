"""``numpy.fft``."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import IndexingError, KindError, OptionError, ShapeError
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import FLOAT64, is_complex, working
from tecgen.numpy.registry import implements
from tecgen.ops import fourier
from tecgen.ops.elementwise import where

_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _fitted(x: Any, axis: int, n: int) -> Tensor:
    """Cut short, or padded with zeros, and as floats."""
    x = x.astype(working(x.dtype) if x.dtype.kind in "fc" else FLOAT64)
    if (length := x.extents[axis]) == n:
        return x  # type: ignore[no-any-return]
    shape = (*x.extents[:axis], n, *x.extents[axis + 1 :])
    return compute(shape, lambda *at: where(at[axis] < length, x[at], 0))


def _on(x: Tensor, axis: Any) -> int:
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise IndexingError(f"{x} has no axis {axis}")
    return int(axis % x.ndim)


def _length(n: Any) -> int:
    if not isinstance(n, int | np.integer | Tensor):
        raise KindError(f"a transform's length must be a fixed integer, not {n}")
    if (length := operator.index(n)) < 1:
        raise ShapeError(f"a transform cannot have {length} points")
    return length


def _scaled(x: Any, n: int, norm: Any, is_inverse: bool) -> Any:
    if norm not in _POWERS:
        raise OptionError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    power = 1 - _POWERS[norm] if is_inverse else _POWERS[norm]
    return x * (1 / (n if power == 1 else math.sqrt(n))) if power else x


def _as_complex(x: Tensor) -> Tensor:
    return x.astype(np.result_type(x.dtype, np.complex64))


def _complex(is_inverse: bool) -> Callable[..., Any]:
    def formula(a: Tensor, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        axis = _on(a, axis)
        n = _length(a.extents[axis] if n is None else n)
        x = _scaled(_fitted(a, axis, n), n, norm, is_inverse)
        return fourier.transform(_as_complex(x), axis, is_inverse)

    return formula


fft, ifft = implements(np.fft.fft)(_complex(False)), implements(np.fft.ifft)(_complex(True))


@implements(np.fft.rfft)
def rfft(a: Tensor, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    if is_complex(a.dtype):
        raise KindError(f"it takes real numbers, not {a.dtype}")
    axis = _on(a, axis)
    n = _length(a.extents[axis] if n is None else n)
    return fourier.of_real(_scaled(_fitted(a, axis, n), n, norm, False), axis)


@implements(np.fft.irfft)
def irfft(a: Tensor, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    axis = _on(a, axis)
    n = _length(2 * (a.extents[axis] - 1) if n is None else n)
    x = _scaled(_fitted(a, axis, n // 2 + 1), n, norm, True)
    found = fourier.to_real(_as_complex(x), axis, n)
    return found.astype(a.dtype) if a.dtype.kind == "f" else found


@implements(np.fft.hfft)
def hfft(a: Tensor, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return irfft(a.conj(), n, axis, _opposite(norm))


@implements(np.fft.ihfft)
def ihfft(a: Tensor, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    return rfft(a, n, axis, _opposite(norm)).conj()


def _opposite(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def _on_many_axes(original: Any, usual: Any, last: Any, usual_axes: Any) -> None:
    """``last`` is the transform of the last of the axes."""

    @implements(original)
    def formula(
        a: Tensor, s: Any = None, axes: Any = usual_axes, norm: Any = None, out: Any = None
    ) -> Any:
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        if s is not None and len(s) != len(axes):
            raise ShapeError(f"s has {len(s)} lengths, for {len(axes)} axes")
        lengths = [None] * len(axes) if s is None else s
        steps = [
            (
                last if number == len(axes) - 1 else usual,
                a.extents[_on(a, axis)] if n == -1 else n,
                axis,
            )
            for number, (n, axis) in enumerate(zip(lengths, axes, strict=True))
        ]
        if not steps and last is not usual:
            raise IndexingError("a real transform needs an axis")
        for function, n, axis in steps if last is irfft else reversed(steps):
            a = function(a, n, axis, norm)
        return a


for _usual, _last, _name in (
    (fft, fft, "fft"),
    (ifft, ifft, "ifft"),
    (fft, rfft, "rfft"),
    (ifft, irfft, "irfft"),
):
    _on_many_axes(getattr(np.fft, f"{_name}2"), _usual, _last, (-2, -1))
    _on_many_axes(getattr(np.fft, f"{_name}n"), _usual, _last, None)
