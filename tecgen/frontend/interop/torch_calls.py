"""A call on PyTorch tensors: quick if it is plain, and otherwise a node or an operator."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from tecgen.compiler.plan import Plan
from tecgen.errors import KindError
from tecgen.frontend import trees
from tecgen.frontend.calls import writes
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.interop import torch_names, torch_op, torch_quick
from tecgen.frontend.interop.torch_nodes import (
    as_eager,
    call_flat as call_flat,
    holds_no_values,
    is_recording as is_recording,
    is_traced,
    is_transformed,
    recorded as recorded,
)
from tecgen.frontend.interop.torch_quick import is_plain
from tecgen.frontend.tracing import statics
from tecgen.runtime import arrays
from tecgen.runtime.arrays import HostArray

_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_SLOT = object()
_Tensor, _requires_grad = torch.Tensor, operator.attrgetter("requires_grad")


def is_intercepted(values: Sequence[Any]) -> bool:
    if is_transformed() or is_traced():
        return True
    # Tensors on several devices are left to the ordinary call, which names them.
    return any(map(holds_no_values, values)) and (
        len({x.device for x in values if isinstance(x, _Tensor) and x.ndim}) < 2
    )


def is_building_a_graph() -> bool:
    return bool(torch.jit.is_tracing() or torch.fx.experimental.proxy_tensor.get_proxy_mode())


def quick_mode() -> Hashable:
    """What a repeated call depends on beside its arguments, or ``None`` if it cannot be quick."""
    return None if is_transformed() or is_traced() else torch.is_grad_enabled()


def quick_form(tensor: Any) -> Hashable:
    if not is_plain(tensor):
        return None
    return tensor.dtype, tensor.shape, tensor.get_device(), tensor.is_contiguous()


def shortcut(plan: Plan, flat: Flat, scalars: Sequence[HostArray]) -> Callable[[list[Any]], Any]:
    run, structure, records = (
        torch_quick.runner(plan, scalars),
        plan.structure,
        torch.is_grad_enabled(),
    )
    others = [torch.tensor(x, device="cpu") if plan.device is None else x for x in scalars]

    def call(tensors: list[Any]) -> Any:
        if records and any(map(_requires_grad, tensors)):
            return structure(iter(recorded(flat, lambda: run(tensors), tensors + others)))
        return structure(iter(run(tensors)))

    return call


def abstract(dispatcher: Any, values: Any) -> Any:
    with as_eager():
        return dispatcher.abstract(values, arrays.torch_library())


def intercepted(dispatcher: Any, values: Any) -> Any:
    values = trees.mapped(_fixed, values)
    if is_transformed():
        traced, given = abstract(dispatcher, values)
        flat = traced.flat
        return writes.through_framework(flat.trace, given, lambda kept: call_flat(flat, kept))
    template = trees.mapped(lambda x: _SLOT if isinstance(x, _Tensor) else _frozen(x), values)

    def invoke(tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        return dispatcher.body(trees.mapped(lambda x: next(given) if x is _SLOT else x, template))

    contents = trees.mapped(
        lambda x: (x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else x, template
    )
    # `torch.jit.trace` checks itself by a second trace, without gradients.
    records = torch.is_grad_enabled() or torch.jit.is_tracing()
    key = dispatcher, statics.key_of(contents), records
    function = torch_names.named(
        torch_names.name_of(key, lambda: torch_op.OpenCall(dispatcher, invoke, template, records))
    )
    tensors = [x for x in trees.leaves(values) if isinstance(x, _Tensor)]
    outputs = call_flat(function, tensors)  # which traces it
    # Among fake tensors a real one is known to be a constant.
    if function.latest.guards.has_tensors and not any(map(holds_no_values, tensors)):
        problem = f"{function.name} closes over a tensor, which the graph would keep as a constant"
        raise KindError(problem, "Pass it as an argument.")
    writes.require_apart(trace := function.latest.flat.trace, tensors)
    return writes.assigned(trace, tensors, outputs)


def _fixed(leaf: Any) -> Any:
    """A number is static, so the graph serves only this value of a symbolic one."""
    kind = _SYMBOLIC.get(type(leaf))
    return kind(leaf) if kind else leaf


def _frozen(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
