"""An exported function as its manifest describes it: parameters, and the shape of a call."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.export.names import first_free, parameter_names
from tecgen.export.signatures import halves_of
from tecgen.frontend import trees
from tecgen.frontend.calls.function import Call, is_spec, trace_specs
from tecgen.frontend.tracing.arguments import Arguments, Slot, Static
from tecgen.ir import graph, index as ix
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Input, Node, Program
from tecgen.ir.index import Index, Symbol
from tecgen.ir.scalar import Position, cast

_FURTHER_FORMS = ("with", "scratch", "SCRATCH_BYTES")


class Interface:
    """``siblings`` are the names of all the module's functions."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        specs: Sequence[Any],
        siblings: Container[str],
    ) -> None:
        further = {x: first_free(f"{name}_{x}", siblings) for x in _FURTHER_FORMS}
        self.c_names, self.function, self.doc = {"": name, **further}, function, _summary(function)
        self.name, values = name, Call(function, "export").named(specs, {})
        self.trace = trace_specs(function, specs, "export")
        given = Arguments(values, is_spec, keeps_objects=True)
        self._given = {n: x for n, x in given.template.items() if n not in given.generators}
        count, seeds = len(given.arrays), range(len(self.trace.draws.sources))
        # A kernel gets each seed as it does sizes, in two halves.
        self.seeds = [(Symbol(f"#low{n}"), Symbol(f"#high{n}")) for n in seeds]
        self.program = _with_seeds(self.trace.checked, count, self.seeds)
        self.inputs = _as_seen(self.program.inputs, self.trace.argument_dtypes[:count])
        outputs = _as_seen(self.program.outputs, self.trace.result_dtypes)
        # The kernel's further outputs are the new values of the arguments that it writes.
        self.outputs, self.updates = outputs[: (n := self.trace.result_count)], outputs[n:]
        halves, self.constants = [*itertools.chain(*self.seeds)], self.program.constants
        self.sizes = [size for size in self.program.symbols if size not in halves]
        self.output_names = [f"out{number}" for number in range(len(self.outputs))]
        wanted = [size.name for size in self.sizes] + [node.name for node in self.inputs]
        names = parameter_names([*wanted, *("seed" for _ in seeds)], self.output_names)
        self.size_names, self.seed_names = names[: len(self.sizes)], names[len(wanted) :]
        self.input_names = names[len(self.sizes) : len(wanted)]
        self.symbol_names = dict(zip(self.sizes, self.size_names, strict=True))
        self.symbol_names.update(zip(halves, halves_of(self.seed_names), strict=True))

    @property
    def parameter_names(self) -> list[str]:
        return [*self.size_names, *self.input_names, *self.seed_names, *self.output_names]

    @property
    def tensors(self) -> list[Node]:
        return [*self.inputs, *(n for step in self.program.all_steps for n in graph.writes(step))]

    @property
    def fixed_arguments(self) -> list[str]:
        """Those that the module holds, each with its value."""
        each = ((name, _as_data(x, itertools.count())) for name, x in self._given.items())
        return [f"{n} = {x['static']}" for n, x in each if isinstance(x, dict) and "static" in x]

    @property
    def index_codes(self) -> list[int]:
        """The values of the kernel's fault that stand for an index."""
        numbered = enumerate(self.trace.failures, 1)
        return [code for code, failure in numbered if issubclass(failure.kind, IndexError)]

    def show(self, size: Index) -> int | str:
        if isinstance(size, int):
            return size
        return ix.show(size, self.symbol_names.__getitem__)

    def described(self) -> dict[str, Any]:
        def arrays(names: Sequence[str], nodes: Sequence[Node]) -> list[dict[str, Any]]:
            return [
                {"name": name, "dtype": x.dtype.name, "shape": [*map(self.show, x.shape)]}
                for name, x in zip(names, nodes, strict=True)
            ]

        numbers, returned = itertools.count(), self.trace.structure(itertools.repeat(Slot()))
        kinds = (_builtin(failure.kind).__name__ for failure in self.trace.failures)
        further = {
            "written": [[*pair] for pair in self.trace.written.items()],
            "seeds": self.seed_names,
            "partly_written": sorted(self.trace.partly_written),
            "raises": [kind for kind in dict.fromkeys(kinds) if kind != "IndexError"],
        }
        return {key: value for key, value in further.items() if value} | {
            "sizes": self.size_names,
            "inputs": arrays(self.input_names, self.inputs),
            "outputs": arrays(self.output_names, self.outputs),
            "not_negative": [*map(self.show, self.trace.lengths)],
            "arguments": [
                {"name": name, "value": _as_data(value, numbers)}
                for name, value in self._given.items()
            ],
            "returns": _as_data(returned, itertools.count()),
        }


def _summary(function: Any) -> str:
    """Its docstring's first paragraph. A transform has that of the function that it was given."""
    name, doc = (getattr(function, key, None) for key in ("__name__", "__doc__"))
    if not isinstance(name, str) or not isinstance(doc, str) or not doc.strip():
        return ""
    return f"From {name}: " + re.split(r"\n\s*\n", doc.strip())[0]


def _with_seeds(program: Program, count: int, seeds: Sequence[tuple[Symbol, Symbol]]) -> Program:
    """Its seeds come after ``count`` other inputs."""
    if not seeds:
        return program
    words = ([cast(Position(half), np.dtype(np.uint64)) for half in seed] for seed in seeds)
    joined = (graph.filled((), low + high * (1 << 32)) for low, high in words)
    inputs = program.inputs[:count]
    return Program(inputs, program.applied([*inputs, *joined])).with_constants()


def _builtin(kind: type[Exception]) -> type[Exception]:
    """The most telling of the built-in exceptions that it is."""
    return next(
        x
        for x in (IndexError, OverflowError, *kind.__mro__)
        if issubclass(kind, x) and x.__module__ == "builtins"
    )


def _as_seen(nodes: Sequence[Node], dtypes: Sequence[DType]) -> list[Input]:
    """The first few, with the caller's dtypes: a kernel has a bfloat16 as its bits."""
    pairs = zip(nodes, dtypes, strict=False)
    return [Input(getattr(node, "name", ""), node.shape, dtype) for node, dtype in pairs]


def _as_data(tree: Any, numbers: Iterator[int]) -> Any:
    if isinstance(tree, Slot):
        return next(numbers)
    if (branches := trees.branches(tree)) is None:
        return {"static": repr(tree.value if isinstance(tree, Static) else tree)}
    items = {"items": [_as_data(branch, numbers) for branch in branches.values()]}
    if isinstance(tree, dict):
        if not all(type(key) in (str, int) for key in tree):
            raise KindError(f"the keys of an exported dict must be strings or integers: {[*tree]}")
        return items | {"keys": trees.keys(tree)}
    if fields := trees.keys(tree) if trees.is_record(tree) else getattr(tree, "_fields", None):
        return items | {"type": type(tree).__name__, "fields": [*fields]}
    return items | {"type": "list"} if isinstance(tree, list) else items
