"""Tensor nodes, and programs made of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard, TypeVar

from numpy.typing import NDArray

from tecgen.errors import DefinitionError, SourceLine
from tecgen.ir import index as ix, origins, scalar
from tecgen.ir.dtypes import DType
from tecgen.ir.index import Index, Shape, Symbol, Var
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Load, Node as Node, Reduce, Scalar

T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class _Made:
    serial: int = field(default_factory=origins.next_serial, init=False, repr=False)
    origin: Origin = field(default_factory=origins.current, init=False, repr=False)

    @property
    def place(self) -> SourceLine:
        return self.origin.place


@dataclass(frozen=True, eq=False)
class Input(_Made):
    """An argument, or a captured constant if it has a ``value``."""

    name: str
    shape: Shape
    dtype: DType
    value: NDArray[Any] | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Compute(_Made):
    """The tensor whose element at ``axes`` is ``body``."""

    axes: tuple[Var, ...]
    body: Scalar

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @cached_property
    def parts(self) -> list[Scalar]:
        return list(scalar.walk(self.body))

    @cached_property
    def loads(self) -> list[Load]:
        return [part for part in self.parts if isinstance(part, Load)]

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [part for part in self.parts if isinstance(part, Reduce)]


class LiftedConstant(Input):
    """A captured constant whose values stay out of the code, because they change."""


class AnyCotangent(Input):
    """Stands for any cotangent at all, in a pullback that is about to be transposed."""


class Independent(Compute):
    """A copy that is being differentiated by, which no load may bypass until that is done."""


@dataclass(frozen=True)
class Form:
    """The shape and dtype of a primitive's result. The last ``core`` axes are not batch axes."""

    shape: Shape
    dtype: DType
    core: int


@dataclass(frozen=True, eq=False)
class PrimitiveDef:
    """What the compiler asks of an algorithm for one problem. The ops complete it."""

    name: str  # tuning logs hold it
    _: KW_ONLY
    reference: Any = None  # (*arrays, **options) -> the results for one finite matrix, in NumPy
    in_lanes: Any = None  # (LaneProblem, **options)
    # The largest order at which lanes beat LAPACK, as measured: for one matrix, and in a batch
    lanes_up_to: tuple[int, ...] = ()
    lapack: Any = None  # (LapackProblem, **options)
    cusolver: Any = None  # (Solver, *buffers), if it is nothing but one of cuSOLVER's routines
    # (SerialProblem, **options), in place of all those: a loop along one problem, of any length
    serial: Any = None
    # For a serial one, a letter for each axis of a problem, for each operand and then each result
    axis_names: tuple[str, ...] = ()
    is_oblivious: bool = False  # no branch or address depends on data, so lanes can run in step
    # It works along the first axis of a problem. The others are independent, as a batch's are.
    has_columns: bool = False
    only_adds: bool = False  # each element of its result is a sum of some of its operands'
    is_composite: bool = False  # it has a pullback but no code: its last operands are its results
    # The largest matrix for which one thread of a GPU spills next to nothing, as compiled
    register_bytes: int = 144
    stays_in_threads: bool = False  # on a GPU at any size, because cuSOLVER cannot do it
    is_iterative: bool = False
    is_latency_bound: bool = False  # it waits for roots and sums even if it is not iterative
    max_unthreaded_order: float = math.inf  # beyond it, BLAS starts threads of its own
    signless: tuple[int, ...] = ()  # the results whose signs, or phases, each route may choose
    example: Any = None  # makes a usual operand of Gaussian matrices, if they are not one

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise DefinitionError(f"there is already a primitive {self.name}")

    def pulled_back(
        self, step: Primitive, given: Sequence[Node | None], varies: Sequence[bool]
    ) -> Sequence[Node | None]:
        """The cotangent of each operand that ``varies``, given the results'. ``None`` is 0."""
        raise DefinitionError(f"the primitive {self.name} has no pullback")

    def check_derivative(self, step: Primitive, varies: Sequence[bool]) -> None:
        """Raises if it has no derivative with respect to these operands."""

    def kinks_of(self, step: Primitive) -> Mapping[Node, Node]:
        """For some of its results, the elements that have a first derivative and no second."""
        return {}

    def is_transposable(self, step: Primitive) -> bool:
        """Whether forward mode can come from its pullback, or needs a composite's formula."""
        return True

    def mapped(self, step: Primitive, operands: Sequence[Node]) -> Sequence[Node] | None:
        """The results, if ``vmap`` has a better way than to give every operand the new axis.

        Those of ``operands`` that are mapped have one more leading axis than the step's own.
        """
        return None

    def for_cusolver(self, step: Primitive) -> Sequence[Node]:
        """The results, in terms of cuSOLVER's routines and other primitives."""
        raise DefinitionError(f"the primitive {self.name} has no gpu")

    def __reduce__(self) -> tuple[Any, ...]:
        return primitive_named, (self.name,)


PRIMITIVES: dict[str, PrimitiveDef] = {}


def primitive_named(name: str) -> PrimitiveDef:
    return PRIMITIVES[name]


@dataclass(frozen=True, eq=False, repr=False)
class Primitive(_Made):
    """A per-matrix algorithm, such as an SVD, applied over a batch.

    Each operand is read through its expression and never stored. Its last ``cores[i]`` axes
    belong to one problem. The batch axes of an operand or a result are a prefix of the longest
    batch shape, so what has fewer of them is shared by several problems.
    """

    definition: PrimitiveDef
    options: Mapping[str, Any]
    operands: tuple[Compute, ...]
    cores: tuple[int, ...]
    forms: tuple[Form, ...]

    @cached_property
    def results(self) -> tuple[Result, ...]:
        return tuple(Result(self, n, form.shape, form.dtype) for n, form in enumerate(self.forms))

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def axis_names(self) -> Sequence[Sequence[str]]:
        return self.definition.axis_names

    def batch_shape(self, operand: int) -> Shape:
        shape = self.operands[operand].shape
        return shape[: len(shape) - self.cores[operand]]

    @property
    def column_shape(self) -> Shape:
        rest = self.operands[0].shape[len(self.batch_shape(0)) + 1 :]
        return rest if self.definition.has_columns else ()

    @property
    def side_shape(self) -> Shape:
        """The axes of a second matrix operand, a solver's, that count each matrix's columns."""
        if self.cores[1:2] != (2,):
            return ()
        *groups, _, columns = self.operands[1].shape[len(self.batch_shape(0)) :]
        return (*groups, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One output of a primitive."""

    primitive: Primitive
    position: int
    shape: Shape
    dtype: DType

    @property
    def serial(self) -> int:
        return self.primitive.serial


@dataclass(frozen=True, eq=False)
class Structural(PrimitiveDef):
    """For a step that holds programs, and is no algorithm. A global has its name, in capitals."""

    def __post_init__(self) -> None:
        pass

    def __reduce__(self) -> Any:
        return self.name.upper()


LOOP = Structural("loop")


@dataclass(frozen=True, eq=False, repr=False)
class Loop(Primitive):
    """What a ``Scan``, a ``While`` and a ``Branch`` share: each runs ``body`` some number of times.

    The operands are the first values of the ``carried`` tensors, then ``scanned`` tensors with
    time as their first axis, then the rest. The body gets a carry, a slice or the whole of each.
    It gives the next carries, and then slices of the further results, whose axis of time is at
    its one of ``stacked``. Only a scan has slices.

    Each of the other two has a test for its first carry, and takes no step if all of that is false.
    Where only some is false, the step must make no difference: so any items can run on, or stop,
    together.
    """

    body: Program
    carried: int
    scanned: int = 0
    stacked: tuple[int, ...] = ()
    _: KW_ONLY
    mapped: Index | None = None  # the length of the axis that `vmap` has put first in its items

    @property
    def count(self) -> Index | None:
        """The most steps that it takes, unless only its test can end it."""
        raise NotImplementedError

    @property
    def counts_down(self) -> bool:
        return False

    @property
    def tests(self) -> bool:
        return not isinstance(self, Scan)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def split(self, per_operand: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """What goes with the carried operands, the scanned ones and the rest."""
        end = self.carried + self.scanned
        return per_operand[: self.carried], per_operand[self.carried : end], per_operand[end:]

    def with_body(self, body: Program) -> Loop:
        """Constants that the new body has captured become operands."""
        body = body.with_constants()
        extra = body.inputs[len(self.operands) :]
        if extra:
            own = tuple(Input("shared", x.shape, x.dtype) for x in extra)
            outputs = body.applied((*body.inputs[: len(self.operands)], *own))
            body = Program((*body.inputs[: len(self.operands)], *own), outputs)
        return replace(self, body=body, operands=(*self.operands, *map(view, extra)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan(Loop):
    """Takes a step for each value of ``time``."""

    time: Var
    reverse: bool = False
    is_a_block: bool = False  # of a longer scan, so that its gradient needs no further checkpoints

    @property
    def count(self) -> Index:
        return self.time.extent

    def moment(self, step: Index) -> Index:
        """The slice that belongs to the step of that number."""
        return self.count - 1 - step if self.reverse else step


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class While(Loop):
    """Takes steps as long as its test holds."""

    most_steps: int | None = None
    is_unordered: bool = False  # it is a reduction, whose terms may be combined in any order
    tests_lead: bool = True  # the first carry's axes come first in each carry that changes
    # Its second carry is the number of steps left, which each step lowers by 1. Only that ends it,
    # so an item can wait until the others have as few left.
    counts_down: bool = False

    @property
    def count(self) -> None:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Branch(Loop):
    """Takes one step if its test holds. It only skips work whose results would not be used."""

    @property
    def count(self) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Sketch:
    """The named stages of a function, and the user's schedule of them for each kind of target.

    A named stage that reads another through an unnamed step lies in a later one of ``bodies``.
    """

    bodies: tuple[Program, ...]
    names: Mapping[Node, str]
    schedules: Mapping[str, Callable[[Any], object]]


REGION = Structural("region")


@dataclass(frozen=True, eq=False, repr=False)
class Region(Primitive):
    """One body of a sketch, applied to the operands. No rewrite looks into it."""

    sketch: Sketch
    body: Program


Step: TypeAlias = Compute | Primitive


def compute(shape: Sequence[Index], element: Callable[..., Scalar]) -> Compute:
    axes = tuple(Var(extent) for extent in shape)
    return Compute(axes, element(*map(position, axes)))


def position(axis: Var) -> Index:
    """The index along ``axis``. It is 0 on a unit axis, so that such axes never affect fusion."""
    return 0 if axis.extent == 1 else axis


def view(node: Node) -> Compute:
    return compute(node.shape, lambda *at: scalar.load(node, at))


def viewed(node: Node) -> Load | None:
    """The body of a node that only moves another's elements."""
    if not isinstance(node, Compute) or isinstance(node, Independent):
        return None
    return node.body if isinstance(node.body, Load) else None


def original(node: Node) -> Node:
    """What ``node`` is a plain copy of, or else ``node``."""
    if not isinstance(node, Compute) or (load := viewed(node)) is None:
        return node
    is_copy = (load.indices, load.tensor.shape) == (tuple(map(position, node.axes)), node.shape)
    return load.tensor if is_copy else node


def _is_as_good(old: Compute, new: Compute) -> bool:
    return type(old) is Compute and (old.axes, old.body) == (new.axes, new.body)


def element(node: Node, at: Sequence[Index]) -> Scalar:
    """The expression for one element."""
    if not isinstance(node, Compute):
        return scalar.load(node, at)
    return scalar.substitute(node.body, dict(zip(node.axes, at, strict=True)))


def expressions(step: Step) -> tuple[Compute, ...]:
    return step.operands if isinstance(step, Primitive) else (step,)


def reads(step: Step) -> list[Node]:
    return [load.tensor for expression in expressions(step) for load in expression.loads]


def writes(step: Step) -> tuple[Node, ...]:
    return step.results if isinstance(step, Primitive) else (step,)


def reconnected(node: Compute, moved: Mapping[Node, Node]) -> Compute:
    def reconnect(part: Scalar) -> Scalar:
        if isinstance(part, Load) and part.tensor in moved:
            return scalar.load(moved[part.tensor], part.indices, part.guarded)
        return part

    return Compute(node.axes, scalar.rewrite(node.body, reconnect))


def filled(shape: Sequence[Index], value: Scalar) -> Compute:
    return compute(shape, lambda *_: value)


def zeros_like(node: Node) -> Compute:
    return filled(node.shape, scalar.zero(node.dtype))


def repeated(node: Node, size: Index, item: Node) -> Node:
    """``node`` for each item, unless it has more axes than one ``item`` already."""
    if len(node.shape) > len(item.shape):
        return node
    return compute((size, *node.shape), lambda _, *at: scalar.load(node, at))


def with_axis_moved(node: Node, source: int, destination: int) -> Node:
    if source == destination:
        return node
    order = [axis for axis in range(len(node.shape)) if axis != source]
    order.insert(destination, source)
    return compute(
        [node.shape[axis] for axis in order],
        lambda *at: scalar.load(node, (at[order.index(axis)] for axis in range(len(at)))),
    )


def producers(nodes: Sequence[Node]) -> Iterator[Step]:
    for node in nodes:
        if isinstance(node, Compute | Result):
            yield node.primitive if isinstance(node, Result) else node


def origin_of(node: Node) -> Origin:
    made: Any = node.primitive if isinstance(node, Result) else node
    origin: Origin = made.origin
    return origin


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[Input, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def steps(self) -> list[Step]:
        """What the outputs need, in an order in which it can run."""
        return list(scalar.postorder(producers(self.outputs), lambda s: producers(reads(s))))

    @cached_property
    def loops(self) -> list[Loop]:
        return [step for step in self.steps if isinstance(step, Loop)]

    @cached_property
    def all_steps(self) -> list[Step]:
        """Those within loops too."""
        return [*self.steps, *(step for loop in self.loops for step in loop.body.all_steps)]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The run-time sizes, in order of appearance."""
        nodes = [*self.inputs, *(node for step in self.all_steps for node in writes(step))]
        sizes = [size for node in nodes for size in node.shape]
        sizes += (step.count for step in self.all_steps if isinstance(step, Scan))
        for part in (x for step in self.all_steps for e in expressions(step) for x in e.parts):
            sizes += scalar.indices_in(part)
        found = (atom for size in sizes for atom in ix.atoms(size))
        return list(dict.fromkeys(atom for atom in found if isinstance(atom, Symbol)))

    @property
    def constants(self) -> list[NDArray[Any]]:
        return [node.value for node in self.inputs if node.value is not None]

    def with_constants(self) -> Program:
        """The program with everything else that it reads after its inputs."""
        used = (*(node for step in self.steps for node in reads(step)), *self.outputs)
        inputs = dict.fromkeys(node for node in (*self.inputs, *used) if isinstance(node, Input))
        return Program(tuple(inputs), self.outputs)

    def applied(self, arguments: Sequence[Node]) -> tuple[Node, ...]:
        """The outputs, with other tensors in place of the leading inputs."""
        moved: dict[Node, Node] = dict(zip(self.inputs, arguments, strict=False))
        return self.rebuilt(self.steps, moved).outputs

    def with_primitives(self, rule: Callable[[Primitive], Sequence[Node]]) -> Program:
        """Replace the results of each primitive with those that ``rule`` gives for it."""
        return self._changed(lambda _, new: new, rule)

    def with_bodies(self, rule: Callable[[Program], Program]) -> Program:
        """Apply ``rule`` to the body of each loop, the inner ones first."""

        def results_of(step: Primitive) -> Sequence[Node]:
            if (
                isinstance(step, Loop)
                and (body := rule(step.body.with_bodies(rule))) is not step.body
            ):
                return step.with_body(body).results
            return step.results

        return self.with_primitives(results_of) if self.loops else self

    def without_composites(self) -> Program:
        def is_composite(step: Step) -> bool:
            return isinstance(step, Primitive) and step.definition.is_composite

        def own_without(program: Program) -> Program:
            return program.with_primitives(
                lambda step: reads(step)[-len(step.forms) :] if is_composite(step) else step.results
            )

        if not any(map(is_composite, self.all_steps)):
            return self
        return own_without(self.with_bodies(own_without))

    def without_regions(self, keeps: Callable[[Region], bool] = lambda _: False) -> Program:
        """With plain stages in place of each region, unless it ``keeps`` that."""

        def is_opened(step: Step) -> TypeGuard[Region]:
            return isinstance(step, Region) and not keeps(step)

        def own_without(program: Program) -> Program:
            return program.with_primitives(
                lambda step: step.body.applied(step.operands) if is_opened(step) else step.results
            )

        if not any(map(is_opened, self.all_steps)):
            return self
        return own_without(self.with_bodies(own_without))

    def rewritten(
        self, rule: Callable[[Compute, Compute], Compute], only: Container[object] | None = None
    ) -> Program:
        """Replace each expression, or those of the steps in ``only``, producers first.

        ``rule`` gets the expression as it was, and the same expression reading its new producers.
        """
        if only is None:
            return self._changed(rule, writes)
        return self.rebuilt([step for step in self.steps if step in only], {}, rule)

    def _changed(
        self,
        rule: Callable[[Compute, Compute], Compute],
        results_of: Callable[[Primitive], Sequence[Node]],
    ) -> Program:
        """As ``rebuilt``, but a plain step that nothing changes is not copied."""
        moved: dict[Node, Node] = {}
        for step in self.steps:
            olds, is_stale = expressions(step), not moved.keys().isdisjoint(reads(step))
            with origins.at(step.origin):
                new = tuple(rule(x, reconnected(x, moved) if is_stale else x) for x in olds)
                new = olds if all(map(_is_as_good, olds, new)) else new
                if isinstance(step, Compute):
                    made: Sequence[Node] = new
                else:
                    made = results_of(step if new is olds else replace(step, operands=new))
            moved.update(
                pair for pair in zip(writes(step), made, strict=True) if pair[0] is not pair[1]
            )
        return Program(self.inputs, (*(moved.get(x, x) for x in self.outputs),)) if moved else self

    def rebuilt(
        self,
        steps: Sequence[Step],
        moved: dict[Node, Node],
        rule: Callable[[Compute, Compute], Compute] = lambda _, new: new,
        results_of: Callable[[Primitive], Sequence[Node]] = writes,
    ) -> Program:
        """With copies of ``steps``, which read what ``moved`` gives and are added to it."""
        for step in steps:
            with origins.at(step.origin):
                new = tuple(rule(old, reconnected(old, moved)) for old in expressions(step))
                is_stage = isinstance(step, Compute)
                made = new if is_stage else results_of(replace(step, operands=new))  # type: ignore[arg-type]
            moved.update(zip(writes(step), made, strict=True))
        return Program(self.inputs, tuple(moved.get(node, node) for node in self.outputs))

    def with_scalars(self, rule: Callable[[Scalar], Scalar]) -> Program:
        """Apply ``rule`` to every scalar node."""
        return self.rewritten(lambda _, new: Compute(new.axes, scalar.rewrite(new.body, rule)))
