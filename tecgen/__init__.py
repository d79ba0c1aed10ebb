"""Linear algebra as tensor expressions, compiled with Apache TVM."""

from tecgen.export.api import export, load
from tecgen.jit.function import Spec, jit, lower
from tecgen.jit.gradients import grad, value_and_grad, vjp
from tecgen.jit.notation import compute, reduce_axis
from tecgen.jit.tensor import Tensor
from tecgen.ops.decompositions import eigh, qr, svd, svdvals
from tecgen.ops.elementwise import abs, exp, log, maximum, minimum, sign, sqrt, where
from tecgen.ops.norms import dist, matrix_norm, norm, squared_l2_norm, vector_norm
from tecgen.ops.products import bmm, cross, dot, matmul, vecdot
from tecgen.ops.reductions import max, mean, min, prod, sum
from tecgen.ops.shape import concatenate, reshape, stack, t, transpose
from tecgen.ops.solvers import det, lstsq, pinv, solve
from tecgen.runtime.cache import cache_info
from tecgen.tuning.api import tune

__version__ = "0.1.0"

__all__ = [
    "Spec",
    "Tensor",
    "abs",
    "bmm",
    "cache_info",
    "compute",
    "concatenate",
    "cross",
    "det",
    "dist",
    "dot",
    "eigh",
    "exp",
    "export",
    "grad",
    "jit",
    "load",
    "log",
    "lower",
    "lstsq",
    "matmul",
    "matrix_norm",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "norm",
    "pinv",
    "prod",
    "qr",
    "reduce_axis",
    "reshape",
    "sign",
    "solve",
    "sqrt",
    "squared_l2_norm",
    "stack",
    "sum",
    "svd",
    "svdvals",
    "t",
    "transpose",
    "tune",
    "value_and_grad",
    "vecdot",
    "vector_norm",
    "vjp",
    "where",
]
