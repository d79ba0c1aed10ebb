"""Restates an innermost loop so that its steps can be counted beforehand, and need no tests.

Whether its indices stay on their axes is then decided once, at run time. If it writes where its
counters say, clear of its reads, and carries nothing else but totals, its steps also run side by
side, one in each lane. A step for which any of that fails is left to the loop as it was written.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import BOOL, INT64, DType
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Shape, Symbol, Var
from tecgen.ir.scalar import (
    Apply,
    Const,
    Load,
    Pick,
    Position,
    Reduce,
    Reducer,
    Scalar,
    ScalarFunction,
    applies,
)
from tecgen.ir.tables import TABLE
from tecgen.ir.updates import EVERYWHERE, ON_AXIS, as_data, is_trusted
from tecgen.transforms.items.affine import AffineForms
from tecgen.transforms.items.statements import Local, Nest, Repeat, Write, memory_of, parts_of

_MIN_STEPS = 16
# A larger body is not worth compiling twice: for vectors, and only to save its tests.
_MAX_PARTS, _MAX_SERIAL_PARTS = 600, 200
# In operations: what a lane costs that is loaded or stored by itself
_COST_OF_A_LANE = 1.5
_REDUCERS = {
    fn.ADD: Reducer.SUM, fn.SUB: Reducer.SUM, fn.MAXIMUM: Reducer.MAX, fn.MINIMUM: Reducer.MIN,
}  # fmt: skip

# It holds in the steps in which, for one of its ways, no index is negative.
Requirement = Sequence[Sequence[Index]]


class Total(NamedTuple):
    carry: Load
    reducer: Reducer
    term: Scalar


@dataclass
class StepRange:
    """The steps from the present one on, of which ``step`` is the number."""

    step: Var
    width: int = 1
    symbols: dict[Scalar, Symbol] = field(default_factory=dict)
    requirements: list[Requirement] = field(default_factory=list)
    # The loop ends after a step in which one of these is negative.
    going: list[Index] = field(default_factory=list)
    flag: Load | None = None
    tests: list[Scalar] = field(default_factory=list)  # it ends too after one of these is false
    usual: list[Scalar] = field(default_factory=list)  # a vector in which one fails is left undone
    actions: list[Scalar | Write] = field(default_factory=list)  # a value is computed at its turn
    counters: dict[Load, int] = field(default_factory=dict)
    totals: list[Total] = field(default_factory=list)
    latest: dict[Load, Scalar] = field(default_factory=dict)  # the other carries

    @property
    def writes(self) -> list[Write]:
        return [action for action in self.actions if isinstance(action, Write)]

    @property
    def may_overrun(self) -> bool:
        """Whether a last vector can reach past the loop's end, because it only adds up."""
        return self.width > 1 and not self.writes and not self.latest

    @property
    def parts(self) -> list[Scalar]:
        each = (x.operands if isinstance(x, Write) else [x] for x in self.actions)
        roots = [*self.usual, *self.tests, *(x for own in each for x in own), *self.latest.values()]
        return [*scalar.walk(*roots, *(total.term for total in self.totals))]


class _Declined(Exception):
    pass


def sweep_of(loop: Repeat, lanes: Callable[[DType], int]) -> StepRange | None:
    """For a loop on one item."""
    most = loop.most if loop.count is None else loop.count
    is_plain = all(isinstance(x, Nest | Write) and not x.axes for x in loop.body)
    if not is_plain or (isinstance(most, int) and most < _MIN_STEPS):
        return None
    parts = [*parts_of([loop])]
    if any(isinstance(x, Reduce) or applies(x, TABLE) for x in parts):
        return None
    for in_vectors, limit in ((True, _MAX_PARTS), (False, _MAX_SERIAL_PARTS)):
        with contextlib.suppress(_Declined):
            return _Finder(loop, in_vectors).sweep(lanes) if len(parts) <= limit else None
    return None


class _Finder:
    def __init__(self, loop: Repeat, in_vectors: bool) -> None:
        self._in_vectors, self._saves_a_test = in_vectors, False
        self._loop, self._sweep = loop, StepRange(Var(ix.Symbol("unknown")))
        self._next: dict[Load, Scalar] = {}
        self._written = {x.tensor for x in loop.body if isinstance(x, Write)}
        self._changing = set(map(memory_of, self._written))
        for statement in loop.body:
            for store in statement.stores if isinstance(statement, Nest) else ():
                self._changing.add(memory_of(store.tensor))
                if statement is loop.body[-1] and statement.is_exchange:  # type: ignore[union-attr]
                    self._next[Load(store.tensor, store.indices, False)] = store.value
        # What is kept in registers, and so must not be read from memory
        self._unstored = {memory_of(carry.tensor) for carry in self._next if in_vectors}
        self._fixed: dict[Scalar, bool] = {}
        self._done: dict[Scalar, Scalar] = {}
        self._forms = AffineForms(self._sweep.step, self._is_fixed)

    def sweep(self, lanes: Callable[[DType], int]) -> StepRange:
        loop, sweep = self._loop, self._sweep
        before_exchange = loop.body[: -1 if self._next else None]
        self._find_counters()
        for statement in before_exchange:
            assert isinstance(statement, Nest | Write)
            sweep.actions += self._actions(statement)
        if loop.test is not None:
            if loop.count is not None or loop.test not in self._next:
                raise _Declined
            assert isinstance(loop.test, Load)
            sweep.flag = loop.test
            self._go_on_while(self._moved(self._next.pop(loop.test)))
        self._classify_carries()
        if self._in_vectors:
            self._widen(lanes)
        elif not self._saves_a_test:
            raise _Declined
        sweep.symbols = self._forms.symbols
        sweep.requirements += ([[x]] for x in _tightest(self._forms.conditions))
        sweep.requirements = [*filter(None, map(_undecided, sweep.requirements))]
        return sweep

    def _is_fixed(self, root: Scalar) -> bool:
        fixed, moving = self._fixed, (self._loop.time, self._sweep.step)
        for x in scalar.postorder([root], lambda x: () if x in fixed else x.operands):
            if x not in fixed:
                is_read = isinstance(x, Load) and memory_of(x.tensor) in self._changing
                fixed[x] = not is_read and x.free.isdisjoint(moving)
                fixed[x] &= all(map(fixed.__getitem__, x.operands))
        return fixed[root]

    def _find_counters(self) -> None:
        for carry, new in [*self._next.items()]:
            is_one = ix.product(carry.tensor.shape[getattr(carry.tensor, "varies", 0) :]) == 1
            if carry.dtype != INT64 or not is_one or not applies(new, fn.ADD, fn.SUB):
                continue
            old, by = new.operands
            if old is carry and isinstance(by, Const) and abs(by.value) < 1 << 10:
                pace = int(by.value.real) * (1 if new.op is fn.ADD else -1)
                self._done[carry] = Position(self._forms.symbol(carry) + pace * self._sweep.step)
                self._sweep.counters[carry] = pace
                self._unstored.add(memory_of(carry.tensor))
                del self._next[carry]

    # Expressions

    def _moved(self, root: Scalar) -> Scalar:
        """In terms of the step's number, with loads in place of the gathers that it decides."""
        done = self._done

        def needed(x: Scalar) -> Sequence[Scalar]:
            if x in done or self._is_fixed(x):
                return ()
            return x.indices if isinstance(x, Pick) else scalar.always_computed(x)

        for x in scalar.postorder([root], needed):
            if x not in done:
                done[x] = x if self._is_fixed(x) else self._made(x, [done[y] for y in needed(x)])
        return done[root]

    def _made(self, x: Scalar, operands: list[Scalar]) -> Scalar:
        if isinstance(x, Pick):
            return self._gathered(x, operands)
        if not isinstance(x, Apply):
            return self._read(x) if isinstance(x, Load) else self._later(x)
        if not x.op.is_lazy:
            return scalar.with_operands(x, operands)
        if x.op is fn.RESCUE and x.dtype.kind == "i" and self._is_early(operands[0]):  # a check
            self._expect(operands[0], True)
            return operands[1]
        return scalar.with_operands(x, [*operands, self._moved(x.operands[2])])

    def _later(self, x: Scalar) -> Scalar:
        return scalar.substitute(x, {self._loop.time: self._loop.time + self._sweep.step})

    def _read(self, load: Load, chosen: dict[Var, Index] | None = None) -> Scalar:
        later = {self._loop.time: self._loop.time + self._sweep.step}
        indices = [ix.substitute(index, later | (chosen or {})) for index in load.indices]
        for index, extent in zip(indices, load.tensor.shape, strict=True):
            if self._sweep.step in ix.variables(index) and not load.guarded:
                self._require_on_axis(index, extent)
        return scalar.load(load.tensor, indices, load.guarded)

    def _gathered(self, pick: Pick, places: Sequence[Scalar]) -> Scalar:
        chosen, rest = dict[Var, Index](), dict[Var, Scalar]()
        for axis, place in zip(pick.axes, places, strict=True):
            if (index := self._forms.of(place)) is None:
                # Past the loop's end, nothing is known of it.
                rest[axis] = place.operands[0] if applies(place, ON_AXIS) else place
            else:
                chosen[axis] = self._require_on_axis(index, axis.extent)
                self._saves_a_test |= not (is_trusted(place) or self._is_fixed(place))
        load = pick.source
        if not isinstance(load, Load):
            raise _Declined
        # A symbol's sign is not known to the arithmetic of indices.
        if any(atom.operands for index in load.indices for atom in ix.atoms(index)):
            raise _Declined
        read = self._read(load, chosen)
        return Pick((*rest,), (*rest.values(),), read) if rest else read

    def _require_on_axis(self, index: Index, extent: Index) -> Index:
        if not isinstance(ix.stride(index, self._sweep.step), int):
            raise _Declined
        self._forms.conditions += index, extent - 1 - index
        return index

    def _is_early(self, test: Scalar) -> bool:
        """Whether it can be computed before the step has written anything."""
        return self._written.isdisjoint(load.tensor for load in scalar.loads(test))

    def _expect(self, test: Scalar, truth: bool) -> None:
        if not self._is_early(test):
            raise _Declined
        for term in _terms(test, fn.AND if truth else fn.OR):
            if (conditions := self._forms.implying(term, truth)) is None:
                self._sweep.usual.append(term if truth else ~term)
            else:
                self._forms.conditions += conditions
                self._saves_a_test = True

    def _go_on_while(self, test: Scalar) -> None:
        for term in _terms(test, fn.AND):
            conditions = self._forms.implying(term) if applies(term, fn.LT, fn.LE) else None
            if conditions is not None:
                self._sweep.going += conditions
                self._saves_a_test = True
            elif self._in_vectors:
                self._expect(term, True)
            else:
                self._sweep.tests.append(term)

    # Statements

    def _actions(self, statement: Nest | Write) -> Iterator[Scalar | Write]:
        if isinstance(statement, Write):
            yield self._write(statement.tensor, statement.operands, statement.combiner)
            return
        for tensor, indices, value in statement.stores:
            if statement.is_exchange or memory_of(tensor) in self._loop.carries:
                raise _Declined
            if self._loop.time in ix.variables(*indices):
                yield self._write(tensor, [value, EVERYWHERE, *map(Position, indices)])
            elif isinstance(tensor, Local):
                self._done[Load(tensor, indices, False)] = moved = self._moved(value)
                self._unstored.add(memory_of(tensor))
                yield moved
            else:
                raise _Declined

    def _write(
        self, tensor: Node, operands: Sequence[Scalar], combiner: ScalarFunction | None = None
    ) -> Write:
        value, mask, *places = map(self._moved, operands)
        for axis, extent in enumerate(tensor.shape):
            is_settled = isinstance(places[axis], Position) and self._is_fixed(places[axis])
            if not is_settled and (index := self._forms.of(places[axis])) is not None:
                places[axis] = Position(self._require_on_axis(index, extent))
        write = Write((), tensor, [value, mask, *places], combiner)
        if self._in_vectors and not any(self._sweep.step in place.free for place in places):
            raise _Declined
        return self._scattered(write) if self._in_vectors and _is_scatter(write) else write

    def _scattered(self, write: Write) -> Write:
        """Its lanes are stored in order. It reads nothing itself if it only adds to its places."""
        value, mask, *places = write.operands
        combiner = write.combiner
        if not combiner and applies(value, fn.ADD) and _reads_place_of(value.operands[0], write):
            value, combiner = value.operands[1], fn.ADD
        for axis, extent in enumerate(write.tensor.shape):
            if not isinstance(place := places[axis], Position):
                self._expect((place >= 0) & (place < Position(extent)), True)
                places[axis] = ON_AXIS(place)
        return Write((), write.tensor, [value, mask, *places], combiner)

    def _classify_carries(self) -> None:
        sweep, kept = self._sweep, set[Load]()
        for carry, value in self._next.items():
            new = self._moved(value)
            if (
                self._in_vectors
                and applies(new, fn.AND, fn.OR)
                and carry in (terms := [*_terms(new, new.op)])
            ):
                for term in (term for term in terms if term is not carry):
                    self._expect(term, new.op is fn.AND)
                new = carry
            if new is carry:
                kept.add(carry)
            elif total := self._in_vectors and _as_total(carry, new, self._loop.is_unordered):
                sweep.totals.append(total)
            else:
                sweep.latest[carry] = new
        _drop_unused_values(sweep)
        loads = (x for x in sweep.parts if isinstance(x, Load) and x not in kept)
        if any(memory_of(load.tensor) in self._unstored for load in loads):
            raise _Declined

    def _widen(self, lanes: Callable[[DType], int]) -> None:
        sweep = self._sweep
        moving = [x for x in sweep.parts if sweep.step in x.free and not isinstance(x, Position)]
        stored = (write.operands[0] for write in sweep.writes)
        sweep.width = min(
            (lanes(x.dtype) for x in (*moving, *stored) if x.dtype != BOOL), default=1
        )
        if not _pays(sweep, moving):
            raise _Declined
        self._require_independent()

    def _require_independent(self) -> None:
        sweep, writes = self._sweep, self._sweep.writes
        loads = [x for x in sweep.parts if isinstance(x, Load)]
        gathered = {x.source for x in sweep.parts if isinstance(x, Pick)}
        for number, write in enumerate(writes):
            memory, since = memory_of(write.tensor), {later.tensor for later in writes[number:]}
            reads = [x for x in loads if memory_of(x.tensor) is memory]
            earlier = [x for x in writes[:number] if memory_of(x.tensor) is memory]
            is_unknown = any(map(_is_scatter, [write, *earlier]))
            if ((reads or earlier) and is_unknown) or any(
                x.guarded or x in gathered for x in reads
            ):
                raise _Declined
            others = [(x.indices, x.tensor not in since) for x in reads]
            others += [(_places(x), True) for x in earlier]
            sweep.requirements += ([*_apart(sweep, _places(write), *other)] for other in others)


def _terms(x: Scalar, op: ScalarFunction) -> Iterator[Scalar]:
    parts = scalar.postorder([x], lambda part: part.operands if applies(part, op) else ())
    return (part for part in parts if not applies(part, op))


def _places(write: Write) -> Shape:
    return tuple(place.index for place in write.operands[2:] if isinstance(place, Position))


def _drop_unused_values(sweep: StepRange) -> None:
    """Any part of one that is still needed keeps its turn."""
    actions, sweep.actions = sweep.actions, [*sweep.writes]
    needed, sweep.actions = set(sweep.parts), []
    for action in actions:
        if isinstance(action, Write):
            sweep.actions.append(action)
        else:
            parts = scalar.postorder([action], scalar.always_computed)
            sweep.actions += filter(needed.__contains__, parts)


def _is_scatter(write: Write) -> bool:
    return not all(isinstance(place, Position) for place in write.operands[2:])


def _reads_place_of(read: Scalar, write: Write) -> bool:
    if not isinstance(read, Pick) or not isinstance(load := read.source, Load):
        return False
    chosen: dict[Index, Scalar] = dict(zip(read.axes, read.indices, strict=True))
    places = [chosen.get(index) or Position(index) for index in load.indices]
    return memory_of(load.tensor) is memory_of(write.tensor) and all(
        given in (place, as_data(place), ON_AXIS(place))
        for place, given in zip(places, write.operands[2:], strict=True)
    )


def _as_total(carry: Load, new: Scalar, is_unordered: bool) -> Total | None:
    """Floats are added in another order only where the program has not given one."""
    test = None
    if applies(new, fn.WHERE) and new.operands[2] is carry:
        test, new, _ = new.operands
    if not applies(new, *_REDUCERS) or (carry.dtype.kind not in "iu" and not is_unordered):
        return None
    old, term = new.operands[:: 1 if new.op is fn.SUB or new.operands[0] is carry else -1]
    reducer, term = _REDUCERS[new.op], -term if new.op is fn.SUB else term
    if test is not None:
        neutral = scalar.const(scalar.identity(reducer, term.dtype), term.dtype)
        term = scalar.where(test, term, neutral)
    return Total(carry, reducer, term) if old is carry else None


def _apart(sweep: StepRange, write: Shape, other: Shape, goes_first: bool) -> Iterator[list[Index]]:
    """The ways in which a write and another access keep their order, wherever they meet."""
    for here, there in zip(write, other, strict=True):
        pace, other_pace = ix.stride(here, sweep.step), ix.stride(there, sweep.step)
        if not pace or not other_pace:
            yield from [[here - there - 1], [there - here - 1]] if other_pace is not None else []
        elif pace == other_pace and isinstance(pace, int):
            ahead, reach = (there - here) * (1 if pace > 0 else -1), abs(pace) * sweep.width
            yield [-ahead - reach]
            yield from [[ahead]] if goes_first else [[ahead, -ahead], [ahead - reach]]


def _tightest(conditions: Sequence[Index]) -> list[Index]:
    """Of those that differ only by a constant, the least."""
    least: dict[Index, int] = {}
    for condition in conditions:
        constant = ix.terms(condition).get((), 0)
        least[condition - constant] = min(constant, least.get(condition - constant, constant))
    return [rest + constant for rest, constant in least.items()]


def _undecided(requirement: Requirement) -> Requirement:
    """The ways that only the run can tell, or none if it surely holds."""
    possible = (way for way in requirement if all(x >= 0 for x in way if isinstance(x, int)))
    ways = [[x for x in way if not isinstance(x, int)] for way in possible]
    if not ways:
        raise _Declined
    return ways if all(ways) else []


def _pays(sweep: StepRange, moving: Sequence[Scalar]) -> bool:
    def is_scattered(indices: Shape) -> bool:
        *outer, last = (ix.stride(index, sweep.step) for index in indices)
        return any(outer) or last not in (0, 1, -1, 2)

    operations = len(sweep.writes) + len(sweep.totals)
    operations += sum(x.op.cost if isinstance(x, Apply) else 1 for x in moving)
    gathers = sum(
        isinstance(x, Pick) or (isinstance(x, Load) and is_scattered(x.indices)) for x in moving
    )
    scatters = sum(_is_scatter(write) or is_scattered(_places(write)) for write in sweep.writes)
    in_vectors = operations + (gathers + scatters) * _COST_OF_A_LANE * sweep.width
    return in_vectors < 0.6 * operations * sweep.width
