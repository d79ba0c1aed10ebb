"""Scalar expressions: the body of a ``Compute``.

Nodes are immutable and interned, so equal expressions are one object and are computed once.
"""

from __future__ import annotations

import enum
import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np

from tecgen.errors import DefinitionError, KindError, RangeError, require_parts
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, BYTE, INT64, DType, is_complex, is_integer
from tecgen.ir.index import Index, Shape, Var

Number: TypeAlias = int | float | complex
Operand: TypeAlias = "Scalar | Number"
T = TypeVar("T")


class Node(Protocol):
    """A tensor: an ``Input``, a ``Compute`` or a ``Result``."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def serial(self) -> int: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class ScalarFunction:
    """All that tecgen knows of one scalar function. Calling it applies it.

    Lowering uses the first of ``rewrite``, ``complex`` and ``real`` that applies. Each is a formula
    in other scalar functions, which every back end shares. What is left runs as ``vector``.
    """

    name: str  # NumPy's, if it has one; tuning logs hold it
    _: KW_ONLY
    dtypes: str = ""  # the kinds that it takes, after promotion
    reference: Any = None  # its meaning on NumPy arrays; a ufunc also gives its promotion
    vector: Callable[..., Any] | None = None  # on the code generator's values
    real: Callable[..., Scalar] | None = None
    complex: Callable[..., Scalar | None] | None = None  # in double precision
    rewrite: Callable[..., Scalar | None] | None = None  # for any dtype; None declines
    # (cotangent, result, *operands) -> for each operand a cotangent, or None if it has no effect
    pullback: Callable[..., Sequence[Scalar | None]] | None = None
    flat: str = ""  # the kinds for which it has no slope
    # For a function that chooses: operands -> where each one is taken, or None for everywhere
    taken: Callable[..., Sequence[Scalar | None]] | None = None
    is_steep: bool = False  # its slope can be infinite where its value is not
    kink: Callable[..., Scalar] | None = None  # operands -> where its slope is 0 by convention
    # For one that jumps: (result, *operands) -> what names its piece, and what is 0 at a jump
    jump: Callable[..., tuple[Scalar, Scalar] | None] | None = None
    build: Callable[..., Scalar] | None = None  # (function, *operands), in place of promotion
    rounds: bool = True  # if so, float16 is computed in float32
    is_lazy: bool = False  # (test, x, y) is a `where` that computes y only if it must
    cost: int = 1  # in additions
    symbol: str = ""  # how it is printed and exported, if not by its name

    def __post_init__(self) -> None:
        parts = {
            "dtypes": self.dtypes,
            "reference": self.reference,
            "vector or real form": self.vector or self.real or self.rewrite,
            "complex form": self.complex or "c" not in self.dtypes,
            "pullback": self.pullback,
        }
        require_parts(f"the scalar function {self.name}", parts)
        if FUNCTIONS.setdefault(self.name, self) is not self:
            raise DefinitionError(f"there is already a scalar function {self.name}")

    def __call__(self, *operands: Operand) -> Scalar:
        return (self.build or promoted)(self, *operands)

    def __reduce__(self) -> tuple[Any, ...]:
        return function_named, (self.name,)

    def __str__(self) -> str:
        return self.symbol or self.name


SERIES_COST = 24  # from which on a function is a long chain of dependent steps, as `exp` is
# The rows of `tecgen.ir.functions`. They are written with this module, which so names them.
FUNCTIONS: dict[str, ScalarFunction] = {}


def function_named(name: str) -> ScalarFunction:
    if name not in FUNCTIONS:
        sys.modules["tecgen.ir.functions"].every_row()
    return FUNCTIONS[name]


class Reducer(enum.Enum):
    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    NORM = "norm"  # lowered to the others
    SCALED_PROD = "scaled_prod"  # a product that keeps its exponent apart; only after lowering


class _Interned(type):
    _nodes: ClassVar[weakref.WeakValueDictionary[Any, Any]] = weakref.WeakValueDictionary()

    def __call__(cls, *fields: Any) -> Any:
        # By text, because 0.0 == -0.0 and NaN != NaN.
        key = (cls, repr(fields[0]), fields[1]) if issubclass(cls, Const) else (cls, *fields)
        node = cls._nodes.get(key)
        if node is None:
            node = cls._nodes[key] = super().__call__(*fields)
        return node


def _operator(name: str, swap: bool = False) -> Callable[..., Scalar]:
    return lambda *operands: function_named(name)(*(operands[::-1] if swap else operands))


class Scalar(metaclass=_Interned):
    __array_ufunc__ = None
    dtype: DType
    operands: tuple[Scalar, ...] = ()
    free: frozenset[Var] = frozenset()
    depth = 0

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __pow__, __neg__, __abs__ = _operator("power"), _operator("negative"), _operator("absolute")
    __invert__, conj = _operator("logical_not"), _operator("conjugate")
    real, imag = property(_operator("real")), property(_operator("imag"))


class Const(Scalar):
    def __init__(self, value: Number, dtype: DType) -> None:
        self.value, self.dtype = value, dtype


class Zero(Const):
    """A 0 that a transform made, for a term that is absent. A product with it may be dropped."""


class Blank(Const):
    """What nothing reads before it has been overwritten, so that it need not be stored."""


class Position(Scalar):
    """An index as a number. Like a Python int, it takes the dtype of a float that it meets."""

    def __init__(self, index: Index) -> None:
        self.index, self.dtype, self.free = index, INT64, ix.variables(index)


class Guard(Scalar):
    """The condition ``index >= 0``."""

    def __init__(self, index: Index) -> None:
        self.index, self.dtype, self.free = index, BOOL, ix.variables(index)


class Load(Scalar):
    """An element of a tensor. A ``guarded`` index may leave its axis where the value is unused."""

    def __init__(self, tensor: Node, indices: tuple[Index, ...], guarded: bool) -> None:
        self.tensor, self.indices, self.guarded = tensor, indices, guarded
        self.dtype, self.free = tensor.dtype, ix.variables(*indices)


class Apply(Scalar):
    def __init__(self, op: ScalarFunction, operands: tuple[Scalar, ...], dtype: DType) -> None:
        self.op, self.operands, self.dtype = op, operands, dtype
        free, depth = self.free, 0
        for operand in operands:  # most share one set
            free = operand.free if free <= operand.free else free | operand.free
            depth = max(depth, operand.depth)
        self.free, self.depth = free, depth + 1


class Reduce(Scalar):
    """``source`` combined over ``axes``, accumulating in ``dtype``. ``p`` is a norm's order.

    Where ``source`` is narrower than ``dtype``, short runs of terms may be combined before
    they are widened.
    """

    def __init__(
        self, reducer: Reducer, axes: tuple[Var, ...], source: Scalar, dtype: DType, p: float
    ) -> None:
        self.reducer, self.axes, self.source, self.dtype, self.p = reducer, axes, source, dtype, p
        self.operands, self.depth = (source,), 1 + source.depth
        self.free = source.free - set(axes)

    @property
    def length(self) -> Index:
        return ix.product([axis.extent for axis in self.axes])

    @property
    def is_short(self) -> bool:
        """Whether the terms are few enough to be written out, without a loop."""
        return isinstance(length := self.length, int) and length <= SHORT_REDUCTION


SHORT_REDUCTION = 8


class Pick(Scalar):
    """``source`` with each of ``axes`` at the int64 that its one of ``indices`` holds: a gather.

    A negative index counts from the end. One that is off its axis gives the nearest element, or 0
    if there is none; the front end has the call refused.
    """

    def __init__(self, axes: tuple[Var, ...], indices: tuple[Scalar, ...], source: Scalar) -> None:
        self.axes, self.indices, self.source, self.dtype = axes, indices, source, source.dtype
        self.operands = (*indices, source)
        self.free = (source.free - set(axes)).union(*(index.free for index in indices))
        self.depth = 1 + max(operand.depth for operand in self.operands)


def const(value: Number, dtype: DType) -> Scalar:
    try:
        with np.errstate(over="ignore"):
            return Const(np.array(value, dtype).item(), dtype)
    except OverflowError:
        raise RangeError(f"the number {value} does not fit in {dtype}") from None


def zero(dtype: DType) -> Scalar:
    return Zero(dtype.type(0).item(), dtype)


def load(tensor: Node, indices: Iterable[Index], guarded: bool = False) -> Scalar:
    return Load(tensor, tuple(indices), guarded)


def guard(index: Index) -> Scalar:
    return Const(index >= 0, BOOL) if isinstance(index, int) else Guard(index)


def cast(value: Operand, dtype: DType) -> Scalar:
    if not isinstance(value, Scalar):
        return const(value, dtype)
    if is_complex(value.dtype) and dtype.kind not in "cb":
        value = value.real
    return value if value.dtype == dtype else Apply(FUNCTIONS["cast"], (value,), dtype)


def reduce(
    reducer: Reducer,
    axes: Iterable[Var],
    source: Scalar,
    dtype: DType | None = None,
    p: float = 0.0,
) -> Reduce:
    return Reduce(reducer, tuple(axes), source, source.dtype if dtype is None else dtype, p)


def identity(reducer: Reducer, dtype: DType) -> Number:
    """The result of a reduction over nothing."""
    if reducer in (Reducer.MAX, Reducer.MIN):
        low, high = -np.inf, np.inf
        if is_integer(dtype):
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return low if reducer is Reducer.MAX else high
    return 0 if reducer is Reducer.SUM else 1


def where(condition: Scalar, yes: Operand, no: Operand) -> Scalar:
    return FUNCTIONS["where"](condition, yes, no)


def equal(a: Operand, b: Operand) -> Scalar:
    return FUNCTIONS["equal"](a, b)


def promoted(op: ScalarFunction, *operands: Operand, by_value: bool = False) -> Scalar:
    """``op`` with NumPy's promotion. Python numbers are weakly typed.

    Integers that are compared ``by_value`` meet even a number that their dtype cannot hold.
    """
    kinds = promotion_types(operands)
    if all(kind is int or (by_value and np.dtype(kind).kind in "iu") for kind in kinds):
        kinds = [INT64 if kind is int else kind for kind in kinds]
    for kind in kinds:
        if np.dtype(kind).kind == "c" and "c" not in op.dtypes:
            raise KindError(f"{np.dtype(kind)} numbers have no order", "Use abs(x) or x.real.")
    try:
        *wanted, dtype = op.reference.resolve_dtypes((*kinds, None))
    except TypeError:
        names = " and ".join(np.dtype(kind).name for kind in kinds)
        raise KindError(f"{op.reference.__name__} does not take {names}") from None
    if wanted[0] == BOOL and "b" not in op.dtypes:  # as numbers, so that True + True is True
        return cast(op(*(cast(cast(x, BOOL), BYTE) for x in operands)), BOOL)
    if wanted[0].kind not in op.dtypes:
        raise KindError(f"{op.name} does not take {wanted[0]} numbers")
    return Apply(op, tuple(map(cast, operands, wanted)), dtype)


def promotion_types(operands: Sequence[Operand]) -> list[Any]:
    """An index is weak beside float32 and wider. Narrower dtypes could not hold it."""
    is_weak = all(
        x.dtype.kind in "fc" and x.dtype.itemsize > 2
        for x in operands
        if isinstance(x, Scalar) and not isinstance(x, Position)
    )

    def kind(x: Operand) -> Any:
        if isinstance(x, Scalar):
            return int if is_weak and isinstance(x, Position) else x.dtype
        return BOOL if isinstance(x, bool) else type(x)

    return list(map(kind, operands))


def folded(op: ScalarFunction, operands: tuple[Scalar, ...], dtype: DType) -> Scalar:
    first = operands[0]
    if isinstance(first, Const) and op.name == "where":
        chosen = operands[1] if first.value else operands[2]
        if not isinstance(chosen, Position):
            return chosen
    return Apply(op, operands, dtype)


_operands = operator.attrgetter("operands")


def applies(node: Scalar, *functions: ScalarFunction) -> TypeGuard[Apply]:
    return isinstance(node, Apply) and node.op in functions


def postorder(roots: Iterable[T], children: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each node of a graph once, after its children, and without recursion."""
    seen: set[T] = set()
    stack: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            if (node := stack.pop()[0]) is not None:
                yield node


def walk(*roots: Scalar) -> Iterator[Scalar]:
    return postorder(roots, _operands)


def always_computed(node: Scalar) -> Sequence[Scalar]:
    """The operands that are evaluated whenever ``node`` is, and in the same loop."""
    if isinstance(node, Reduce):
        return ()
    if isinstance(node, Pick):
        return node.indices
    return node.operands[:2] if isinstance(node, Apply) and node.op.is_lazy else node.operands


def loads(root: Scalar) -> list[Load]:
    return [node for node in walk(root) if isinstance(node, Load)]


def indices_in(node: Scalar) -> Sequence[Index]:
    """Its own, and the extents of the axes that it runs over."""
    if isinstance(node, Reduce | Pick):
        return [axis.extent for axis in node.axes]
    if isinstance(node, Position | Guard):
        return [node.index]
    return node.indices if isinstance(node, Load) else ()


def with_operands(node: Scalar, operands: Sequence[Scalar]) -> Scalar:
    if tuple(operands) == node.operands:
        return node
    if isinstance(node, Reduce):
        return reduce(node.reducer, node.axes, operands[0], node.dtype, node.p)
    if isinstance(node, Pick):
        return Pick(node.axes, tuple(operands[:-1]), operands[-1])
    assert isinstance(node, Apply)
    return folded(node.op, tuple(operands), node.dtype)


def rewrite(root: Scalar, rule: Callable[[Scalar], Scalar], kept: Sequence[Scalar] = ()) -> Scalar:
    """Apply ``rule`` to every node but those ``kept`` as they are, from the leaves up."""
    done = {node: node for node in kept}
    for node in (
        postorder([root], lambda x: () if x in done else x.operands) if kept else walk(root)
    ):
        if node not in done:
            done[node] = rule(
                with_operands(node, [*map(done.__getitem__, node.operands)])
                if node.operands
                else node
            )
    return done[root]


def substitute(root: Scalar, values: Mapping[Var, Index]) -> Scalar:
    """Replace free index variables."""

    def rule(node: Scalar) -> Scalar:
        if isinstance(node, Load):
            indices = (ix.substitute(index, values) for index in node.indices)
            return load(node.tensor, indices, node.guarded)
        if isinstance(node, Position):
            return Position(ix.substitute(node.index, values))
        if isinstance(node, Guard):
            return guard(ix.substitute(node.index, values))
        return node

    return rewrite(root, rule)


def with_guarded_loads(root: Scalar) -> Scalar:
    """For an expression that will also be evaluated where its value is not used."""
    return rewrite(root, lambda x: load(x.tensor, x.indices, True) if isinstance(x, Load) else x)
