"""A traced program, and what a call of it must do beside running its kernel."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tecgen.compiler.printing import Printed
from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Compute, Input, Node, Program
from tecgen.ir.index import Index, Shape
from tecgen.ir.scalar import Scalar
from tecgen.runtime.arrays import bfloat16

# Up to this many elements or terms can be counted in 64 bits, with room to round up.
MAX_GRID = 2.0**62
# Python's x += v and its kin store every element.
_IN_PLACE = fn.ADD, fn.SUB, fn.MUL, fn.DIV
# Puts a flat sequence of results back into the tuples that the function returned.
Structure = Callable[[Iterator[Any]], Any]


class Failure(NamedTuple):
    """An exception that data can cause. Any ``lengths`` complete the ``problem``."""

    kind: type[Exception]
    problem: str
    line: str = ""
    lengths: tuple[Index, ...] = ()

    def text(self, item: int | None = None) -> str:
        lengths = " or ".join(dict.fromkeys(str(ix.estimate(n)) for n in self.lengths))
        places = [f"for item {item}"] * (item is not None) + [f"at {self.line}"] * bool(self.line)
        return ", ".join([self.problem + lengths, *places])


class Check(NamedTuple):
    """The call fails if ``codes`` is not all 0. Code ``n`` stands for ``failures[n - 1]``."""

    codes: Node
    failures: tuple[Failure, ...]
    batch: object = None  # the same for the checks of one map, whose items lie along their axis 0


class View(NamedTuple):
    """A result that NumPy would give as a view of an argument, or of an array that is closed over.

    ``first`` is where its first element lies there, and ``steps`` how far each of its axes moves.
    Without them, the data decide where it lies.
    """

    of: Any  # the argument's number, or the array
    shape: tuple[int, ...] | None = None  # None if it is that very array
    first: tuple[int, ...] | None = None
    steps: tuple[tuple[int, ...], ...] = ()
    part: str = ""  # "real" or "imag"
    is_writable: bool = True


class Bfloat16Input(Input):
    """An argument that the program sees as float32."""


class Draws(NamedTuple):
    """What a function does with NumPy's random generators."""

    sources: tuple[Any, ...] = ()  # of the seeds that it takes
    stand_ins: tuple[Any, ...] = ()  # for those that it makes from data
    last_state: Any = None  # of the global one, if it seeds that with a constant


@dataclass(frozen=True)
class Trace:
    """``program`` takes the arguments, any seeds, and then the constants that were captured."""

    program: Program
    structure: Structure
    warnings: tuple[str, ...]
    not_negative: tuple[Index, ...] = ()  # what the run-time sizes must satisfy
    checks: tuple[Check, ...] = ()
    fault: Check | None = None  # all of them, as one number
    halves: frozenset[int] = frozenset()  # the results that are rounded to bfloat16
    # For each argument that the function writes, the output that has its new values
    written: Mapping[int, int] = field(default_factory=dict)
    views: Mapping[int, View] = field(default_factory=dict)  # by the number of the output
    printed: Printed | None = None
    draws: Draws = Draws()  # noqa: RUF009
    seconds: float = 0.0  # that tracing took

    @property
    def failures(self) -> tuple[Failure, ...]:
        return self.fault.failures if self.fault else ()

    @property
    def result_count(self) -> int:
        """The outputs after these only hold what is written to arguments."""
        self.structure(counter := itertools.count())
        return next(counter)

    @cached_property
    def partly_written(self) -> frozenset[int]:
        """The arguments of which the function may leave some elements alone. Another thread may
        be writing those, so only the elements that have changed are stored."""

        def may_keep(old: Node, new: Node) -> bool:
            while load := graph.viewed(new):
                new = load.tensor
            if isinstance(new, Compute) and scalar.applies(new.body, *_IN_PLACE):
                return False
            steps = Program(self.program.inputs, (new,)).steps
            return new is old or any(old in graph.reads(step) for step in steps)

        inputs, outputs = self.program.inputs, self.program.outputs
        return frozenset(n for n, m in self.written.items() if may_keep(inputs[n], outputs[m]))

    @property
    def argument_dtypes(self) -> list[DType]:
        given = (x for x in self.program.inputs if x.value is None)
        return [bfloat16() if isinstance(x, Bfloat16Input) else x.dtype for x in given]

    @property
    def result_dtypes(self) -> list[DType]:
        outputs = enumerate(self.program.outputs)
        return [bfloat16() if n in self.halves else x.dtype for n, x in outputs]

    @cached_property
    def lengths(self) -> list[Index]:
        """The lengths, and the room for fixed indices, that some run-time sizes make negative."""
        steps = self.checked.without_regions().all_steps
        stages = (node for step in steps for node in graph.expressions(step))
        loops = (axis.extent for node in stages for r in node.reductions for axis in r.axes)
        tensors = (*self.checked.inputs, *(node for step in steps for node in graph.writes(step)))
        extents = [*(size for node in tensors for size in node.shape), *loops, *self.not_negative]
        return [extent for extent in dict.fromkeys(extents) if ix.interval(extent)[0] < 0]

    @cached_property
    def grids(self) -> list[Shape]:
        """The extents of each tensor, and of each reduction with its stage."""
        steps = self.checked.without_regions().all_steps
        found = [node.shape for step in steps for node in graph.writes(step)]
        for node in (node for step in steps for node in graph.expressions(step)):
            found += ((*node.shape, *(axis.extent for axis in r.axes)) for r in node.reductions)
        return [*dict.fromkeys(found)]

    @cached_property
    def checked(self) -> Program:
        """What a kernel does: the fault, if there is one, is its last output, and a bfloat16
        comes and goes as its bits."""
        program = self.program
        if self.fault is not None:
            program = Program(program.inputs, (*program.outputs, self.fault.codes)).with_constants()
        halves = [x for x in program.inputs if isinstance(x, Bfloat16Input)]
        if not halves and not self.halves:
            return program
        from tecgen.ir.functions.bfloat import as_result

        bits: dict[Input, Input] = {x: Input(x.name, x.shape, np.dtype("uint16")) for x in halves}
        widened = (_mapped(fn.FROM_BFLOAT16, bits[x]) if x in bits else x for x in program.inputs)
        outputs = enumerate(program.applied([*widened]))
        narrowed = (_mapped(as_result, x) if n in self.halves else x for n, x in outputs)
        return Program(tuple(bits.get(x, x) for x in program.inputs), tuple(narrowed))


def _mapped(function: Callable[[Scalar], Scalar], node: Node) -> Node:
    return graph.compute(node.shape, lambda *at: function(scalar.load(node, at)))
