"""The work on one group of items, as plain data for a code generator.

An expression holds the whole of what it is computed from, back to memory. So a value that is never
stored costs nothing but its arithmetic, and one that nothing needs costs nothing at all.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from tecgen.ir import functions as fn, graph, scalar
from tecgen.ir.graph import Input, Loop, Node, Primitive, While
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Load, Reduce, Scalar, ScalarFunction, applies
from tecgen.ir.updates import EVERYWHERE


@dataclass(frozen=True, eq=False)
class Local(Input):
    """Memory of the group's own. If it ``varies``, its first axis is that of the lanes.

    One with a ``home`` is a later version of that, in the same memory.
    """

    varies: bool = False
    home: Local | None = None


def memory_of(node: Node) -> Node:
    return node.home or node if isinstance(node, Local) else node


class Store(NamedTuple):
    tensor: Node
    indices: Shape
    value: Scalar


@dataclass(frozen=True)
class Nest:
    """At each point of ``axes``: the ``sums``, all in one loop, and then the stores.

    In one that ``is_exchange``, every value is computed before any is stored.
    """

    axes: Sequence[Var]
    stores: Sequence[Store]
    sums: Sequence[Reduce] = ()
    is_exchange: bool = False


@dataclass(frozen=True)
class Write:
    """An update of ``tensor`` in place, at each point of ``axes``."""

    axes: Sequence[Var]
    tensor: Node
    operands: Sequence[Scalar]  # the value, the mask, and a place for each axis
    combiner: ScalarFunction | None


@dataclass(frozen=True)
class Solve:
    """The operands and results have the lanes as their first axis, but for options."""

    primitive: Primitive
    used: Sequence[Node] = ()


@dataclass(frozen=True)
class Row:
    """Copies ``source`` to ``tensor[indices]``, one of which is the item's number."""

    tensor: Node
    indices: Shape
    source: Local


@dataclass(frozen=True)
class Repeat:
    """``body`` for ``time`` in ``range(count)``, while ``test`` holds in any lane.

    ``given`` are the values that it takes from before the loop. If it has a ``flag``, it and all
    that follows take nothing from before but memory, so its items can change lanes.
    """

    source: Loop
    time: Var
    test: Scalar | None
    body: Sequence[Statement]
    given: Sequence[Scalar]
    carries: Sequence[Local]
    work: int  # for each step
    flag: Local | None = None  # the carry that is its test

    @property
    def count(self) -> Index | None:
        return self.source.count

    @property
    def most(self) -> int | None:
        """Steps, if it has no count."""
        return self.source.most_steps if isinstance(self.source, While) else None

    @property
    def is_unordered(self) -> bool:
        return isinstance(self.source, While) and self.source.is_unordered


Statement: TypeAlias = Nest | Write | Solve | Row | Repeat


class Grouping(NamedTuple):
    """How the code will be run."""

    refills: bool = False  # the items of an outermost while loop can change lanes
    is_single: bool = False  # a group is one item, which works in the memory of large results
    filled: Collection[Node] = ()  # results of loops, in whose memory the first value lies already
    has_copies: bool = False  # what is fetched is a copy, which the group may overwrite


@dataclass(frozen=True)
class ItemCode:
    """``lane`` indexes a ``Local``, and ``item`` a tensor of the whole batch."""

    lane: Var
    item: Var
    fetched: Mapping[Node, Local]  # to be filled first
    results: Mapping[Node, Local]  # to be stored afterwards
    statements: Sequence[Statement]
    in_place: Mapping[Node, Node]  # the results in whose memory a `Local` lies
    lines: Mapping[Scalar, tuple[int, Origin]]  # for a value, its turn and its step's origin


def tensors_of(statements: Iterable[Statement]) -> dict[Node, None]:
    """Those that the statements read or write, in order."""
    found = (x for s in flat(statements) for x in written_by(s))
    loads = (x.tensor for x in parts_of(statements) if isinstance(x, Load))
    return dict.fromkeys(map(memory_of, (*found, *loads)))


def parts_of(statements: Iterable[Statement]) -> Iterator[Scalar]:
    roots: list[Scalar] = []
    for statement in flat(statements):
        if isinstance(statement, Nest):
            roots += [*statement.sums, *(store.value for store in statement.stores)]
        elif isinstance(statement, Write):
            roots += statement.operands
        elif isinstance(statement, Solve):
            roots += (operand.body for operand in statement.primitive.operands)
        elif isinstance(statement, Repeat) and statement.test:
            roots.append(statement.test)
    return scalar.walk(*roots)


def roots_of(statement: Statement) -> Sequence[Scalar]:
    """The values that it computes before it stores any."""
    if isinstance(statement, Nest):
        return [] if statement.sums else [store.value for store in statement.stores]
    if isinstance(statement, Write):
        return statement.operands
    return statement.given if isinstance(statement, Repeat) else ()


def flat(statements: Iterable[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flat(statement.body if isinstance(statement, Repeat) else ())


def written_by(statement: Statement) -> Sequence[Node]:
    if isinstance(statement, Nest):
        return [store.tensor for store in statement.stores]
    if isinstance(statement, Solve):
        return statement.used
    if isinstance(statement, Write):
        return [statement.tensor]
    return [statement.source] if isinstance(statement, Row) else statement.carries


def _merged(statements: Sequence[Statement]) -> Iterator[Statement]:
    """With one write for those of an ``if`` and its ``else`` to one place, so nothing branches."""
    rest = [*statements][::-1]
    while rest:
        first = rest.pop()
        both = _either(first, rest[-1]) if rest else None
        if both:
            rest[-1] = both
        else:
            yield first


def _either(first: Statement, second: Statement) -> Write | None:
    if not isinstance(first, Write) or not isinstance(second, Write) or first.axes or second.axes:
        return None
    (yes, test, *places), (no, other, *others) = first.operands, second.operands
    here = memory_of(first.tensor), first.combiner, places
    if here != (memory_of(second.tensor), second.combiner, others):
        return None
    active = EVERYWHERE
    if applies(test, fn.AND) and applies(other, fn.AND) and test.operands[1] is other.operands[1]:
        (test, active), other = test.operands, other.operands[0]
    if not applies(other, fn.NOT) or other.operands[0] is not test:
        return None
    return replace(second, operands=[scalar.where(test, yes, no), active, *places])


class Liveness:
    """Drops what is stored and never read. It takes statements from last to first."""

    def __init__(self, read: Iterable[Node]) -> None:
        self.read, self._seen = set(map(memory_of, read)), set[Scalar]()

    def kept(self, statements: Sequence[Statement]) -> list[Statement]:
        found = (self._kept(statement) for statement in reversed(statements))
        return [statement for statement in found if statement][::-1]

    def _kept(self, statement: Statement) -> Statement | None:
        if isinstance(statement, Row):
            self.read.add(memory_of(statement.source))
            return statement
        if isinstance(statement, Write):
            self._need(statement.operands if self._is_wanted(statement.tensor) else ())
            return statement if self._is_wanted(statement.tensor) else None
        if isinstance(statement, Nest):
            stores = [s for s in statement.stores if self._is_wanted(s.tensor)]
            self._need(store.value for store in stores)
            sums = [total for total in statement.sums if total in self._seen]
            return replace(statement, stores=stores, sums=sums) if stores or sums else None
        if isinstance(statement, Solve):
            used = [node for node in statement.primitive.results if node in self.read]
            self._need(x.body for x in graph.expressions(statement.primitive) if used)
            return Solve(statement.primitive, used) if used else None
        self.read.update(map(memory_of, statement.carries))
        outer, self._seen = self._seen, set()
        self._need(filter(None, [statement.test]))
        body = [*_merged(self.kept(statement.body))]
        given = [value for value in statement.given if value in self._seen]
        self._seen |= outer
        return replace(statement, body=body, given=given)

    def _is_wanted(self, tensor: Node) -> bool:
        return memory_of(tensor) in self.read or not isinstance(tensor, Local)

    def _need(self, roots: Iterable[Scalar]) -> None:
        for node in scalar.postorder(roots, lambda x: () if x in self._seen else x.operands):
            self._seen.add(node)
            if isinstance(node, Load):
                self.read.add(memory_of(node.tensor))
