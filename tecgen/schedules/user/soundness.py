"""Schedules that TVM 0.27 accepts, and then gets wrong."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from tecgen.codegen.tir import tirx
from tecgen.errors import OptionError
from tecgen.ir import bounds, index as ix, scalar
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Guard, Load, Scalar
from tecgen.schedules.user.indices import TirIndices
from tecgen.schedules.user.nests import Assignment


def illegal(primitive: str, reason: str) -> OptionError:
    return OptionError(f"the schedule's {primitive} is illegal: {reason.rstrip('. ')}")


def require_related(sch: Any, loop: Any, blocks: Sequence[Any], primitive: str) -> None:
    """TVM would move a stage into a loop that has nothing to do with it, out of its order."""
    try:
        own = sch.get(loop)
    except TypeError:  # sample_compute_location gave no loop
        return
    if not any(own.same_as(sch.get(x)) for block in blocks for x in sch.get_loops(block)):
        which = "reads it" if primitive == "compute_at" else "it reads"
        raise illegal(primitive, f"the loop holds no stage that {which}")


class _Bindings(TirIndices):
    """How a block's indices follow from the loops around it."""

    def __init__(self, sch: Any, block: Any) -> None:
        super().__init__()
        self.loops, own = [*map(sch.get, sch.get_loops(block))], sch.get(block)
        for loop in self.loops:
            self.known[loop.loop_var] = Var(self.index(loop.extent))
        inner = self.loops[-1].body if self.loops else sch.mod["main"].body.block.body
        statements = inner.seq if isinstance(inner, tirx.SeqStmt) else [inner]
        realize = next(x for x in statements if own.same_as(getattr(x, "block", None)))
        self.predicate = self.condition(realize.predicate)
        self.summed, self.spatial = set[Var](), set[Var]()
        self._values = [*map(self.index, realize.iter_values)]
        for axis, value in zip(own.iter_vars, self._values, strict=True):
            kind = self.summed if axis.iter_type == tirx.IterVar.CommReduce else self.spatial
            kind.update(ix.variables(value))

    def repeats_in(self, loop: Any) -> bool:
        """Unless its counter is a digit of some index, two turns may visit one point."""
        var = self.known[loop.loop_var]
        facts = _facts(self.predicate)
        return var.extent != 1 and not any(var in _digits(x, facts) for x in self._values)

    @property
    def is_affine(self) -> bool:
        return all(map(ix.is_affine, self._values))


def _digits(index: Index, facts: Sequence[Index]) -> frozenset[Var]:
    """The variables that can be told from its value."""
    steps = {var: ix.stride(index, var) or 0 for var in ix.variables(index)}
    if not all(isinstance(step, int) and step for step in steps.values()):
        return frozenset()
    rest: Index = 0
    for var in sorted(steps, key=lambda var: ix.estimate(ix.absolute(steps[var]))):
        step = ix.absolute(steps[var])
        if var.extent != 1 and not bounds.proves(step - rest - 1, facts):
            return frozenset()
        rest += step * (var if step == steps[var] else var.extent - 1 - var)
    return frozenset(steps)


def _facts(condition: Scalar | None) -> list[Index]:
    conjuncts = bounds.conjuncts(condition) if condition else []
    return [x.index for x in conjuncts if isinstance(x, Guard)]


def is_ragged(sch: Any, block: Any) -> bool:
    return bool(_Bindings(sch, block).predicate.free)


def require_one_kind(sch: Any, loops: Sequence[Any]) -> None:
    """Once such a loop is split and reordered, a sum could start after its first term."""
    for block in sch.get_child_blocks(loops[0]) if loops else ():
        bindings = _Bindings(sch, block)
        fused = {bindings.known.get(sch.get(loop).loop_var) for loop in loops}
        if fused & bindings.summed and fused & bindings.spatial:
            raise illegal("fuse", "the loops of a reduction fuse only with each other")


def require_factorable(sch: Any, loop: Any) -> None:
    """The block that adds up the parts loses the test for the end of a ragged loop."""
    for block in sch.get_child_blocks(loop):
        bindings = _Bindings(sch, block)
        test, own = bindings.predicate, bindings.known[sch.get(loop).loop_var]
        if test.free & bindings.spatial:
            raise illegal("rfactor", "a ragged split of the result's loops must come after it")
        last = {**dict.fromkeys(test.free, 0), own: own.extent - 1}
        if own in bindings.summed and not bounds.implies([], scalar.substitute(test, last)):
            raise illegal("rfactor", "each turn of the loop must be sure to have a term")


def require_no_repeats(sch: Any, block: Any, loop: Any) -> None:
    """A sum that starts once, before a loop that computes it again in some turns, would grow."""
    bindings = _Bindings(sch, block)
    inner = itertools.dropwhile(lambda x: not x.same_as(sch.get(loop)), bindings.loops)
    if sch.was_moved(block) and any(map(bindings.repeats_in, inner)):
        raise illegal("decompose_reduction", "the stage is computed anew within that loop")


def races_in(sch: Any, block: Any, loop: Any, or_stores: bool = False) -> bool:
    """Whether two turns of ``loop`` could add to one element, if they ran at once. ``or_stores``
    also counts those that may store the same value in it."""
    own, turning = sch.get(block), sch.get(loop)
    if not sch.was_moved(block):
        return False
    bindings = _Bindings(sch, block)
    if not bindings.summed and not (or_stores and bindings.is_affine):
        return False
    inside = [sch.get(x) for x in sch.get_child_blocks(loop)]
    readers = [sch.get(x) for x in sch.get_consumers(block)]
    is_result = any(own.writes[0].source.same_as(x) for x in sch.mod["main"].params)
    outlives = is_result or not all(any(x.same_as(y) for y in inside) for x in readers)
    return outlives and bindings.repeats_in(turning)


def require_sound_threads(sch: Any, block: Any) -> None:
    bindings, tags = _Bindings(sch, block), set[str]()
    for handle, loop in zip(sch.get_loops(block), bindings.loops, strict=True):
        tag, var = thread_tag(loop), bindings.known[loop.loop_var]
        if (tag or loop.kind == tirx.ForKind.PARALLEL) and races_in(sch, block, handle):
            reason = f"several of its turns compute the same part of {sch.get(block).name_hint}"
            raise illegal("bind" if tag else "parallel", reason)
        # They combine their sums only if the block also starts them.
        if tag and var in bindings.summed and sch.get(block).init is None:
            raise illegal("bind", "threads cannot share a reduction after decompose_reduction")
        if tag and not tag.startswith("vthread") and var in bindings.summed | bindings.spatial:
            if tag in tags:
                raise illegal("bind", f"two loops of {sch.get(block).name_hint} have {tag}")
            tags.add(tag)


def thread_tag(loop: Any) -> str:
    return "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)


def within_bounds(part: Assignment) -> Assignment:
    """With a test for each index that cannot be shown to stay on its axis."""
    facts = _facts(part.condition)

    def doubtful(load: Load) -> list[Index]:
        return [margin for margin in bounds.margins(load) if not bounds.proves(margin, facts)]

    def checked(x: Scalar) -> Scalar:
        is_doubtful = isinstance(x, Load) and not x.guarded and doubtful(x)
        return scalar.with_guarded_loads(x) if is_doubtful else x

    tests = [*filter(None, [part.condition]), *map(scalar.guard, doubtful(part.target))]
    condition = functools.reduce(operator.and_, tests) if tests else None
    return part._replace(value=scalar.rewrite(part.value, checked), condition=condition)
