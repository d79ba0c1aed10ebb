"""Small pieces that the rules share."""

from typing import Any

from tecgen.ir import graph, scalar
from tecgen.ir.dtypes import FLOAT32, real_part
from tecgen.jit.notation import compute
from tecgen.jit.shapes import broadcast_indices
from tecgen.jit.tensor import Tensor, node_of
from tecgen.ops.elementwise import where
from tecgen.ops.matrices import identity, zeros


def or_zeros(g: Tensor | None, like: Tensor) -> Tensor:
    return zeros(like.shape, like.dtype) if g is None else g


def rows(v: Any) -> Any:
    """``v`` as a factor for the rows of a matrix."""
    return v[..., :, None]


def columns(v: Any) -> Any:
    """``v`` as a factor for the columns of a matrix."""
    return v[..., None, :]


def with_diagonal(x: Tensor, values: Any) -> Any:
    return where(identity(values.shape[-1:] * 2, FLOAT32) > 0, columns(values), x)


def nonzeros_by_column(g: Tensor) -> Tensor:
    return (g != 0).astype(FLOAT32).sum(axis=-2)  # type: ignore[no-any-return]


def masked(use: Tensor, x: Tensor) -> Tensor:
    """``x``, with 0 for NaN where ``use``, which broadcasts, is 0."""

    def element(*at: Any) -> scalar.Scalar:
        used = scalar.load(node_of(use), broadcast_indices(at, use.shape))
        return scalar.masked(used, scalar.load(node_of(x), at))

    return Tensor(graph.compute(x.shape, element))


def fixed(x: Tensor) -> Any:
    """``x`` as a constant, for derivatives of higher order."""

    def element(*at: Any) -> scalar.Scalar:
        return scalar.Apply(scalar.Op.FIXED, (scalar.load(node_of(x), at),), x.dtype)

    return Tensor(graph.compute(x.shape, element))


def diagonal(x: Tensor) -> Any:
    return compute(x.shape[:-1], lambda *at: x[*at, at[-1]])


def power_of_two_near(size: Tensor) -> Tensor:
    """A scale that costs no rounding, and has no gradient. It is 1 for 0, infinity and NaN."""

    def element(*at: Any) -> scalar.Scalar:
        power = scalar.power_of_two(scalar.exponent(scalar.load(node_of(size), at)))
        return scalar.cast(power, real_part(size.dtype))

    return Tensor(graph.compute(size.shape, element))
