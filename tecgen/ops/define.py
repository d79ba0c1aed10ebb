"""The decorator that makes one formula work on arrays and on tensors."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.calls import labels
from tecgen.frontend.calls.bridges import is_in_a_graph
from tecgen.frontend.calls.compiled import Decorated
from tecgen.frontend.calls.dispatch import Dispatcher, is_traced
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tensors.tensor import (
    Expr,
    Tensor,
    as_tensor,
    detached,
    is_number,
    node_of,
    not_an_array,
)
from tecgen.ir.dtypes import BOOL
from tecgen.runtime import arrays, devices

Formula = Callable[..., Any]
# An array of any library for an op's caller, and a ``Tensor`` within its formula
AnyArray: TypeAlias = Any
# tecgen's own ops by name
OPS: dict[str, Formula] = {}
_ALIASES = {"dim": "axis", "input": "x", "keepdim": "keepdims", "keepdims": "keepdim"}


def op(
    *operands: str,
    elements: bool = False,
    conditions: Sequence[str] = (),
    sequences: Sequence[str] = (),
    functions: Sequence[str] = (),
    scalars: Mapping[str, Callable[[Any], Any]] | None = None,
) -> Callable[[Decorated], Decorated]:
    """Make a public op of a formula on tensors. Parameters that are not named here are static.

    operands: the parameters that take arrays.
    elements: whether they may also be Python numbers, or elements in index notation.
    conditions: those of them that may be bool.
    sequences: those of them that take a list of arrays.
    functions: options that are functions. A trace is stale when what they read has changed.
    scalars: options that the kernel gets at run time, each with the function that checks it.

    The formula declares ``out`` and aliases such as ``dim`` as keyword-only parameters, so that
    editors see them. The op deals with those, and the formula never gets them.
    """

    def decorate(formula: Decorated) -> Decorated:
        definition = _Definition(formula, operands, elements, conditions, sequences)
        definition.scalars.update(scalars or {})
        is_ours = formula.__module__.startswith("tecgen.")
        source = functions or None if is_ours else formula
        dispatcher = Dispatcher(formula.__name__, definition.prepare, definition.trace, source)
        public: Any = functools.wraps(formula)(dispatcher.entry())
        public.__signature__ = definition.public_signature()
        if is_ours:
            OPS[formula.__name__] = public
        return public  # type: ignore[no-any-return]

    return decorate


@dataclass
class _Definition:
    _formula: Formula
    _operands: Sequence[str]
    _elements: bool
    _conditions: Sequence[str]
    _sequences: Sequence[str]

    def __post_init__(self) -> None:
        self._declared = declared = inspect.signature(self._formula).parameters
        keywords = {name for name, p in declared.items() if p.kind is p.KEYWORD_ONLY}
        self._takes_out = "out" in keywords
        self.aliases = {name: _ALIASES[name] for name in keywords & _ALIASES.keys()}
        own = (p for name, p in declared.items() if name not in keywords & {"out", *_ALIASES})
        self._signature = inspect.Signature([*own])
        self.scalars: dict[str, Callable[[Any], Any]] = {}

    def public_signature(self) -> inspect.Signature:
        return inspect.Signature([p.replace(annotation=p.empty) for p in self._declared.values()])

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Every parameter by name, and ``out``."""
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None) if self._takes_out else None
        if out is not None and not arrays.is_array(out) and not isinstance(out, Tensor):
            raise KindError(f"out must be an array, not a {type(out).__name__}")
        for alias in self.aliases.keys() & kwargs.keys():
            if self.aliases[alias] in kwargs:
                raise KindError(
                    f"{alias}= and {self.aliases[alias]}= are the same option: give one"
                )
            kwargs[self.aliases[alias]] = kwargs.pop(alias)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise KindError(str(error)) from None
        bound.apply_defaults()
        given = labels.as_arrays(bound.arguments)
        values = {name: self._prepared(name, value) for name, value in given.items()}
        if all(is_number(values[name]) for name in self._operands) and not is_traced(
            tuple(values.values())
        ):
            first = self._operands[0]
            if isinstance(values[first], int | float | complex):
                values[first] = np.asarray(values[first])
        return values, out

    def _prepared(self, name: str, value: Any) -> Any:
        if name in self._sequences:
            if not isinstance(value, list | tuple):
                raise KindError(f"{name} must be a list of arrays, not a {type(value).__name__}")
            return tuple(self._operand(f"{name}[{n}]", item) for n, item in enumerate(value))
        if name in self._operands:
            return self._operand(name, value)
        if name in self.scalars:
            if isinstance(value, WeakNumber):  # its value is checked, and may choose a dtype
                context.refuse_in_a_trial(name)
            is_data = isinstance(value, Tensor) or arrays.is_jax_tracer(value)
            return value if is_data else self.scalars[name](_static(value, name))
        return _static(value, name)

    def _operand(self, name: str, value: Any) -> Any:
        is_element = is_number(value) or isinstance(value, Expr)
        if isinstance(value, Tensor) or arrays.is_array(value) or (is_element and self._elements):
            return value
        raise not_an_array(value, name)

    def trace(self, values: dict[str, Any]) -> Any:
        with blame(self._formula.__name__, values), np.errstate(all="ignore"):
            for name in (*self._operands, *self.scalars):
                if name in self._sequences:
                    values[name] = tuple(self._tensor(name, item) for item in values[name])
                else:
                    values[name] = self._tensor(name, values[name])
            return detached(self._formula(**values))

    def _tensor(self, name: str, value: Any) -> Any:
        if arrays.is_array(value) and not (self._elements and isinstance(value, np.generic)):
            value = as_tensor(value, name)
        if getattr(value, "dtype", None) == BOOL and name not in self._conditions:
            raise KindError(f"{name} is bool, not a number", f"Convert it with {name}.astype.")
        return value


def _static(value: Any, name: str) -> Any:
    """An option as plain Python: lists become tuples, and arrays numbers or tuples."""
    if is_in_a_graph(value):
        raise KindError(
            f"{name} is a tensor, or a size of one, which the graph would keep as a constant",
            "Pass Python numbers for it, or make the call within tg.jit.",
        )
    if arrays.is_array(value):
        value = devices.constant(value, name).tolist()
    if isinstance(value, Tensor):
        if (known := constants.value_of(node_of(value), is_needed=True)) is None:
            raise KindError(f"{name} must be known while tracing", "Pass Python numbers for it.")
        value = known.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_static(item, name) for item in value)
    return as_index(value)
