"""Sizes that are stored as text, such as ``"max(n - 2, 0)"``. They are parsed, never executed."""

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else 0,
    ast.Mod: lambda a, b: a % b if b else 0,
}


def evaluate(size: int | str, sizes: Mapping[str, int]) -> int:
    def value(node: Any) -> int:
        if isinstance(node, ast.Name):
            return sizes[node.id]
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.UnaryOp):
            return -value(node.operand)
        return max(map(value, node.args)) if isinstance(node, ast.Call) else int(node.value)

    return size if isinstance(size, int) else value(_parsed(size))


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
