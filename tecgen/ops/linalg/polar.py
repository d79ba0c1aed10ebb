"""The polar decomposition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tecgen.errors import KindError
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor, mapped
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import is_complex
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg.cotangents import Cotangents, resolved, skew
from tecgen.ops.linalg.define import Composite
from tecgen.ops.linalg.det import det
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    is_empty,
    require_square,
    rows,
    with_diagonal,
    zeros,
)
from tecgen.ops.linalg.solve import solve
from tecgen.ops.linalg.svd import svd


class PolarResult(NamedTuple):
    unitary: Any
    positive: Any


@op("x")
def polar(x: AnyArray, special: bool = False) -> PolarResult:
    """``x = unitary @ positive``: ``(..., m, n) -> (..., m, n), (..., n, n)``.

    ``unitary`` is the nearest matrix with orthonormal columns, or rows if it is wide, and
    ``positive`` is Hermitian and semidefinite. With ``special``, for a real square ``x``,
    ``unitary`` is the nearest rotation, and ``positive`` may have one negative eigenvalue.

    >>> rotation, stretch = tg.polar(np.array([[3.0, -4.0], [4.0, 3.0]]))
    >>> rotation
    array([[ 0.6, -0.8],
           [ 0.8,  0.6]])
    """
    x, special = as_matrices(x), as_flag(special, "special")
    if special:
        require_square(x)
        if is_complex(x.dtype):
            raise KindError(f"special=True needs a real x, not {x.dtype}")
    if is_empty(x):
        return PolarResult(x, zeros((*x.extents[:-2], x.extents[-1], x.extents[-1]), x.dtype))
    is_tall = x.extents[-2] >= x.extents[-1]
    unitary = UNITARY(x, special=special)[0] if is_tall else UNITARY(x.mH, special=False)[0].mH
    return PolarResult(unitary, _positive(unitary, x))


def _positive(unitary: Any, a: Any) -> Any:
    half = (unitary.mH * 0.5) @ a
    return half + half.mH


def _unitary(a: Tensor, *, special: bool) -> list[Any]:
    """For a tall matrix; and the eigenvalues and eigenvectors of the other factor."""
    u, s, vh = svd(a)
    if not special:
        return [u @ vh, s, vh.mH]
    mirrors, last = det(u) * det(vh) < 0, a.extents[-1] - 1
    signs = compute(
        s.extents, lambda *at: where(mirrors[at[:-1]] & (at[-1] == last), -1, 1).astype(s.dtype)
    )
    return [(u * columns(signs)) @ vh, s * signs, vh.mH]


def _unitary_pullback(g: Cotangents, results: Sequence[Any], a: Any, *, special: bool) -> list[Any]:
    """``dU = U Ω + (I - U Uᴴ) dA P⁻¹``, where ``P Ω + Ω P = Uᴴ dA - dAᴴ U``.

    That divides by sums of singular values, where the SVD's own rule divides by their gaps.
    """
    if g[0] is None:
        return [None]
    u, values, vectors = results[0], *(mapped(fn.FIXED, x) for x in results[1:])
    p, along = _positive(u, a), u.mH @ g[0]
    g_a = u @ LYAPUNOV(p, along - along.mH, values, vectors)[0]
    return [g_a if a.extents[-2] == a.extents[-1] else g_a + solve(p, (g[0] - u @ along).mH).mH]


def _lyapunov(p: Tensor, c: Any, values: Any, vectors: Any) -> list[Any]:
    """The ``X`` with ``P X + X P = C``, for a skew ``C`` and the eigenpairs of ``P``."""
    core = (
        vectors.mH @ c @ vectors / resolved(rows(values) + columns(values), values[..., None, :1])
    )
    # A real diagonal is 0, so one singular value may be: a flat point set has its rotation.
    core = core if is_complex(c.dtype) else with_diagonal(core, zeros(values.extents, c.dtype))
    return [vectors @ core @ vectors.mH]


def _lyapunov_pullback(
    g: Sequence[Any], x: Sequence[Any], p: Any, _: Any, *pairs: Any
) -> list[Any]:
    (g_c,) = LYAPUNOV(p, skew(g[0]), *pairs)
    return [-(g_c @ x[0].mH + x[0].mH @ g_c), g_c]


UNITARY = Composite("polar", formula=_unitary, pullback=_unitary_pullback)
LYAPUNOV = Composite("lyapunov", formula=_lyapunov, pullback=_lyapunov_pullback)
