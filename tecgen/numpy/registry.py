"""The table from NumPy's functions to the formulas on tensors that stand for them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.numpy.conversion import as_operand
from tecgen.ops.define import Formula


class Implementation(NamedTuple):
    formula: Formula
    signature: inspect.Signature
    # It returns a view or writes to an argument, or its result is better not stored. So it
    # runs on constants too, which NumPy itself would otherwise compute.
    is_own: bool
    # It may return an argument or a view of one, so its result is not copied.
    shares: bool = False


IMPLEMENTATIONS: dict[Any, Implementation] = {}


def implements(
    *originals: Any, own: bool = False, shares: bool = False
) -> Callable[[Formula], Formula]:
    """Register a formula, for NumPy's function of its name unless others are given.

    It has NumPy's parameters in NumPy's order, as far as it honours them. An ``out`` is only there
    for its place: the result is assigned to it afterwards. Whatever is given for a parameter
    annotated ``Tensor`` or ``list[Tensor]`` is converted as by ``asarray``.
    """

    def decorate(formula: Formula) -> Formula:
        signature = inspect.signature(formula)
        hints = {name: p.annotation for name, p in signature.parameters.items()}

        @functools.wraps(formula)
        def converting(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            for name, value in bound.arguments.items():
                if hints[name] is Tensor and signature.parameters[name].kind is not _REST:
                    bound.arguments[name] = as_operand(value)
                elif hints[name] in (Tensor, list[Tensor]):
                    bound.arguments[name] = [*map(as_operand, value)]
            return formula(*bound.args, **bound.kwargs)

        for original in originals or [getattr(np, formula.__name__)]:
            IMPLEMENTATIONS[original] = Implementation(converting, signature, own, own or shares)
        return converting

    return decorate


_REST = inspect.Parameter.VAR_POSITIONAL


def require_default(name: str, value: Any, *honoured: Any) -> None:
    if not any(value is x or (type(value) is type(x) and value == x) for x in honoured):
        allowed = " or ".join(map(repr, honoured))
        raise KindError(f"{name}={value!r} is not supported on tensors", f"Only {allowed} is.")


def require_numbers(x: Tensor) -> None:
    if x.dtype == bool:
        raise KindError("bools cannot be subtracted, as in NumPy", "Convert them with .astype.")


def depends_on_data(what: str) -> KindError:
    return KindError(
        f"the shape of {what} depends on the data, but a traced shape is fixed",
        "Use np.where(mask, x, 0) to keep the shape, or reduce x[mask].",
    ).at_users_line()
