"""The derivative of each reducer with respect to one of its terms."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import FLOAT64, is_complex, real_part, widest
from tecgen.ir.graph import Compute
from tecgen.ir.scalar import Load, Reduce, Reducer, Scalar, applies, cast, equal, where
from tecgen.transforms.autodiff.products import product_of_others
from tecgen.transforms.autodiff.scalars import Cotangent

_LIFT = 2.0**64


def widened(part: Scalar) -> Scalar:
    """Keep a narrow norm in float64: its gradient exists even where it would overflow."""
    if isinstance(part, Reduce) and part.reducer is Reducer.NORM and math.isfinite(part.p):
        return cast(
            scalar.reduce(part.reducer, part.axes, part.source, FLOAT64, part.p), part.dtype
        )
    return part


def term_cotangent(stage: Compute, g: Scalar) -> Cotangent | None:
    """The cotangent of the term of a stage that is one reduction, whose own is ``g``."""
    node = stage.body
    assert isinstance(node, Reduce)
    x = node.source
    if node.reducer is Reducer.SUM:
        return Cotangent(cast(g, x.dtype))
    if node.reducer is Reducer.PROD:
        return Cotangent(cast(g * _other_factors(stage, node).conj(), x.dtype))
    if node.reducer is not Reducer.NORM:
        return _shared_among_ties(stage, node, _is_peak(x, _result(stage)), g)
    if math.isinf(node.p):
        is_peak = _despite_overflow(stage, node, lambda x, norm: _is_peak(abs(x), norm))
        share = _shared_among_ties(stage, node, is_peak, g).value
        return Cotangent(share * _direction(x), is_peak)
    return None if node.p == 0 else Cotangent(cast(_norm_slope(stage, node, g), x.dtype))


def kink(stage: Compute) -> Scalar | None:
    """For a stage that is a norm, the terms whose slope is 0 by convention."""
    if not isinstance(node := stage.body, Reduce) or node.reducer is not Reducer.NORM:
        return None
    at_origin = equal(_result(stage), 0)
    return at_origin | equal(node.source, 0) if -math.inf < node.p < 2 else at_origin


def _result(stage: Compute) -> Scalar:
    return scalar.load(stage, map(graph.position, stage.axes))


def _stored(stage: Compute, value: Scalar) -> Scalar:
    """``value``, computed once for each result of ``stage`` and not once for each term."""
    return _result(Compute(stage.axes, value))


def _is_peak(size: Scalar, peak: Scalar) -> Scalar:
    return equal(size, peak) | ~equal(size, size)


def _shared_among_ties(stage: Compute, node: Reduce, is_peak: Scalar, g: Scalar) -> Cotangent:
    ties = scalar.reduce(Reducer.SUM, node.axes, cast(is_peak, FLOAT64))
    return Cotangent(_stored(stage, cast(g / ties, g.dtype)), is_peak)


def _norm_slope(stage: Compute, node: Reduce, g: Scalar) -> Scalar:
    """In terms of ``x / norm``, which cannot overflow. It is 0 at the origin."""
    p, x, norm = node.p, cast(node.source, widest(node.source.dtype)), _result(stage)
    if p == 1:
        return g * _direction(x)
    if 0 < p < 1:
        # The ratio can underflow, though this power of it is large.
        ratio, apart = abs(x) / norm, abs(x) ** (p - 1) * norm ** (1 - p)
        power = fn.RESCUE(ratio >= sys.float_info.min, ratio ** (p - 1), apart)
        return where(equal(x, 0), 0, g * (fn.SIGN(x) * power))

    def slope(x: Scalar, norm: Scalar) -> Scalar:
        x = cast(x, widest(x.dtype))
        if p == 2:
            return where(equal(norm, 0), 0, g * (x / norm))
        return where(
            equal(x, 0) | equal(norm, 0), 0, g * (_direction(x) * (abs(x) / norm) ** (p - 1))
        )

    if real_part(node.source.dtype) == FLOAT64:
        quick = slope(*_within_range(stage, node))
    elif p == 2:
        # float64 has the range for the reciprocal of any narrower norm, which saves the divisions.
        quick = x * _stored(stage, where(equal(norm, 0), 0, g / norm))
    else:
        quick = slope(x, norm)
    return _despite_overflow(stage, node, slope, quick)


def _despite_overflow(
    stage: Compute, node: Reduce, formula: Callable[..., Scalar], quick: Scalar | None = None
) -> Scalar:
    """A formula in the term and the norm that their common scale does not change.

    Where the norm is infinite only because a term overflowed, it is applied to smaller copies.
    """
    x, norm = node.source, _result(stage)
    quick = quick or formula(x, norm)
    smaller = _shrunk_before_overflow(x)
    if smaller is None and not (math.isinf(node.p) and is_complex(x.dtype)):
        return quick
    smaller = smaller or x * (1 / _LIFT)
    return fn.CORRECTED(
        norm < math.inf, quick, formula(smaller, _shrunk_norm(stage, node, smaller))
    )


def _shrunk_norm(stage: Compute, node: Reduce, smaller: Scalar) -> Scalar:
    norm, again = _result(stage), scalar.with_operands(node, [smaller])
    return _stored(stage, fn.RESCUE(norm < math.inf, norm * (1 / _LIFT), again))


def _shrunk_before_overflow(x: Scalar) -> Scalar | None:
    """``x / _LIFT``, if ``x`` is a gap or a norm, which can overflow where its operands do not."""
    if applies(x, fn.GAP):
        return x.operands[0] * (1 / _LIFT) - x.operands[1] * (1 / _LIFT)
    if applies(x, fn.CAST):
        inner = _shrunk_before_overflow(x.operands[0])
        return inner and cast(inner, x.dtype)
    if not isinstance(x, Load) or x.guarded or type(stage := x.tensor) is not Compute:
        return None
    if isinstance(node := stage.body, Reduce) and node.reducer is Reducer.NORM and node.p >= 1:
        smaller = _shrunk_norm(stage, node, node.source * (1 / _LIFT))
        return scalar.substitute(smaller, dict(zip(stage.axes, x.indices, strict=True)))
    is_transparent = isinstance(node, Load) or applies(node, fn.GAP, fn.CAST)
    return _shrunk_before_overflow(graph.element(stage, x.indices)) if is_transparent else None


def _direction(x: Scalar) -> Scalar:
    """The sign, also of a complex gap that overflowed."""
    if not is_complex(x.dtype) or (smaller := _shrunk_before_overflow(x)) is None:
        return fn.SIGN(x)
    return fn.CORRECTED(abs(x.real) + abs(x.imag) < math.inf, fn.SIGN(x), fn.SIGN(smaller))


def _within_range(stage: Compute, node: Reduce) -> tuple[Scalar, Scalar]:
    """The term and the norm, both scaled where the norm overflowed or is subnormal."""
    norm, one = _result(stage), scalar.const(1, FLOAT64)
    is_subnormal = (norm > 0) & (norm < sys.float_info.min)
    lift = where(equal(norm, math.inf), 1 / _LIFT, where(is_subnormal, _LIFT, one))
    lift = _stored(stage, lift)
    again = scalar.with_operands(node, [node.source * lift])
    return node.source * lift, _stored(stage, fn.RESCUE(equal(lift, 1), norm, again))


def _other_factors(stage: Compute, node: Reduce) -> Scalar:
    extents = [axis.extent for axis in node.axes]

    def factor(*at: ix.Index) -> Scalar:
        indices = (*at[:-1], *ix.unravel(at[-1], extents))
        variables = (*stage.axes, *node.axes)
        return scalar.substitute(node.source, dict(zip(variables, indices, strict=True)))

    others = product_of_others(graph.compute((*stage.shape, node.length), factor))
    place = ix.offset([graph.position(axis) for axis in node.axes], ix.row_major_strides(extents))
    return scalar.load(others, (*map(graph.position, stage.axes), place))
