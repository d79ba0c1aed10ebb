"""``scipy.fft``. Its transforms are NumPy's, under other names for their parameters."""

from typing import Any

import numpy as np

from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import require_default
from tecgen.scipy.table import replaces, scipys

_ONE_AXIS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
__all__ = [*_ONE_AXIS, *(name + rank for name in _ONE_AXIS[:4] for rank in "2n")]
__getattr__ = scipys(__name__)


def _transform(name: str) -> Any:
    def run(x: Any, plan: Any, *options: Any) -> Any:
        require_default("plan", plan, None)
        x = as_operand(x)
        return getattr(np.fft, name)(x.astype(np.float32) if x.dtype == np.float16 else x, *options)

    def one(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        return run(x, plan, n, axis, norm)

    def many(
        x: Any,
        s: Any = None,
        axes: Any = (-2, -1) if name[-1] == "2" else None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        return run(
            x,
            plan,
            *(each if each is None else np.atleast_1d(each).tolist() for each in (s, axes)),
            norm,
        )

    formula = one if name in _ONE_AXIS else many
    formula.__name__ = formula.__qualname__ = name
    return replaces(formula)


globals().update({name: _transform(name) for name in __all__})
