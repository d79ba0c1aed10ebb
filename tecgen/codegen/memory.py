"""Arrays in generated code. An index that holds a ``Lane`` loads or stores a vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tecgen.codegen.builder import Builder, lane_of
from tecgen.codegen.tir import Tir, int64, ir, tirx
from tecgen.codegen.values import Unpaired, Value, shuffle, transpose
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, BYTE, DType, is_complex, real_part
from tecgen.ir.index import Index, Lane, Remainder, Shape, Var

# Up to this stride, loading whole records and shuffling beats loading lane by lane.
_MAX_SHUFFLED_STRIDE = 4


def stored_as(dtype: DType) -> DType:
    return BYTE if dtype == BOOL else real_part(dtype)


def declare(buffer: Tir, pointer: Tir) -> Any:
    """The statement that lays ``buffer`` over untyped memory."""
    kind = ir.PointerType(ir.PrimType(str(buffer.dtype)), "global")
    return tirx.DeclBuffer(buffer, data=tirx.reinterpret(kind, pointer))


def flat_buffer(name: str, dtype: DType) -> Tir:
    """A buffer aligned only to its elements. TVM's default of 64 bytes crashes on NumPy arrays."""
    element = stored_as(dtype)
    return tirx.decl_buffer(
        (int64(1 << 56),),
        element.name,
        name,
        elem_offset=int64(0),
        data_alignment=element.itemsize,
        layout=None,
    )


@dataclass(frozen=True)
class Array:
    """A strided view of a buffer of ``size`` elements.

    Complex parts are interleaved as in NumPy, unless ``planar``: then all real parts come first.
    """

    builder: Builder
    buffer: Tir
    dtype: DType
    size: Index
    shape: Shape
    strides: Shape
    base: Index = 0
    planar: bool = False
    on_load: Callable[[Index, int], None] | None = None  # gets each vector's place and length

    def part(self, *indices: Index | None) -> Array:
        """The view with some axes fixed. ``None``, or no index, keeps an axis."""
        padded = [*indices, *(None for _ in self.shape[len(indices) :])]
        kept = [axis for axis, index in enumerate(padded) if index is None]
        return replace(
            self.shifted(*(index or 0 for index in padded)),
            shape=tuple(self.shape[axis] for axis in kept),
            strides=tuple(self.strides[axis] for axis in kept),
        )

    def row(self, i: Index) -> Array:
        return self.part(i, None)

    def column(self, j: Index) -> Array:
        return self.part(None, j)

    def shifted(self, *origin: Index) -> Array:
        """The view whose element 0 is this one's at ``origin``."""
        return replace(self, base=self._offset(origin))

    def transposed(self) -> Array:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def resized(self, *shape: Index) -> Array:
        """The view of one corner."""
        return replace(self, shape=shape)

    @property
    def is_vector(self) -> bool:
        """Whether each element is a vector, with a lane for each problem."""
        return lane_of(self.base) is not None

    def in_lane(self, lane: Index) -> Array:
        return replace(self, base=ix.substitute(self.base, {lane_of(self.base): lane}))

    def diagonal(self) -> Array:
        return replace(self, shape=self.shape[:1], strides=(self.strides[0] + self.strides[1],))

    def as_rows(self) -> Array:
        """The view with all axes but the first as one. They must be in row-major order."""
        step = self.strides[-1]
        shape = (self.shape[0], ix.product(self.shape[1:]))
        return replace(self, shape=shape, strides=(self.strides[0], step))

    def stride_along(self, indices: Shape, axis: Var) -> Index | None:
        return ix.stride(self._offset(indices), axis)

    def flattened(self) -> Array:
        """The whole buffer as a vector."""
        return replace(self, shape=(self.size,), strides=(1,), base=0)

    def address(self) -> Tir:
        first = self.base * (2 if self._interleaved else 1)
        return tirx.address_of(self.buffer[self.builder.index(first)])

    def read(self, *indices: Index) -> Value:
        return self._load(self._offset(indices))

    def __getitem__(self, indices: Index | tuple[Index, ...]) -> Value:
        return self._load(self._offset(indices))

    def __setitem__(self, indices: Index | tuple[Index, ...], value: Value) -> None:
        self.store_records(indices, [value])

    def read_guarded(self, *indices: Index) -> Value:
        """Like ``read``, but a place outside the buffer gives 0."""
        return self._load_guarded(self._offset(indices))

    def store_records(self, indices: Index | tuple[Index, ...], fields: Sequence[Value]) -> None:
        """Store ``fields`` at consecutive places from each index."""
        offset = self._offset(indices)
        lane = lane_of(offset)
        width = lane.width if lane else 1
        fields = [field.broadcast(width) for field in fields]
        if lane is None or ix.stride(offset, lane) == len(fields):
            self._store_dense(ix.substitute(offset, {lane: 0}), fields)
            return
        for n in range(width):
            self._store_dense(ix.substitute(offset, {lane: n}), [shuffle([f], [n]) for f in fields])

    @property
    def _interleaved(self) -> bool:
        return is_complex(self.dtype) and not self.planar

    def _offset(self, indices: Index | tuple[Index, ...]) -> Index:
        return self.base + ix.offset(
            indices if isinstance(indices, tuple) else (indices,), self.strides
        )

    def _places(self, first: Index, count: int) -> list[Tir]:
        start = self.builder.index(first)
        return [tirx.Ramp(start, int64(1), count) if count > 1 else start]

    def _load(self, offset: Index) -> Value:
        lane = lane_of(offset)
        if lane is None:
            return self._load_dense(offset, 1)
        first, step = ix.substitute(offset, {lane: 0}), ix.stride(offset, lane)
        if step == 1:
            if self.on_load:
                self.on_load(first, lane.width)
            return self._load_dense(first, lane.width)
        if isinstance(step, int) and 1 < step <= _MAX_SHUFFLED_STRIDE:
            field = first % step
            # Whole records never reach past the buffer, and one load serves all their fields.
            if isinstance(field, int) and self.size % step == 0:
                records = self._load_dense(first - field, lane.width * step)
                return shuffle([records], range(field, lane.width * step, step))
        if isinstance(step, int) and 0 < abs(step) <= _MAX_SHUFFLED_STRIDE and lane.width > 4:
            return self._load_spread(first, step, lane.width)
        if step is None and (run := _unwrapped(offset, lane)):
            k, (plain, room) = self.builder, run
            result = k.variable(k.constant(0, self.dtype, lane.width))
            with k.when(k.at_least(room, 0)):
                result.value = self._load(plain)
            with k.otherwise():
                result.value = self._load_each(offset, lane)
            return result.value
        return self._load_each(offset, lane)

    def _load_spread(self, first: Index, step: int, width: int) -> Value:
        """From whole vectors. The last overlaps the one before, so as to read no further."""
        reach, low = abs(step) * (width - 1), min(step, 0) * (width - 1)
        starts = [min(start, reach + 1 - width) for start in range(0, reach + 1, width)]
        places = (n * step - low for n in range(width))
        picks = [place // width * width + place - starts[place // width] for place in places]
        return shuffle([self._load_dense(first + low + start, width) for start in starts], picks)

    def _load_each(self, offset: Index, lane: Lane) -> Value:
        return shuffle([self._load(place) for place in _each(offset, lane)], range(lane.width))

    def _load_guarded(self, offset: Index) -> Value:
        k, lane = self.builder, lane_of(offset)
        result = k.variable(k.constant(0, self.dtype, lane.width if lane else 1))
        places = _each(offset, lane) if lane else [offset]
        ends = places if lane and ix.stride(offset, lane) is None else [places[0], places[-1]]
        inside = k.constant(True, BOOL)
        for place in dict.fromkeys(ends):
            inside = inside & k.at_least(place, 0) & k.at_least(self.size - 1, place)
        with k.when(inside):
            result.value = self._load(offset)
        if lane:
            with k.otherwise():
                for n in k.loop(lane.width):
                    value = self._load_guarded(ix.substitute(offset, {lane: n}))
                    result.value = k.number(lane - n).equals(0).select(value, result.value)
        return result.value

    def _load_dense(self, first: Index, count: int) -> Value:
        def numbers(start: Index, length: int) -> Value:
            operands = self.buffer, self._places(start, length)
            return Value.of(self.builder, stored_as(self.dtype), length, tirx.BufferLoad, *operands)

        if not is_complex(self.dtype):
            return numbers(first, count).cast(self.dtype)
        if self.planar:
            return numbers(first, count).with_imag(numbers(first + self.size, count))
        if count == 1:
            return numbers(2 * first, 1).with_imag(numbers(2 * first + 1, 1))
        return Unpaired(numbers(2 * first, 2 * count))

    def _store_dense(self, first: Index, fields: Sequence[Value]) -> None:
        def store(start: Index, streams: Sequence[Value]) -> None:
            width = streams[0].lanes
            if width == 1 and len(streams) > 1:
                for place, number in enumerate(streams):
                    store(start + place, [number])
                return
            woven = shuffle(
                streams, [s * width + n for n in range(width) for s in range(len(streams))]
            )
            places = self._places(start, woven.lanes)
            self.builder.perform(tirx.BufferStore, self.buffer, woven.operands[0], places)

        assert all(field.dtype == self.dtype for field in fields)
        if self._interleaved:
            store(2 * first, [part for field in fields for part in field.components()])
        elif is_complex(self.dtype):
            store(first, [field.real for field in fields])
            store(first + self.size, [field.imag for field in fields])
        else:
            store(first, [field.cast(stored_as(self.dtype)) for field in fields])


def store_columns(targets: Sequence[Array], rows: Sequence[Value]) -> None:
    """Each lane of the ``rows`` to one of the ``targets``, along its only axis."""
    first, width = targets[0], rows[0].lanes
    if first._interleaved and first.strides == (1,) and len(rows) >= width > 1:
        # To pair the parts after a transpose would cost as much again.
        parts, dtype = [part for row in rows for part in row.components()], real_part(first.dtype)
        for start in range(0, len(parts), len(rows)):
            reals = [
                replace(x, dtype=dtype, size=2 * x.size, base=2 * x.base + start) for x in targets
            ]
            store_columns(reals, parts[start : start + len(rows)])
        return
    for target, column in zip(targets, transpose(rows), strict=True):
        target[first.builder.lane(len(rows))] = column


def _unwrapped(offset: Index, lane: Lane) -> tuple[Index, Index] | None:
    """For an index that seldom wraps round: its plain form, and what is >= 0 where that holds."""
    wraps = {atom for atom in ix.atoms(offset) if lane in ix.variables(*atom.operands)}
    if len(wraps) != 1 or not isinstance(wrap := wraps.pop(), Remainder):
        return None
    dividend, divisor = wrap.operands
    if ix.stride(dividend, lane) != 1 or (isinstance(divisor, int) and divisor < 4 * lane.width):
        return None
    first = ix.substitute(wrap, {lane: 0})
    return ix.substitute(offset, {wrap: first + lane}), divisor - lane.width - first


def _each(offset: Index, lane: Lane) -> list[Index]:
    return [ix.substitute(offset, {lane: n}) for n in range(lane.width)]
