"""``vmap``: a function of one item as a function of many."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tecgen.compiler.plan import BATCH, FIRST_ITEM
from tecgen.compiler.progress import PlanInPieces, bar
from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls import labels, writes
from tecgen.frontend.calls.compiled import Compiled, Params
from tecgen.frontend.calls.dispatch import Dispatcher, MappedAxes
from tecgen.frontend.calls.function import Call, refusing_lists
from tecgen.frontend.calls.resolved import Resolved
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import at_users_line, blame
from tecgen.frontend.tensors.shapes import as_int
from tecgen.frontend.tensors.sharing import (
    is_immutable,
    is_row_major,
    is_written,
    like_an_argument,
    may_overlap,
)
from tecgen.frontend.tensors.tensor import Tensor, as_array, fresh, node_of
from tecgen.frontend.tensors.transcripts import Transcript
from tecgen.frontend.tracing import effects, tracer
from tecgen.frontend.tracing.items import Items
from tecgen.ir import graph, index as ix
from tecgen.ir.graph import Node
from tecgen.ir.index import Index
from tecgen.transforms.batching import Batching

if TYPE_CHECKING:
    from tecgen.frontend.transforms.hints import MappedFunction, MappingDecorator

_TO_SHARE = "Give None in in_axes for what all items share."


@overload
def vmap(
    function: Callable[Params, Any], in_axes: Any = 0, out_axes: Any = 0, progress: bool = False
) -> MappedFunction[Params]: ...
@overload
def vmap(*, in_axes: Any = 0, out_axes: Any = 0, progress: bool = False) -> MappingDecorator: ...
def vmap(function: Any = None, in_axes: Any = 0, out_axes: Any = 0, progress: bool = False) -> Any:
    """Run ``function`` for each item along an axis of its arguments, compiled like ``jit``.

    ``in_axes`` is that axis, or ``None`` for an argument that all items share. A tuple has one
    entry, or a tree of them, for each positional argument. ``out_axes`` says in the same way where
    the results get the axis. A keyword that is a number or a string is shared, and one that is an
    array is mapped along axis 0. ``progress`` shows a bar while a call runs.

    >>> @tg.vmap
    ... def halvings(x, below=1.0):
    ...     count = 0
    ...     while x >= below:
    ...         x, count = x / 2, count + 1
    ...     return count
    >>> halvings(np.array([0.5, 3.0, 100.0]), below=2.0)
    array([0, 1, 6])
    """
    if function is None:
        return functools.partial(vmap, in_axes=in_axes, out_axes=out_axes, progress=progress)
    own = Mapper(Call(function, "vmap"), in_axes, out_axes, progress)
    made = Compiled(own.compiled, vmap, function, in_axes, out_axes, progress)
    made.mapped_axes, made.in_python = own.axes, own.in_python
    return made


class Mapper:
    """``compiled`` is the mapped function. ``axes`` may take the place of ``in_axes``."""

    def __init__(
        self,
        call: Call,
        in_axes: Any,
        out_axes: Any,
        progress: bool,
        axes: MappedAxes | None = None,
    ) -> None:
        self._call, self._in_axes, self._out_axes = call, in_axes, out_axes
        self._progress, self.axes = progress, axes or self._axes
        with blame("vmap"):
            for name, tree in (("in_axes", in_axes), ("out_axes", out_axes)):
                for axis in trees.leaves(tree):
                    _ = axis is None or as_int(axis, f"each of {name}")
            if not isinstance(progress, bool | np.bool_):
                raise KindError(f"progress must be True or False, not {progress!r}")
        self.compiled = Dispatcher(
            call.name,
            self.prepare,
            self.trace,
            call.function,
            self.axes,
            is_implicit=True,
            has_stand_ins=True,
            runs=_with_a_bar if progress else None,
        ).entry()

    def prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
        return refusing_lists(self._call.named(args, kwargs, labels.mapping(self.axes))), None

    def _axes(self, values: Mapping[str, Any]) -> dict[str, int]:
        """The mapped axis of each leaf that has one, by the leaf's name."""
        names, in_axes = [name for name in values if not name.endswith("=")], self._in_axes
        with blame("vmap"), at_users_line():
            if not isinstance(in_axes, tuple | list):
                in_axes = [in_axes] * len(names)
            if len(in_axes) != len(names):
                raise OptionError(
                    f"in_axes has {len(in_axes)} entries, for {len(names)} positional arguments"
                )
            wanted, found = dict(zip(names, in_axes, strict=True)), {}
            for argument, tree in values.items():
                for name, leaf, axis in _with_axes(wanted.get(argument, 0), tree, argument, "in"):
                    ndim = len(getattr(leaf, "shape", ()))
                    if axis is not None and (ndim or argument in wanted):
                        found[name] = _on(axis, ndim, name)
        return found

    def in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        values = self.prepare(args, kwargs)[0]
        axes = self.axes(values)
        leaves = dict(x for name, tree in values.items() for x in trees.named_leaves(tree, name))
        wholes = {
            name: np.moveaxis(np.asarray(leaves[name]), axis, 0) for name, axis in axes.items()
        }
        with blame("vmap"):
            count = common_length(wholes, "the mapped axes") if wholes else 0
        if not count:  # only a trace can tell the results' shapes
            return self.compiled(*args, **kwargs)

        def result(number: int) -> Any:
            def item(name: str, leaf: Any) -> Any:
                return wholes[name][number] if name in wholes else leaf

            own = [trees.mapped_with_names(item, tree, name) for name, tree in values.items()]
            found = self._call.function(
                *own[: len(args)], **dict(zip(kwargs, own[len(args) :], strict=True))
            )
            return trees.mapped(copy.copy, found)

        numbers = range(ix.estimate(count))
        results = [*map(result, bar(self._call.name, numbers) if self._progress else numbers)]
        columns = zip(*map(tracer.tensors_in, results), strict=True)
        pairs = zip(
            columns, _with_axes(self._out_axes, results[0], "the result", "out"), strict=True
        )
        stacks = (own[0] if axis is None else np.stack(own, axis) for own, (*_, axis) in pairs)
        return tracer.with_tensors(results[0], stacks)

    def trace(self, values: dict[str, Any]) -> Any:
        axes = self.axes(values)
        leaves = dict(x for name, tree in values.items() for x in trees.named_leaves(tree, name))
        given = {n: (tracer.node_of_value(leaves[n], n), axis) for n, axis in axes.items()}
        # Only a call on arrays has this very symbol. An item's number decides what it draws.
        is_in_pieces = self._progress and any(x.shape[axis] is BATCH for x, axis in given.values())
        items = Items(given, FIRST_ITEM if is_in_pieces else 0)
        with blame("vmap"), at_users_line():
            if not axes:
                raise OptionError("no argument is mapped", "Give an axis for one in in_axes.")
            common_length(
                items.wholes, "the mapped axes", lambda name: f" along axis {axes[name]}", _TO_SHARE
            )
        function = context.rebound(self._call.function)
        own = {
            n for n, x in values.items() if any(at in axes for at, _ in trees.named_leaves(x, n))
        }
        with context.inside(number=items.number) as checks:
            context.current().transcript = transcript = Transcript()
            for name, item in items.tensors.items():
                is_dense = not axes[name] and is_row_major(leaves[name])
                like_an_argument(item, not item.ndim, is_dense, is_immutable(leaves[name]))
            values = {
                n: trees.mapped_with_names(items.tensors.get, x, n) for n, x in values.items()
            }
            with effects.none_in(function, "a map", values) as captures:
                result = self._call(values, own)
        with blame("vmap"), at_users_line():
            outputs, structure = tracer.flatten(result)
            written = {name: node_of(x) for name, x in items.tensors.items() if is_written(x)}
            batch = items.batched([*outputs, *written.values()], checks, transcript.printed())
            for name in written:
                for other, leaf in [
                    *leaves.items(),
                    *(("a tensor around it", x) for x in captures.tensors),
                ]:
                    if other != name and may_overlap(leaves[name], leaf):
                        raise writes.overlapping(name, other)
            for name, node in written.items():
                as_array(leaves[name], name)[...] = Tensor(_placed(batch, node, name, axes[name]))
            pairs = zip(
                outputs, _with_axes(self._out_axes, result, "the result", "out"), strict=True
            )
            return structure(fresh(_placed(batch, x, name, axis)) for x, (name, _, axis) in pairs)


def _with_a_bar(call: Resolved) -> Any:
    if BATCH.name not in call.plan.sizes:  # its items are constants of the trace
        return call.run()
    if call.plan.device is None:
        return call._replace(plan=PlanInPieces(call.plan)).run()
    # A GPU's bits can depend on the size of the batch, so that stays whole.
    with bar(call.plan.name, range(call.plan.sizes[BATCH.name])) as shown:
        results = call.run()
        shown.update(shown.total)
    return results


def _with_axes(axes: Any, tree: Any, name: str, side: str) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of data, with its name and its axis. One of ``axes`` may stand for many."""
    try:
        pairs = [*trees.paired(axes, tree, name, "")]
    except KindError:
        problem = f"{side}_axes is {axes!r} for {name}, which is {trees.described(tree)}"
        raise OptionError(problem, "Give one axis for all of it, or a tree like it.") from None
    for prefix, axis, branch in pairs:
        for own, leaf in trees.named_leaves(branch, prefix):
            if tracer.is_value(leaf):
                yield own, leaf, axis


def _on(axis: int, ndim: int, name: str) -> int:
    if not -ndim <= axis < ndim:
        advice = f"{_TO_SHARE} A number can also be a keyword."
        raise ShapeError(
            f"{name.replace('=', '')} has no axis {axis} to map: it has {ndim}", advice
        )
    return int(axis % ndim)


def common_length(
    wholes: Mapping[str, Any], what: str, detail: Callable[[str], str] = lambda _: "", *advice: str
) -> Index:
    """Of the first axes."""
    (first, model), *others = wholes.items()
    for name, node in others:
        if node.shape[0] != model.shape[0]:
            raise ShapeError(
                f"{what} disagree: {first} has {model.shape[0]}{detail(first)}, "
                f"but {name} has {node.shape[0]}{detail(name)}".replace("=", ""),
                *advice,
            )
    return model.shape[0]  # type: ignore[no-any-return]


def _placed(batch: Batching, node: Node, name: str, axis: int | None) -> Node:
    if axis is not None:
        return graph.with_axis_moved(batch.whole(node), 0, _on(axis, len(node.shape) + 1, name))
    if batch.is_mapped(node):
        raise OptionError(f"out_axes is None for {name}, but it depends on a mapped argument")
    return batch[node]
