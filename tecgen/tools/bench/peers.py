"""Each op as the other libraries write it best. Only benchmark processes call these."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.ops.define import OPS
from tecgen.tools.bench import functions
from tecgen.tools.bench.cases import Case

Formulas = dict[str, Callable[..., Any]]
NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}


def installed() -> list[str]:
    return [name for name in NAMES if importlib.util.find_spec(name)]


def prepare(
    library: str, case: Case, operands: list[Any], device: str = "cpu"
) -> Callable[[], Any]:
    """The call to time, on operands that already are the library's own.

    Raises ``LookupError`` or ``TypeError``, here or in the call, if the library has no such op.
    """
    if library == "baseline":
        return functools.partial(functions.find(case.baseline), *operands, **case.options)
    if library == "numpy":
        formula = _numpy()[case.function]
        if case.grad:
            raise LookupError("NumPy has no gradients")
        return functools.partial(formula, *operands, **case.options)
    if library == "torch":
        import torch

        formulas, tensors = _torch(torch), [torch.from_numpy(x).to(device) for x in operands]
        if not case.grad:
            return functools.partial(formulas[case.function], *tensors, **case.options)
        loss, x = case.loss(formulas[case.function], formulas["squared_l2_norm"]), tensors[0]
        x.requires_grad_()
        return lambda: torch.autograd.grad(loss(*tensors), x)[0]
    import jax

    jax.config.update("jax_enable_x64", True)
    formulas = _jax(jax)
    function = functools.partial(formulas[case.function], **case.options)
    if case.grad:
        function = jax.grad(case.loss(formulas[case.function], formulas["squared_l2_norm"]))
    compiled, arrays = jax.jit(function), [jax.device_put(operand) for operand in operands]
    return lambda: jax.block_until_ready(compiled(*arrays))


def _shared(xp: Any) -> Formulas:
    def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
        return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)

    def norm(x: Any, p: Any = "fro", axis: Any = None) -> Any:
        if axis is None:
            axis = (-2, -1) if isinstance(p, str) and x.ndim > 1 else -1
        return xp.linalg.norm(x, None if p == "fro" else p, axis)

    def cross(x: Any, y: Any, axis: int | None = None) -> Any:
        return xp.linalg.cross(x, y, axis=x.shape.index(3) if axis is None else axis)

    def pinv(x: Any, rcond: float | None = None, hermitian: bool = False) -> Any:
        return xp.linalg.pinv(x, rtol=rcond, hermitian=hermitian)

    def polar(x: Any) -> Any:
        u, s, vh = xp.linalg.svd(x, full_matrices=False)
        return u @ vh, (vh.conj().mT * s[..., None, :]) @ vh

    return {
        **{name: getattr(xp, name) for name in OPS if hasattr(xp, name)},
        **{name: getattr(xp.linalg, name) for name in OPS if hasattr(xp.linalg, name)},
        **{f"numpy:{name}": getattr(xp, name) for name in np.__all__ if name in vars(xp)},
        "matmul": matmul,
        "bmm": xp.matmul,
        "norm": norm,
        "cross": cross,
        "pinv": pinv,
        "polar": polar,
        "dist": lambda x, y, p=2: xp.linalg.norm((x - y).ravel(), p),
        "squared_l2_norm": lambda x: xp.vdot(x.ravel(), x.ravel()).real,
        "svd": lambda x, full_matrices=False: xp.linalg.svd(x, full_matrices=full_matrices),
    }


def _numpy() -> Formulas:
    def lstsq(x: Any, y: Any) -> Any:
        return np.linalg.lstsq(x, y) if x.ndim == 2 and y.ndim <= 2 else (np.linalg.pinv(x) @ y,)

    import scipy.linalg

    return _shared(np) | _from_scipy(scipy.linalg) | {"t": lambda x: x.T.copy(), "lstsq": lstsq}


def _from_scipy(linalg: Any) -> Formulas:
    return {
        "expm": linalg.expm,
        "solve_triangular": linalg.solve_triangular,
        "cholesky_solve": lambda x, y, upper=False: linalg.cho_solve((x, not upper), y),
    }


def _torch(torch: Any) -> Formulas:
    def solve_triangular(x: Any, y: Any, lower: bool = False, unit_diagonal: bool = False) -> Any:
        return torch.linalg.solve_triangular(x, y, upper=not lower, unitriangular=unit_diagonal)

    return _shared(torch) | {
        "t": lambda x: x.t().contiguous(),
        "dist": torch.dist,
        "lstsq": torch.linalg.lstsq,
        "expm": torch.linalg.matrix_exp,
        "cholesky_solve": lambda x, y, upper=False: torch.cholesky_solve(y, x, upper),
        "solve_triangular": solve_triangular,
    }


def _jax(jax: Any) -> Formulas:
    def lstsq(x: Any, y: Any) -> Any:
        return jax.numpy.linalg.lstsq(x, y) if x.ndim == 2 else jax.vmap(lstsq)(x, y)

    return _shared(jax.numpy) | _from_scipy(jax.scipy.linalg) | {"t": lambda x: x.T, "lstsq": lstsq}
