"""Decides which tensors are stored, and inlines the rest into their consumers.

Only views, single-use stages and maps that are cheaper than their storage are inlined. Inlining
other shared arithmetic repeats work, and makes a program grow exponentially with its depth.
"""

from collections import Counter

from tecgen.errors import SourceLine
from tecgen.ir import functions as fn, index as ix, origins, scalar
from tecgen.ir.graph import Compute, Node, Program, Region, element, expressions, origin_of
from tecgen.ir.index import Var
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Apply, Load, Pick, Scalar
from tecgen.ir.tables import table_of
from tecgen.ir.updates import ON_AXIS

# Beyond this many operations a stage runs out of registers, and compiles slowly once unrolled.
_MAX_NODES = 160
# A shared map that is large, and many times larger than what it reads, is never stored.
_MAX_REPEATED_NODES, _MIN_EXPANSION, _MIN_UNSTORED = 40, 8, 1 << 22
_FREE_OPS = (fn.CAST, fn.CONJ, fn.REAL, fn.IMAG, ON_AXIS)
_CHEAP_OPS = (*_FREE_OPS, fn.ADD, fn.SUB, fn.GAP, fn.MUL, fn.NEG)


def fuse(program: Program) -> Program:
    # Views go first: a stage that is read once through a shared view is not single-use.
    program = program.rewritten(lambda _, node: inlined(node, views_in(node)))
    uses: Counter[Node] = Counter(program.outputs)
    for step in program.steps:
        uses.update(load.tensor for node in expressions(step) for load in node.loads)
    stages = set(program.steps)
    # Nothing is known of how often a region reads each element.
    stored = {x for step in program.steps if isinstance(step, Region) for x in step.operands}

    def absorb(old: Compute, node: Compute) -> Compute:
        pairs = zip(old.loads, node.loads, strict=True)
        private = [
            load for before, load in pairs if uses[before.tensor] == 1 or _is_cheap(load.tensor)
        ]
        chosen = [] if old in stored else _absorbable(node, private, may_reduce=old in stages)
        with origins.at(_origin(old, chosen)._replace(fused=_lines(old, chosen))):
            return inlined(node, chosen)

    return program.rewritten(absorb)


def _origin(stage: Compute, absorbed: list[Load]) -> Origin:
    """Without a name of its own, a stage is known by the costliest of those that it takes in."""
    producers = (load.tensor for load in absorbed if isinstance(load.tensor, Compute))
    known = [x for x in producers if x.origin.label or x.reductions]
    if stage.origin.label or not known:
        return stage.origin
    main = max(known, key=lambda x: (bool(x.reductions), bool(x.origin.label)))
    return main.origin if main.origin.label or not stage.reductions else stage.origin


def _lines(stage: Compute, absorbed: list[Load]) -> tuple[SourceLine, ...]:
    stages = [*(load.tensor for load in absorbed), stage]
    return tuple(dict.fromkeys(line for x in stages for line in origin_of(x).lines))


def _is_cheap(node: Node) -> bool:
    """Whether it is better computed again than stored: as ``x - y`` is, or an outer product."""
    if not isinstance(node, Compute) or node.reductions or len(node.parts) > _MAX_REPEATED_NODES:
        return False
    read = sum(ix.estimate(ix.product(load.tensor.shape)) for load in node.loads)
    if ix.estimate(ix.product(node.shape)) > max(_MIN_EXPANSION * read, _MIN_UNSTORED):
        return True
    parts = (part for part in node.parts if isinstance(part, Apply))
    return len(node.loads) <= 2 and len(node.parts) <= 4 and all(p.op in _CHEAP_OPS for p in parts)


def views_in(node: Compute) -> list[Load]:
    """The loads whose producers only move data."""

    def is_view(load: Load) -> bool:
        if not isinstance(load.tensor, Compute):
            return False
        part = load.tensor.body
        for _ in range(3):
            if isinstance(part, Apply) and part.op in _FREE_OPS:
                part = part.operands[0]
        return not part.operands and _indices_stay_small(load, load.tensor)

    return [load for load in node.loads if is_view(load)]


def _indices_stay_small(load: Load, producer: Compute) -> bool:
    """Each reshape of a reshape multiplies the number of ``//`` and ``%``."""
    inner = (index for part in producer.loads for index in part.indices)
    return all(map(ix.is_affine, load.indices)) or all(map(ix.is_affine, inner))


def _absorbable(node: Compute, private: list[Load], may_reduce: bool) -> list[Load]:
    """The loads, among those that are a producer's only use, that can be computed in place."""
    table = table_of(node)
    spatial = [a for a in node.axes if a.extent != 1 and not (table and a in table.axes)]
    summed = [axis for part in node.reductions for axis in part.axes if axis.extent != 1]
    loops: set[Var] = {*spatial, *summed}
    may_gather, may_reduce = may_reduce, may_reduce and not node.reductions and not table
    room = _MAX_NODES * (len(table.cells) if table else 1) - len(node.parts)
    chosen = []
    for load in private:
        producer = load.tensor
        if not isinstance(producer, Compute) or not _indices_stay_small(load, producer):
            continue
        if table_of(producer) or (not may_gather and Pick in map(type, producer.parts)):
            continue
        if producer.reductions:
            # The consumer becomes the reduction's epilogue, if they share their loops.
            fits = may_reduce and [index for index in load.indices if index != 0] == spatial
        else:
            inside = any(load in scalar.loads(part) for part in node.reductions)
            fits = load.free >= (loops if inside else set(spatial))
            fits = fits and not (inside and _is_reread(load)) and not _is_a_table(load, producer)
        if fits and len(producer.parts) <= room:
            chosen.append(load)
            room -= len(producer.parts)
            may_reduce = may_reduce and not producer.reductions
    return chosen


def _is_reread(load: Load) -> bool:
    """Whether it reads the same elements over and over, as ``x[i + k]`` does."""
    return any(len(ix.variables(index)) > 1 for index in load.indices) and _is_often(load)


def _is_a_table(load: Load, producer: Compute) -> bool:
    """Whether a dear formula is looked up again and again, as by ``x[i % 8]``."""
    is_dear = sum(x.op.cost for x in producer.parts if isinstance(x, Apply)) > _MAX_REPEATED_NODES
    return is_dear and not all(map(ix.is_affine, load.indices)) and _is_often(load)


def _is_often(load: Load) -> bool:
    points = ix.product([axis.extent for axis in load.free])
    return ix.estimate(points) > 2 * ix.estimate(ix.product(load.tensor.shape))


def inlined(node: Compute, chosen: list[Load]) -> Compute:
    wanted: set[Scalar] = set(chosen)

    def inline(part: Scalar) -> Scalar:
        if part not in wanted:
            return part
        assert isinstance(part, Load) and isinstance(part.tensor, Compute)
        body = element(part.tensor, part.indices)
        return scalar.with_guarded_loads(body) if part.guarded else body

    return Compute(node.axes, scalar.rewrite(node.body, inline)) if chosen else node
