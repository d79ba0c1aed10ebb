"""What a te function is given in place of tecgen's tensors and run-time sizes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from tecgen.errors import KindError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tensors.tensor import Expr, Tensor, as_tensor, node_of
from tecgen.ir import index as ix
from tecgen.ir.dtypes import is_complex
from tecgen.ir.index import Index, Term
from tecgen.ir.scalar import Node
from tecgen.ops.te.expressions import ExpressionReader
from tecgen.ops.te.nodes import TeNode, in_order, kind_of, ops_behind, unreadable
from tecgen.runtime import arrays
from tecgen.runtime.variables import set_to

_SAMPLE_SIZE = 4
_watcher: ContextVar[Placeholders | None] = ContextVar("placeholders", default=None)


class Placeholders:
    """``tensors`` and ``sizes`` lead back from the addresses of what it has made.

    One that ``is_sample`` gives a number for each run-time size.
    """

    def __init__(self, tvm: Any, size_dtype: str, is_sample: bool = False) -> None:
        self._tvm, self.size_dtype, self._is_sample = tvm, size_dtype, is_sample
        self._variables: dict[Any, TeNode] = {}
        self._ops: list[TeNode] = []  # an address is unique only while its object lives
        self.tensors: dict[int, Node] = {}
        self.sizes: dict[int, Index] = {}

    def argument(self, name: str, value: Any) -> Any:
        if isinstance(value, WeakNumber):  # a Python float, which te takes as a constant
            context.refuse_in_a_trial(name)
        if isinstance(value, Expr):
            raise KindError(f"{name} is an element of tg.compute, not a whole tensor")
        if not isinstance(value, Tensor) and not arrays.is_array(value):
            return self._size(size) if isinstance(size := as_index(value), Term) else value
        node = node_of(as_tensor(value, name))
        if is_complex(node.dtype):
            advice = "Pass its real and imaginary parts."
            raise KindError(f"{name} is {node.dtype}, but te has no complex numbers", advice)
        tensor = self._tvm.te.placeholder([*map(self._size, node.shape)], node.dtype.name, name)
        self._ops.append(tensor.op)
        self.tensors[tensor.op.id_] = node
        return tensor

    def _size(self, size: Index) -> TeNode:
        if self._is_sample:
            with ix.assuming(dict.fromkeys(ix.symbol_names(size), _SAMPLE_SIZE)):
                size = ix.estimate(size)
        if isinstance(size, int):
            return self._tvm.tirx.IntImm(self.size_dtype, size)
        if size.key not in self._variables:
            variable = self._variables[size.key] = self._tvm.te.var(str(size), self.size_dtype)
            self.sizes[variable.id_] = size
        return self._variables[size.key]

    def used_by(self, results: Sequence[TeNode]) -> list[bool]:
        """For each placeholder, whether it is read."""
        used = {op.id_ for op in ops_behind(results)}
        return [address in used for address in self.tensors]

    def watching_comparisons(self) -> AbstractContextManager[object]:
        """TVM answers ``if n == 4`` with False, so the trace must not serve an ``n`` of 4."""
        if self.sizes:
            _watch_comparisons(self._tvm)
        return set_to(_watcher, self)

    def note_unequal(self, a: TeNode, b: Any, is_by_tvm: bool) -> None:
        if not (isinstance(b, int | float) or self._tvm.ir.is_prim_expr(b)):
            return
        parts = in_order(x for x in (a, b) if not isinstance(x, int | float))
        unknowns = {node.id_ for node in parts if kind_of(node) in ("Var", "tensor_load")}
        if not unknowns or not unknowns <= self.sizes.keys():
            return
        # TOPI asks in order to broadcast, which a size that the user named never is.
        if is_by_tvm:
            return
        gap = ExpressionReader(self.sizes, self.tensors.__getitem__).value(a - b)
        if not isinstance(gap, int | Term) or not ix.terms(gap):
            raise unreadable("a comparison of run-time sizes in Python", "Give them as numbers.")
        context.require_not_negative(ix.absolute(gap) - 1)


@functools.cache
def _watch_comparisons(tvm: Any) -> None:
    """TVM's answers stay as they are. Outside ``call_te`` nothing looks at them."""

    def watched(truth: Callable[[Any], bool], if_unequal: bool) -> Callable[[Any], bool]:
        def method(question: Any) -> bool:
            answer = truth(question)
            if answer == if_unequal and (placeholders := _watcher.get()) and placeholders.sizes:
                asker = sys._getframe(1).f_globals.get("__name__", "")
                placeholders.note_unequal(question.a, question.b, asker.startswith("tvm."))
            return answer

        return method

    n = tvm.te.var("n")
    for kind, if_unequal in ((type(n == 0), False), (type(n != 0), True)):
        kind.__bool__ = watched(kind.__bool__, if_unequal)
