"""What a schedule's ``bind`` implies: where buffers lie, and what a GPU can launch."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence

from tecgen.codegen.tir import tirx, tvm
from tecgen.ir import index as ix
from tecgen.ir.index import Index
from tecgen.schedules.user import nests
from tecgen.schedules.user.guide import Guide
from tecgen.schedules.user.nests import Sweep
from tecgen.schedules.user.soundness import illegal, races_in, require_sound_threads, thread_tag

BLOCKS, THREADS = "blockIdx", "threadIdx"
_MAX_THREADS, _MAX_SHARED_BYTES = 1024, 48 << 10


def settle(guide: Guide, kind: str) -> None:
    """Complete a schedule, so that TVM's passes lower it to something right."""
    for block in guide.blocks():
        require_sound_threads(guide, block)
        for loop in guide.get_loops(block):
            if not (tag := thread_tag(guide.get(loop))):
                continue
            if kind != "cuda":
                raise illegal("bind", f"a CPU has no {tag}, so give each target its own schedule")
            if tag.startswith("vthread"):
                guide.unroll(loop)
            elif tag not in [f"{level}.{axis}" for level in (BLOCKS, THREADS) for axis in "xyz"]:
                raise illegal("bind", f"a GPU has no {tag}")
    if kind == "cuda":
        _spread_unbound(guide)
        _place_buffers(guide)


def _place_buffers(guide: Guide) -> None:
    """The threads that touch a buffer decide its scope. TVM would take the user's word for it."""
    writers, users = {}, defaultdict(list)
    for block in guide.blocks():
        own, loops = guide.get(block), [*map(guide.get, guide.get_loops(block))]
        writers[own.writes[0].source] = block
        for access in (*own.reads, *own.writes):
            users[access.source].append(loops)
    scopes = []
    for buffer, block in writers.items():
        if any(buffer.same_as(x) for x in guide.mod["main"].params):
            continue
        levels = zip(*users[buffer], strict=False)
        depth = sum(all(x.same_as(level[0]) for x in level) for level in levels)
        around = {thread_tag(loop) for loop in users[buffer][0][:depth]} - {""}
        below = {thread_tag(loop) for loops in users[buffer] for loop in loops[depth:]} - {""}
        is_sum = any(x.iter_type == tirx.IterVar.CommReduce for x in guide.get(block).iter_vars)
        if below and is_sum and any(tag.startswith(THREADS) for tag in around):
            name = guide.get(block).name_hint
            raise illegal("bind", f"the reduction {name} has threads both around it and within")
        is_own = around or any(x.kind == tirx.ForKind.PARALLEL for x in users[buffer][0][:depth])
        scope = "shared" if around and below else "local" if is_own and not below else "global"
        scopes.append((block, scope))
    for block, scope in scopes:
        guide.set_scope(block, 0, scope)


def _spread_unbound(guide: Guide) -> None:
    """A nest with no threads of its own gets one for each point of its outer loops."""
    each = [loops for loops in map(guide.get_loops, guide.blocks()) if loops]
    bound = [
        guide.get(x[0]).loop_var for x in each if any(thread_tag(guide.get(loop)) for loop in x)
    ]
    for loops in each:
        if not any(guide.get(loops[0]).loop_var.same_as(other) for other in bound):
            with contextlib.suppress(tvm.s_tir.ScheduleError):
                for loop in loops:
                    inside = guide.get_child_blocks(loop)
                    if any(races_in(guide, x, loop, or_stores=True) for x in inside):
                        break
                    if guide.get(loop).kind == tirx.ForKind.SERIAL:
                        guide.parallel(loop)


def extents(nest: Sweep, level: str) -> dict[str, Index]:
    """For each axis of the launch, the fastest last."""
    found: dict[str, Index] = {}
    for loop in nests.sweeps(nest, kind=level):
        if (extent := found.setdefault(loop.kind, loop.extent)) != loop.extent:
            raise illegal(
                "bind", f"{loop.kind} has two lengths in one nest, {extent} and {loop.extent}"
            )
        if ix.variables(extent) or (level == THREADS and not isinstance(extent, int)):
            raise illegal("bind", f"{loop.kind} needs a fixed length, so split its loop first")
    return dict(sorted(found.items(), reverse=True))


def is_kernel(nest: Sweep) -> bool:
    """Otherwise it is a loop around blocks, whose turns the launcher takes."""
    if nest.kind.startswith((BLOCKS, THREADS)):
        return True
    if nests.sweeps(nest, kind=BLOCKS):
        return False
    has_threads = nests.sweeps(nest, kind=THREADS)
    return (
        bool(has_threads)
        or nest.kind == nests.PARALLEL
        or not nests.sweeps(nest, kind=nests.PARALLEL)
    )


def check_launches(whole: Sweep) -> None:
    for nest in (part for part in whole.body if isinstance(part, Sweep)):
        if not is_kernel(nest):
            check_launches(nest)
            continue
        extents(nest, BLOCKS)
        if (count := math.prod(map(ix.estimate, extents(nest, THREADS).values()))) > _MAX_THREADS:
            raise illegal("bind", f"a block has {count} threads, but the limit is {_MAX_THREADS}")
        loops = nests.sweeps(nest)
        if any(len(x.body) > 1 and nests.sweeps(*x.body, kind=BLOCKS) for x in loops):
            raise illegal(
                "bind", "blocks cannot wait for each other, so bind their loops outermost"
            )
        if any(ix.variables(x.extent) for x in loops if nests.sweeps(*x.body, kind=THREADS)):
            raise illegal("bind", "a loop around threads needs the same length for all of them")
        _check_shared([x for loop in loops for x in loop.buffers if x.name == "shared"])


def _check_shared(buffers: Sequence[nests.Buffer]) -> None:
    size = sum(ix.product(x.shape) * x.dtype.itemsize for x in buffers)
    if not isinstance(size, int) or size > _MAX_SHARED_BYTES:
        reason = f"a block shares {size} bytes, but the limit is {_MAX_SHARED_BYTES}"
        raise illegal("compute_at", reason)
