"""``scan`` and its kin as ordinary Python, for ``tg.interpreted``."""

import copy
from typing import Any

import numpy as np

from tecgen.frontend import trees
from tecgen.frontend.tracing.tracer import tensors_in, with_tensors


def _own(tree: Any) -> Any:
    """A body gets copies."""
    return trees.mapped(copy.copy, tree)


def scan(f: Any, init: Any, xs: Any = None, length: Any = None, reverse: bool = False) -> Any:
    wholes, carry, ys = tensors_in(xs), init, []
    order = slice(None, None, -1 if reverse else 1)
    for time in range(len(wholes[0]) if wholes else length)[order]:
        carry, y = f(_own(carry), _own(with_tensors(xs, (x[time] for x in wholes))))
        ys.append(_own(y))
    if not ys:  # only a trace can tell their shapes
        return NotImplemented
    return carry, with_tensors(ys[0], map(np.stack, zip(*map(tensors_in, ys[order]), strict=True)))


def fori_loop(lower: Any, upper: Any, body: Any, init: Any) -> Any:
    carry = _own(init)
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def while_loop(cond: Any, body: Any, init: Any) -> Any:
    carry = _own(init)
    while cond(carry):
        carry = body(carry)
    return carry


def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any) -> Any:
    return (true_fun if pred else false_fun)(*_own(operands))


def custom_root(f: Any, x0: Any, solve: Any) -> Any:
    return solve(f, _own(x0))
