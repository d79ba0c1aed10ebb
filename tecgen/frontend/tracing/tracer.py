"""Runs a Python function on tensors, to get its program."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tecgen.compiler.trace import Bfloat16Input, Structure, Trace
from tecgen.errors import ForeignTensorError, KindError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.tensors import checks, context, escapes, limits
from tecgen.frontend.tensors.context import Context, SecondTrace
from tecgen.frontend.tensors.numbers import WeakNumber, of_size
from tecgen.frontend.tensors.sharing import is_written, view_among
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import Expr, Tensor, Traced, as_tensor, is_number, node_of
from tecgen.frontend.tensors.transcripts import Transcript
from tecgen.frontend.tracing.generators import Generators
from tecgen.ir import graph, index as ix, origins
from tecgen.ir.dtypes import FLOAT16, FLOAT32, as_dtype, bfloat16_as, is_bfloat16, working
from tecgen.ir.graph import Input, Node, Program
from tecgen.ir.index import Shape
from tecgen.runtime import arrays, float_mode
from tecgen.runtime.garbage import rarely_collected
from tecgen.transforms import moving

Traceable = Callable[[Sequence[Tensor]], Any]


def argument(name: str, shape: Shape, dtype: Any) -> Input:
    if is_bfloat16(dtype):
        return Bfloat16Input(name, shape, FLOAT32)
    return Input(name, shape, as_dtype(dtype, name))


def trace(
    function: Traceable,
    inputs: Sequence[Input],
    trial: SecondTrace | None = None,
    generators: Sequence[Any] = (),
) -> Trace:
    """bfloat16 is computed as float32. A second trace, with float16 in its place, tells which
    results have its dtype. ``generators`` are the random ones that it can reach."""
    with bfloat16_as(FLOAT32) as stand_in:
        made = _trace(function, inputs, trial, generators)
    if not stand_in.is_used and Bfloat16Input not in map(type, inputs):
        return made

    def swapped(node: Input) -> Input:
        own = FLOAT16 if isinstance(node, Bfloat16Input) else working(node.dtype)
        return Input(node.name, node.shape, own)

    try:
        with bfloat16_as(FLOAT16), np.errstate(all="ignore"):  # its values are not used
            narrow = _trace(function, [*map(swapped, inputs)], trial, generators).program
    except UsageError as error:
        error.args = tuple(str(x).replace("float16", "bfloat16") for x in error.args)
        error.operands = error.operands.replace("float16", "bfloat16")
        raise
    pairs = zip(made.program.outputs, narrow.outputs, strict=True)
    halves = (n for n, (x, y) in enumerate(pairs) if (x.dtype, y.dtype) == (FLOAT32, FLOAT16))
    return dataclasses.replace(made, halves=frozenset(halves))


@float_mode.standard()
@rarely_collected()
def _trace(
    function: Traceable, inputs: Sequence[Input], trial: SecondTrace | None, outside: Sequence[Any]
) -> Trace:
    began = time.perf_counter()
    start = Context(start=(now := origins.next_serial()), since=now, floor=now, trial=trial)
    start.scope.since, start.generators = now, (generators := Generators(outside))
    with context.entered(start) as noted, limits.counting(), _outside_jax():
        noted.transcript = Transcript()
        try:
            result = function(tensors := [Tensor(node) for node in inputs])
            outputs, structure = flatten(result)
            written = _written(tensors, tensors_in(result), outputs)
            found = (view_among(tensors, x) for x in tensors_in(result))
            views = {number: view for number, view in enumerate(found) if view}
        except ValueError as error:
            # NumPy blames a sequence when a tensor is assigned to an element of its own array.
            if isinstance(error.__cause__, KindError) and "with a sequence" in str(error):
                raise error.__cause__ from None
            raise
    if noted.refusals:
        raise noted.refusals[0]
    inputs = (*inputs, *(seed for _, seed in generators.seeds))
    program = Program(inputs, tuple(outputs)).with_constants()
    fault = checks.combined(noted.checks) if noted.checks else None
    warnings, margins = (*dict.fromkeys(noted.warnings),), (*noted.not_negative,)
    made = Trace(
        program, structure, warnings, margins, (*noted.checks,), fault,
        written=written, views=views, printed=noted.transcript.printed(), draws=generators.draws(),
        seconds=time.perf_counter() - began,
    )  # fmt: skip
    captured = made.checked.inputs[len(inputs) :]
    if made.printed:
        tables = (x for part in made.printed.flat() for x in part[:3])
        captured += Program(program.inputs, (*tables,)).with_constants().inputs[len(inputs) :]
    escapes.refuse_placeholders(captured)
    if any(node.value is None for node in captured):
        advice = "Pass it as an argument."
        raise ForeignTensorError("a tensor from another trace was used", advice)
    limits.check_program(program)
    return made


def _written(
    given: Sequence[Tensor], results: Sequence[Any], outputs: list[Node]
) -> dict[int, int]:
    """Adds the new values of arguments to ``outputs``, unless they are among the results."""
    returned = {id(x): number for number, x in reversed([*enumerate(results)])}
    written = {}
    for number, x in enumerate(given):
        if is_written(x):
            written[number] = returned.get(id(x), len(outputs))
            outputs += [node_of(x)] * (id(x) not in returned)
    return written


def _outside_jax() -> AbstractContextManager[Any]:
    """Under ``jax.jit`` even a constant such as ``jnp.eye(3)`` would be a tracer."""
    return getattr(sys.modules.get("jax"), "ensure_compile_time_eval", nullcontext)()


def flatten(result: Any, name: str = "the result") -> tuple[list[Node], Structure]:
    outputs: list[Node] = []
    return outputs, _flatten(result, name, outputs)


def _flatten(result: Any, name: str, outputs: list[Node], in_record: bool = False) -> Structure:
    if hasattr(type(result), "refuse_as_a_result"):
        result.refuse_as_a_result()
    if (branches := trees.branches(result)) is not None:
        in_record |= trees.is_record(result)
        parts = [_flatten(x, name + step, outputs, in_record) for step, x in branches.items()]
        if isinstance(result, tuple) and all(part is next for part in parts):
            make: Any = getattr(type(result), "_make", tuple)
            return lambda flat: make(itertools.islice(flat, len(parts)))
        model = trees.like(result, [None] * len(parts))
        return lambda flat: trees.like(model, [part(flat) for part in parts])
    if is_value(result):
        outputs.append(node_of_value(result, name))
        return next
    if result is None or (in_record and not isinstance(result, Traced)):
        return lambda _: result
    found = "an element outside tg.compute" if isinstance(result, Expr) else repr(result)
    raise KindError(
        f"a traced function must return a tensor or a tree of them, but {name} is {found}"
    )


def is_value(leaf: Any) -> bool:
    """Whether a leaf of a tree is data. Any other is part of the tree's structure."""
    if isinstance(leaf, Size):
        return moving.moves(leaf.index)
    return isinstance(leaf, Tensor | int | float | complex) or arrays.is_array(leaf)


def node_of_value(leaf: Any, name: str) -> Node:
    if isinstance(leaf, Size) and moving.moves(leaf.index):
        return of_size(leaf.index).node
    if isinstance(leaf, WeakNumber):
        return leaf.node
    node = node_of(as_tensor(np.asarray(leaf) if is_number(leaf) else leaf, name))
    if moving.moves(*node.shape):
        sizes = (x for n in node.shape for x in ix.atoms(n) if isinstance(x, moving.Moving))
        (step,), error = graph.producers([next(sizes).node]), moving.refusal(name)
        error.line = str(step.place)  # where it got that length
        raise error
    return node


def tensors_in(tree: Any) -> list[Any]:
    """The leaves that are data."""
    return [*filter(is_value, trees.leaves(tree))]


def with_tensors(tree: Any, values: Iterable[Any]) -> Any:
    """``tree`` with ``values`` in place of the leaves that are data."""
    remaining = iter(values)
    return trees.mapped(lambda leaf: next(remaining) if is_value(leaf) else leaf, tree)
