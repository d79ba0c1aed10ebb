"""What a traced function handles: whole ``Tensor``s, and ``Expr``s for their elements."""

from __future__ import annotations

import builtins
import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tecgen.errors import (
    IndexingError,
    KindError,
    OptionError,
    ReadOnlyError,
    ShapeError,
    is_installed,
    users_place,
)
from tecgen.frontend import trees
from tecgen.frontend.tensors import (
    checks,
    constants,
    context,
    elements,
    escapes,
    float_errors,
    layouts,
    limits,
    sizes,
    views,
)
from tecgen.frontend.tensors.shapes import broadcast_indices, broadcast_shapes
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.slices import Bound
from tecgen.frontend.tensors.storage import Borrowed, Derived, Owned, Place
from tecgen.ir import functions as fn, index as ix, printer, scalar
from tecgen.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    as_dtype,
    is_bfloat16,
    is_complex,
    is_integer,
)
from tecgen.ir.graph import Input, Node, compute, filled, position
from tecgen.ir.index import Index, Term, Var
from tecgen.ir.scalar import Pick, Position, Scalar, ScalarFunction
from tecgen.runtime import arrays, devices
from tecgen.runtime.arrays import HostArray


def _operator(row: str, swap: bool = False) -> Callable[..., Any]:
    def method(*xs: Any) -> Any:
        if row == "MUL" and isinstance(xs[1], list | tuple | str) and _is_a_count(xs[0]):
            return xs[1] * operator.index(xs[0])
        given = (xs[0]._from_list(x) if isinstance(x, list | tuple | range) else x for x in xs)
        op, operands = getattr(fn, row), [*given][:: -1 if swap else 1]
        return with_float_errors(op.name, lambda: elementwise(op, *operands), operands)

    return method


def _is_a_count(x: Any) -> bool:
    return isinstance(x, Tensor) and not x._is_array and x.dtype.kind in "iu"


def _unknown(what: str, advice: str) -> KindError:
    if users_place().file in context.current().sourceless:
        advice = (
            "The function's source is missing, or its file has changed since it was imported, so "
            "its own if, loops, math and NumPy calls cannot be compiled. Define it in a file or a "
            "notebook, or write it with tecgen.numpy, tg.cond and tg.while_loop."
        )
    error = KindError(f"a traced value {what} until the program runs", advice).at_users_line()
    # A library may ask in order to tell a lazy array. The user's own handler would hide it.
    if context.current().trial or not is_installed(users_place().file):
        context.current().refusals.append(error)
    return error


class Traced:
    """The operators that tensors and expressions share.

    What needs the ops or NumPy's functions is only declared. ``tecgen/numpy/methods.py`` has it.
    """

    __hash__ = None  # type: ignore[assignment]
    __pandas_priority__ = (
        5000  # so `series * tensor` gets our error, and not one from within pandas
    )
    _from_list: Callable[[Any], Tensor]

    __add__, __radd__ = _operator("ADD"), _operator("ADD", swap=True)
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", swap=True)
    __mul__, __rmul__ = _operator("MUL"), _operator("MUL", swap=True)
    __truediv__, __rtruediv__ = _operator("DIV"), _operator("DIV", swap=True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIVIDE"), _operator("FLOOR_DIVIDE", swap=True)
    __mod__, __rmod__ = _operator("REMAINDER"), _operator("REMAINDER", swap=True)
    __pow__, __rpow__ = _operator("POW"), _operator("POW", swap=True)
    __lshift__, __rlshift__ = _operator("LEFT_SHIFT"), _operator("LEFT_SHIFT", swap=True)
    __rshift__, __rrshift__ = _operator("RIGHT_SHIFT"), _operator("RIGHT_SHIFT", swap=True)
    __lt__, __gt__ = _operator("LT"), _operator("LT", swap=True)
    __le__, __ge__ = _operator("LE"), _operator("LE", swap=True)
    __and__ = __rand__ = _operator("BIT_AND")
    __or__ = __ror__ = _operator("BIT_OR")
    __xor__ = __rxor__ = _operator("BIT_XOR")
    __neg__, __abs__, __invert__ = _operator("NEG"), _operator("ABS"), _operator("INVERT")
    __eq__ = _operator("EQ")

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __pos__(self: Any) -> Any:
        if self.dtype == bool:
            raise KindError("a bool has no unary +, as in NumPy", "Use .astype(int).")
        return detached(self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def _known(self, what: str, advice: str) -> HostArray:
        """The value, if it depends on no argument."""
        raise _unknown(what, advice)

    def __bool__(self) -> bool:
        advice = (
            "Only an if, a while, and, or and not can ask that, outside a generator and the test "
            "of a comprehension. Write it with those, or with np.where."
        )
        return bool(self._known("is neither true nor false", advice))

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        advice = "A shape, an axis and the length of a list must not depend on the data."
        return operator.index(self._known("is no Python integer", advice))

    def item(self) -> Any:
        advice = "What asks for one here cannot be compiled: use NumPy's or math's functions."
        return self._known("is no Python number", advice).item()

    def __format__(self, spec: str) -> str:
        advice = "Return it, and format it outside the traced function."
        return (
            format(self._known("has no digits to format", advice)[()], spec) if spec else str(self)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        advice = "What asks for it here cannot be compiled: call it outside the function."
        return np.array(self._known("has no data for NumPy", advice), dtype)

    @property
    def real(self) -> Any:
        return elementwise(fn.REAL, self)

    @property
    def imag(self) -> Any:
        return elementwise(fn.IMAG, self)

    def conj(self) -> Any:
        return elementwise(fn.CONJ, self)

    conjugate = conj


class Expr(Traced):
    """One element, in terms of the indices of a ``compute``."""

    def __init__(self, node: Scalar) -> None:
        limits.check_element(node)
        self._node = node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    def astype(self, dtype: Any) -> Expr:
        return Expr(_converted(self._node, dtype))

    def __repr__(self) -> str:
        return f"Expr({self.dtype})"


class ReduceAxis(Expr):
    """An index to sum over. With a ``stop``, it takes only the values below that."""

    def __init__(self, var: Var, stop: Index | None = None) -> None:
        super().__init__(Position(position(var)))
        self._var, self._stop = var, stop


def _in_place(how: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, y: x._updated(how(x, y))


class Tensor(Traced):
    """An array inside a traced function: it has a shape and a dtype, and as yet no values.

    >>> @tg.jit
    ... def is_traced(x):
    ...     return x + isinstance(x, tg.Tensor)
    >>> is_traced(np.zeros(2))
    array([1., 1.])
    """

    device = "cpu"  # for the array API: a program is the same on every device
    _is_the_callers = False

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __imatmul__ = _in_place(operator.mul), _in_place(operator.matmul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __imod__, __ipow__ = _in_place(operator.mod), _in_place(operator.pow)
    __iand__, __ior__, __ixor__ = map(_in_place, (operator.and_, operator.or_, operator.xor))
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __matmul__: Callable[..., Tensor]
    __setitem__: Callable[[Any, Any], None]
    _gathered: Callable[[tuple[Any, ...]], Any]
    reshape: Callable[..., Tensor]
    copy: Callable[..., Tensor]
    ravel: Callable[..., Any]
    flat: Tensor
    if TYPE_CHECKING:
        _method = cast(Callable[..., Any], None)
        all = any = argmax = argmin = argpartition = argsort = choose = clip = compress = _method
        cumprod = cumsum = diagonal = dot = fill = flatten = max = mean = min = nonzero = _method
        partition = prod = put = repeat = round = searchsorted = sort = squeeze = std = _method
        sum = swapaxes = take = trace = transpose = var = view = __rmatmul__ = __round__ = _method

    def __init__(
        self, source: Node | Place, is_array: bool = False, is_row_major: bool = False
    ) -> None:
        """``is_array`` tells one with no axes from a scalar, which no write can change.
        ``is_row_major`` says that NumPy's array for a node would be C-contiguous."""
        if not isinstance(source, Place):
            source = Place(Owned(source, is_row_major or layouts.has_one_order(source.shape)))
        self._place, self._is_array = source, is_array or bool(source.shape)
        limits.check_tensor(self._place.shape)

    @property
    def _node(self) -> Node:
        return self._place.node

    @property
    def _viewed(self) -> Place:
        """What a view shows. That of a scalar shows a copy."""
        return self._place if self._is_array else Tensor(self._node)._place

    @property
    def extents(self) -> tuple[Any, ...]:
        """The shape as the compiler has it, whose run-time sizes compare by their form."""
        return self._place.shape

    @property
    def shape(self) -> tuple[Any, ...]:
        is_fixed = builtins.all(type(size) is int for size in self.extents)
        return self.extents if is_fixed else sizes.Sizes(map(sizes.for_user, self.extents))

    @shape.setter
    def shape(self, shape: Any) -> None:
        now, place = context.current(), require_array(self)._place
        since = max([now.since, *(journal.since for journal in now.journals)])
        if (
            self._is_the_callers
            or place.storage.owner.serial < since
            or now.active is not place.storage.owner.active
        ):
            problem = (
                "an argument, or an array from outside a branch or a loop, cannot change its shape"
            )
            raise KindError(problem, "Use x = x.reshape(...).").at_users_line()
        self._place = reshaped(self, shape, must_share=True)._place

    @property
    def dtype(self) -> DType:
        dtype: DType = self._place.storage.dtype
        return dtype

    @property
    def ndim(self) -> int:
        return len(self._place.shape)

    @property
    def size(self) -> Any:
        return sizes.for_user(ix.product(self.extents))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def T(self) -> Tensor:
        return turned(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        if self.ndim < 2:
            raise ShapeError(f"mT and mH need two axes or more, but the tensor is {self}")
        *batch, rows, columns = range(self.ndim)
        return turned(self, [*batch, columns, rows])

    @property
    def mH(self) -> Tensor:
        adjoint: Tensor = self.mT.conj()
        return adjoint

    @property
    def real(self) -> Any:
        return self._part(fn.REAL, lambda real, z: fn.COMPLEX(real, z.imag))

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self._part(fn.IMAG, lambda imag, z: fn.COMPLEX(z.real, imag))

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def __pow__(self, exponent: Any) -> Any:
        if self.dtype == bool and self._is_array and type(exponent) is int and exponent == 2:
            return self.astype(np.int8)  # NumPy takes its square for its power
        return super().__pow__(exponent)

    def conj(self) -> Any:
        return super().conj() if is_complex(self.dtype) else self

    conjugate = conj

    def _part(self, which: ScalarFunction, joined: Callable[..., Scalar]) -> Any:
        if not is_complex(self.dtype):
            return self if which is fn.REAL else derived(self, lambda x: mapped(which, x))
        return derived(self, lambda z: mapped(which, z), lambda part: mapped(joined, part, self))

    def astype(self, dtype: Any, copy: bool = True, *, casting: Any = "unsafe") -> Tensor:
        wanted, node = as_dtype(dtype), self._node
        if not np.can_cast(self.dtype, wanted, casting):
            raise KindError(f"{self} cannot become {wanted} with casting={casting!r}")
        if wanted == self.dtype and not is_bfloat16(dtype):
            return self._copied() if copy else self
        converted = compute(self.extents, lambda *at: _converted(scalar.load(node, at), dtype))
        return Tensor(constants.folded(converted), self._is_array, is_in_order(self))

    def _copied(self, *_: Any) -> Tensor:
        return Tensor(self._node, self._is_array, is_in_order(self))

    __copy__ = __deepcopy__ = _copied

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        array = super().__array__(dtype)
        if not copy and self._is_array and array.dtype == self.dtype:
            # NumPy would give a view, so a write to either of the two must not go unnoticed.
            array.flags.writeable, owner = False, self._place.storage.owner
            owner.lent = [x for x in (*owner.lent, weakref.ref(array)) if x() is not None]
        return array

    def __hash__(self) -> int:  # type: ignore[override]
        if self._is_array:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self._known("is no key of a dict or a set", "Index an array by it.").item())

    def is_integer(self) -> Any:
        return self % 1 == 0

    def tolist(self) -> Any:
        return self._known("has no Python numbers", "Iterate over it, or return it.").tolist()

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        return self

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if builtins.any(isinstance(item, Expr) for item in key):
            return _element(self, key)
        if not builtins.all(map(is_basic, key)):
            return self._gathered(key)
        place = self._viewed.through(views.window_of(key, self.extents))
        is_view = bool(place.shape) or builtins.any(item is Ellipsis for item in key)
        return Tensor(place if is_view else place.node, is_view)

    def _updated(self, new: Any) -> Any:
        """The result of ``+=`` and the like. What cannot change is replaced, as in Python."""
        is_fixed = not self._is_array or self._place.storage.owner.is_immutable
        if is_fixed or not isinstance(new, Tensor):
            return new
        advice = "Write x = x + y for x += y, and so on."
        if new.extents != self.extents:
            raise ShapeError(f"{new} cannot be written into {self}", advice).at_users_line()
        if not np.can_cast(new.dtype, self.dtype, "same_kind"):
            raise KindError(f"{new} cannot be written into {self}", advice).at_users_line()
        self._place.assign(new.astype(self.dtype)._node)
        return self

    def _known(self, what: str, advice: str) -> HostArray:
        if (value := constants.value_of(self._node, is_needed=True)) is not None:
            return value
        escapes.refuse_outside_a_trace([self._node])
        return super()._known(what, advice)

    def _beside(self, op: ScalarFunction, operands: Sequence[Any]) -> Tensor:
        """This tensor as one of the operands of ``op``."""
        return self

    def _may_be_negative(self) -> bool:
        return self.dtype.kind not in "bu"

    def _as_bound(self) -> Any:
        """For a slice. What is no integer from data is left to be converted, or refused."""
        is_integer = not self.extents and self.dtype.kind in "iu"
        if not is_integer or constants.value_of(self._node) is not None:
            return self
        return Bound(node_of(mapped(elements.as_place, self)))

    def _detached(self) -> Tensor:
        return Tensor(self._node, is_row_major=is_in_order(self))

    def _as_array(self) -> Tensor:
        return self

    def __len__(self) -> int:
        if not self.extents or not isinstance(self.extents[0], int):
            if not self.extents:
                raise TypeError(f"{self} has no fixed length")
            raise context.refused(KindError(f"{self} has no fixed length"))
        return self.extents[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __str__(self) -> str:
        return printer.show_type(self.extents, self.dtype)

    def __repr__(self) -> str:
        return f"Tensor({self})"


def _converted(value: Scalar, dtype: Any) -> Scalar:
    value = scalar.cast(value, as_dtype(dtype))
    rounded: Scalar = (
        fn.AS_BFLOAT16(value) if is_bfloat16(dtype) and value.dtype == FLOAT32 else value
    )
    return rounded


def is_basic(item: Any) -> bool:
    return not isinstance(item, Tensor | list | tuple | range) and not (
        arrays.is_array(item) and not isinstance(item, np.generic)
    )


def _element(x: Tensor, key: tuple[Any, ...]) -> Expr:
    if len(key) != x.ndim:
        raise IndexingError(f"an element of {x} needs {x.ndim} indices, not {len(key)}")
    indices: list[Index] = []
    picks: dict[Var, Scalar] = {}
    for axis, (item, extent) in enumerate(zip(key, x.extents, strict=True)):
        index = _as_index(item) if isinstance(item, Traced) else views.wrapped(item, extent, axis)
        if index is None:
            picks[index := Var(extent, "k")] = elements.as_place(typed_scalar(item))
        indices.append(index)
    load = scalar.load(x._node, indices)
    return Expr(Pick((*picks,), (*picks.values(),), load) if picks else load)


def turned(x: Tensor, order: Sequence[int]) -> Tensor:
    """A view with the axes in this order."""
    return Tensor(x._place.through(views.Window.turned(x.extents, order)), x._is_array)


def reshaped(
    x: Tensor, shape: Any, only_if_dense: bool = False, must_share: bool = False
) -> Tensor:
    """A view if NumPy's would be one. That of ``ravel`` is one ``only_if_dense``."""
    place, old = x._viewed, x.extents
    storage: Derived = Derived(
        place,
        lambda node: views.reshaped(node, shape),
        lambda node: views.reshaped(node, old),
        lambda: layouts.reshape_shares(place, storage.shape, only_if_dense),
    )
    # A copy is row-major, and so is a view of what is.
    storage.is_row_major = only_if_dense or layouts.is_dense(place)
    if place.storage.is_row_major and not storage.is_row_major:
        storage.is_row_major = not layouts.reshape_shares(place, storage.shape, only_if_dense)
    if must_share and layouts.reshape_shares(place, storage.shape, only_if_dense) is not True:
        raise OptionError("copy=False, but this reshape may need a copy")
    return Tensor(Place(storage), x._is_array)


def derived(
    x: Tensor, take: Callable[[Tensor], Any], put: Any = None, is_row_major: bool = False
) -> Tensor:
    """The view ``take(x)``. ``put`` gives the new ``x`` for a new view; without it, none is."""

    def put_back(node: Node) -> Node:
        if put is None:
            raise ReadOnlyError("this view is read-only, as in NumPy", "Copy it.").at_users_line()
        return node_of(put(Tensor(node)))

    storage = Derived(x._viewed, lambda node: node_of(take(Tensor(node))), put_back)
    storage.is_row_major = is_row_major
    storage.is_writable &= put is not None
    return Tensor(Place(storage), x._is_array)


def entangled(x: Tensor, view: Node, error: Exception) -> Tensor:
    """A view of ``x`` that no write can pass through. After one, using the other is ``error``."""
    storage = Derived(x._viewed, lambda _: view, lambda node: node, lambda: error)
    return Tensor(Place(storage), is_array=True)


def is_scalar(value: Any) -> bool:
    """Whether it stands for a NumPy scalar or a Python number, and not an array with no axes."""
    if isinstance(value, Tensor):
        return not value._is_array
    return isinstance(value, np.generic) or is_number(value)


def is_in_order(value: Any) -> bool:
    """Whether it is known that NumPy lays what it computes from this operand out by rows."""
    if isinstance(value, Tensor):
        return layouts.is_in_order(value._place)
    if isinstance(value, np.ndarray):
        return bool(value.flags.c_contiguous) or layouts.has_one_order(value.shape)
    return not arrays.is_array(value) or layouts.has_one_order(value.shape)


def assign(x: Tensor, key: tuple[Any, ...], value: Any, fitted: Callable[..., Tensor]) -> None:
    """``x[key] = value`` for basic indexing. ``fitted`` gives the value a shape and a dtype."""
    place = require_array(x)._place.through(views.window_of(key, x.extents))
    # Python ends `x[a:b] += v` by assigning the view to itself.
    is_itself = isinstance(value, Tensor) and value._place.is_at(place)
    if not is_itself or not (place.storage.is_writable and place.storage.owner.version):
        place.assign(fitted(value, place.shape, x.dtype)._node)


def require_array(x: Tensor) -> Tensor:
    if not x._is_array:
        advice = "Make it an array with np.array, or bind its name to the new value."
        raise KindError("a scalar cannot be written to, as in NumPy", advice).at_users_line()
    return x


def detached(value: Any) -> Any:
    """``value`` with its tensors as they are now, so that no write passes between the two."""
    if isinstance(value, Tensor):
        return value._detached()
    return trees.mapped(detached, value) if trees.branches(value) else value


def borrowed(array: Any, read: Callable[[Any], Input]) -> Tensor:
    """A real array as a tensor, which has the values that ``read`` gives."""
    if isinstance(array, np.generic):
        return Tensor(read(array))
    arrays.require_plain_arithmetic(array, "an array")
    return Tensor(Place(Borrowed(array, read)), is_array=True)


def fresh(node: Node) -> Tensor:
    """A result of one of tecgen's own functions, which on arrays would be a new one by rows."""
    return Tensor(node, is_row_major=True)


def node_of(tensor: Tensor) -> Node:
    return tensor._node


def var_of(axis: ReduceAxis) -> Var:
    return axis._var


def range_test(axis: ReduceAxis) -> Scalar | None:
    return None if axis._stop is None else scalar.guard(axis._stop - 1 - position(axis._var))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | Term | Size) and not isinstance(
        value, np.generic
    )


def not_an_array(value: Any, name: str) -> KindError:
    if hasattr(type(value), "refuse_as_a_result"):  # it has its own reason
        value.refuse_as_a_result()
    convertible = isinstance(value, list | tuple | range) or is_number(value)
    advice = [f"Convert it with np.asarray({name})."] if convertible else []
    if hasattr(type(value), "map_blocks"):
        advice = [f"For a Dask array, use {name}.map_blocks(function), or {name}.compute()."]
    elif hasattr(type(value), "data_vars"):
        advice = ["Pass its variables, each by itself."]
    elif hasattr(type(value), "read_direct"):
        advice = [f"Read an HDF5 dataset first, whole as {name}[...] or in slices."]
    elif hasattr(type(value), "__array__"):
        advice = [f"Convert it with np.asarray({name})."]
    return KindError(f"{name} must be an array, not a {type(value).__name__}", *advice)


def as_tensor(value: Any, name: str) -> Tensor:
    """A tensor as it is, or an array as a constant that holds a copy of its present values."""
    if isinstance(value, Tensor):
        return value
    if not arrays.is_array(value):
        raise not_an_array(value, name)
    arrays.require_plain_arithmetic(value, name)
    array = devices.constant(value, name)
    array = arrays.snapshot(array.astype(as_dtype(array.dtype, name), copy=False))
    return Tensor(Input("constant", array.shape, as_dtype(array.dtype, name), array))


def as_array(value: Any, name: str) -> Tensor:
    """Like ``as_tensor``, for code that may write to the result or keep it."""
    if isinstance(value, Tensor):
        return value
    return borrowed(value, lambda array: cast(Input, as_tensor(array, name)._node))


def as_scalar(value: Any) -> scalar.Operand:
    """An operand within index notation."""
    if isinstance(value, Expr):
        return value._node
    if isinstance(value, Term | Size):
        return Position(sizes.as_index(value))
    if is_number(value):
        kinds: tuple[Any, ...] = (bool, int, float, complex)
        number: scalar.Number = next(kind(value) for kind in kinds if isinstance(value, kind))
        return number
    if isinstance(value, np.generic):
        return scalar.const(value.item(), as_dtype(value.dtype))
    tensor = as_tensor(value, "operand")
    if tensor.ndim:
        raise KindError(f"an element and a whole tensor, {tensor}, cannot be combined", "Index it.")
    return scalar.load(tensor._node, ())


def typed_scalar(value: Any) -> Scalar:
    x = as_scalar(value)
    return x if isinstance(x, Scalar) else scalar.const(x, np.dtype(type(x)))


def _as_index(value: Any) -> Index | None:
    if isinstance(value, Expr):
        return value._node.index if isinstance(value._node, Position) else None
    index = sizes.as_index(value)
    return index if isinstance(index, Term) else int(index) if isinstance(index, int) else None


def elementwise(op: ScalarFunction, *operands: Any) -> Any:
    """``op`` on expressions, or on tensors with broadcasting."""
    may_be_inverse = op is fn.POW and _may_be_negative(operands[1])
    operands = tuple(x._beside(op, operands) if isinstance(x, Tensor) else x for x in operands)
    if Size in map(type, operands) and None in map(_as_index, operands):
        operands = tuple(_size_beside(op, x, operands) if type(x) is Size else x for x in operands)
    if any(isinstance(operand, Expr) for operand in operands):
        indices = [_as_index(operand) for operand in operands]
        found = None if None in indices else elements.of_indices(op, indices)
        return Expr(found or elements.of_numbers(op, list(map(as_scalar, operands))))

    result = mapped(lambda *values: elements.of_numbers(op, list(values)), *operands)
    if may_be_inverse and is_integer(result.dtype) and 0 not in result.extents:
        problem = "integers cannot be raised to a negative power; make the base a float"
        raise_where(mapped(lambda n: fn.LT(n, 0), operands[1]), OptionError, problem)
    return result


def _may_be_negative(x: Any) -> bool:
    """A Python number does not count: it is checked while tracing."""
    if isinstance(x, Size):
        return ix.interval(x.index)[0] < 0
    return x._may_be_negative() if isinstance(x, Tensor) else arrays.is_array(x)


def raise_where(condition: Tensor, kind: type[Exception], problem: str) -> None:
    """Have the call raise if any element of ``condition`` holds. Constants cost no check."""
    known = constants.value_of(condition._node)
    if known is None or known.any():
        checks.fail_where(condition._node, kind, problem)


def _size_beside(op: ScalarFunction, size: Size, operands: Sequence[Any]) -> Any:
    """A run-time size takes the dtype that a Python integer would."""
    others = (x.dtype if hasattr(x, "dtype") else x for x in operands if type(x) is not Size)
    dtype = np.result_type(0, *(x for x in others if not isinstance(x, Term)))
    if is_integer(dtype) and op in (fn.LT, fn.LE, fn.EQ, fn.DIV):
        dtype = FLOAT64 if op is fn.DIV else INT64
    value = sizes.as_number(size.index, dtype)
    return size if isinstance(value, Position) else Tensor(filled((), value))


def mapped(function: Callable[..., Scalar], *operands: Any) -> Any:
    """The tensor of ``function`` of the elements of tensors and numbers, which broadcast."""
    parts = [x if is_number(x) else as_tensor(x, "operand") for x in operands]
    escapes.refuse_outside_a_trace(x._node for x in parts if isinstance(x, Tensor))

    def element(*at: Index) -> Scalar:
        def read(x: Tensor) -> Scalar:
            return scalar.load(x._node, broadcast_indices(at, x.extents))

        return function(*(read(x) if isinstance(x, Tensor) else as_scalar(x) for x in parts))

    shapes = [x.extents for x in parts if isinstance(x, Tensor)]
    node = constants.folded(compute(broadcast_shapes(*shapes), element))
    return Tensor(node, is_row_major=all(map(is_in_order, operands)))


def with_float_errors(name: str, ufunc: Callable[[], Any], operands: Sequence[Any]) -> Any:
    """The result of a ufunc, with the checks that ``np.errstate`` asks for."""
    if not (modes := float_errors.raising()):
        return ufunc()
    with np.errstate(all="ignore"):
        result = ufunc()
    for mode in modes if isinstance(result, Tensor) else ():
        test = functools.partial(float_errors.occurs, mode, name)
        if float_errors.can_occur(mode, name, result.dtype):
            found = mapped(test, result, *(x for x in operands if not isinstance(x, Size)))
            checks.fail_where(found._node, FloatingPointError, float_errors.message(mode, name))
    return result
