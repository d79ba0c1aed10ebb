"""Primitives: serial loops, generated code for small matrices, and LAPACK for the rest."""

from tecgen.codegen.hints import CpuModule
from tecgen.codegen.lapack.problem import runs_unthreaded
from tecgen.codegen.target import Target
from tecgen.ir.dtypes import is_complex
from tecgen.ir.graph import Compute, Primitive
from tecgen.ir.index import Index, estimate, product
from tecgen.ir.updates import Update
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained

_CYCLES_FOR_A_WRITE = 8
_MAX_TINY_ORDER, _MAX_LANE_ORDER = 4, 96
# Past this, BLAS's own threads serve a matrix about as well, and need no copy for each.
_MAX_SHARED_ELEMENTS = 512**2


class Serial(CpuRule[Primitive]):
    """A loop along each problem, as for a running sum or a sort. Threads share the batch."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return stage.definition.serial is not None

    def knobs(self, stage: Primitive, target: Target) -> KnobOptions:
        return {"grain": GRAINS}

    def apply(self, module: CpuModule, stage: Primitive, knobs: Knobs) -> None:
        batch = stage.batch_shape(0)
        with module.threads(grained(lane_work(stage), knobs.grain) if batch else 0) as k:
            for at in k.each(batch):
                k.run_serial(stage, at)


class MatrixPerLane(CpuRule[Primitive]):
    """One matrix in each SIMD lane, where that beats a call to LAPACK for each."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        matrix, (alone, in_a_batch) = stage.operands[0], stage.definition.lanes_up_to
        short, long = sorted(map(estimate, matrix.shape[-2:]))
        # A group that falls out of L2 loses to LAPACK, which has one matrix there at a time.
        if _group_bytes(matrix, target.lanes(matrix.dtype)) > target.l2_bytes // 2:
            return False
        if long * short * short <= alone**3:
            return True
        # Beyond that, most of the lanes must be busy.
        batch = estimate(product(stage.batch_shape(0)))
        limit = in_a_batch * (0.75 if is_complex(matrix.dtype) else 1)
        return short <= limit and batch >= 2 * target.lanes(matrix.dtype)

    def competes(self, stage: Primitive, target: Target) -> bool:
        if stage.definition.serial:
            return False
        matrix = stage.operands[0]
        is_cached = _group_bytes(matrix, target.lanes(matrix.dtype)) <= 2 * target.l2_bytes
        return is_cached and min(map(estimate, matrix.shape[-2:])) <= _MAX_LANE_ORDER

    def knobs(self, stage: Primitive, target: Target) -> KnobOptions:
        lanes = target.lanes(stage.operands[0].dtype)
        widths = (2 * lanes, lanes) if _second_vector_pays(stage, target) else (lanes, 2 * lanes)
        return {"width": (*widths, 4 * lanes), "grain": GRAINS}

    def apply(self, module: CpuModule, stage: Primitive, knobs: Knobs) -> None:
        with module.threads(grained(lane_work(stage), knobs.grain)) as k:
            k.solve_in_lanes(stage, knobs.width)


def _second_vector_pays(primitive: Primitive, target: Target) -> bool:
    """It hides the latency of roots and sums, until it crowds L1."""
    matrix = primitive.operands[0]
    if _group_bytes(matrix, 4 * target.lanes(matrix.dtype)) > target.l1_bytes:
        return False
    if is_complex(matrix.dtype):
        return False  # it gains up to a third, but doubles the time to compile: left to tuning
    if primitive.definition.is_iterative:
        return True
    # A direct method mostly waits for memory, and more so with more matrices at once.
    elements = estimate(product(matrix.shape[-2:]))
    return primitive.definition.is_latency_bound and elements < (
        64 if matrix.dtype.itemsize > 4 else 100
    )


def lane_work(primitive: Primitive) -> Index:
    """Roughly the cycles that threads can share."""
    if isinstance(primitive, Update):
        return _CYCLES_FOR_A_WRITE * product(primitive.operands[1].shape)
    if primitive.definition.serial:
        each = 2 if primitive.definition.is_oblivious else 16
        return each * sum(product(operand.shape) for operand in primitive.operands)
    matrix, *others = primitive.operands
    short = min(map(estimate, matrix.shape[-2:]))
    # A lone matrix is not shared out, but its right-hand sides are.
    elements = product(matrix.shape) if primitive.batch_shape(0) else 0
    return (elements + sum(product(other.shape) for other in others)) * (short + 8)


def _group_bytes(matrix: Compute, lanes: int) -> int:
    return estimate(product(matrix.shape[-2:])) * matrix.dtype.itemsize * lanes


class Lapack(CpuRule[Primitive]):
    """A native loop over the batch, spread over threads unless the matrices are large."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return True

    def competes(self, stage: Primitive, target: Target) -> bool:
        if stage.definition.serial:
            return False
        # For a tiny matrix, the call alone costs more than all the arithmetic.
        short, long = sorted(map(estimate, stage.operands[0].shape[-2:]))
        return long * short * short > _MAX_TINY_ORDER**3

    def knobs(self, stage: Primitive, target: Target) -> KnobOptions:
        batch = estimate(product(stage.batch_shape(0)))
        is_medium = estimate(product(stage.operands[0].shape[-2:])) <= _MAX_SHARED_ELEMENTS
        return {"threaded": (1, 0) if _is_small(stage) or (is_medium and batch > 1) else (0, 1)}

    def apply(self, module: CpuModule, stage: Primitive, knobs: Knobs) -> None:
        rows, columns = stage.operands[0].shape[-2:]
        # A C program links a BLAS of its own, whose threads we cannot hold back.
        is_threaded = knobs.threaded and (_is_small(stage) or not module.is_for_c)
        # Given threads, OpenBLAS solves even a tiny complex system another way, with other bits.
        is_held = product(stage.batch_shape(0)) != 1 or is_complex(stage.operands[0].dtype)
        module.shares_calls |= bool(is_threaded) and is_held
        cycles_each = 3000 + 40 * rows * columns
        with module.threads(product(stage.batch_shape(0)) * cycles_each * is_threaded) as k:
            k.call_lapack(stage)


def _is_small(stage: Primitive) -> bool:
    """Whether BLAS stays on the calling thread."""
    short = min(map(estimate, stage.operands[0].shape[-2:]))
    return short <= stage.definition.max_unthreaded_order and runs_unthreaded(stage.operands[0])
