"""What ``torch.compile`` reads in place of a call: plain Python around one operator."""

import dataclasses
import itertools
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo import guards, symbolic_convert, variables
from torch._dynamo.comptime import comptime
from torch._dynamo.source import GlobalSource
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tecgen.frontend import trees
from tecgen.frontend.calls.bridges import DISPATCHERS
from tecgen.frontend.interop import torch_names, torch_op
from tecgen.frontend.interop.versions import require_supported
from tecgen.frontend.tracing import statics

require_supported("torch", "within torch.compile")

Outline = tuple[Any, ...]
# Dynamo can call a class only if it can guard the place where it found it.
_results, _places = types.ModuleType("results"), dict[Hashable, str]()


def call(label: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("out") is not None:
        return _eagerly(label, args, kwargs)
    given: list[Any] = []
    objects: list[Any] = []

    def stand_in(leaf: Any) -> Outline:
        if isinstance(leaf, (int, float, complex, str, type(None))):
            return "static", guard_scalar(leaf) if isinstance(leaf, (int, float)) else leaf
        kind, others = (
            ("array", given)
            if isinstance(leaf, (torch.Tensor, np.ndarray))
            else ("object", objects)
        )
        others.append(leaf)
        return kind, len(others) - 1

    outline = _outline((args, kwargs), stand_in)
    constants = []
    for leaf in objects:
        for _part in (
            (leaf.__func__, leaf.__self__) if isinstance(leaf, types.MethodType) else [leaf]
        ):
            comptime(_guard_the_identity_of_part)
        comptime(_make_leaf_a_constant)
        constants.append(leaf)
    # Dynamo takes an object for a constant only as an argument by itself.
    if not (name := _name(label, outline, torch.is_grad_enabled(), *constants)):
        return _eagerly(label, args, kwargs)
    outputs = torch.ops.tecgen.call([torch.as_tensor(x) for x in given], name)
    if not any(isinstance(x, torch.Tensor) for x in given):
        outputs = [x.numpy() for x in outputs]
    results, written, returned, has_views = getattr(_results, _note_results(name))
    if has_views:
        return _eagerly(label, args, kwargs)
    outputs = list(outputs)
    for number, output in written:
        given[number][...] = outputs[output]
    for output, number in returned:
        outputs[output] = given[number]
    return _filled(results, outputs, ())


def _locals_of(context: Any) -> Any:
    """Dynamo's variables for the locals of the function that calls ``comptime``."""
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator().symbolic_locals


def _guard_the_identity_of_part(context: Any) -> None:
    """Dynamo would tell functions apart by their code alone."""
    if source := _locals_of(context)["_part"].realize().source:
        guards.install_guard(source.make_guard(guards.GuardBuilder.ID_MATCH))


def _make_leaf_a_constant(context: Any) -> None:
    """Dynamo would fail outright on a new closure, and in PyTorch 2.10 on any user's object."""
    leaf = (known := _locals_of(context))["leaf"].realize()
    if isinstance(leaf, variables.UserDefinedObjectVariable) and leaf.source:
        known["leaf"] = variables.SkipFunctionVariable(leaf.value)  # which holds any value as it is
    elif not leaf.is_python_constant():
        context.graph_break("tecgen's call takes an object that the compiled code makes")


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="tecgen's call has out=, or no array, or returns a view of an argument "
    "(copy it), or reads something that this graph sets"
)
def _eagerly(label: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return DISPATCHERS[label].call(args, kwargs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name(label: str, outline: Outline, records_gradients: bool, *objects: Any) -> str:
    """Empty if the call cannot be in the graph."""
    dispatcher = DISPATCHERS[label]
    if "array" not in trees.leaves(outline) or _has_pending_write(dispatcher.places(objects)):
        return ""

    def invoke(tensors: Sequence[Any]) -> Any:
        return dispatcher.call(*_filled(outline, tensors, objects))

    key = dispatcher, statics.key_of((outline, objects)), records_gradients
    return torch_names.name_of(
        key, lambda: torch_op.OpenCall(dispatcher, invoke, objects, records_gradients)
    )


def _has_pending_write(places: Collection[tuple[int, Any]]) -> bool:
    """Dynamo writes to globals, cells, attributes and containers only after its graph has run."""
    if (reader := getattr(symbolic_convert.tls, "current_tx", None)) is None:
        return True  # it has given up on the frame
    effects = reader.output.side_effects
    for address, holder in effects.id_to_variable.items():
        own = (None, *effects.store_attr_mutations.get(holder, ()))
        if any((address, name) in places for name in own) and effects.is_modified(holder):
            return True
    for holder, names in effects.store_attr_mutations.items():
        if isinstance(holder.source, GlobalSource):
            if any(name in names for _, name in places):
                return True
        elif (table := getattr(getattr(holder, "value", None), "__dict__", None)) is not None:
            tables = [table, *(x for x in table.values() if isinstance(x, dict))]
            if any((id(x), name) in places for x in tables for name in names):
                return True
    return False


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _note_results(name: str) -> str:
    """The operator has just been run on fake tensors, which traced the function."""
    trace = torch_names.named(name).latest.flat.trace
    results = trace.structure(map(np.array, itertools.count()))
    outline = _outline(
        results, lambda x: ("array", int(x)) if isinstance(x, np.ndarray) else ("static", x)
    )
    written, returned = torch_op.sharing(trace)
    views = [x for x in trace.views.values() if isinstance(x.of, int)]
    outline = outline, written, returned, len(views) > len(returned)
    place = _places.setdefault(statics.key_of(outline), f"outline{len(_places)}")
    vars(_results).setdefault(place, outline)
    return place


def _outline(tree: Any, stand_in: Callable[[Any], Outline]) -> Outline:
    """``tree`` as a constant."""
    if isinstance(tree, (torch.Tensor, np.ndarray, np.dtype, type)):
        return stand_in(tree)
    if isinstance(tree, dict):
        kind = "ordered" if isinstance(tree, OrderedDict) else "dict"
        return kind, tuple(tree), tuple([_outline(x, stand_in) for x in tree.values()])
    if isinstance(tree, (tuple, list)):
        return "sequence", type(tree), tuple([_outline(x, stand_in) for x in tree])
    if dataclasses.is_dataclass(tree):
        fields = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
        return "record", type(tree), _outline(fields, stand_in)
    return stand_in(tree)


def _filled(outline: Outline, given: Sequence[Any], objects: Sequence[Any]) -> Any:
    if outline[0] == "static":
        return outline[1]
    if outline[0] in ("array", "object"):
        return (given if outline[0] == "array" else objects)[outline[1]]
    kind, which, parts = outline
    if kind == "record":
        made: Any = object.__new__(which)  # its __post_init__ has run already
        for name, value in _filled(parts, given, objects).items():
            object.__setattr__(made, name, value)
        return made
    items = [_filled(part, given, objects) for part in parts]
    if kind != "sequence":
        return (dict if kind == "dict" else OrderedDict)(zip(which, items, strict=True))
    return which(items) if which in (tuple, list) else which(*items)
