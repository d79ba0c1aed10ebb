"""tecgen's calls inside PyTorch and JAX. A module here is imported only once its framework is."""

from typing import Any

from tecgen.frontend.calls import bridges


def _torch() -> Any:
    from tecgen.frontend.interop import torch_calls

    return torch_calls


def _dynamo() -> Any:
    from tecgen.frontend.interop import torch_compile

    return torch_compile


def _jax() -> Any:
    from tecgen.frontend.interop import jax_calls

    return jax_calls


def _cupy() -> Any:
    from tecgen.frontend.interop import cupy_calls

    return cupy_calls


def install() -> None:
    bridges.LOADERS.update(torch=_torch, dynamo=_dynamo, jax=_jax, cupy=_cupy)
