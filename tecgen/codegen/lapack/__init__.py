"""The primitives, through LAPACK.

Each matrix is copied to column-major scratch memory and scaled by powers of two. One that is not
finite never reaches LAPACK, which can hang on it: its outputs are multiplied by NaN instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tecgen.codegen.lapack import factorizations, least_squares, lu
from tecgen.codegen.lapack.problem import Problem
from tecgen.ir.graph import Primitive

if TYPE_CHECKING:
    from tecgen.codegen.kernel import Kernel

_ALGORITHMS: dict[str, Callable[..., None]] = {
    "svd": factorizations.svd,
    "svdvals": factorizations.svdvals,
    "qr": factorizations.qr,
    "eigh": factorizations.eigh,
    "pinv": least_squares.pinv,
    "lstsq": least_squares.lstsq,
    "solve": lu.solve,
    "det": lu.det,
}


def emit(k: Kernel, primitive: Primitive) -> None:
    for at in k.each(primitive.batch_shape(0)):
        _ALGORITHMS[primitive.kind](Problem(k, primitive, at), **primitive.options)
