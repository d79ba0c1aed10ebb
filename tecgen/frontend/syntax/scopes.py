"""Questions about the names and the expressions of one function's syntax tree."""

import ast
import builtins
from collections.abc import Iterable, Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_RESIZING = ("append", "extend", "pop", "popleft")
_SEE_THE_FRAME = ("locals", "eval", "exec")


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Without the bodies of inner functions and classes, and the targets of comprehensions."""
    for node in nodes:
        yield node
        for field, value in ast.iter_fields(node):
            is_inner = field == "body" and isinstance(node, Definition | ast.ClassDef)
            if not is_inner and not (field == "target" and isinstance(node, ast.comprehension)):
                children = value if isinstance(value, list) else [value]
                yield from own_nodes(x for x in children if isinstance(x, ast.AST))


def bound_by(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.MatchMapping) and node.rest:
            yield node.rest
        elif isinstance(name := getattr(node, "name", None), str):
            yield name


def suspends(nodes: Iterable[ast.AST]) -> bool:
    kinds = ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith
    return any(isinstance(x, kinds) or getattr(x, "is_async", 0) for x in own_nodes(nodes))


def may_change_state(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(x, ast.Call | ast.NamedExpr) for x in own_nodes(nodes))


class Scope:
    def __init__(self, function: Definition) -> None:
        body = function.body if isinstance(function.body, list) else [function.body]
        nodes, given = [*own_nodes(body)], function.args
        parameters = *given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg
        self.parameters = [x.arg for x in parameters if x]
        self.globals = sorted({n for x in nodes if isinstance(x, ast.Global) for n in x.names})
        self.nonlocals = sorted({n for x in nodes if isinstance(x, ast.Nonlocal) for n in x.names})
        self.bound = sorted({*bound_by(nodes)}.difference(self.globals))
        self.locals = sorted({*self.parameters, *self.bound}.difference(self.nonlocals))
        self.has_closures = any(isinstance(x, Definition | ast.GeneratorExp) for x in nodes)
        self.written = {*map(_root, _targets(nodes))}
        methods = (x for x in ast.walk(function) if isinstance(x, ast.Attribute))
        self.resized = {ast.unparse(x.value) for x in methods if x.attr in _RESIZING}
        calls = (x for x in nodes if isinstance(x, ast.Call) and isinstance(x.func, ast.Name))
        self.sees_its_frame = any(
            x.func.id in _SEE_THE_FRAME or (x.func.id in ("vars", "dir") and not x.args)  # type: ignore[attr-defined]
            for x in calls
        )
        # Whether its statements can move into functions of their own
        self.has_blocks = not suspends(body) and not isinstance(function, ast.AsyncFunctionDef)


def _targets(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The expressions for arrays that may be written in place."""
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            yield node.target
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield node
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            is_builtin = hasattr(builtins, node.func.id)
            yield from (x for x in node.args if isinstance(x, ast.Name) and not is_builtin)


def _root(target: ast.AST) -> str:
    while isinstance(target, ast.Subscript):
        target = target.value
    return ast.unparse(target)
