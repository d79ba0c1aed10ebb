"""Elementwise functions, on arrays, tensors and index expressions, with NumPy's meaning.

Each scalar function that has a ``doc`` is an attribute of this module.
"""

from typing import Any

from tecgen.frontend.tensors.tensor import elementwise
from tecgen.ir import functions as fn
from tecgen.ir.scalar import FUNCTIONS
from tecgen.ops.define import Formula, op


def _row(name: str) -> Any:
    return next((row for row in FUNCTIONS.values() if row.doc and str(row) == name), None)


def define_all() -> None:
    for name in {str(row) for row in fn.every_row() if row.doc} - globals().keys():
        __getattr__(name)


def __getattr__(name: str) -> Formula:
    row = _row(name) or (name[0] != "_" and fn.every_row() and _row(name))
    if not row:
        raise AttributeError(f"there is no elementwise op {name}")
    names = "xy"[: getattr(row.reference, "nin", 1)]
    formula = (lambda x: elementwise(row, x), lambda x, y: elementwise(row, x, y))[len(names) - 1]
    formula.__name__, formula.__qualname__, formula.__doc__ = name, name, row.doc
    globals()[name] = made = op(*names, elements=True)(formula)
    return made


@op("condition", "x", "y", elements=True, conditions=["condition", "x", "y"])
def where(condition: Any, x: Any, y: Any) -> Any:
    """``x`` where ``condition`` holds, else ``y``. A condition on indices guards the branches."""
    return elementwise(fn.WHERE, condition, x, y)
