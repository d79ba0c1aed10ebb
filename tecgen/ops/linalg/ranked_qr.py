"""What ``pinv`` and ``lstsq`` share: QR, and the SVD of R only where full rank is not proved."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

from tecgen.codegen.hints import Array, LaneProblem, Value
from tecgen.codegen.lapack.problem import LapackProblem, runs_unthreaded
from tecgen.codegen.lapack.vectors import along, normalize_columns, squared_length
from tecgen.ir.dtypes import BOOL, FLOAT64, INT64, real_part, widest
from tecgen.ir.index import Index
from tecgen.ops import reductions
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import householder, jacobi, rank, strip_qr
from tecgen.ops.linalg.matrices import diagonal, identity, rows, zeros
from tecgen.ops.linalg.qr import ReflectorsOnGpu
from tecgen.ops.linalg.ranges import COLUMN, MATRIX, exponent_of, peaks, per_matrix, scaled
from tecgen.ops.linalg.svd import LapackSvd, svd
from tecgen.ops.linalg.triangular import upper_on_gpu

_REFLECTOR_BLOCK, _MAX_UNBLOCKED_SIDES = 32, 8


class QrInLanes:
    """The matrix, or its adjoint if it is wide, as ``Q @ R @ diag(sizes)``, and its rank.

    ``by_column`` first judges each column against its own size. Otherwise, or if that finds a
    dependent column, all ``sizes`` are made equal to ``reference``.

    Where a lane ``is_truncated``, the triangle to solve with (``R``, or ``Rᴴ`` if the matrix is
    wide) is ``left @ diag(values) @ rightᴴ``.
    """

    def __init__(self, problem: LaneProblem, rcond: Value, by_column: bool, values: bool) -> None:
        self._b = b = problem.lanes
        self.is_tall = problem.rows >= problem.columns
        self.short, self.long = n, _ = sorted((problem.rows, problem.columns))
        self._rcond = rcond
        a = problem.matrix()
        if not self.is_tall:
            a = a.transposed()
            b.assign(a, lambda i, j: a[i, j].conj())
        self.sizes, largest = b.normalize_columns(a)
        self.qr = householder.QR(b, a)
        self.r = b.tabulate((n, n), a.dtype, lambda i, j: self.qr.r(b, i, j))
        self.inverse = b.array((n, n), a.dtype)

        stands = self._proves_full_rank() if by_column else b.number(False, BOOL)
        self.reference = (~stands).select(largest, 1)
        for j in b.spread(0, n):
            factor = (~stands).select(self.sizes[j] / largest, 1)
            for i in b.range(j + 1):
                self.r[i, j] = self.r[i, j] * factor
            self.sizes[j] = stands.select(self.sizes[j], largest)
        usable = b.variable(False, BOOL)
        usable.value = ~largest.is_nan() & (rcond >= 0)
        doubtful = usable.value & ~self._proves_full_rank()

        self.left, self.right = b.array((n, n), a.dtype), b.array((n, n), a.dtype)
        self.values = b.array((n,), problem.real)
        found = b.variable(n, problem.real)
        with b.if_any(doubtful | values), nullcontext() if values else b.seldom():
            self._decompose()
            found.value = doubtful.select(self._count_singular_values(), n)
            usable.value = usable.value & ~((doubtful | values) & self.values[0].is_nan())
        self.usable = usable.value
        self.rank = self.usable.select(found.value, 0)
        # Substitution is more accurate than the SVD for a graded matrix.
        self.is_truncated = doubtful & ((self.rank < n) | self._is_singular())

    def inverted(self, j: Index, value: Value) -> Any:
        """``value`` over the j-th singular value, or 0 if that does not count."""
        return self.counts(j).select(value / self.values[j], 0)

    def counts(self, j: Index) -> Any:
        value, largest = (self.values[n].cast(self._rcond.dtype) for n in (j, 0))
        return rank.counts(value, largest, self._rcond)

    def _proves_full_rank(self) -> Any:
        b = self._b
        householder.invert_upper(b, self.r, self.inverse)
        r, inverse = (b.squared_norm(m).cast(self._rcond.dtype) for m in (self.r, self.inverse))
        return rank.proves_full_rank(r, inverse, self._rcond)

    def _decompose(self) -> None:
        """The rotations make ``left`` orthonormal at any rank, as the residual needs."""
        b, r = self._b, self.r
        b.assign(self.right, lambda i, j: r[j, i].conj() if self.is_tall else r[i, j])
        b.assign(self.left, b.is_diagonal)
        b.assign(self.values, jacobi.orthogonalize(b, self.right, self.left).read)

    def _count_singular_values(self) -> Value:
        count = self._b.variable(0, self.values.dtype)
        for j in self._b.range(self.short):
            count.value = count.value + self.counts(j).cast(self.values.dtype)
        return count.value

    def _is_singular(self) -> Value:
        found = self._b.variable(False, BOOL)
        for j in self._b.range(self.short):
            found.value = found.value | self.r[j, j].real.equals(0)
        return found.value


class QrByLapack:
    """As ``QrInLanes``, for one matrix."""

    def __init__(
        self, problem: LapackProblem, rcond: Value, right_sides: int, by_column: bool
    ) -> None:
        self._problem = problem
        k = problem.k
        self.is_tall = problem.rows >= problem.columns
        self.long, self.short = long, short = sorted((problem.rows, problem.columns))[::-1]
        is_large = not runs_unthreaded(problem.primitive.operands[0])
        # Down a tall strip, a plain sum of equal terms would drift enough to hide a dependence.
        suits_strips = right_sides <= _MAX_UNBLOCKED_SIDES and long <= 2 * short
        self._in_strips = suits_strips and strip_qr.applies(long, short)
        self._is_blocked = is_large and not self._in_strips
        self._block = min(_REFLECTOR_BLOCK, short) if self._is_blocked else 1
        self._reflectors = problem.matrix(long, short)
        self._t = problem.matrix(self._block, short)
        self._work = problem.vector(self._block * max(short, right_sides))
        self.sizes = problem.vector(short, problem.real)
        self.r, self.inverse = problem.matrix(short, short), problem.matrix(short, short)
        self.svd = LapackSvd(problem, short, short, "S")
        self._rcond = rcond

        largest = self._factor()
        usable = k.variable(~largest.is_nan() & (rcond >= 0))
        reference, found = k.variable(largest.like(1)), k.variable(k.constant(short, INT64))
        self._invertible = k.variable(k.constant(False, BOOL))
        proved = k.variable(self._proves_full_rank() if by_column else k.constant(False, BOOL))
        with k.when(usable.value & ~proved.value):
            reference.value = largest
            self._level(largest)
            proved.value = self._proves_full_rank()
            with k.when(~proved.value):
                usable.value = self.svd.factor(self.copy_r)
                found.value = self._count_singular_values()
        self.usable, self.reference = usable.value, reference.value
        self.rank = self.usable.select(found.value, 0)
        # Substitution is more accurate than the SVD for a graded matrix.
        self.is_regular = self.rank.equals(short) & self._invertible.value

    def copy_r(self, target: Array) -> Value:
        self._problem.k.fill(target.transposed(), self.r.transposed().read)
        return self._problem.k.constant(True, BOOL)

    def multiply_by_q(self, c: Array, width: Index, adjoint: bool) -> None:
        problem = self._problem
        sizes = (self.long, width, self.short)
        how = problem.adjoint if adjoint else "N"
        if self._is_blocked:
            problem.call(
                "gemqrt", "L", how, *sizes, self._block, self._reflectors, self._t, c, self._work
            )
        else:
            problem.call("orm2r", "L", how, *sizes, self._reflectors, self._t.row(0), c, self._work)

    def divide_by_singular_values(self, vector: Array) -> None:
        """Those that do not count give 0."""
        k = self._problem.k
        for i in along(k, vector, 0, self.short):
            vector[i] = (k.number(i) < self.rank).select(vector[i] / self.svd.s[i], 0)

    def _factor(self) -> Value:
        problem, k, a = self._problem, self._problem.k, self._reflectors
        read = problem.operand(0)
        if self.is_tall:
            k.fill(a, read)
        else:
            k.fill(a.transposed(), lambda i, j: read(i, j).conj())
        largest = normalize_columns(k, a, self.sizes)
        if self._in_strips:
            strip_qr.StripQr(problem, self.r, a).store_reflectors(a, self._t.row(0))
            return largest
        # Blocks pay only for a matrix that is large enough for BLAS's own threads.
        if self._is_blocked:
            problem.call("geqrt", *a.shape, self._block, a, self._t, self._work)
        else:
            problem.call("geqr2", *a.shape, a, self._t.row(0), self._work)
        k.fill(self.r.transposed(), lambda j, i: k.at_least(j, i).select(a[i, j], 0))
        return largest

    def _level(self, largest: Value) -> None:
        k = self._problem.k
        k.fill(self.r.transposed(), lambda j, i: self.r[i, j] * (self.sizes[j] / largest))
        for j in along(k, self.sizes):
            self.sizes[j] = largest

    def _proves_full_rank(self) -> Any:
        problem, k = self._problem, self._problem.k
        self.copy_r(self.inverse)
        self._invertible.value = problem.call("trtri", "U", "N", self.short, self.inverse)
        r, inverse = (squared_length(k, m.flattened()) for m in (self.r, self.inverse))
        return self._invertible.value & rank.proves_full_rank(r, inverse, self._rcond)

    def _count_singular_values(self) -> Value:
        k, s = self._problem.k, self.svd.s
        count = k.variable(k.constant(0, INT64))
        for i in k.loop(self.short):
            counts = rank.counts(s[i].cast(FLOAT64), s[0].cast(FLOAT64), self._rcond)
            count.value = count.value + counts.cast(INT64)
        return count.value


class QrOnGpu:
    """The matrix, or its adjoint if it is wide, as ``Q @ R`` with columns times ``2 ** exponents``.

    The triangle to solve with is ``R``, or ``Rᴴ`` if the matrix is wide.
    """

    def __init__(self, a: Any, rcond: Any, by_column: bool) -> None:
        self.is_tall, self._rcond = a.extents[-2] >= a.extents[-1], rcond
        tall = a if self.is_tall else a.mH
        sizes = peaks(tall, COLUMN)
        peak, own = reductions.max(sizes, -1, keepdims=True), exponent_of(sizes)
        self.reflectors = ReflectorsOnGpu(where(sizes < math.inf, scaled(tall, -own), 0))
        self.exponents = self.reference = exponent_of(peak)
        unit = self.reflectors.r.mT
        if by_column:
            stands = self._proves_full_rank(unit, _inverse(unit))
            self.exponents = where(stands, own, self.reference)
        self._transpose = scaled(unit, (own - self.exponents).mT)
        self.inverse = _inverse(self._transpose)
        is_proved = self._proves_full_rank(self._transpose, self.inverse)
        self._is_usable = (peak < math.inf) & (rcond >= 0)
        self._is_doubtful = self._is_usable & ~(stands | is_proved if by_column else is_proved)

    def substituted(self, y: Any) -> Any:
        return upper_on_gpu(self._transpose, y, adjoint=not self.is_tall)

    def truncated(self, y: Any, values: bool) -> Truncation:
        """What the SVD of the triangle makes of it. No kernel runs for that unless one must."""
        n, real = self._transpose.extents[-1], real_part(y.dtype)

        def by_svd() -> Truncation:
            triangle = self._transpose.mT if self.is_tall else self._transpose.conj()
            u, s, vh = svd(triangle if values else where(self._is_doubtful, triangle, 0))
            s, largest, weights = rows(s), s[..., None, :1], u.mH @ y
            counts = rank.counts(s, largest, self._rcond)
            found = where(
                self._is_doubtful, reductions.sum(counts.astype(INT64), MATRIX, keepdims=True), n
            )
            # Substitution is more accurate than the SVD for a graded matrix.
            is_singular = per_matrix(reductions.min(abs(diagonal(triangle)), -1)) == 0
            applies = self._is_doubtful & ((found < n) | is_singular)
            solution = vh.mH @ where(counts, weights / s, 0)
            left_out = squares(where(applies & ~counts, weights, 0), COLUMN).astype(real)
            return Truncation(applies, solution, left_out, where(largest >= 0, found, -1), s)

        def not_needed() -> Truncation:
            one, batch = self._is_doubtful, self._transpose.extents[:-2]
            left_out, s = zeros((*batch, 1, y.extents[-1]), real), zeros((*batch, n, 1), real)
            solution = zeros((*batch, *y.extents[-2:]), y.dtype)
            return Truncation(one, solution, left_out, zeros(one.extents, INT64) + n, s)

        from tecgen.frontend.transforms.control import cond  # a warm start on a CPU needs none

        found = (
            by_svd()
            if values
            else cond(reductions.sum(self._is_doubtful.astype(INT64)) > 0, by_svd, not_needed)
        )
        return found._replace(rank=where(self._is_usable, found.rank, -1))

    def _proves_full_rank(self, r: Any, inverse: Any) -> Any:
        return rank.proves_full_rank(squares(r, MATRIX), squares(inverse, MATRIX), self._rcond)


class Truncation(NamedTuple):
    applies: Any
    solution: Any
    left_out: Any  # the squared length of what the solution does not reach
    rank: Any  # -1 for a matrix that is not usable
    values: Any


def _inverse(transpose: Any) -> Any:
    return upper_on_gpu(transpose, identity(transpose.extents, transpose.dtype))


def squares(x: Any, axis: Any) -> Any:
    """Their sum, in float64."""
    x = x.astype(widest(x.dtype))
    return reductions.sum((x.conj() * x).real, axis, keepdims=True)
