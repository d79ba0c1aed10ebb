"""Gives tensors ``ndarray``'s methods and NumPy's protocols.

Every process imports this, so the functions behind it are imported only when one is used.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.syntax import calls
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import (
    Expr,
    Tensor,
    Traced,
    assign,
    derived,
    detached,
    is_basic,
    is_scalar,
    node_of,
    require_array,
    reshaped,
)
from tecgen.ir.dtypes import BOOL, INT64
from tecgen.ops.products import matmul

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
# These are NumPy's functions of the same names.
_FUNCTIONS = (
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot nonzero put "
    "ravel repeat round searchsorted squeeze std swapaxes take trace var"
)
_REDUCTIONS = "max mean min prod sum"
_PYTORCHS_KEYWORDS = {"dim": "axis", "keepdim": "keepdims"}


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    from tecgen.numpy.protocols import call

    return call(function, args, kwargs)


def _function(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _call(getattr(np, name), *args, **kwargs)


def _reduction(name: str) -> Callable[..., Any]:
    """Code may be written for PyTorch's tensors, so it takes their ``dim`` and ``keepdim``."""

    def method(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        kwargs = {_PYTORCHS_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
        if len(args) > 1 and isinstance(args[1], int):
            kwargs |= dict(zip(("keepdims", "dtype"), args[1:], strict=False))
            args = args[:1]
        return _call(getattr(np, name), x, *args, **kwargs)

    return method


class _OfTraced:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _call(function, *args, **kwargs)

    def _from_list(self, items: Any) -> Any:
        return _call(np.asarray, items)


class _Flat(Tensor):
    """``x.flat``. A write to it reaches ``x``, but what indexing it gives is a copy."""

    def __init__(self, x: Tensor) -> None:
        self._view = derived(x, lambda x: x.reshape(-1), lambda row: row.reshape(x.extents))
        self._as_array = x.ravel
        super().__init__(self._view._place)

    def __getitem__(self, key: Any) -> Any:
        return detached(self._view[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._view[key] = value


class _OfTensor:
    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise OptionError(
                f"api_version={api_version!r} is not one of {', '.join(API_VERSIONS)}"
            )
        return sys.modules[str(__package__)]

    def __matmul__(self: Any, other: Any) -> Any:
        return _product(self, other)

    def __rmatmul__(self: Any, other: Any) -> Any:
        return _product(other, self)

    def __round__(self: Any, digits: int | None = None) -> Any:
        from tecgen.numpy.conversion import require_storable

        if not is_scalar(self) or self.dtype.kind in "bc":
            raise KindError(
                f"round takes a real scalar, not {self}", "Use np.round."
            ).at_users_line()
        if digits is not None:
            return self.round(digits)
        require_storable(whole := self.round(), INT64)
        return WeakNumber(node_of(whole.astype(INT64)))

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        from tecgen.numpy import conversion, indexing

        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, Expr) for item in (*key, value)):
            raise KindError("an element of tg.compute cannot be assigned", "Return it instead.")
        if isinstance(getattr(key[0] if key else None, "step", None), Tensor) and self.ndim:
            key = indexing.stepped(key[0], self.extents[0]), *key[1:]
        if all(map(is_basic, key)):
            conversion.require_storable(value, self.dtype)
            assign(self, key, value, conversion.assignable)
        else:
            indexing.setitem(require_array(self), key, value)

    def _gathered(self: Any, key: tuple[Any, ...]) -> Any:
        from tecgen.numpy.indexing import getitem

        return getitem(self, key)

    @property
    def flat(self: Any) -> Tensor:
        return _Flat(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        self[...] = _call(np.resize, self._from_list(values), self.extents)

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _call(np.clip, self, min, max, *args, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return _call(np.compress, condition, self, *args, **kwargs)

    def copy(self: Any, order: str = "C") -> Any:
        if order == "C" or is_scalar(self):
            return Tensor(node_of(self), not is_scalar(self), is_row_major=True)
        return _call(np.copy, self, order)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def flatten(self, *args: Any, **kwargs: Any) -> Any:
        return _call(np.ravel, self, *args, **kwargs).copy()

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.partition, self, *args, **kwargs)

    def reshape(self: Any, *shape: Any, **options: Any) -> Any:
        wanted = shape[0] if len(shape) == 1 else shape
        return _call(np.reshape, self, wanted, **options) if options else reshaped(self, wanted)

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = _call(np.sort, self, *args, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return _call(np.transpose, self, *([axes] if len(axes) > 1 else axes))

    def view(self: Any, *args: Any, **kwargs: Any) -> Any:
        if any(kind != self.dtype for kind in (*args, *kwargs.values())):
            advice = "Use .astype to convert it, or take the view outside the traced function."
            raise KindError(f"{self} cannot be viewed as another type", advice).at_users_line()
        return self if is_scalar(self) else self[...]


def _product(*factors: Any) -> Any:
    """The op takes neither lists nor conditions, and a product of constants is one too."""
    is_odd = any(isinstance(x, list | tuple) or getattr(x, "dtype", None) == BOOL for x in factors)
    is_constant = all(constants.is_literal(node_of(x)) for x in factors if isinstance(x, Tensor))
    return _call(np.matmul, *factors) if is_odd or is_constant else matmul(*factors)


def _standing_for(function: Any) -> Any:
    from tecgen.numpy.originals import standing_for

    return standing_for(function)


def install() -> None:
    calls.PACKAGES["numpy"] = _standing_for
    for kind, members in ((Traced, _OfTraced), (Tensor, _OfTensor)):
        for name, member in vars(members).items():
            if callable(member) or isinstance(member, property):
                setattr(kind, name, member)
    for make, names in ((_function, _FUNCTIONS), (_reduction, _REDUCTIONS)):
        for name in names.split():
            setattr(Tensor, name, make(name))
