"""What a tensor that is passed to a function shares with its caller."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.compiler.trace import View
from tecgen.frontend.tensors import layouts
from tecgen.frontend.tensors.storage import Borrowed
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir import bounds, functions as fn, graph, index as ix, scalar
from tecgen.ir.graph import Input, Node
from tecgen.ir.scalar import Load


def is_written(x: Tensor) -> bool:
    return bool(x._place.storage.owner.version)


def like_an_argument(x: Tensor, is_scalar: bool, is_dense: bool, is_immutable: bool) -> None:
    """Gives a new tensor the ways of the array that it stands for."""
    x._is_array, x._place.storage.owner.is_immutable = not is_scalar, is_immutable
    x._place.storage.is_row_major, x._is_the_callers = is_dense, True


def is_immutable(value: Any) -> bool:
    return isinstance(value, Tensor) and value._place.storage.owner.is_immutable


def is_row_major(value: Any) -> bool:
    return isinstance(value, Tensor) and layouts.is_dense(value._place)


def may_overlap(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return False
    x, y = a._place, b._place
    if x.storage.owner is not y.storage.owner:
        return False
    if x.storage is not y.storage or not (x.window and y.window):
        return True
    for axis in range(len(x.storage.shape)):
        (low, high), (other_low, other_high) = x.window.ends(axis), y.window.ends(axis)
        if bounds.proves(low - other_high - 1) or bounds.proves(other_low - high - 1):
            return False
    return True


def view_among(given: Sequence[Tensor], result: Any) -> View | None:
    """How ``result`` lies in one of the arguments or in a real array, if NumPy's would."""
    if isinstance(result, np.ndarray):
        return View(result)
    if type(result) is not Tensor or not result._is_array:
        return None
    place, owner = result._place, result._place.storage.owner
    numbers = (n for n, x in enumerate(given) if x._place.storage is owner and x._is_array)
    of: Any = next(numbers, None)
    if isinstance(owner, Borrowed) and isinstance(owner.array, np.ndarray):
        of = owner.array
    if of is None or owner.is_immutable:
        return None
    if place.storage is owner and place.window is None:
        return View(of)
    whole = Input("whole", owner.shape, owner.dtype)
    is_fixed = all(type(n) is int and n for n in (*place.shape, *owner.shape))
    if not is_fixed or (node := place.taken_from(whole)) is None:
        return None
    # A view moves evenly, so one step along each axis tells all of it.
    shape, axes = tuple(map(ix.estimate, place.shape)), range(len(place.shape))
    points = ([int(a == axis and shape[a] > 1) for a in axes] for axis in (None, *axes))
    if not all(found := [_source(node, at, whole) for at in points]):
        return View(of, shape)
    (part, first), *others = filter(None, found)
    steps = tuple(tuple(map(operator.sub, at, first)) for _, at in others)
    return View(of, shape, first, steps, part, place.storage.is_writable)


def _source(node: Node, at: Sequence[int], whole: Node) -> tuple[str, tuple[int, ...]] | None:
    """The part and the place in ``whole`` of one element, unless the data choose it."""
    element, part = scalar.load(node, at), ""
    while isinstance(element, Load) and element.tensor is not whole:
        if not isinstance(element.tensor, graph.Compute):
            return None
        element = graph.element(element.tensor, element.indices)
        if scalar.applies(element, fn.REAL, fn.IMAG):
            part, element = "real" if element.op is fn.REAL else "imag", element.operands[0]
    if not isinstance(element, Load) or ix.symbol_names(*element.indices):
        return None
    return part, tuple(map(ix.estimate, element.indices))
