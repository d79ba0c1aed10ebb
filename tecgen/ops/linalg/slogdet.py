"""The determinant as a sign and a logarithm."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import LaneProblem, Value
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.scaling import STEP_BITS, Scaled
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import FLOAT64, is_complex, real_part, widest
from tecgen.ir.graph import Form
from tecgen.ops import reductions
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import log, sign, where
from tecgen.ops.linalg import det
from tecgen.ops.linalg.cotangents import Cotangents
from tecgen.ops.linalg.define import NOT_NEEDED, Composite, MatrixFunction, form
from tecgen.ops.linalg.inv import inv
from tecgen.ops.linalg.matrices import as_matrices, is_empty, require_square, zeros
from tecgen.ops.linalg.ranges import MATRIX, or_nan, per_matrix


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@op("x")
def slogdet(x: AnyArray) -> SlogdetResult:
    """``det(x) = sign * exp(logabsdet)``, with no overflow: ``(..., n, n) -> (...), (...)``.

    A pivot that is exactly zero gives 0 and -inf.

    >>> sign, logabsdet = tg.slogdet(np.diag([-1e200, 1e200]))
    >>> print(sign, round(logabsdet / np.log(10)))
    -1.0 400
    """
    x = as_matrices(x)
    require_square(x)
    if is_empty(x):
        return SlogdetResult(
            zeros(x.extents[:-2], x.dtype) + 1, zeros(x.extents[:-2], real_part(x.dtype))
        )
    return SlogdetResult(*SLOGDET(x))


def _formula(a: Tensor) -> list[Any]:
    value, bits = SPLIT_DET(a)
    size = log(abs(value)) + bits * math.log(2)
    return [sign(value).astype(a.dtype), size.astype(real_part(a.dtype))]


def _pullback(g: Cotangents, results: Sequence[Any], a: Tensor) -> list[Any]:
    """The logarithm of the determinant is ``logabsdet + 1j * angle(sign)``."""
    terms: list[Any] = [] if g[1] is None else [g[1]]
    if g[0] is not None and is_complex(a.dtype):
        terms.append((g[0] * results[0].conj()).imag * 1j)
    return [per_matrix(sum(terms[1:], terms[0])) * inv(a).mH if terms else None]


def _split(x: Scaled | Value) -> list[Value]:
    if isinstance(x, Scaled):
        return [x.value, x.steps * STEP_BITS]
    return [wide := x.cast(FLOAT64), wide.like(0)]


def _in_lanes(problem: LaneProblem) -> None:
    value, bits = det.in_lanes(problem, _split)
    problem.store(0, lambda: value)
    problem.store(1, lambda: bits)


def _by_lapack(problem: LapackProblem) -> None:
    problem.results[0][()], problem.results[1][()] = _split(det.by_lapack(problem))


def _on_gpu(a: Any) -> list[Any]:
    pivots, extra, is_finite, is_regular = det.signed_pivots(a)
    bits = log(abs(pivots)).sum(-1) / math.log(2) + extra.sum(MATRIX)
    unit = where(is_regular, per_matrix(reductions.prod(sign(pivots), -1)), 0)
    return [or_nan(is_finite, unit)[..., 0, 0], bits]


def _reference(a: Any) -> list[Any]:
    unit, size = np.linalg.slogdet(a)
    return [unit, size / math.log(2)]


def _forms(a: Tensor) -> list[Form]:
    return [form(a, dtype=widest(a.dtype)), form(a, dtype=FLOAT64)]


# The determinant as `value * 2 ** bits`. Only `SLOGDET` is differentiated.
SPLIT_DET = MatrixFunction(
    "split_det", forms=_forms, reference=_reference, in_lanes=_in_lanes, lapack=_by_lapack,
    lanes_up_to=det.DET.lanes_up_to, gpu=_on_gpu, pullback=NOT_NEEDED, register_bytes=392,
)  # fmt: skip
SLOGDET = Composite("slogdet", formula=_formula, pullback=_pullback)
