"""``torch.ops.tecgen.call``: a call as one node of a traced graph, with its backward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch.autograd import forward_ad

from tecgen.compiler.trace import Trace
from tecgen.errors import ModuleError
from tecgen.frontend.calls import writes
from tecgen.frontend.calls.flat import Flags, Flat
from tecgen.frontend.interop.torch_names import Marked, named
from tecgen.frontend.interop.torch_nodes import as_eager, call_flat, is_recording, recorded
from tecgen.frontend.interop.torch_quick import dtype_of, run
from tecgen.frontend.interop.versions import require_supported
from tecgen.ir import index as ix
from tecgen.ir.index import Symbol
from tecgen.runtime import arrays
from tecgen.runtime.cache import remember


class OpenCall:
    """A call of ``dispatcher`` on tensors of any shapes, which ``invoke`` makes of their list.

    What a user's function reads may change between a forward call and its backward call, so one
    that ``is_marked`` has one more result, which says what trace ran.
    """

    def __init__(
        self,
        dispatcher: Any,
        invoke: Callable[[Sequence[Any]], Any],
        statics: Any,
        records_gradients: bool,
    ) -> None:
        self._dispatcher = dispatcher.of_arrays(invoke, statics)
        self.name, self._records = dispatcher.name, records_gradients
        self._traces: dict[Hashable, Any] = {}
        self.latest: Any = None  # the trace for the last call
        self.is_marked = records_gradients and dispatcher.is_watched
        self._by_mark: dict[int, Flat] = {}
        self._has_changed = False
        self._in_graphs: dict[int, Any] = {}  # the traces whose results graphs were built around

    def flat_for(self, tensors: Sequence[Any], mark: Any = None) -> Flat:
        traced = self._traces.get(
            key := tuple([(x.shape, x.dtype, x.is_contiguous()) for x in tensors])
        )
        if mark is not None:
            # Reading the mark would wait for a GPU.
            number = id(traced.flat) if traced and not self._has_changed else int(mark)
            if ran := self._by_mark.get(number):
                return ran
        if traced is None or not traced.guards.holds():
            self._has_changed |= traced is not None
            with torch.set_grad_enabled(self._records):
                traced, _ = self._dispatcher.abstract(_by_name(tensors), arrays.torch_library())
            self._require_the_graphs_forms(traced.flat, tensors)
            remember(self._traces, key, traced)
        self.latest = traced
        flat: Flat = traced.flat
        if mark is None and flat.trace.written:
            writes.require_apart(flat.trace, tensors, traced.guards.arrays)
        if id(flat) not in self._by_mark:
            remember(self._by_mark, id(flat), flat)
        return flat

    def _require_the_graphs_forms(self, flat: Flat, tensors: Sequence[Any]) -> None:
        built = [
            (_result_forms(earlier.flat, tensors), sharing(earlier.flat.trace))
            for earlier in [*self._in_graphs.values()]
            if _takes(earlier.flat, tensors)
        ]
        if not built or (_result_forms(flat, tensors), sharing(flat.trace)) in built:
            return
        raise ModuleError(
            f"the results of {self.name} no longer have the shapes, dtypes and memory that the "
            "graph was built for: something that it reads has changed, or it treats these sizes "
            "apart",
            "Pass that value as an argument, or call torch.compiler.reset().",
        )

    def at_fixed_sizes(self, tensors: Sequence[Any]) -> Flat:
        with as_eager(), torch.set_grad_enabled(self._records):
            traced, _ = self._dispatcher.abstract(_by_name(tensors), arrays.torch_library())
        self.latest = traced
        flat: Flat = traced.flat
        return flat

    def forms(self, tensors: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Sizes that the function needs are guarded, and the others stay symbolic.

        Only the results' forms come from this trace. Each call runs one with its own sizes.
        """
        given, library = _by_name(tensors), arrays.torch_library()
        *patterns, fixed = _patterns(given)
        with as_eager(), torch.set_grad_enabled(self._records):
            traced, _ = self._dispatcher.abstract(given, library, fixed)
            for shapes in patterns:
                with contextlib.suppress(Exception):  # the function needs one of these sizes
                    general, _ = self._dispatcher.abstract(given, library, shapes)
                    if _agree(general.flat, traced.flat):
                        traced = general
                        break
        self.latest = remember(self._in_graphs, id(traced), traced)
        value = _on_sizes(traced.flat, tensors)
        for length in traced.flat.trace.lengths:
            bool(value(length) >= 0)  # which makes it a guard
        return _result_forms(traced.flat, tensors)

    def pullback(self, wanted: Flags, used: Flags, have_holes: bool) -> _OpenPullback:
        return _OpenPullback(self, wanted, used)


@dataclass(frozen=True)
class _OpenPullback:
    forward: Any
    wanted: Flags
    used: Flags

    @property
    def name(self) -> str:
        return f"{self.forward.name}_backward"

    @property
    def is_marked(self) -> bool:
        """Whether its last operand is a mark."""
        return bool(self.forward.is_marked)

    def flat_for(self, tensors: Sequence[Any], mark: Any = None) -> Flat:
        forward: Flat = self.forward.flat_for(tensors[: len(self.wanted)], mark)
        return forward.pullback(self.wanted, self.used, True)

    def at_fixed_sizes(self, tensors: Sequence[Any]) -> Flat:
        forward: Flat = self.forward.at_fixed_sizes(tensors[: len(self.wanted)])
        return forward.pullback(self.wanted, self.used, True)

    def forms(self, tensors: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [(x.shape, x.dtype) for x in compress(tensors, self.wanted)]

    pullback = OpenCall.pullback


def sharing(trace: Trace) -> tuple[tuple[tuple[int, int], ...], ...]:
    """The written arguments with their outputs, and the outputs that are arguments with those."""
    views = ((n, x) for n, x in trace.views.items() if isinstance(x.of, int))
    return (*trace.written.items(),), (*((n, x.of) for n, x in views if x.shape is None),)


def _by_name(tensors: Sequence[Any]) -> dict[str, Any]:
    return {f"args[{number}]": x for number, x in enumerate(tensors)}


def _patterns(given: Mapping[str, Any]) -> Iterator[dict[str, ix.Shape]]:
    """With every symbolic size left open, then none of the last one or two axes, then none."""
    shapes = {name: tuple(x.shape) for name, x in given.items()}
    free = {str(n) for shape in shapes.values() for n in shape if isinstance(n, torch.SymInt)}
    fixed = [{str(n) for shape in shapes.values() for n in shape[1:][-count:]} for count in (1, 2)]
    for kept in dict.fromkeys(map(frozenset, (free, *(free - x for x in fixed), ()))):
        symbols: dict[str, Symbol] = {}

        def size(n: Any) -> ix.Index:
            hint = _likely_value(n) if isinstance(n, torch.SymInt) else n
            if str(n) not in kept:  # noqa: B023
                return hint
            return symbols.setdefault(str(n), Symbol(f"n{len(symbols)}", hint))  # noqa: B023

        yield {name: tuple(map(size, shape)) for name, shape in shapes.items()}


def _agree(general: Flat, fixed: Flat) -> bool:
    """Whether a trace with run-time sizes has the other's results at their present values."""
    with ix.assuming(general.sizes_in([tuple(map(ix.estimate, x)) for x, _ in fixed.arguments])):
        forms = [(tuple(map(ix.estimate, shape)), dtype) for shape, dtype in general.results]
        return forms == fixed.results and all(ix.estimate(n) >= 0 for n in general.trace.lengths)


def _likely_value(size: Any) -> int:
    """It adds no guard."""
    from torch.fx.experimental import symbolic_shapes

    require_supported("torch", "on symbolic sizes")
    # PyTorch 2.11 and older have only `hint_int`.
    hint = getattr(symbolic_shapes, "optimization_hint", None) or symbolic_shapes.hint_int
    return int(hint(size))


class _OnSizes(ix.Evaluator):
    def positive(self, x: Any) -> Any:
        return torch.sym_max(x, 0)

    def one_if_zero(self, x: Any, index: ix.Term) -> Any:
        return x

    def divide(self, a: Any, b: Any, atom: ix.Atom) -> tuple[Any, Any]:
        return a // b, a % b


def _on_sizes(flat: Flat, tensors: Sequence[Any]) -> ix.Evaluator:
    """Evaluates the function's sizes as PyTorch's. A size that it takes as fixed is guarded."""
    sizes: dict[Any, Any] = {}
    for (shape, _), tensor in zip(flat.arguments, tensors, strict=True):
        for own, size in zip(shape, tensor.shape, strict=True):
            if (sizes.setdefault(own, size) if isinstance(own, Symbol) else own) != size:
                raise ModuleError(f"{flat.name} was traced for other shapes than {tensor.shape}")
    return _OnSizes(sizes.__getitem__)


def _takes(flat: Flat, tensors: Sequence[Any]) -> bool:
    try:
        _on_sizes(flat, tensors)
    except (ModuleError, ValueError):
        return False
    return [dtype_of(dtype) for _, dtype in flat.arguments] == [x.dtype for x in tensors]


def _result_forms(flat: Flat, tensors: Sequence[Any]) -> list[tuple[Any, Any]]:
    value = _on_sizes(flat, tensors)
    return [([*map(value, shape)], dtype_of(dtype)) for shape, dtype in flat.results]


def _taken_apart(tensors: Sequence[Any], name: str) -> tuple[Any, Sequence[Any], Any]:
    """The function, its operands, and the mark that it takes, if any."""
    function = named(name)
    if isinstance(function, _OpenPullback) and function.is_marked:
        return function, tensors[:-1], tensors[-1]
    return function, tensors, None


def _gives_a_mark(function: Any) -> bool:
    return isinstance(function, OpenCall) and function.is_marked


def _marks(function: Any, tensors: Sequence[Any], value: int = 0) -> list[Any]:
    if not _gives_a_mark(function):
        return []
    return [torch.full((), value, dtype=torch.int64, device=_leader(tensors).device)]


def _leader(tensors: Sequence[Any]) -> Any:
    return max(tensors, key=lambda x: x.device.type != "cpu")


def _real(tensors: Sequence[Any], name: str) -> list[Any]:
    function, operands, mark = _taken_apart(tensors, name)
    flat = function if isinstance(function, Flat) else function.flat_for(operands, mark)
    return [*run(flat, operands), *_marks(function, operands, id(flat))]


def _fake(tensors: Sequence[Any], name: str) -> list[Any]:
    function, operands, _ = _taken_apart(tensors, name)
    is_flat = isinstance(function, Flat)
    forms = _result_forms(function, operands) if is_flat else function.forms(operands)
    forms += [((), torch.int64)] * _gives_a_mark(function)
    return [_leader(operands).new_empty(shape, dtype=dtype) for shape, dtype in forms]


def _transformed(tensors: Sequence[Any], name: str) -> list[Any]:
    function, operands, _ = _taken_apart(tensors, name)
    flat = function if isinstance(function, Flat) else function.at_fixed_sizes(operands)
    return [*call_flat(flat, operands), *_marks(function, operands)]


def _differentiable(keys: Any, tensors: Sequence[Any], name: str) -> list[Any]:
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        return _transformed(tensors, name)
    with torch._C._AutoDispatchBelowAutograd():
        outputs: list[Any] = _CALL.redispatch(keys & _AFTER_AUTOGRAD, tensors, name)
    if not is_recording(tensors):
        return outputs
    function, operands, mark = _taken_apart(tensors, name)
    marks = [mark := outputs.pop()] if _gives_a_mark(function) else []
    if isinstance(function, OpenCall):
        operands = writes.kept_for_backward(function.latest.flat.trace, operands)
    function = function if mark is None else Marked(function, mark)
    return [*recorded(function, lambda: outputs, operands), *marks]


# `custom_op` has no place for a rule of forward mode, and would drop a tangent.
_LIBRARY = torch.library.Library("tecgen", "DEF")
_LIBRARY.define("call(Tensor[] tensors, str name) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
_LIBRARY.impl("call", torch._disable_dynamo(_real), "CompositeExplicitAutograd")
_LIBRARY.impl("call", _differentiable, "Autograd", with_keyset=True)
_LIBRARY.impl("call", _transformed, "FuncTorchDynamicLayerFrontMode")
_LIBRARY.impl("call", _transformed, "Batched")
torch.library.register_fake("tecgen::call", _fake, lib=_LIBRARY)
_CALL, _AFTER_AUTOGRAD = torch.ops.tecgen.call.default, torch._C._after_autograd_keyset
