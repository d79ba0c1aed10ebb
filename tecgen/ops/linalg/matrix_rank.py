"""The numerical rank."""

from typing import Any

from tecgen.codegen.hints import LaneProblem
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.ir.dtypes import INT64
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import rank, ranked_qr
from tecgen.ops.linalg.define import NOT_NEEDED, MatrixFunction, form
from tecgen.ops.linalg.matrices import as_matrices
from tecgen.ops.linalg.pinv import PINV


@op("x", scalars={"rcond": rank.checked_rcond})
def matrix_rank(x: AnyArray, rcond: Any = None) -> AnyArray:
    """The number of singular values that ``pinv`` keeps, as an int64: ``(..., m, n) -> (...)``.

    >>> print(tg.matrix_rank(np.array([[1.0, 2.0], [2.0, 4.0]])))
    1
    """
    x = as_matrices(x)
    return MATRIX_RANK(x, rank.cutoff(rcond, x))[0]


def _in_lanes(problem: LaneProblem) -> None:
    factors = ranked_qr.QrInLanes(problem, problem.scalar(1), by_column=False, values=False)
    problem.store(0, lambda: factors.rank)


def _by_lapack(problem: LapackProblem) -> None:
    factors = ranked_qr.QrByLapack(problem, problem.operand(1)(), 1, by_column=False)
    problem.results[0][()] = factors.rank


def _on_gpu(a: Any, rcond: Any) -> list[Any]:
    factors = ranked_qr.QrOnGpu(a, rcond, by_column=False)
    found = factors.truncated(factors.inverse[..., :0], values=False).rank
    return [where(found >= 0, found, 0)[..., 0, 0]]


MATRIX_RANK = MatrixFunction(
    "matrix_rank", cores=(2, 0), forms=lambda a, rcond: [form(a, dtype=INT64)],
    reference=lambda a, rcond: rank.reference(a, rcond, False)[1:],
    in_lanes=_in_lanes, lanes_up_to=PINV.lanes_up_to, lapack=_by_lapack, pullback=NOT_NEEDED,
    gpu=_on_gpu,
)  # fmt: skip
