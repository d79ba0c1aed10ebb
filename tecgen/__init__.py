"""Linear algebra and NumPy code as tensor expressions, compiled with Apache TVM."""

import importlib
from typing import Any

from tecgen import bytecode, former_modules, numpy as numpy, scipy as scipy, version  # noqa: F401
from tecgen.export.api import export as export, load as load
from tecgen.frontend import interop
from tecgen.frontend.calls.function import Spec as Spec, jit as jit, lower as lower
from tecgen.frontend.calls.interpreting import interpreted as interpreted
from tecgen.frontend.tensors.notation import compute as compute, reduce_axis as reduce_axis
from tecgen.frontend.tensors.tensor import Tensor as Tensor
from tecgen.ops.products import (
    bmm as bmm,
    cross as cross,
    dot as dot,
    matmul as matmul,
    vecdot as vecdot,
)
from tecgen.ops.reductions import max as max, mean as mean, min as min, prod as prod, sum as sum
from tecgen.runtime.cache import cache_info as cache_info

# Each of these modules is imported when one of its names is first used.
_LATER = {
    "frontend.transforms.control": "cond fori_loop scan while_loop",
    "frontend.transforms.custom": "custom_vjp",
    "frontend.transforms.gradients": "grad value_and_grad vjp",
    "frontend.transforms.jacobians": "hessian jacfwd jacrev jvp stop_gradient",
    "frontend.transforms.mapping": "vmap",
    "ops.elementwise": "abs erf exp log maximum minimum sign sqrt tanh where",
    "ops.linalg.cholesky": "cholesky cholesky_solve",
    "ops.linalg.det": "det",
    "ops.linalg.eig": "eig eigvals",
    "ops.linalg.eigh": "eigh eigvalsh",
    "ops.linalg.expm": "expm",
    "ops.linalg.hermitian_function": "hermitian_function",
    "ops.linalg.inv": "inv",
    "ops.linalg.lstsq": "lstsq",
    "ops.linalg.matrix_rank": "matrix_rank",
    "ops.linalg.norms": "dist matrix_norm norm squared_l2_norm vector_norm",
    "ops.linalg.pinv": "pinv",
    "ops.linalg.polar": "polar",
    "ops.linalg.qr": "qr",
    "ops.linalg.slogdet": "slogdet",
    "ops.linalg.solve": "solve",
    "ops.linalg.svd": "svd svdvals",
    "ops.linalg.triangular": "solve_triangular",
    "ops.roots": "custom_root",
    "ops.shape": "concatenate reshape stack t transpose",
    "ops.te.call": "call_te",
    "tools.profiler": "profile",
    "tools.tuning.api": "tune",
}
_HOMES = {name: module for module, names in _LATER.items() for name in names.split()}

__version__ = version.VERSION
__all__ = sorted({*_HOMES, *(n for n, x in globals().items() if callable(x) and x is not Any)})
# So a pickle names them by their public path, wherever their code moves.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__
former_modules.install()
interop.install()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tecgen' has no attribute {name!r}")
    found = getattr(importlib.import_module(f"tecgen.{_HOMES[name]}"), name)
    found.__module__ = __name__
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
