"""What all primitives that are written on tensors share, and those that are one serial loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tecgen.errors import DefinitionError, require_parts
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.ir.graph import Form, Node, Primitive, PrimitiveDef, reads, view


def NOT_NEEDED(*_: Any, **__: Any) -> NoReturn:
    """For a part that nothing can reach, such as the pullback of an integer result."""
    raise DefinitionError("a part of a primitive that was said not to be needed is needed")


@dataclass(frozen=True, eq=False, kw_only=True)
class Differentiable(PrimitiveDef):
    # (cotangents, results, *operands, **options) -> the cotangents of the leading operands. An
    # unused result has None. It is written in ordinary ops, so it has derivatives too.
    pullback: Any = None
    # (results, *operands) -> the values, and where they have no second derivative
    kinks: Any = None

    def kinks_of(self, step: Primitive) -> dict[Node, Node]:
        if self.kinks is None:
            return {}
        values, kinks = self.kinks([*map(Tensor, step.results)], *map(Tensor, reads(step)))
        return {node_of(values): node_of(kinks)}

    def pulled_back(
        self, step: Primitive, given: Sequence[Node | None], varies: Sequence[bool]
    ) -> list[Node | None]:
        cotangents, results = [g and Tensor(g) for g in given], [*map(Tensor, step.results)]
        operands = reads(step)[: -len(results) if self.is_composite else None]
        with blame(f"the gradient of {self.name}"):
            found = self.pullback(cotangents, results, *map(Tensor, operands), **step.options)
        nodes = [None if g is None else node_of(g) for g in found]
        return nodes + [None] * (len(step.operands) - len(nodes))


@dataclass(frozen=True, eq=False, kw_only=True)
class SerialFunction(Differentiable):
    """Its operands and results all have one shape. Calling it on tensors gives its results."""

    dtypes: Any = None  # of the operand's dtype, those of the results; by default one of the same
    stays_in_threads: bool = True

    def __post_init__(self) -> None:
        parts = ("serial", "axis_names", "reference", "pullback")
        require_parts(f"the primitive {self.name}", {part: getattr(self, part) for part in parts})
        super().__post_init__()

    def __call__(self, *operands: Tensor) -> list[Tensor]:
        x, core = operands[0], len(self.axis_names[0])
        dtypes = self.dtypes(x.dtype) if self.dtypes else [x.dtype]
        forms = [Form(x.extents, dtype, core) for dtype in dtypes]
        return applied(self, operands, [core] * len(operands), forms, {})


def applied(
    definition: PrimitiveDef,
    operands: Sequence[Tensor],
    cores: Sequence[int],
    forms: Sequence[Form],
    options: Any,
) -> list[Tensor]:
    views = tuple(view(node_of(x)) for x in operands)
    return [*map(Tensor, Primitive(definition, options, views, (*cores,), (*forms,)).results)]
