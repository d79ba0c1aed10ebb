"""One matrix of a batch: its operands, its results, and calls to LAPACK for its dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from tecgen.codegen.memory import Array
from tecgen.codegen.values import Expr, Value
from tecgen.ir.dtypes import DType, is_complex, real_part
from tecgen.ir.graph import Primitive
from tecgen.ir.index import Index, Shape, estimate

if TYPE_CHECKING:
    from tecgen.codegen.kernel import Kernel

INT32 = np.dtype("int32")
_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "orm2r": "unm2r", "syevd": "heevd"}
_BLAS = ("gemm", "trsm")

Argument: TypeAlias = "Array | Value | Index | str"


class Problem:
    def __init__(self, k: Kernel, primitive: Primitive, at: Shape) -> None:
        self.k, self.primitive, self._at = k, primitive, at
        matrix = primitive.operands[0]
        self.rows, self.columns = map(estimate, matrix.shape[-2:])
        self.dtype, self.real = matrix.dtype, real_part(matrix.dtype)
        self.is_complex = is_complex(self.dtype)
        self.adjoint = "C" if self.is_complex else "T"
        self.results = [k.array(result).part(*at) for result in primitive.results]

    def operand(self, number: int) -> Callable[..., Value]:
        """An operand, as a function of the indices that this problem leaves open."""
        node = self.primitive.operands[number]
        batch = node.axes[: len(self.primitive.batch_shape(number))]
        fixed = dict(zip(batch, self._at, strict=False))
        return self.k.reader(node.body, fixed, *node.axes[len(fixed) :])

    def matrix(self, rows: int, columns: int) -> Array:
        """Column-major scratch memory."""
        return self.k.scratch((columns, rows), self.dtype).transposed()

    def vector(self, length: int, dtype: DType | None = None) -> Array:
        return self.k.scratch((max(length, 1),), self.dtype if dtype is None else dtype)

    def number(self, value: float) -> Value:
        return self.k.constant(value, self.dtype)

    def call(self, routine: str, *arguments: Argument) -> Value:
        """Call LAPACK or BLAS, and return whether it succeeded.

        ``info`` is added. A matrix stands for two arguments: itself and its leading dimension.
        """
        k = self.k
        pointers = [pointer for argument in arguments for pointer in self._pointers(argument)]
        info = self._cell(k.constant(0, INT32))
        if routine not in _BLAS:
            pointers.append(info.address())
        if self.is_complex:
            routine = _COMPLEX_NAMES.get(routine, routine)
        name = _PREFIXES[self.dtype.name] + routine
        # Fortran passes the length of each string after the other arguments.
        lengths = [k.index(1) for argument in arguments if isinstance(argument, str)]
        address = k.capture(name, k.module.routine(name, len(pointers), len(lengths)))
        k.call_address(address, *pointers, *lengths)
        return info[0].equals(0)

    def _pointers(self, argument: Argument) -> list[Expr]:
        if isinstance(argument, Array):
            leading = self._pointers(argument.strides[1]) if len(argument.shape) == 2 else []
            return [argument.address(), *leading]
        if isinstance(argument, str):
            argument = self.k.constant(ord(argument), np.dtype("uint8"))
        elif not isinstance(argument, Value):
            argument = self.k.number(argument).cast(INT32)
        return [self._cell(argument).address()]

    def _cell(self, value: Value) -> Array:
        cell = self.k.stack_array(value.dtype)
        cell[0] = value
        return cell
