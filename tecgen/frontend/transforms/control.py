"""``scan``, ``fori_loop``, ``while_loop`` and ``cond``, with the meaning that JAX gives them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tecgen.errors import CarryShapeError, KindError, OptionError, RangeError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls import interpreting, labels
from tecgen.frontend.calls.compiled import Decorated, Function
from tecgen.frontend.calls.dispatch import Dispatcher
from tecgen.frontend.calls.function import as_tensors
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors import checks, constants, context
from tecgen.frontend.tensors.blame import at_users_line, blame
from tecgen.frontend.tensors.numbers import ANY_INTEGER, WeakNumber, is_weak, limits_of, of_size
from tecgen.frontend.tensors.shapes import as_size
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tensors.storage import chosen
from tecgen.frontend.tensors.tensor import Tensor, fresh, is_number, mapped, node_of
from tecgen.frontend.tracing import effects, tracer
from tecgen.frontend.tracing.branches import first_version, skipping, while_active
from tecgen.frontend.tracing.carries import (
    Carries,
    Faults,
    StepCounter,
    as_condition,
    converted,
    require_function,
)
from tecgen.frontend.transforms import in_python
from tecgen.frontend.transforms.mapping import common_length
from tecgen.ir import functions as fn, index as ix, loops, origins, versions
from tecgen.ir.dtypes import INT64, DType, is_integer
from tecgen.ir.graph import Node, Program
from tecgen.ir.index import Index, Term
from tecgen.transforms import moving

_MAX_STEPS = 1 << 50  # no loop lives to take more
_FEW_STEPS = 1024  # its gradient can keep every one of so many
_JAX_KEYWORDS = {"cond_fun": "cond", "body_fun": "body", "init_val": "init", "fun": "function"}


def on_arrays_too(formula: Decorated) -> Decorated:
    """Called outside a trace, the function is compiled as a program by itself."""
    signature = inspect.signature(formula)

    def prepare(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[str, Any], None]:
        try:
            values = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise KindError(str(error)) from None
        return labels.as_arrays(values), None

    def trace(values: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(signature, values)
        return formula(*bound.args, **bound.kwargs)

    name, source = formula.__name__, ()
    entry = Dispatcher(name, prepare, trace, source, is_implicit=True, has_stand_ins=True).entry()

    @functools.wraps(formula)
    def public(*args: Any, **kwargs: Any) -> Any:
        kwargs = {_JAX_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        found = (
            getattr(in_python, name)(*args, **kwargs) if interpreting.is_on() else NotImplemented
        )
        if found is not NotImplemented:
            return found
        return (formula if context.is_tracing() else entry)(*args, **kwargs)

    return cast(Decorated, public)


@contextmanager
def _checking(name: str) -> Iterator[None]:
    with blame(name), at_users_line():
        yield


@on_arrays_too
def scan(f: Function, init: Any, xs: Any = None, length: Any = None, reverse: bool = False) -> Any:
    """``carry, y = f(carry, x)`` for each ``x`` along the first axis of ``xs``, from ``init`` on.

    Returns the last carry, and the ``y`` stacked. With no ``xs``, give the ``length``.

    >>> last, totals = tg.scan(lambda total, x: (total + x, total + x), 0, np.array([1, 2, 3]))
    >>> totals
    array([1, 3, 6])
    """
    return _scan("scan", f, init, xs, length, bool(reverse))


def _scan(kind: str, f: Function, init: Any, xs: Any, length: Any, reverse: bool) -> Any:
    with _checking(kind):
        require_function(f, "f")
        carries, wholes = _carries(init, kind), _scanned(xs)
        length = _length(wholes, length)
    following = None
    while following is None:
        body = loops.Body()
        entered = carries.entered(body)
        slices = [body.slice(whole, f"{name} of a {kind}") for name, whole in wholes.items()]
        counter = StepCounter(body)
        with context.inside(loop=carries.place, number=counter.number) as noted:
            with effects.none_in(f, "a compiled loop"):
                result = traceable(f)(
                    carries.tree(entered), tracer.with_tensors(xs, map(fresh, slices))
                )
            with _checking(kind):
                if not isinstance(result, tuple | list) or len(result) != 2:
                    raise KindError(f"f must return (carry, y), not {trees.described(result)}")
                following = carries.following(result[0])
                ys, structure = tracer.flatten(result[1], "y")
        if following is None:
            carries.restart()
    faults, count = Faults(body, noted), len(following)
    following += counter.following
    results = body.scan([*following, *faults.following, *ys], length, reverse=reverse)
    faults.note(results[len(following) : len(results) - len(ys)])
    stacked = structure(map(fresh, results[len(results) - len(ys) :]))
    return carries.tree(results[:count]), stacked


def _scanned(xs: Any) -> dict[str, Node]:
    wholes = {}
    for name, leaf in trees.named_leaves(xs, "xs"):
        if leaf is not None and not (tracer.is_value(leaf) and getattr(leaf, "shape", None)):
            if tracer.is_value(leaf) or leaf is xs:
                raise ShapeError(f"{name} has no axis to scan along: it is {trees.described(leaf)}")
        elif leaf is not None:
            wholes[name] = tracer.node_of_value(leaf, name)
    return wholes


def _length(wholes: dict[str, Node], length: Any) -> Index:
    if not wholes and length is None:
        raise OptionError("there is nothing to scan along", "Give xs or length.")
    given = None if length is None else as_size(as_index(length), "length")
    found = common_length(wholes, "the lengths") if wholes else given
    if given is not None and given != found:
        raise ShapeError(f"length is {given}, but {next(iter(wholes))} has {found}")
    assert found is not None
    if moving.moves(found):
        raise moving.refusal("a scan")
    context.require_not_negative(found)
    return found


@on_arrays_too
def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """``carry = body(i, carry)`` for ``i`` in ``range(lower, upper)``, from ``init`` on.

    The bounds may be tensors.

    >>> tg.fori_loop(1, 5, lambda i, x: i * x, np.array([1, 2]))
    array([24, 48])
    """
    with _checking("fori_loop"):
        require_function(body, "body")
        lower, upper = _bound(lower, "lower"), _bound(upper, "upper")

    (least, latest), most = limits_of(lower), limits_of(upper)[1]
    limits = least, max(least, min(most - 1, latest + _MAX_STEPS))
    is_from_data = isinstance(lower, Tensor) or isinstance(upper, Tensor)

    def step(state: _Counted) -> _Counted:
        following = WeakNumber(node_of(Tensor(state.i.node) + 1), (0, 0))  # it needs no check
        i = state.i.node
        if is_from_data:  # an item that has stopped must keep within the limits too
            i = node_of(mapped(lambda x: fn.MAXIMUM(fn.MINIMUM(x, limits[1]), least), Tensor(i)))
        with effects.none_in(body, "a compiled loop"):
            return _Counted(following, traceable(body)(WeakNumber(i, limits), state.carry))

    start = _Counted(of_size(lower) if isinstance(lower, Term) else lower, init)
    if is_from_data:
        steps = max(most - least, 0) if most - least <= _FEW_STEPS else None
        return _while("fori_loop", lambda state: state.i < upper, step, start, steps).carry
    length = ix.maximum(upper - lower, 0)
    return _scan("fori_loop", lambda state, _: (step(state), None), start, None, length, False)[
        0
    ].carry


@dataclass
class _Counted:
    i: Any
    carry: Any


def _carries(init: Any, kind: str) -> Carries:
    return Carries(init, "" if isinstance(init, _Counted) else "carry", kind)


def _bound(value: Any, name: str) -> Any:
    if isinstance(value := as_index(value), int | Term):
        return of_size(value) if moving.moves(value) else value
    node = tracer.node_of_value(value, name) if tracer.is_value(value) else None
    if node is None or node.shape or not is_integer(node.dtype):
        raise KindError(f"{name} must be one integer, not {trees.described(value)}")
    if (known := constants.value_of(node)) is not None:
        return int(known)
    if isinstance(value, WeakNumber):
        return value
    # As from `range`, the counter is Python's integer whatever the dtype of the bounds.
    ends, wide = np.iinfo(node.dtype), Tensor(node).astype(INT64)
    if ends.max > ANY_INTEGER[1]:
        checks.fail_where(node_of(wide < 0), RangeError, f"{name} does not fit in int64")
    return WeakNumber(node_of(wide), (ends.min, min(ends.max, ANY_INTEGER[1])))


@on_arrays_too
def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """``carry = body(carry)`` as long as ``cond(carry)`` holds, from ``init`` on.

    Under ``vmap`` each item stops by itself. Its derivative is that of the steps that ran.

    >>> print(tg.while_loop(lambda x: x < 100, lambda x: 2 * x, np.int64(3)))
    192
    """
    return _while("while_loop", cond, body, init)


def _while(kind: str, test: Function, step: Function, init: Any, most: int | None = None) -> Any:
    with _checking(kind):
        require_function(test, "cond")
        require_function(step, "body")
        carries = _carries(init, kind)

    def holds(nodes: Sequence[Node]) -> Node:
        with (
            context.inside(number=context.only_once) as noted,
            effects.none_in(test, "a compiled loop"),
        ):
            value = traceable(test)(carries.tree(nodes))
        context.current().checks.extend(noted)
        with _checking(kind):
            return while_active(as_condition(value, "the result of cond"))

    following = None
    while following is None:
        body = loops.Body()
        going = body.carry(holds([*carries.first.values()]), f"the test of a {kind}")
        entered = carries.entered(body)
        counter = StepCounter(body)
        with context.inside(going, carries.place, number=counter.number) as noted:
            with effects.none_in(step, "a compiled loop"):
                result = traceable(step)(carries.tree(entered))
            with _checking(kind):
                following = carries.following(result)
            flag = None if following is None else holds(following)
        if following is None:
            carries.restart()
    assert flag is not None
    faults = Faults(body, noted)
    flag = faults.unless_found(flag)
    kept = (
        new if old in versions.earlier(new, body.since) else chosen(going, new, old)
        for new, old in zip(following, entered, strict=True)
    )
    following = [flag, *kept, *counter.following]
    results = body.while_([*following, *faults.following], most_steps=most)
    faults.note(results[len(following) :])
    return carries.tree(results[1 : 1 + len(entered)])


@on_arrays_too
def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """``true_fun(*operands)`` if ``pred`` holds, and otherwise ``false_fun(*operands)``.

    The branch not taken adds no NaN to a value or a gradient, and raises no ``IndexError``.

    >>> tg.cond(np.False_, np.sqrt, np.negative, np.array([-4.0, 9.0]))
    array([ 4., -9.])
    """
    with _checking("cond"):
        require_function(true_fun, "true_fun")
        require_function(false_fun, "false_fun")
        test = as_condition(pred, "pred")
    # The second branch goes on from the tensors that the first has updated.
    yes, updated = _branch(test, true_fun, operands, {})
    no, further = _branch(node_of(~Tensor(test)), false_fun, operands, updated)
    settled = {(old, new): new for old, new in further.items()}
    with _checking("cond"):
        pairs = trees.paired(yes, no, "the result", "that of false_fun")
        leaves = [_either(test, *entry, settled) for entry in pairs]
    return trees.filled(yes, leaves)


def _branch(
    taken: Node, function: Function, operands: Sequence[Any], moved: dict[Node, Node]
) -> tuple[Any, dict[Node, Node]]:
    """The function's result, which means nothing unless the branch is ``taken``, and the latest
    version of each tensor from outside that it updates. It reads what is ``moved`` instead."""
    taken, since = while_active(taken), origins.next_serial()
    with (
        context.inside(taken, number=context.only_once) as noted,
        effects.none_in(function, "a compiled branch", operands, may_not_run=True),
    ):
        result = traceable(function)(*as_tensors(trees.copied(tuple(operands)), "operands"))
    tensors = [x for x in tracer.tensors_in(result) if type(x) is Tensor]
    outputs = [
        *(tracer.node_of_value(x, "a result of a branch") for x in tensors),
        *(check.codes for check in noted),
    ]
    if moved:
        steps = loops.made_since(since, outputs)
        outputs = [*Program((), (*outputs,)).rebuilt(steps, {**moved}).outputs]
    outputs = [*skipping(taken, since, outputs)]
    firsts = ((first_version(node, since), node) for node in outputs)
    updated = {old: new for old, new in firsts if old and old is not new}
    found = iter(outputs)
    result = trees.mapped(lambda x: Tensor(next(found)) if type(x) is Tensor else x, result)
    context.current().checks.extend(check._replace(codes=next(found)) for check in noted)
    return result, updated


def _either(test: Node, name: str, yes: Any, no: Any, settled: Mapping[Any, Node]) -> Any:
    if not tracer.is_value(yes) or not tracer.is_value(no):
        if tracer.is_value(yes) or tracer.is_value(no) or yes != no:
            raise trees.mismatch(f"{name} of true_fun", yes, no, "that of false_fun")
        return yes
    a, b = (Tensor(tracer.node_of_value(x, name)) for x in (yes, no))
    weak = [*map(is_weak, (yes, no))]
    problem = f"{name} is {a} from true_fun, but {b} from false_fun"
    if a.extents != b.extents:
        raise CarryShapeError(problem)
    if a.dtype != b.dtype and not any(weak):
        raise KindError(problem, "Convert one with .astype.")
    kinds = (
        x.dtype.type(0).item() if flag else x.dtype for x, flag in zip((a, b), weak, strict=True)
    )
    dtype = np.result_type(*kinds)
    pair = tuple(_as_dtype(x, y, dtype) for x, y in ((yes, a), (no, b)))
    node = settled.get(pair) or chosen(test, *pair)
    lows, highs = zip(limits_of(yes), limits_of(no), strict=True)
    return WeakNumber(node, (min(lows), max(highs))) if all(weak) else fresh(node)


def _as_dtype(leaf: Any, x: Tensor, dtype: DType) -> Node:
    """Only an integer that is known is checked: the other branch may be the one that is taken."""
    return converted(leaf, dtype) if is_number(leaf) else node_of(x.astype(dtype))
