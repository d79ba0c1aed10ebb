"""A call as one node of autograd, and of ``torch.func``'s transforms, which become tecgen's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from tecgen.errors import KindError
from tecgen.frontend.calls.bridges import hidden_from_dynamo
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.interop.torch_names import call_by_name
from tecgen.frontend.interop.torch_quick import run
from tecgen.runtime import arrays

_C, _Tensor = torch._C, torch.Tensor


def is_transformed() -> bool:
    return bool(_C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def is_traced() -> bool:
    """Whether a graph is being recorded, in which a kernel's result would be a constant."""
    if _C._len_torch_dispatch_stack() or _C._is_tracing():
        return True
    return bool(
        _C._is_torch_function_mode_enabled() and torch.fx.experimental.proxy_tensor.get_proxy_mode()
    )


def holds_no_values(tensor: Any) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor) or getattr(tensor, "is_meta", False)


def is_recording(values: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, _Tensor) and x.requires_grad for x in values
    )


@contextlib.contextmanager
def as_eager() -> Iterator[None]:
    """What a function closes over, and computes from that, is no part of a transform or a graph."""
    with _C._DisableFuncTorch(), _disable_current_modes():
        yield


def call_flat(function: Any, given: Sequence[Any]) -> Sequence[Any]:
    """``function`` is flat, or else an operator's, which is traced for the shapes that it meets."""
    if not isinstance(function, Flat):
        return call_by_name(function, given)
    if any(map(_has_hidden_batch, given)):
        return _over_hidden_batch(function, given)
    outputs: Sequence[Any] = (
        _Transformed.apply(function, *given)
        if is_transformed()
        else _untransformed(function, given)
    )
    return outputs


def recorded(
    function: Any, run: Callable[[], Sequence[Any]], given: Sequence[Any]
) -> Sequence[Any]:
    outputs: Sequence[Any] = _Recorded.apply(function, run, *given)
    return outputs


def _untransformed(flat: Flat, given: Sequence[Any]) -> Sequence[Any]:
    if is_traced() or any(map(holds_no_values, given)):
        return call_by_name(flat, given)
    return (
        recorded(flat, lambda: run(flat, given), given) if is_recording(given) else run(flat, given)
    )


def _has_hidden_batch(value: Any) -> bool:
    """``is_grads_batched`` and ``jacobian(vectorize=True)`` use an older vmap, with no hook."""
    return isinstance(value, _Tensor) and _C._functorch.is_legacy_batchedtensor(value)


def _over_hidden_batch(function: Flat, given: Sequence[Any]) -> list[Any]:
    _C._vmapmode_increment_nesting()
    level = _C._vmapmode_decrement_nesting()
    axes = tuple(0 if _has_hidden_batch(x) else None for x in given)
    wholes = [torch._remove_batch_dim(x, level, 1, 0) if _has_hidden_batch(x) else x for x in given]
    if any(map(_has_hidden_batch, wholes)):
        raise KindError("vectorised derivatives of torch.autograd are nested", "Use torch.func.")
    return [torch._add_batch_dim(y, 0, level) for y in call_flat(function.mapped(axes), wholes)]


def _keep(node: Any, function: Any, given: Sequence[Any], outputs: Sequence[Any]) -> None:
    node.set_materialize_grads(False)
    if exact := [y for y in outputs if not (y.is_floating_point() or y.is_complex())]:
        node.mark_non_differentiable(*exact)
    # PyTorch notices if one of its own tensors changes before the backward pass.
    node.save_for_backward(*[x if isinstance(x, _Tensor) else None for x in given])
    node.function = function
    node.others = {n: arrays.frozen(x) for n, x in enumerate(given) if not isinstance(x, _Tensor)}


def _saved(node: Any) -> list[Any]:
    return [node.others[n] if x is None else x for n, x in enumerate(node.saved_tensors)]


@hidden_from_dynamo
def _pulled_back(node: Any, wanted: tuple[bool, ...], cotangents: Sequence[Any]) -> list[Any]:
    """It is a call too, so it is recorded in its turn."""
    used = tuple([g is not None for g in cotangents])
    if not any(used):
        return [None] * len(wanted)
    # The `where` that made a cotangent zero may be another node, which we cannot see.
    backward = node.function.pullback(wanted, used, True)
    found = iter(call_flat(backward, [*_saved(node), *compress(cotangents, used)]))
    return [next(found) if flag else None for flag in wanted]


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """The form that costs least."""

    @staticmethod
    def forward(node: Any, function: Any, run: Callable[[], list[Any]], *given: Any) -> Any:
        _keep(node, function, given, outputs := run())
        return tuple(outputs)

    @staticmethod
    def backward(node: Any, *cotangents: Any) -> Any:
        return None, None, *_pulled_back(node, node.needs_input_grad[2:], cotangents)


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """The form that ``torch.func`` and forward mode need."""

    @staticmethod
    def forward(flat: Flat, *given: Any) -> Any:
        return tuple(
            _untransformed(flat, [x.detach() if isinstance(x, _Tensor) else x for x in given])
        )

    @staticmethod
    def setup_context(node: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        flat, *given = inputs
        _keep(node, flat, given, outputs)
        node.save_for_forward(*(x if isinstance(x, _Tensor) else None for x in given))

    @staticmethod
    def backward(node: Any, *cotangents: Any) -> Any:
        return None, *_pulled_back(node, node.needs_input_grad[1:], cotangents)

    @staticmethod
    def jvp(node: Any, _: None, *tangents: Any) -> Any:
        moving, flat = tuple(x is not None for x in tangents), node.function
        if not any(moving) or not any(flat.inexact):
            return (None,) * len(flat.inexact)
        given = _saved(node)
        # PyTorch lets a tangent have another dtype than its tensor.
        directions = [t.to(x.dtype) for x, t in zip(given, tangents, strict=True) if t is not None]
        found = iter(call_flat(flat.tangent(moving), [*given, *directions]))
        return tuple(next(found) if flag else None for flag in flat.inexact)

    @staticmethod
    def vmap(_: Any, axes: Sequence[int | None], flat: Flat, *given: Any) -> Any:
        outputs = tuple(call_flat(flat.mapped(tuple(axes[1:])), given))
        return outputs, (0,) * len(outputs)
