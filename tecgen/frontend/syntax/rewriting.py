"""Rewrites a function's syntax tree, so that ``statements`` runs its control flow.

    if x > 0:                def block():
        y = f(x)                 nonlocal y
                                 y = tg.callee(f)(x)
                             if signal := tg.branch(frame, x > 0, block, None):
                                 return signal

A block returns a signal for ``break``, ``continue`` and ``return``. Each node keeps its place in
the user's file, so tracebacks and errors show the user's lines.
"""

import ast
import copy
import functools
import re
from collections.abc import Sequence
from types import CodeType
from typing import Any

from tecgen.frontend.syntax import scopes, sources
from tecgen.frontend.syntax.scopes import Scope

# No Python program can have these names.
STATEMENTS, _FRAME, _SIGNAL, _ITEM, _BLOCK = ".tg", ".frame", ".signal", ".item", ".block"
_CATCHER = ".catcher"
_MARK = b"rewritten by tecgen"
_CONSUMERS = ("sum", "min", "max", "any", "all")


def rewritten(code: CodeType, found: sources.Found) -> CodeType:
    """Its free variables are among those of ``code`` and ``STATEMENTS``."""
    root: Any = copy.deepcopy(found.definition)
    given = root.args
    given.defaults, given.kw_defaults = [], [None] * len(given.kwonlyargs)
    for parameter in ast.walk(given):
        parameter.annotation = None  # type: ignore[attr-defined]
    if not isinstance(root, ast.Lambda):
        root.name, root.decorator_list, root.returns, root.type_params = _BLOCK, [], None, []
    root = _Rewriter({*scopes.bound_by(ast.walk(root))}, code.co_filename).visit(root)
    statement = ast.Expr(root) if isinstance(root, ast.Lambda) else root
    outer: Any = _function(".outer", [*code.co_freevars, STATEMENTS], [statement])
    if found.class_name:
        outer = _node(ast.ClassDef, name=found.class_name, body=[outer])
    module = sources.compiled(ast.fix_missing_locations(ast.copy_location(outer, root)), code)
    codes = sources.codes_in(module)
    next(x for x in codes if x.co_name == ".outer")
    root = next(codes)
    return _named_like(root, code, root.co_qualname, code.co_qualname)


def _named_like(code: CodeType, owner: CodeType, prefix: str, original: str) -> CodeType:
    """No block shows in a name. The root's own had the ``prefix``."""
    name = owner.co_name if code.co_name.startswith(_BLOCK) else code.co_name
    path = re.sub(rf"\.<locals>\.\{_BLOCK}\d", "", original + code.co_qualname.removeprefix(prefix))
    made = code.replace(co_name=name, co_qualname=path)

    def constant(x: Any) -> Any:
        if isinstance(x, CodeType):
            return _named_like(x, made, prefix, original)
        return path if type(x) is str and x == code.co_qualname else x  # a class holds its own

    return made.replace(co_consts=(*map(constant, code.co_consts), _MARK))


def is_rewritten(code: CodeType) -> bool:
    return _MARK in code.co_consts[-1:]


def _node(kind: Any, **fields: Any) -> Any:
    """Before Python 3.13, no field has a default."""
    lists = "decorator_list type_params bases keywords posonlyargs kwonlyargs kw_defaults defaults"
    return kind(**{x: [] for x in lists.split() if x in kind._fields} | fields)


def _name(name: str, context: Any = ast.Load) -> Any:
    return ast.Name(name, context())


def _ours(name: str, *arguments: Any, on: str = STATEMENTS) -> Any:
    given: Any = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(_name(on), name, ast.Load()), given, [])


def _parameters(names: Sequence[str]) -> Any:
    return _node(ast.arguments, args=[*map(ast.arg, names)])


def _function(name: str, parameters: Sequence[str], body: Sequence[Any]) -> Any:
    return _node(ast.FunctionDef, name=name, args=_parameters(parameters), body=[*body])


def _lambda(value: Any, *parameters: str) -> Any:
    return ast.copy_location(ast.Lambda(_parameters(parameters), value), value)


def _tuple(items: Any) -> Any:
    return ast.Tuple([*items], ast.Load())


def _in_blocks(method: Any) -> Any:
    """A generator's statements stay Python's own."""

    @functools.wraps(method)
    def visit(self: Any, node: Any) -> Any:
        return method(self, node) if self._scope.has_blocks else self.generic_visit(node)

    return visit


def _unless_it_suspends(method: Any) -> Any:
    @functools.wraps(method)
    def visit(self: Any, node: Any) -> Any:
        return self.generic_visit(node) if scopes.suspends([node]) else method(self, node)

    return visit


class _Expressions(ast.NodeTransformer):
    """``assigned`` has the names that may hold what only some items have."""

    _scope: Scope

    def __init__(self, assigned: set[str], file: str) -> None:
        self._assigned, self._file = assigned, file
        self._lists: set[ast.AST] = set()  # the expressions that may make one whose length changes

    def visit(self, node: Any) -> Any:
        made = super().visit(node)
        made = _ours("growable", made, self._place(node)) if node in self._lists else made
        for own in made if isinstance(made, list) else [made]:
            if hasattr(node, "lineno") and not hasattr(own, "lineno"):
                ast.copy_location(own, node)
                if isinstance(node, ast.stmt):  # a traceback then shows its first line alone
                    own.end_lineno, own.end_col_offset = node.lineno, node.col_offset
        return made

    def _place(self, node: Any) -> Any:
        return self._file, node.lineno, node.col_offset

    def _test(self, node: Any) -> Any:
        """Only its truth matters, so the operands of ``and`` need not be alike."""
        if isinstance(node, ast.BoolOp) and not scopes.suspends([node]):
            return ast.copy_location(self._logical(node, self._test), node)
        return ast.copy_location(_ours("truth", self.visit(node)), node)

    def _logical(self, node: ast.BoolOp, visit: Any) -> Any:
        is_pure, name = not scopes.may_change_state(node.values[1:]), type(node.op).__name__
        *others, last = map(visit, node.values)
        for value in reversed(others):
            last = _ours(f"{name.lower()}_", value, _lambda(last), is_pure)
            ast.copy_location(last, node)
        return last

    @_unless_it_suspends
    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._logical(node, self.visit)

    @_unless_it_suspends
    def visit_IfExp(self, node: ast.IfExp) -> Any:
        is_pure = not scopes.may_change_state(arms := [node.body, node.orelse])
        return _ours("choice", self._test(node.test), *map(_lambda, map(self.visit, arms)), is_pure)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _ours("not_", self._test(node.operand))
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return _ours(
            "binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right)
        )

    @_unless_it_suspends
    def visit_Compare(self, node: ast.Compare) -> Any:
        kinds, (first, *rest) = [type(op).__name__ for op in node.ops], node.comparators
        is_pure = not scopes.may_change_state(rest)
        # A name that is None for some items only can still be asked about that.
        is_about_none = kinds in (["Is"], ["IsNot"]) and getattr(first, "value", 0) is None
        left: Any = self.visit(node.left)
        if is_about_none and isinstance(node.left, ast.Name) and node.left.id in self._assigned:
            left = ast.copy_location(_ours("read", node.left, node.left.id, True), node.left)
        later = (_lambda(self.visit(x)) for x in rest)
        return _ours("compare", (*kinds,), is_pure, left, self.visit(first), *later)

    def visit_Name(self, node: ast.Name) -> Any:
        is_read = isinstance(node.ctx, ast.Load) and node.id in self._assigned
        return _ours("read", node, node.id) if is_read else node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        return _ours("assign", _lambda(_name(node.target.id)), self.visit(node.value))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = ast.copy_location(_ours("indexed", node.value), node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self.generic_visit(node)
        node.value = ast.copy_location(_ours("owner", node.value, node.attr), node.value)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return _ours("joined", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        spec = self.visit(node.format_spec) if node.format_spec else ""
        return _ours("formatted", self.visit(node.value), node.conversion, spec)

    def visit_Call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "id", "")
        if name == "super" and not node.args and self._scope.parameters:
            node.args = [_name("__class__"), _name(self._scope.parameters[0])]
        first: Any = node.args[0] if node.args else None
        if name in _CONSUMERS and isinstance(first, ast.GeneratorExp) and _is_simple(first):
            first = ast.copy_location(_ours("Generated", *self._parts(first)), first)
            node.args = [first, *map(self.visit, node.args[1:])]
            node.func, node.keywords = self.visit(node.func), [*map(self.visit, node.keywords)]
        else:
            self.generic_visit(node)
        node.func = ast.copy_location(_ours("callee", node.func), node.func)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if not _is_simple(node) or any(isinstance(x, ast.Lambda) for x in ast.walk(node)):
            return self.generic_visit(node)
        return _ours("listed", _ours("Generated", *self._parts(node)), self._place(node))

    def _parts(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        """What a comprehension walks, and its element and its test as functions of an item."""
        (loop,) = node.generators
        target = self.visit(loop.target)

        def of_item(value: Any) -> Any:
            once = ast.comprehension(target, _tuple([_name(_ITEM)]), [], 0)
            first = ast.Subscript(ast.ListComp(value, [once]), ast.Constant(0), ast.Load())
            return _lambda(ast.copy_location(first, node), _ITEM)

        parts = [self._walked(loop.iter), of_item(self.visit(node.elt))]
        if loop.ifs:
            every = ast.BoolOp(ast.And(), loop.ifs) if loop.ifs[1:] else loop.ifs[0]
            parts.append(of_item(self._test(ast.copy_location(every, loop.ifs[0]))))
        return parts

    def _walked(self, node: Any) -> Any:
        """Here ``zip`` and its kin need not give iterators, since nothing else can see them."""
        if not isinstance(node, ast.Call) or getattr(node.func, "id", "") == "super":
            return self.visit(node)
        is_nested = getattr(node.func, "id", "") in ("enumerate", "zip", "reversed")
        function = _ours("walker", self.visit(node.func))
        given = [*map(self._walked if is_nested else self.visit, node.args)]
        return ast.copy_location(ast.Call(function, given, [*map(self.visit, node.keywords)]), node)


def _is_simple(node: ast.ListComp | ast.GeneratorExp) -> bool:
    return len(node.generators) == 1 and not scopes.suspends([node])


class _Rewriter(_Expressions):
    def _all(self, statements: Sequence[Any]) -> list[Any]:
        made = map(self.visit, statements)
        return [x for own in made for x in (own if isinstance(own, list) else [own])]

    def _block(self, number: int, statements: Sequence[Any], *parameters: str) -> Any:
        return _function(
            f"{_BLOCK}{number}", parameters, [*self._declared(), *self._all(statements)]
        )

    def _declared(self) -> list[Any]:
        pairs = (ast.Global, self._scope.globals), (ast.Nonlocal, self._scope.bound)
        return [kind([*names]) for kind, names in pairs if names]

    def _run(self, name: str, head: Any, *blocks: Any) -> list[Any]:
        """Defines the blocks, hands them to a statement of ours, and hands on its signal."""
        given = (_name(x.name) if x else None for x in blocks)
        call = ast.NamedExpr(_name(_SIGNAL, ast.Store), _ours(name, _name(_FRAME), head, *given))
        return [*filter(None, blocks), ast.If(call, [ast.Return(_name(_SIGNAL))], [])]

    def visit_Lambda(self, node: Any) -> Any:
        scope = Scope(node)
        return node if scope.bound or scope.sees_its_frame else self._within(scope, node)

    def visit_FunctionDef(self, node: Any) -> Any:
        return node if (scope := Scope(node)).sees_its_frame else self._within(scope, node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def _within(self, scope: Scope, node: Any) -> Any:
        given, outer = node.args, getattr(self, "_scope", scope)
        given.defaults = [*map(self.visit, given.defaults)]
        given.kw_defaults = [x and self.visit(x) for x in given.kw_defaults]
        self._scope = scope
        node.body = self.visit(node.body) if isinstance(node, ast.Lambda) else self._body(node)
        self._scope = outer
        return node

    def _body(self, node: Any) -> list[Any]:
        scope = self._scope
        head: list[Any] = [*node.body[: ast.get_docstring(node) is not None]]
        head += [ast.Nonlocal(scope.nonlocals)] * bool(scope.nonlocals)
        unset = [_name(x, ast.Store) for x in scope.locals if x not in scope.parameters]
        if unset:
            head.append(_node(ast.Assign, targets=unset, value=_ours("unset")))
        if not scope.has_blocks:
            return [*head, *self._declared()[: bool(scope.globals)], *self._all(node.body)]
        names = ast.copy_location(_tuple(map(_name, scope.locals)), node)
        frame = _ours("Frame", _lambda(names), scope.has_closures)
        head.append(_node(ast.Assign, targets=[_name(_FRAME, ast.Store)], value=frame))
        body = self._block(0, node.body)
        return [*head, body, ast.Return(_ours("run", _name(body.name), on=_FRAME))]

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        node.body = [self.visit(x) if isinstance(x, scopes.Definition) else x for x in node.body]
        return node

    def visit_Global(self, node: Any) -> Any:
        return ast.Pass()

    visit_Nonlocal = visit_Global

    def visit_Assign(self, node: Any) -> Any:
        is_written = any(ast.unparse(x) in self._scope.written for x in _unpacked(node.targets))
        pairs = [(node.targets[0], node.value)]
        if all(isinstance(x, ast.Tuple) for x in pairs[0]):
            pairs = [*zip(*(x.elts for x in pairs[0]), strict=False)]
        self._lists.update(
            value for target, value in pairs
            if ast.unparse(target) in self._scope.resized and _makes_a_list(value)
        )  # fmt: skip
        may_be_none = isinstance(node.value, ast.Call | ast.IfExp)
        self.generic_visit(node)
        if may_be_none and all(isinstance(x, ast.Name) for x in node.targets):
            node.value = _ours("optional", node.value)
        node.value = _ours("writable", node.value) if is_written else node.value
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return ast.Pass()
        plain = _node(ast.Assign, targets=[node.target], value=node.value)
        return self.visit(ast.copy_location(plain, node))

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        old = self.visit(ast.copy_location(_name(node.target.id), node.target))
        new = _ours("in_place", type(node.op).__name__, old, self.visit(node.value))
        return _node(ast.Assign, targets=[node.target], value=new)

    @_in_blocks
    def visit_Return(self, node: ast.Return) -> Any:
        return ast.Return(_ours("returns", node.value and self.visit(node.value), on=_FRAME))

    @_in_blocks
    def visit_Break(self, node: Any) -> Any:
        return ast.Return(_ours("Exit", type(node).__name__.lower()))

    visit_Continue = visit_Break

    @_in_blocks
    def visit_If(self, node: ast.If) -> Any:
        arms = self._block(1, node.body), node.orelse and self._block(2, node.orelse)
        return self._run("branch", self._test(node.test), *arms)

    @_in_blocks
    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(_name("AssertionError"), [node.msg] if node.msg else [], [])
        failed = ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error, None)], [])
        ast.fix_missing_locations(ast.copy_location(failed, node))
        return ast.If(_name("__debug__"), self.visit(failed), [])

    @_in_blocks
    def visit_While(self, node: ast.While) -> Any:
        arms = self._block(1, node.body), node.orelse and self._block(2, node.orelse)
        return self._run("while_", _lambda(self._test(node.test)), *arms)

    @_in_blocks
    def visit_For(self, node: ast.For) -> Any:
        binding = _node(ast.Assign, targets=[node.target], value=_name(_ITEM))
        ast.fix_missing_locations(ast.copy_location(binding, node.target))
        body = self._block(1, [binding, *node.body], _ITEM)
        orelse = node.orelse and self._block(2, node.orelse)
        return self._run("for_", self._walked(node.iter), body, orelse)

    def _frame(self) -> Any:
        return _name(_FRAME) if self._scope.has_blocks else None

    def visit_Try(self, node: Any) -> Any:
        self.generic_visit(node)
        last, node.finalbody = node.finalbody, []
        is_block = self._scope.has_blocks and isinstance(node, ast.Try)
        for handler in node.handlers:
            kinds = _lambda(handler.type or ast.copy_location(_name("Exception"), handler))
            node.body = [_with(_ours("caught", kinds, is_block and _name(_CATCHER)), node.body)]
        inner = [node] if node.handlers else node.body
        if node.handlers and is_block:
            block = _function(f"{_BLOCK}1", [_CATCHER], [*self._declared(), node])
            inner = [block, *self._run("try_", _name(block.name))]
        if last:
            return ast.Try([_with(_ours("cleaned_up", self._frame()), inner)], [], [], last)
        return inner

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _ours("managed", self._frame(), item.context_expr)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        kinds = ast.MatchClass, ast.MatchSingleton
        tells = any(isinstance(x, kinds) for case in node.cases for x in ast.walk(case.pattern))
        node.subject = _ours("matched", self.visit(node.subject), tells)
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self._all(case.body)
        return node


def _with(manager: Any, body: Sequence[Any]) -> Any:
    return _node(ast.With, items=[ast.withitem(manager, None)], body=[*body])


def _makes_a_list(node: Any) -> bool:
    called = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.List) or called in ("list", "deque")


def _unpacked(targets: Sequence[Any]) -> list[Any]:
    return [y for x in targets for y in (_unpacked(x.elts) if hasattr(x, "elts") else [x])]
