"""The reverse walk over the stages of a program."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeGuard

from tecgen.ir import functions as fn, graph, index as ix, loops, origins, scalar, versions
from tecgen.ir.dtypes import FLOAT32
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Region, Step, reads, writes
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Apply, Const, Load, Pick, Reduce, Reducer, Scalar, applies
from tecgen.ir.tables import CellKey, Table, table_of
from tecgen.ir.updates import Update
from tecgen.transforms.autodiff import reducers, scalars
from tecgen.transforms.autodiff.backwards import Around, through_loop, without_plain_loops
from tecgen.transforms.autodiff.picks import through_pick, through_update
from tecgen.transforms.autodiff.scalars import Cotangent
from tecgen.transforms.autodiff.scatter import Share, scatter, simplified
from tecgen.transforms.autodiff.squares import Squares
from tecgen.transforms.lowering.stages import hoisted

_MAX_LOOSE_CELLS = 4


class Tape:
    """``outputs`` as functions of ``inputs``, with each stage a map or one reduction of a map.

    Use its ``outputs`` in place of the originals, so that they share work with the gradients.

    One that ``counts`` takes every slope for 1. Its cotangents are then 0 for just the elements
    that are not used, where a true cotangent may also be 0 by chance.

    In a loop's body, ``tables`` are the inputs that this loop or one around it updates in place.
    """

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        counts: bool = False,
        tables: Sequence[Node] = (),
    ) -> None:
        self._inputs, self._counts = inputs, counts
        own, squares = loops.steps_from(inputs, outputs), Squares()
        stages = {step for step in own if isinstance(step, Compute)}
        program = Program((), tuple(outputs)).rebuilt(
            own, {}, lambda old, new: _canonical(new, squares) if old in stages else new
        )
        self.outputs, steps = program.outputs, loops.steps_from(inputs, program.outputs)
        self.varying = loops.dependents(steps, inputs, scalars.varies)
        own = [step for step in steps if not self.varying.isdisjoint(writes(step))]
        self.steps = versions.readers_first(own)
        every = Program((), self.outputs).steps if tables else ()
        self.tables = versions.later(every, tables)
        # The results of inner loops, each with the same from the loop that records its steps
        self.recorded: dict[Node, Node] = {}

    @classmethod
    def of_step(cls, step: Step, operands: Sequence[Node]) -> Tape:
        """For one step of another tape, whatever its operands have to do with each other."""
        tape = cls(operands, ())
        tape.outputs, tape.steps = writes(step), [step]
        tape.varying.update(tape.outputs)
        return tape

    def pull_back(self, cotangents: Sequence[Share | None]) -> list[Node]:
        """The cotangent of each input, given those of the outputs."""
        pairs = zip(self.shares(cotangents), self._inputs, strict=True)
        return [share.tensor if share else graph.zeros_like(x) for share, x in pairs]

    def shares(
        self, cotangents: Sequence[Share | None], earlier: Mapping[Node, Node] | None = None
    ) -> list[Share | None]:
        """Like ``pull_back``, with ``None`` for an input that has no effect. The cotangents of
        some inputs are added to ``earlier`` ones."""
        since, totals = origins.next_serial(), self._totals(cotangents, earlier or {})
        found = {x: totals[x] for x in self._inputs if x in totals}
        if self.recorded and not self.tables:
            own, tensors = {*self.steps}, [share.tensor for share in found.values()]
            new = without_plain_loops(
                tensors, self.recorded, lambda x: x.serial > since or x in own
            )
            found = {x: Share(g, found[x].has_holes) for x, g in zip(found, new, strict=True)}
        return [*map(found.get, self._inputs)]

    def _totals(
        self, cotangents: Sequence[Share | None], earlier: Mapping[Node, Node]
    ) -> dict[Node, Share]:
        shares: dict[Node, list[Share]] = defaultdict(list)
        shares.update((node, [Share(total, True)]) for node, total in earlier.items())
        totals: dict[Node, Share] = {}

        def so_far(node: Node) -> Share | None:
            return _total(own) if (own := shares.pop(node, None)) else None

        @functools.cache
        def counted() -> dict[Node, Share]:
            (tape := copy.copy(self))._counts = True
            tape.recorded = {}
            return tape._totals([x and Share(_ones_where_used(x)) for x in cotangents], {})

        def use(node: Node) -> Node:
            """To count the uses of a table's elements would take a pass over it in each step."""
            is_counted = (share := totals[node]).has_holes and not self.tables
            return counted()[node].tensor if is_counted else _ones_where_used(share)

        for output, share in zip(self.outputs, cotangents, strict=True):
            if share is not None and output in self.varying:
                shares[output].append(share)
        for step in reversed(self.steps):
            with origins.deriving(step.origin):
                totals.update((node, _total(shares[node])) for node in writes(step) if shares[node])
                given = [*map(totals.get, writes(step))]
                for node, share in (
                    self._through_step(step, given, use, so_far) if any(given) else ()
                ):
                    if share.added_to and (others := so_far(node)):
                        share = Share(share.added_to(others.tensor), others.has_holes)
                    shares[node].append(share)
        return totals | {x: _total(shares[x]) for x in self._inputs if shares[x]}

    def _through_step(
        self,
        step: Step,
        given: Sequence[Share | None],
        use: Callable[[Node], Node],
        so_far: Callable[[Node], Share | None],
    ) -> list[tuple[Node, Share]]:
        """``use`` gives for a result a tensor that is 0 where it is not used. Only a stage with
        a kink or an infinite slope asks for it. ``so_far`` takes out the shares that a tensor has.
        """
        if isinstance(step, Compute):
            assert given[0]
            is_smooth = self._counts or not _is_rough(step)
            return self._through_stage(step, given[0], given[0].tensor if is_smooth else use(step))
        varies = [node in self.varying for node in reads(step)]
        tape_of = functools.partial(Tape, counts=self._counts)
        if isinstance(step, Loop):
            return through_loop(step, given, varies, Around(self, tape_of, so_far))
        if isinstance(step, Update):
            assert given[0]
            found = zip(reads(step), through_update(step, given[0]), varies, strict=False)
            return [(node, share) for node, share, flag in found if flag]
        if isinstance(step, Region):
            return _through_region(step, given, varies, tape_of)
        step.definition.check_derivative(step, varies)
        if self._counts and not step.definition.only_adds:
            return _counted_by_problem(step, _with_cores(step, given), varies)
        kinks = step.definition.kinks_of(step)
        given = [
            g._replace(tensor=kinked(g.tensor, x, kinks[x], use(x))) if g and x in kinks else g
            for g, x in zip(given, step.results, strict=True)
        ]
        return self._through_primitive(step, given, varies)

    def _through_stage(self, stage: Compute, share: Share, use: Node) -> list[tuple[Node, Share]]:
        if table := table_of(stage):
            return self._through_table(stage, table, share, use)
        g, used = (_read(x, [*map(graph.position, stage.axes)]) for x in (share.tensor, use))
        root, variables, seed = stage.body, stage.axes, Cotangent(g)
        if isinstance(root, Reduce):
            if root.length == 0 or not (own := reducers.term_cotangent(stage, g)):
                return []
            variables, root, value = (*variables, *root.axes), root.source, own.value
            if self._counts:
                value = scalar.cast(g, root.dtype)
            elif is_kink := reducers.kink(stage):
                value = fn.kinked(value, root, is_kink & ~scalar.equal(used, 0))
            seed = own._replace(value=value)
        return self._through(root, variables, seed, (g, used), share.has_holes)

    def _through(
        self,
        root: Scalar,
        variables: Sequence[Var],
        seed: Cotangent,
        given: Sequence[Scalar],
        has_holes: bool,
    ) -> list[tuple[Node, Share]]:
        """``given`` has the cotangent and the use of the stage's element."""
        (g, used), found = given, []
        is_kinked = any(applies(part, fn.KINKED) for part in scalar.walk(root))
        is_steep = used is not g and any(map(_is_steep, scalar.walk(root)))
        shares = scalars.pull_back(root, seed, self.varying, ~scalar.equal(used, 0), self._counts)
        for read, (value, taken) in shares.items():
            if has_holes and is_kinked:
                value = fn.MASKED(used, value)
            elif has_holes and scalar.loads(value) != scalar.loads(g):
                value, plain = fn.MASKED(g, value), value
                if is_steep:  # a cotangent that is 0 by chance must not hide an infinite slope
                    value = fn.CORRECTED(scalar.equal(plain, plain), value, fn.MASKED(used, plain))
            if isinstance(read, Pick):
                found.append(through_pick(read, Cotangent(value, taken), variables))
                continue
            for part in scatter(read, Cotangent(value, taken), variables):
                holes = part.has_holes or has_holes
                found.append(
                    (read.tensor, Share(graph.original(part.tensor), holes, _cell_of(read)))
                )
        return found

    def _through_table(
        self, stage: Compute, table: Table, share: Share, use: Node
    ) -> list[tuple[Node, Share]]:
        others, found = [axis for axis in stage.axes if axis not in table.axes], []
        for key, element in table.cells.items():
            fixed = dict(zip(table.axes, key, strict=True))
            at = [fixed.get(axis, graph.position(axis)) for axis in stage.axes]
            given = [_read(x, at) for x in (share.tensor, use)]
            found += self._through(element, others, Cotangent(given[0]), given, share.has_holes)
        if table.default in scalars.varying(table.default, self.varying):
            at = [graph.position(axis) for axis in stage.axes]
            zeros = dict.fromkeys(table.cells, scalar.zero(stage.dtype))
            rests = (Table(table.axes, zeros, _read(x, at)) for x in (share.tensor, use))
            given = [scalar.load(rest.over(stage.axes), at) for rest in rests]
            found += self._through(table.default, stage.axes, Cotangent(given[0]), given, True)
        return found

    def _through_primitive(
        self, step: Primitive, given: Sequence[Share | None], varies: Sequence[bool]
    ) -> list[tuple[Node, Share]]:
        results = step.definition.pulled_back(step, [x and x.tensor for x in given], varies)
        present = _with_cores(step, given)
        has_holes = all(share.has_holes for share in given if share)
        found = []
        for number, (operand, result) in enumerate(zip(reads(step), results, strict=True)):
            if result is not None and operand in self.varying:
                if has_holes:
                    result = masked(nonzeros(present, step.batch_shape(number)), result)
                found.append((operand, Share(result, has_holes)))
        return found


def _is_steep(part: Scalar) -> bool:
    if not isinstance(part, Apply) or not part.op.is_steep:
        return False
    return not isinstance(power := part.operands[-1], Const) or 0 < power.value.real < 1


def _is_rough(stage: Compute) -> bool:
    parts = (part for part in stage.parts if isinstance(part, Apply))
    return any(x.op.kink or x.op is fn.KINKED or _is_steep(x) for x in parts) or bool(
        reducers.kink(stage)
    )


def _ones_where_used(share: Share) -> Node:
    g, dtype = share.tensor, share.tensor.dtype
    if not share.has_holes:
        return graph.filled(g.shape, scalar.const(1, dtype))
    return graph.compute(g.shape, lambda *at: scalar.cast(~scalar.equal(_read(g, at), 0), dtype))


def _with_cores(step: Primitive, given: Sequence[Share | None]) -> list[tuple[Node, int]]:
    return [(x.tensor, form.core) for x, form in zip(given, step.forms, strict=True) if x]


def _counted_by_problem(
    step: Primitive, counts: Sequence[tuple[Node, int]], varies: Sequence[bool]
) -> list[tuple[Node, Share]]:
    def spread(used: Node, x: Node) -> Node:
        return graph.compute(
            x.shape, lambda *at: scalar.cast(scalar.load(used, at[: len(used.shape)]), x.dtype)
        )

    operands = itertools.compress(enumerate(reads(step)), varies)
    return [(x, Share(spread(nonzeros(counts, step.batch_shape(n)), x))) for n, x in operands]


def kinked(derivative: Node, x: Node, kinks: Node, use: Node) -> Node:
    """``fn.kinked`` for each element that has a ``use``."""

    def element(*at: Index) -> Scalar:
        is_kink = scalar.load(kinks, at) & ~scalar.equal(scalar.load(use, at), 0)
        return fn.kinked(scalar.load(derivative, at), scalar.load(x, at), is_kink)

    return graph.compute(x.shape, element)


def _through_region(
    region: Region,
    given: Sequence[Share | None],
    varies: Sequence[bool],
    tape_of: Callable[..., Tape],
) -> list[tuple[Node, Share]]:
    """What it needs of the body is computed again, because a schedule may never store that."""
    body, cotangents = region.body, [share.tensor for share in given if share]
    probes = {g: loops.placeholder(g, "cotangent") for g in cotangents}
    own = [share and Share(probes[share.tensor], share.has_holes) for share in given]
    shares = tape_of([*itertools.compress(body.inputs, varies)], body.outputs).shares(own)
    pairs = zip(itertools.compress(reads(region), varies), shares, strict=True)
    found = [(operand, share) for operand, share in pairs if share]
    pullback = Program((*body.inputs, *probes.values()), tuple(x.tensor for _, x in found))
    tensors = pullback.applied([*reads(region), *probes])
    return [(x, Share(g, share.has_holes)) for (x, share), g in zip(found, tensors, strict=True)]


def _canonical(node: Compute, squares: Squares) -> Compute:
    def rule(part: Scalar) -> Scalar:
        # The gradient of a broadcast operand is then summed without ever being stored.
        while isinstance(part, Load) and _only_rearranges(part.tensor):
            inner = graph.element(part.tensor, part.indices)
            assert isinstance(inner, Load)
            part = scalar.load(inner.tensor, inner.indices, part.guarded)
        # That of a gather from a view then goes straight to the elements that were read.
        while isinstance(part, Pick) and _is_of_a_view(source := part.source):
            inner = graph.element(source.tensor, source.indices)
            inner = scalar.with_guarded_loads(inner) if source.guarded else inner
            part = Pick(part.axes, part.indices, inner)
        return reducers.widened(part)

    body = scalar.rewrite(node.body, squares.smoothed)
    made = hoisted(Compute(node.axes, scalar.rewrite(body, rule)), every=True)
    squares.remember(made, body)
    return made


def _is_of_a_view(part: Scalar) -> TypeGuard[Load]:
    return isinstance(part, Load) and graph.viewed(part.tensor) is not None


def _only_rearranges(node: Node) -> bool:
    """Whether ``node`` is a transpose or a broadcast."""
    if (source := graph.viewed(node)) is None:
        return False
    pairs = zip(source.indices, source.tensor.shape, strict=True)
    moving = [(i, extent) for i, extent in pairs if (i, extent) != (0, 1)]
    is_plain = all(isinstance(i, Var) and i.extent == extent for i, extent in moving)
    return is_plain and len(set(moving)) == len(moving)


def _read(node: Node, at: Sequence[Index]) -> Scalar:
    """An element, seen through constants and views so that the gradient reads well."""
    source = graph.viewed(node)
    is_constant = isinstance(node, Compute) and isinstance(node.body, Const)
    if is_constant or (source and all(map(ix.is_affine, source.indices))):
        return graph.element(node, at)
    return scalar.load(node, at)


def _cell_of(load: Load) -> tuple[int | None, ...]:
    pairs = zip(load.indices, load.tensor.shape, strict=True)
    return tuple(
        i if type(i) is type(n) is int and n != 1 and i in range(ix.estimate(n)) else None
        for i, n in pairs
    )


def _total(shares: Sequence[Share]) -> Share:
    """Many terms that each fill one cell become a table, or their sum would take quadratic time."""
    kinds: dict[tuple[bool, ...], list[Share]] = defaultdict(list)
    for share in shares:
        kinds[tuple(index is not None for index in share.cell)].append(share)
    tabled = {kind for kind, group in kinds.items() if any(kind) and len(group) > _MAX_LOOSE_CELLS}
    loose = [s for s in shares if tuple(index is not None for index in s.cell) not in tabled]
    return _sum([*loose, *(_tabled(kind, kinds[kind]) for kind in sorted(tabled))])


def _tabled(is_fixed: Sequence[bool], shares: Sequence[Share]) -> Share:
    axes, dtype = [Var(extent) for extent in shares[0].tensor.shape], shares[0].tensor.dtype
    cells: dict[CellKey, Scalar] = {}
    for share in shares:
        at = [graph.position(a) if i is None else i for a, i in zip(axes, share.cell, strict=True)]
        key, term = tuple(i for i in share.cell if i is not None), graph.element(share.tensor, at)
        cells[key] = cells[key] + simplified(term) if key in cells else simplified(term)
    fixed = tuple(itertools.compress(axes, is_fixed))
    return Share(Table(fixed, cells, scalar.zero(dtype)).over(axes), True)


def _sum(shares: Sequence[Share]) -> Share:
    if len(shares) == 1:
        return shares[0]
    a, b = _sum(shares[: len(shares) // 2]), _sum(shares[len(shares) // 2 :])
    total = graph.compute(a.tensor.shape, lambda *at: _read(a.tensor, at) + _read(b.tensor, at))
    return Share(total, a.has_holes and b.has_holes)


def nonzeros(tensors: Sequence[tuple[Node, int]], batch: Shape) -> Node:
    """For each problem of a batch, the number of their elements that are not zero. Each comes with
    the number of its last axes that belong to one problem, since several may share it."""

    def is_used(g: Node, core: int, at: Sequence[Index]) -> Scalar:
        own = at[: len(g.shape) - core]
        rest = [Var(extent, "k") for extent in g.shape[len(own) :]]
        nonzero = ~scalar.equal(scalar.load(g, (*own, *rest)), 0)
        return scalar.reduce(Reducer.SUM, rest, scalar.cast(nonzero, FLOAT32))

    def count(*at: Index) -> Scalar:
        first, *others = (is_used(g, core, at) for g, core in tensors)
        return sum(others, first)

    return graph.compute(batch, count)


def masked(used: Node, result: Node) -> Node:
    """``result`` without the NaN of any problem that is not ``used``."""
    batch = len(used.shape)
    return graph.compute(
        result.shape, lambda *at: fn.MASKED(scalar.load(used, at[:batch]), _read(result, at))
    )
