"""Programs in index notation.

The text determines the program, because the cache is keyed on it.
"""

from __future__ import annotations

import itertools
from collections import Counter

from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Compute, Loop, Node, Program, Region, Scan, Step, While, reads, writes
from tecgen.ir.index import Index, Shape, Symbol, Var
from tecgen.ir.scalar import (
    Apply,
    Blank,
    Const,
    Guard,
    Load,
    Pick,
    Position,
    Reduce,
    Reducer,
    Scalar,
    Zero,
)

_ATOMIC = 9
_PRECEDENCE = {"or": 1, "and": 2, "<": 3, "<=": 3, "==": 3, "+": 4, "-": 4, "*": 5, "/": 5}


def show_type(shape: Shape, dtype: DType) -> str:
    return f"{dtype}[{', '.join(map(ix.show, shape))}]"


def tensor_names(program: Program, numbered: bool = False) -> dict[Node, str]:
    """A distinct name for every tensor."""
    names: dict[Node, str] = {}
    taken: set[str] = set()

    def assign(node: Node, name: str) -> None:
        while name in taken:
            name += "_"
        if names.setdefault(node, name) == name:
            taken.add(name)

    for number, argument in enumerate(program.inputs):
        assign(argument, f"%{number}" if numbered else argument.name)
    uses: Counter[str] = Counter()
    # Of the stages that stand for one of the user's, the last gives its value.
    labelled = [] if numbered else [x for x in program.steps if isinstance(x, Compute)]
    for stage in (stage for stage in reversed(labelled) if stage.origin.name):
        assign(stage, f"{name}_{uses[name]}" if uses[name := stage.origin.name] else name)
        uses[name] += 1
    for number, output in enumerate(program.outputs):
        assign(output, f"out{number}" if len(program.outputs) > 1 else "out")
    inner = [node for step in program.steps for node in writes(step) if node not in names]
    for number, node in enumerate(inner):
        assign(node, f"t{number}")
    return names


def show(program: Program, numbered: bool = False) -> str:
    """With ``numbered``, inputs lose their names, which could be mistaken for an index's, and
    a transform's zeros are told from the user's."""
    names = tensor_names(program, numbered)
    lines = [f"{names[node]}: {show_type(node.shape, node.dtype)}" for node in program.inputs]
    reserved = {*(names[x] for x in program.inputs), *(symbol.name for symbol in program.symbols)}
    for step in program.steps:
        lines += _step_lines(step, names, numbered, reserved)
    return "\n".join([*lines, "return " + ", ".join(names[node] for node in program.outputs)])


def show_step(step: Step) -> str:
    """The same for two steps that do the same with what they read."""
    tensors = dict.fromkeys([*reads(step), *writes(step)])
    return "\n".join(_step_lines(step, {x: f"%{n}" for n, x in enumerate(tensors)}, True, set()))


def _step_lines(
    step: Step, names: dict[Node, str], numbered: bool, reserved: set[str]
) -> list[str]:
    """No index gets one of the ``reserved`` names."""
    if isinstance(step, Compute):
        return _Formula(names, numbered, reserved).lines(names[step], step)
    operands = [f"_{number}" for number in range(len(step.operands))]
    arguments = operands + [f"{name}={value!r}" for name, value in step.options.items()]
    if isinstance(step, Loop):
        arguments += _loop_settings(step)
    results = (f"{names[node]}: {show_type(node.shape, node.dtype)}" for node in step.results)
    lines = [f"{', '.join(results)} = {step.name}({', '.join(arguments)})"]
    for name, operand in zip(operands, step.operands, strict=True):
        lines += ["  " + line for line in _Formula(names, numbered, reserved).lines(name, operand)]
    if isinstance(step, Loop | Region):
        lines += ["  body:", *("    " + line for line in show(step.body, numbered).split("\n"))]
    return lines


def _loop_settings(loop: Loop) -> list[str]:
    settings: dict[str, object] = {"steps": isinstance(loop, Scan) and ix.show(loop.count)}
    settings |= {"carried": loop.carried, "scanned": loop.scanned, "stacked": loop.stacked}
    if isinstance(loop, Scan):
        settings |= {"reverse": loop.reverse}
    elif isinstance(loop, While):
        settings |= {"most_steps": loop.most_steps, "unordered": loop.is_unordered}
        settings |= {"counts_down": loop.counts_down}
    settings |= {"mapped": loop.mapped and ix.show(loop.mapped)}
    return [f"{name}={value}" for name, value in settings.items() if value]


class _Formula:
    """Prints one expression, naming its variables as they appear."""

    def __init__(self, tensors: dict[Node, str], is_numbered: bool, reserved: set[str]) -> None:
        self._tensors, self._is_numbered, self._reserved = tensors, is_numbered, reserved
        self._taken: set[str] = set()
        self._variables: dict[Var, str] = {}
        self._texts: dict[Scalar, tuple[str, int]] = {}

    def lines(self, name: str, node: Compute) -> list[str]:
        rank = len(node.axes)
        nodes = list(scalar.walk(node.body))
        self._taken |= {name, *(self._tensors[load.tensor] for load in node.loads)}
        self._taken |= ix.symbol_names(
            *node.shape, *(n for x in node.loads for n in x.tensor.shape)
        )
        given = [axis.name for axis in node.axes]
        if self._is_numbered or len({*given}) < rank:
            given = [*"hij"[-rank:]] if 1 < rank <= 3 else ["i"] * rank
        for axis, wanted in zip(node.axes, given, strict=True):
            self._variables[axis] = self._unused(wanted)
        uses = Counter(operand for part in nodes for operand in part.operands)
        shared: list[str] = []
        for part in nodes:
            self._texts[part] = self._text(part)
            if uses[part] > 1 and part.operands:
                shared.append(f"    with _v{len(shared)} = {self._texts[part][0]}")
                self._texts[part] = (f"_v{len(shared) - 1}", _ATOMIC)
        head = f"{name}[{', '.join(map(self._index, node.axes))}]" if node.axes else name
        kind = show_type(node.shape, node.dtype)
        return [f"{head} = {self._texts[node.body][0]}  # {kind}", *shared]

    def _name(self, atom: Symbol | Var) -> str:
        if isinstance(atom, Symbol):
            return atom.name
        if atom not in self._variables:
            is_plain = self._is_numbered or atom.name == "i"
            self._variables[atom] = self._unused("k" if is_plain else atom.name)
        return self._variables[atom]

    def _unused(self, wanted: str) -> str:
        names = (f"{wanted}{number or ''}" for number in itertools.count())
        free = (name for name in names if name not in self._taken and name not in self._reserved)
        self._taken.add(name := next(free))
        return name

    def _index(self, index: Index) -> str:
        return ix.show(index, self._name)

    def _operand(self, node: Scalar, precedence: int = 0) -> str:
        text, own = self._texts[node]
        return text if own >= precedence else f"({text})"

    def _text(self, node: Scalar) -> tuple[str, int]:
        if isinstance(node, Blank):
            return f"blank({node.dtype})", _ATOMIC
        if isinstance(node, Zero) and self._is_numbered:
            return f"zero({node.dtype})", _ATOMIC
        if isinstance(node, Const):
            plain = node.dtype.name in ("bool", "float64", "complex128")
            return (repr(node.value) if plain else f"{node.dtype}({node.value!r})"), _ATOMIC
        if isinstance(node, Position):
            return self._index(node.index), 0 if isinstance(node.index, ix.Sum) else _ATOMIC
        if isinstance(node, Guard):
            return f"{self._index(node.index)} >= 0", 3
        if isinstance(node, Load):
            name = self._tensors[node.tensor] + ("?" if node.guarded else "")
            indices = ", ".join(map(self._index, node.indices))
            return (f"{name}[{indices}]" if indices else name), _ATOMIC
        if isinstance(node, Reduce):
            parts = [self._operand(node.source)]
            parts += [f"{self._name(axis)} < {self._index(axis.extent)}" for axis in node.axes]
            parts += [f"p={node.p!r}"] if node.reducer is Reducer.NORM else []
            parts += [f"dtype={node.dtype}"] if node.dtype != node.source.dtype else []
            return f"{node.reducer.value}({', '.join(parts)})", _ATOMIC
        if isinstance(node, Pick):
            pairs = zip(node.axes, node.indices, strict=True)
            places = (
                f"{self._name(k)} = {self._operand(i)} < {self._index(k.extent)}" for k, i in pairs
            )
            return f"pick({self._operand(node.source)}, {', '.join(places)})", _ATOMIC
        assert isinstance(node, Apply)
        if level := _PRECEDENCE.get(node.op.symbol):
            left, right = map(self._operand, node.operands, (level, level + 1))
            return f"{left} {node.op} {right}", level
        function = node.dtype if node.op is fn.CAST else node.op
        return f"{function}({', '.join(map(self._operand, node.operands))})", _ATOMIC
