"""How a tuning log names a step and a machine.

Users keep their logs, so these texts are a stored format, and follow no other text of the IR. To
change one, raise ``KEY_VERSION``, and let ``spellings`` give the earlier versions' texts too.
"""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tecgen.codegen.target import Target
from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.functions import CORRECTED
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Region, Scan, Step, While
from tecgen.ir.index import Index, Symbol
from tecgen.ir.scalar import Apply, Const, Guard, Load, Pick, Position, Reduce, Scalar, Zero
from tecgen.schedules.chains import Chain
from tecgen.schedules.stage import Stage

KEY_VERSION = 1
_MAX_SPELLINGS = 16


class Fingerprint(NamedTuple):
    structure: str  # a digest of the formulas, dtypes and fixed sizes, without any name
    sizes: tuple[int, ...]  # the likely values of the run-time sizes


def fingerprint(step: Step | Chain) -> Fingerprint:
    """The same for a step in any program that holds it."""
    return _Description(step, {}).fingerprint()


def spellings(step: Step | Chain, variant: str = "") -> list[Fingerprint]:
    """Its fingerprint, and those that it has when other sizes are given at run time.

    Axes that were merged have one size ``n0`` in a call, but ``30*n`` in a ``Spec`` of ``(n, 30)``.
    """
    own = _Description(step, {})
    each = [[(size, other) for other in _other_spellings(size)] for size in own.sizes]
    others = itertools.islice(itertools.product(*each), 1, _MAX_SPELLINGS)
    return [x.fingerprint(variant) for x in (own, *(_Description(step, dict(c)) for c in others))]


def _other_spellings(size: Index) -> list[Index]:
    if not isinstance(size, Symbol):
        return [size, Symbol(f"#{size}", ix.estimate(size))]
    ways: Iterable[list[Index]] = (
        [n, Symbol(f"{size.name}#{axis}", n)] for axis, n in enumerate(size.factors)
    )
    products = map(ix.product, itertools.islice(itertools.product(*ways), 1, _MAX_SPELLINGS))
    return [size, *(products if len(size.factors) > 1 else ())]


def machine(target: Target) -> str:
    """The model for a reader, and a digest that also covers the long list of features."""
    model = (word for word in target.identity.split() if not word.islower())
    return " ".join([*model, digest(target.identity)])


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _without_epilogue(step: Step) -> Step:
    """What is done to a finished sum hardly matters, so ``2 * (x @ y)`` runs as ``x @ y`` does."""
    if isinstance(step, Primitive) or (stage := Stage(step)).is_map:
        return step
    assert stage.reduction is not None
    return Compute(step.axes, scalar.cast(stage.reduction, step.dtype))


def _uncorrected(body: Scalar) -> Scalar:
    def plain(part: Scalar) -> Scalar:
        if isinstance(part, Zero):
            return Const(part.value, part.dtype)
        return part.operands[1] if scalar.applies(part, CORRECTED) else part

    return scalar.rewrite(body, plain)


def _without_corrections(chain: Chain) -> list[Step]:
    """The steps that do more than serve a correction."""
    needed, kept = set(chain.stored), []
    for step in reversed(chain.steps):
        if needed.intersection(graph.writes(step)):
            kept.append(step)
            bodies = (_uncorrected(node.body) for node in graph.expressions(step))
            needed.update(load.tensor for body in bodies for load in scalar.loads(body))
    return kept[::-1]


class _Description:
    """A line for each node. Tensors, scalars, variables and sizes are numbered as they appear."""

    def __init__(self, step: Step | Chain, respelled: Mapping[Index, Index]) -> None:
        self.lines: list[str] = []
        self.numbers: dict[object, int] = {}
        self.sizes: dict[Index, None] = {}  # those that are given at run time
        self._respelled = respelled
        if isinstance(step, Chain):
            for member in _without_corrections(step):
                self.add_step(member)
            self.add("stored", *map(self.name, step.stored))
        else:
            self.add_step(_without_epilogue(step))

    def fingerprint(self, variant: str = "") -> Fingerprint:
        sizes = tuple(part.hint for part in self.numbers if isinstance(part, Symbol))
        return Fingerprint(digest("\n".join(self.lines) + variant), sizes)

    def name(self, part: object) -> str:
        return f"%{self.numbers.setdefault(part, len(self.numbers))}"

    def add(self, *words: object) -> None:
        self.lines.append(" ".join(map(str, words)))

    def add_step(self, step: Step) -> None:
        if isinstance(step, Loop | Region):
            self.add(step.name, *(self._settings(step) if isinstance(step, Loop) else ()))
            self.add("given", *map(self._tensor, step.body.inputs))
            for member in step.body.steps:
                self.add_step(member)
            self.add("next", *map(self._tensor, step.body.outputs))
        elif isinstance(step, Primitive):
            self.add(step.definition.name, sorted(step.options.items()), step.cores)
        for expression in graph.expressions(step):
            self.add("over", *(self._axis(axis) for axis in expression.axes))
            for node in scalar.walk(_uncorrected(expression.body)):
                operands = map(self.name, node.operands)
                self.add(self.name(node), node.dtype, *self._fields(node), *operands)
        self.add("writes", *map(self._tensor, graph.writes(step)))

    def _settings(self, loop: Loop) -> list[str]:
        settings = {
            "steps": loop.count is not None and self._index(loop.count),
            "carried": loop.carried,
            "scanned": loop.scanned,
            "stacked": loop.stacked,
            "reverse": isinstance(loop, Scan) and loop.reverse,
            "most_steps": isinstance(loop, While) and loop.most_steps,
            "unordered": isinstance(loop, While) and loop.is_unordered,
        }
        return [f"{name}={value}" for name, value in settings.items() if value]

    def _fields(self, node: Scalar) -> list[object]:
        if isinstance(node, Const):
            return ["const", repr(node.value)]
        if isinstance(node, Position | Guard):
            return ["index", self._index(node.index)]
        if isinstance(node, Load):
            return [self._tensor(node.tensor), node.guarded, *map(self._index, node.indices)]
        if isinstance(node, Reduce):
            return [node.reducer.value, float(node.p), *map(self._axis, node.axes)]
        if isinstance(node, Pick):
            return ["pick", *map(self._axis, node.axes)]
        assert isinstance(node, Apply)
        return [node.op.name]

    def _tensor(self, node: Node) -> str:
        return f"{self.name(node)}:{node.dtype}[{','.join(map(self._index, node.shape))}]"

    def _axis(self, axis: ix.Var) -> str:
        return f"{self.name(axis)}<{self._index(axis.extent)}"

    def _index(self, index: Index) -> str:
        if not isinstance(index, int) and not ix.variables(index):
            self.sizes[index] = None
        return f"({ix.show(self._respelled.get(index, index), self.name)})"
