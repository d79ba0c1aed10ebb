"""Functions of a Hermitian matrix."""

from collections.abc import Sequence
from typing import Any

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors.notation import compute, reduce_axis
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.frontend.tracing.pullbacks import variable
from tecgen.ir import functions as fn, graph
from tecgen.ir.dtypes import FLOAT64
from tecgen.ops import reductions
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg import divided_differences
from tecgen.ops.linalg.define import Composite
from tecgen.ops.linalg.divided_differences import Elementwise
from tecgen.ops.linalg.eigh import EIGH, as_hermitian
from tecgen.ops.linalg.matrices import columns, is_empty, with_diagonal, zeros


@op("x", functions=("f",))
def hermitian_function(f: Elementwise, x: AnyArray, UPLO: str = "L") -> AnyArray:
    """``V @ diag(f(w)) @ V.mH``, for ``w, V = eigh(x, UPLO)`` and a real elementwise ``f``.

    Its first and second derivatives are right at close and repeated eigenvalues too.

    >>> tg.hermitian_function(np.sqrt, np.array([[5.0, 4.0], [4.0, 5.0]]))
    array([[2., 1.],
           [1., 2.]])
    """
    if not callable(f):
        raise KindError(f"f must be a function, such as tg.sqrt, not {f!r}")
    x, f = as_hermitian(x, UPLO), _on_a_copy(f)
    w, v = EIGH(fixed := mapped(fn.FIXED, x))
    real, w = w.dtype, w.astype(FLOAT64)
    values = _checked(f, w).astype(real)
    if is_empty(x):
        return x

    # In the fixed basis, x is diag(w) + change, where `change` is 0. The function of that, to
    # second order, is in divided differences (Daleckii and Krein, 1965).
    change, firsts = v.mH @ (x - fixed) @ v, divided_differences.first(f, w)
    seconds = mapped(fn.FIXED, divided_differences.second(f, w, firsts)).astype(real)
    core = with_diagonal(zeros(x.extents, real), values) + firsts.astype(real) * change
    twin = v @ (core + QUADRATIC(change, seconds)[0]) @ v.mH
    return mapped(fn.STAND_IN, v * columns(values) @ v.mH, twin)


def _on_a_copy(f: Elementwise) -> Elementwise:
    return lambda w: f(w.copy())


def _checked(f: Elementwise, w: Tensor) -> Any:
    values = f(w := variable(w))
    if not isinstance(values, Tensor) or values.dtype.kind != "f":
        raise KindError(f"f must return a tensor of real floats, but returns {values!r}")
    if values.extents != w.extents:
        raise ShapeError(
            f"f must keep the shape {w.extents} of the eigenvalues, but gives {values.extents}"
        )
    made: set[object] = {node_of(w)}
    for step in graph.Program((), (node_of(values),)).steps:
        for part in graph.expressions(step):
            for load in (load for load in part.loads if load.tensor in made):
                if step is not part or load.indices != tuple(map(graph.position, part.axes)):
                    raise OptionError("f must be elementwise, but mixes or moves the eigenvalues")
                made.add(step)
    return values


# The quadratic term and its first derivatives are 0, and cost nothing. The second are neither.


def _quadratic_pullback(g: Sequence[Tensor], _: Any, change: Tensor, seconds: Tensor) -> list[Any]:
    return LINEAR(change, g[0], seconds)


def _linear_pullback(h: Sequence[Any], _: Any, change: Any, g: Any, seconds: Any) -> list[Any]:
    return [_curvature(g, h[0], change, seconds), *TANGENT(change, h[0], seconds)]


def _tangent_pullback(g: Sequence[Any], _: Any, change: Any, h: Any, seconds: Any) -> list[Any]:
    return [_curvature(g[0], h, change, seconds), *LINEAR(change, g[0], seconds)]


def _curvature(g: Any, h: Any, change: Any, seconds: Any) -> Any:
    k = reduce_axis(g.extents[-1])

    def element(*at: Any) -> Any:
        *batch, i, j = at
        paths = g[*batch, i, k] * h[*batch, j, k].conj() + h[*batch, k, i].conj() * g[*batch, k, j]
        return reductions.sum(seconds[*batch, i, k, j] * paths, axis=k)

    return compute(g.extents, element) + CUBIC(change)[0]


def _refuse(*_: Any) -> None:
    raise OptionError("hermitian_function has first and second derivatives only")


def _zero(change: Tensor, *_: Tensor) -> list[Tensor]:
    return [zeros(change.extents, change.dtype)]


QUADRATIC = Composite("quadratic_term", formula=_zero, pullback=_quadratic_pullback)
LINEAR = Composite("quadratic_term_gradient", formula=_zero, pullback=_linear_pullback)
TANGENT = Composite("quadratic_term_tangent", formula=_zero, pullback=_tangent_pullback)
CUBIC = Composite("hermitian_function", formula=_zero, pullback=_refuse)
