"""What a module for any target does: name the tensors, place them, and emit each choice."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from tecgen.codegen.target import Target
from tecgen.ir import graph, index as ix, printer
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Compute, Input, Loop, Node, Primitive, Program, original, reads
from tecgen.ir.index import Index, Shape, Symbol
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Blank

CACHE_LINE = 64


class Arena:
    """Places stored tensors in the caller's scratch memory, and reuses the places of dead ones."""

    def __init__(self, alignment: int, keeps_types_apart: bool = False) -> None:
        self._alignment, self._keeps_types_apart = alignment, keeps_types_apart
        self.size: Index = 0
        self.places: dict[Node, Index] = {}
        self._free: dict[Hashable, list[Index]] = {}
        # May give a size a name, or each place would hold the formulas of all before it.
        self.abbreviated: Callable[[Index], Index] = lambda size: size

    def place(self, node: Node) -> Index:
        """A tensor gets its place when code first refers to it."""
        if node not in self.places:
            self._reserve(node)
        return self.places[node]

    def _reserve(self, node: Node) -> None:
        if free := self._free.get(self._kind(node)):
            self.places[node] = free.pop()
        else:
            self.places[node] = self.size
            self.size = self.abbreviated(self.size + self._bytes(node))

    def release(self, node: Node) -> None:
        self._free.setdefault(self._kind(node), []).append(self.places.pop(node))

    def _kind(self, node: Node) -> Hashable:
        return self._bytes(node), node.dtype.name * self._keeps_types_apart

    def _bytes(self, node: Node) -> Index:
        size: Index = ix.round_up(ix.product(node.shape) * node.dtype.itemsize, self._alignment)
        return size


class Scheduled(Protocol):
    """A step of a program, with the loops that were chosen for it."""

    @property
    def reads(self) -> Sequence[Node]: ...

    @property
    def writes(self) -> Sequence[Node]: ...

    def emit(self, module: Stages) -> None: ...


class Stages(ABC):
    def __init__(self, program: Program, target: Target, alignment: int = CACHE_LINE) -> None:
        self.symbols, self.target = program.symbols, target
        self.counters: list[Symbol] = []  # of the loops around the present stage
        self.present = ""  # the name of what the present stage makes
        self.origin: Origin | None = None  # of the present stage
        self.arguments: list[Node] = [*program.inputs, *program.outputs]
        loops = (step for step in program.all_steps if isinstance(step, Loop))
        self.used = {*program.outputs, *(node for loop in loops for node in loop.body.outputs)}
        self.used.update(node for step in program.all_steps for node in reads(step))
        self.arena = Arena(alignment)
        self._names = printer.tensor_names(program)
        self._homes: dict[Node, tuple[Node, Index]] = {}
        # The tensors that may be overwritten once nothing is left to read them
        self.expendable: set[Node] = set()
        self._last_uses: dict[Node, int] = {}  # by home, among the choices that are being emitted
        self._now = 0

    @property
    def sizes(self) -> list[Symbol]:
        """What the indices of the present stage may hold."""
        return [*self.symbols, *self.counters]

    def name(self, node: Node) -> str:
        # Argument names are the user's text, and these reach the generated source.
        return re.sub(r"\W", "_", self._names.get(node, "partials"), flags=re.ASCII)

    def temporary(self, shape: Shape, dtype: DType) -> Input:
        """Memory that all threads see, until the current stage ends."""
        return Input("partials", shape, dtype)

    def overlay(self, node: Node, other: Node, first: Index = 0) -> None:
        """Let ``node`` lie in the memory of ``other``, from the element ``first`` on."""
        home, offset = self.home(other)
        self._homes[node] = home, offset + first * other.dtype.itemsize

    def home(self, node: Node) -> tuple[Node, Index]:
        """The tensor in whose memory it lies, and after how many bytes."""
        return self._homes.get(node, (node, 0))

    def keep(self, node: Node) -> None:
        """Give it its place now, so that it lasts until the current stage ends."""
        if (home := self.home(node)[0]) not in self.arguments:
            self.arena.place(home)

    def take_over(self, step: Primitive, number: int) -> bool:
        """Let a result of the present step lie where its operand of that number does, if nothing
        else will read that. Returns whether it does."""
        old, new = original(step.operands[number]), step.results[number]
        home = self.home(old)[0]
        is_spare = old in self.expendable and self._last_uses.get(home) == self._now
        if not is_spare or reads(step).count(old) > 1 or new in self.arguments:
            return False
        self.overlay(new, old)
        self._last_uses[home] = self._last_uses.get(new, self._now)
        self.expendable.add(new)
        return True

    def emit_stages(self, choices: Sequence[Scheduled]) -> None:
        kept, outer = set(self.arena.places), (self._last_uses, self._now)
        self._last_uses = {self.home(x)[0]: n for n, one in enumerate(choices) for x in one.reads}
        for self._now, choice in enumerate(choices):
            self.present = self.name(choice.writes[-1])
            self.origin = graph.origin_of(choice.writes[-1])
            if not all(map(self._needs_no_code, choice.writes)):
                choice.emit(self)
            own = (x for x in choice.writes if x not in self._homes and x not in self.arguments)
            self.expendable.update(own)
            for node in [node for node in self.arena.places if node not in kept]:
                if self._last_uses.get(node, self._now) == self._now:
                    self.arena.release(node)
        self._last_uses, self._now = outer

    def _needs_no_code(self, node: Node) -> bool:
        """Whether it is blank, or a copy of what lies in its place already."""
        is_blank = isinstance(node, Compute) and isinstance(node.body, Blank)
        return is_blank or (
            original(node) is not node and self.home(original(node)) == self.home(node)
        )

    @contextmanager
    def repeat(self, counter: Symbol, count: Index | None, test: Node | None) -> Iterator[None]:
        """The stages within run ``count`` times, or until the int64 ``test`` is 0."""
        self.counters.append(counter)
        with self._repeating(counter, count, test):
            yield
        self.counters.pop()

    @abstractmethod
    def timed(self, clock: Node, slot: int) -> AbstractContextManager[None]:
        """The nanoseconds that the stages within take are added to ``clock[slot]``."""

    @abstractmethod
    def _repeating(
        self, counter: Symbol, count: Index | None, test: Node | None
    ) -> AbstractContextManager[None]: ...
