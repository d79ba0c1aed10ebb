# The public names, for editors, type checkers and lazy_loader.

from . import numpy as numpy, scipy as scipy
from .export.api import export as export, load as load
from .frontend.calls.function import Spec as Spec, jit as jit, lower as lower
from .frontend.calls.interpreting import interpreted as interpreted
from .frontend.tensors.notation import compute as compute, reduce_axis as reduce_axis
from .frontend.tensors.tensor import Tensor as Tensor
from .frontend.transforms.control import (
    cond as cond,
    fori_loop as fori_loop,
    scan as scan,
    while_loop as while_loop,
)
from .frontend.transforms.custom import custom_vjp as custom_vjp
from .frontend.transforms.gradients import (
    grad as grad,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from .frontend.transforms.jacobians import (
    hessian as hessian,
    jacfwd as jacfwd,
    jacrev as jacrev,
    jvp as jvp,
    stop_gradient as stop_gradient,
)
from .frontend.transforms.mapping import vmap as vmap
from .numpy.vectorizing import vectorize as vectorize
from .ops.elementwise import (
    abs as abs,
    erf as erf,
    exp as exp,
    log as log,
    maximum as maximum,
    minimum as minimum,
    sign as sign,
    sqrt as sqrt,
    tanh as tanh,
    where as where,
)
from .ops.linalg.cholesky import cholesky as cholesky, cholesky_solve as cholesky_solve
from .ops.linalg.det import det as det
from .ops.linalg.eig import eig as eig, eigvals as eigvals
from .ops.linalg.eigh import eigh as eigh, eigvalsh as eigvalsh
from .ops.linalg.expm import expm as expm
from .ops.linalg.hermitian_function import hermitian_function as hermitian_function
from .ops.linalg.inv import inv as inv
from .ops.linalg.lstsq import lstsq as lstsq
from .ops.linalg.matrix_rank import matrix_rank as matrix_rank
from .ops.linalg.norms import (
    dist as dist,
    matrix_norm as matrix_norm,
    norm as norm,
    squared_l2_norm as squared_l2_norm,
    vector_norm as vector_norm,
)
from .ops.linalg.pinv import pinv as pinv
from .ops.linalg.polar import polar as polar
from .ops.linalg.qr import qr as qr
from .ops.linalg.slogdet import slogdet as slogdet
from .ops.linalg.solve import solve as solve
from .ops.linalg.svd import svd as svd, svdvals as svdvals
from .ops.linalg.triangular import solve_triangular as solve_triangular
from .ops.products import bmm as bmm, cross as cross, dot as dot, matmul as matmul, vecdot as vecdot
from .ops.reductions import max as max, mean as mean, min as min, prod as prod, sum as sum
from .ops.roots import custom_root as custom_root
from .ops.shape import (
    concatenate as concatenate,
    reshape as reshape,
    stack as stack,
    t as t,
    transpose as transpose,
)
from .ops.te.call import call_te as call_te
from .runtime.cache import cache_info as cache_info
from .tools.profiler import profile as profile
from .tools.tuning.api import tune as tune

__version__: str
