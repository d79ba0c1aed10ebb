"""A serial primitive with many independent columns, such as a Fourier transform."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from tecgen.codegen.hints import Array, CpuBuilder, CpuModule, Value
from tecgen.codegen.loops import Span
from tecgen.codegen.target import Target
from tecgen.ir import index as ix
from tecgen.ir.graph import Compute, Primitive
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Load
from tecgen.schedules.cpu.primitives import lane_work
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained

_MIN_LANES = 4
_SKEW = 10  # spare rows, so that the buffers' parts do not all meet in the same sets of the cache


class ColumnPerLane(CpuRule[Primitive]):
    """A few columns are brought into lanes, worked on in the cache, and put back."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return stage.definition.has_columns

    def knobs(self, stage: Primitive, target: Target) -> KnobOptions:
        count = max(ix.estimate(_grid(stage)[_lane_axis(stage)]), 1)
        lanes = min(target.lanes(stage.operands[0].dtype), 1 << (count.bit_length() - 1))
        return {"width": (lanes, 2 * lanes), "grain": GRAINS}

    def apply(self, module: CpuModule, stage: Primitive, knobs: Knobs) -> None:
        from tecgen.codegen.serial import SerialProblem

        grid, side, width = [*_grid(stage)], _lane_axis(stage), knobs.width
        source, rank = stage.operands[0], len(stage.batch_shape(0))
        axes = [axis for number, axis in enumerate(source.axes) if number != rank]
        along, across, count = source.axes[rank], axes[side], grid[side]
        grid[side] = ix.ceil_div(count, width)
        with module.threads(grained(lane_work(stage), knobs.grain)) as k:
            rooms = (k.scratch((along.extent + _SKEW, width), source.dtype, True) for _ in "io")
            given, made = (room.resized(along.extent, width) for room in rooms)
            for at in k.each(grid):
                first = k.let(at[side] * width)
                point = (*at[:side], first, *at[side + 1 :])
                read = k.reader(source.body, dict(zip(axes, point, strict=True)), along, across)
                is_turned = _runs_along(source, along) and not _runs_along(source, across)
                for lanes in _lanes_in_use(k, count, first, width):
                    _copy(k, given, _from(read, first), lanes, is_turned)
                problem = SerialProblem(k, stage, point[:rank], point[rank:])
                problem.stage(given, made)
                out = _plane(k.array(stage.results[0]), point, rank, side, width)
                start = {**dict(zip(axes, point, strict=True)), along: 0}
                for plane in (*_source_planes(k, source, start, (along, across), width), out):
                    problem.lookahead.add_plane(plane.shifted(0, width))
                stage.definition.serial(problem, **stage.options)
                for lanes in _lanes_in_use(k, count, first, width):
                    _copy(k, out, made.read, lanes, is_turned=False)


def _grid(stage: Primitive) -> Shape:
    return (*stage.batch_shape(0), *stage.column_shape)


def _lane_axis(stage: Primitive) -> int:
    """The innermost that is long enough, or else the longest."""
    lengths = [min(ix.estimate(n), _MIN_LANES) for n in _grid(stage)]
    return max(reversed(range(len(lengths))), key=lengths.__getitem__)


def _largest_load(node: Compute) -> Load | None:
    return max(node.loads, key=lambda x: ix.estimate(ix.product(x.tensor.shape)), default=None)


def _source_planes(
    k: CpuBuilder, source: Compute, start: Mapping[Var, Index], axes: tuple[Var, Var], width: int
) -> Iterator[Array]:
    """Where the columns from ``start`` on lie in the largest operand, if they lie evenly."""
    if load := _largest_load(source):
        whole = k.array(load.tensor)
        down, across = (whole.stride_along(load.indices, axis) for axis in axes)
        if down and across and not ix.variables(down, across):
            corner = whole.shifted(*(ix.substitute(i, start) for i in load.indices))
            yield replace(corner, shape=(axes[0].extent, width), strides=(down, across))


def _runs_along(node: Compute, axis: Var) -> bool:
    """Whether its largest operand has neighbours along it side by side, or nearly."""
    load = _largest_load(node)
    step = load and ix.stride(
        ix.offset(load.indices, ix.row_major_strides(load.tensor.shape)), axis
    )
    return isinstance(step, int) and 0 < abs(step) <= 2


def _from(read: Callable[..., Value], first: Index) -> Callable[[Index, Index], Value]:
    return lambda i, lane: read(i, first + lane)


def _lanes_in_use(k: CpuBuilder, count: Index, first: Index, width: int) -> Iterator[Index]:
    if isinstance(count, int) and count % width == 0:
        yield width
        return
    with k.when(k.at_least(count, first + width)):
        yield width
    with k.otherwise():
        yield count % width if isinstance(count, int) else k.let(count - first)


def _copy(
    k: CpuBuilder, target: Array, read: Callable[..., Value], lanes: Index, is_turned: bool
) -> None:
    """``is_turned`` says that ``read`` is quick along its first index."""
    rows = Span.whole(target.shape[0])
    if not isinstance(lanes, int):
        for lane, i in k.grid([Span.whole(lanes), rows]):
            target[i, lane] = read(i, lane)
    elif is_turned:
        k.fill(target.transposed(), lambda lane, i: read(i, lane), Span.whole(lanes), rows)
    else:
        k.fill(target, read, rows, Span.whole(lanes))


def _plane(whole: Array, point: Shape, rank: int, side: int, width: int) -> Array:
    """The columns from ``point`` on, side by side."""
    corner = whole.shifted(*point[:rank], 0, *point[rank:])
    kept = rank, side + (side >= rank)
    plane = corner.part(*(None if axis in kept else 0 for axis in range(len(whole.shape))))
    return (plane if side >= rank else plane.transposed()).resized(whole.shape[rank], width)
