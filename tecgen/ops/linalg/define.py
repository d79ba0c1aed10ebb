"""Primitives on matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tecgen.errors import require_parts
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.ir.dtypes import INT32, DType
from tecgen.ir.graph import Form, Node, Primitive, PrimitiveDef, with_axis_moved
from tecgen.ops.linalg.matrices import identity, is_empty, zeros
from tecgen.ops.primitives import NOT_NEEDED as NOT_NEEDED, Differentiable, applied

_PARTS = ("forms", "reference", "in_lanes", "lanes_up_to", "lapack", "gpu", "pullback")


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixFunction(Differentiable):
    """A complete primitive. Calling it on tensors and options gives its results."""

    cores: tuple[int, ...] = (2,)  # the number of each operand's axes that are not batch axes
    forms: Any = None  # (*operands, **options) -> a Form for each result
    # (*operands, **options) -> the results, for matrices that are too large for a GPU's threads
    gpu: Any = None

    def __post_init__(self) -> None:
        require_parts(f"the primitive {self.name}", {part: getattr(self, part) for part in _PARTS})
        super().__post_init__()

    def __call__(self, *operands: Tensor, **options: Any) -> list[Tensor]:
        forms = self.forms(*operands, **options)
        if is_empty(operands[0]):  # a basis is then the identity, and anything else is 0
            return [(identity if f.core == 2 else zeros)(f.shape, f.dtype) for f in forms]
        return applied(self, operands, self.cores, forms, options)

    def mapped(self, step: Primitive, operands: Sequence[Node]) -> list[Node] | None:
        """New right-hand sides for the same matrices share their factors."""
        pairs = zip(operands, step.operands, strict=True)
        is_mapped = [len(new.shape) > len(old.shape) for new, old in pairs]
        if self.cores[1:] not in ((2,), (2, 0)) or is_mapped[0] or any(is_mapped[2:]):
            return None
        a, y, *options = operands
        place = len(step.batch_shape(0))
        tensors = [*map(Tensor, (a, with_axis_moved(y, 0, place), *options))]
        forms = self.forms(*tensors, **step.options)
        results = map(node_of, applied(self, tensors, self.cores, forms, step.options))
        return [
            with_axis_moved(new, place, 0) if len(new.shape) > len(old.shape) else new
            for new, old in zip(results, step.results, strict=True)
        ]

    def for_cusolver(self, step: Primitive) -> list[Node]:
        with context.entered():
            results = self.gpu(*map(Tensor, step.operands), **step.options)
        return [*map(node_of, results)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Differentiable):
    """A formula in ordinary ops, with a better derivative than theirs.

    Its operands and results all have the batch axes of the first operand, which holds matrices.
    """

    formula: Any = None  # (*operands, **options) -> the results
    is_composite: bool = True

    def __post_init__(self) -> None:
        parts = {"formula": self.formula, "pullback": self.pullback}
        require_parts(f"the composite {self.name}", parts)
        super().__post_init__()

    def __call__(self, *operands: Tensor, **options: Any) -> list[Tensor]:
        results, batch = self.formula(*operands, **options), operands[0].ndim - 2
        forms = [Form(x.extents, x.dtype, x.ndim - batch) for x in results]
        passed = [*operands, *results]
        return applied(self, passed, [x.ndim - batch for x in passed], forms, options)


def by_rows(in_lanes: Callable[..., None]) -> Callable[..., None]:
    """The same algorithm as the route for large matrices. See ``codegen.lapack.rows``."""

    def route(problem: Any, **options: Any) -> None:
        from tecgen.codegen.lapack.rows import in_rows

        in_lanes(in_rows(problem), **options)

    return route


def form(matrices: Tensor, *core: Any, dtype: DType | None = None) -> Form:
    """A result of shape ``core`` for each of the matrices, by default in their dtype."""
    return Form(
        (*matrices.extents[:-2], *core), matrices.dtype if dtype is None else dtype, len(core)
    )


def cusolver_routine(run: Callable[..., None]) -> Callable[..., Any]:
    """Makes a function on tensors of one that calls the routine of its own name on buffers.

    The new one takes operands, and the shape and dtype of each further output. It returns the
    overwritten first operand, those outputs and ``info``. The buffers are the same, and then the
    other operands. Exported modules rely on their order.

    cuSOLVER must get only finite matrices, scaled by powers of two. It is column-major, so it
    gets and gives the transpose of each.
    """
    definition = PrimitiveDef(run.__name__.lstrip("_"), cusolver=run)

    def call(operands: Sequence[Tensor], *outputs: tuple[Sequence[Any], DType]) -> list[Tensor]:
        a = operands[0]
        results = [(a.extents[-2:], a.dtype), *outputs, ((), INT32)]
        forms = [form(a, *core, dtype=dtype) for core, dtype in results]
        return applied(definition, operands, [x.ndim - a.ndim + 2 for x in operands], forms, {})

    return call
