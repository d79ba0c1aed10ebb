"""``vectorize``: a map over all the leading axes of its arguments, which broadcast.

They are flattened into the one axis of a ``vmap``, so one kernel serves every shape of batch.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from tecgen.errors import KindError, OptionError, ReadOnlyError, ShapeError
from tecgen.frontend.calls.bridges import is_read_by_dynamo
from tecgen.frontend.calls.compiled import Compiled, Function, Params
from tecgen.frontend.calls.dispatch import Dispatcher
from tecgen.frontend.calls.function import Call
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber, is_weak
from tecgen.frontend.tensors.shapes import broadcast_shapes
from tecgen.frontend.tensors.sharing import is_written
from tecgen.frontend.tensors.tensor import Tensor, node_of, not_an_array
from tecgen.frontend.tensors.transcripts import Transcript
from tecgen.frontend.tracing.tracer import is_value
from tecgen.frontend.transforms.mapping import Mapper
from tecgen.ir import index as ix
from tecgen.numpy.conversion import as_operand
from tecgen.runtime import arrays

if TYPE_CHECKING:
    from tecgen.frontend.transforms.hints import MappedFunction, MappingDecorator

Cores = list[list[str]]
_AXES = r"\((?:\w+(?:,\w+)*)?\)"
# An argument that would grow beyond this by broadcasting is indexed instead, which is slower.
_MAX_REPEATED_BYTES = 64 << 20


@overload
def vectorize(
    function: Callable[Params, Any], signature: str | None = None, progress: bool = False
) -> MappedFunction[Params]: ...
@overload
def vectorize(*, signature: str | None = None, progress: bool = False) -> MappingDecorator: ...
def vectorize(function: Any = None, signature: str | None = None, progress: bool = False) -> Any:
    """``np.vectorize``, compiled: ``function`` for each item of arrays that broadcast.

    With no ``signature`` an item is one Python number. A signature such as ``"(n),(n)->()"`` names
    the last axes of each argument and result, which belong to an item. A keyword that is a Python
    number or a string is shared by all items, unless the signature has a place for it.
    ``progress`` shows a bar. The result can be given to ``xarray.apply_ufunc`` and to
    ``dask.array.apply_gufunc``.

    >>> @tg.vectorize(signature="(n),(n)->()")
    ... def distance(a, b):
    ...     return np.sqrt(np.sum((a - b) ** 2))
    >>> points = np.array([[0.0, 0.0], [3.0, 4.0]])
    >>> distance(points[:, None], points)
    array([[0., 5.],
           [5., 0.]])
    """
    if function is None:
        return functools.partial(vectorize, signature=signature, progress=progress)
    if isinstance(function, str | list):
        advice = 'As a decorator, write @tg.vectorize(signature="(n)->()"), with no types.'
        raise KindError(f"vectorize needs a function, not {function!r}", advice)
    own = Broadcaster(function, signature, progress)
    made = Compiled(own, vectorize, function, signature, progress)
    made.mapped_axes, made.in_python = lambda _: {}, own.in_python
    return made


class _RowOf(NamedTuple):
    """Stands for ``rows[number]``."""

    rows: Any
    number: Any


class _OneItem(Call):
    """Calls the function as ``np.vectorize`` does, and holds its results to the signature."""

    def __init__(self, function: Function, signature: str | None, has_otypes: bool) -> None:
        super().__init__(function, "vectorize")
        self.signature, self._has_otypes = signature, has_otypes
        self.given: Cores | None = None
        self._made: Cores | None = None
        if signature is not None:
            with blame("vectorize"):
                self.given, self._made = _parsed(signature)

    def cores(self, values: Mapping[str, Any]) -> dict[str, list[str]]:
        """The names of an item's axes, for each argument that is an array."""
        names = [name for name, x in values.items() if _is_array(x)]
        if self.given is not None and len(names) != len(self.given):
            problem = f"the signature {self.signature!r} is for {len(self.given)} arrays"
            raise KindError(f"{problem}, but the call has {len(names)}")
        return dict(zip(names, self.given or [[] for _ in names], strict=True))

    def axes(self, values: Mapping[str, Any]) -> dict[str, int]:
        """Of flattened arguments, those that are mapped."""
        return {
            name + "[1]" * isinstance(values[name], _RowOf): 0
            for name, core in self.cores(values).items()
            if isinstance(values[name], _RowOf) or len(_shape(values[name])) > len(core)
        }

    def _invoked(self, values: Mapping[str, Any]) -> Any:
        cores, lengths = self.cores(values), dict[str, Any]()
        items = {name: _item(values[name]) for name in cores}
        for name, core in cores.items():
            _leading(name, items[name].extents, core, lengths)
        values = {**values, **items}
        found = super()._invoked(values) if self.signature else self._on_numbers(values, items)
        for name in (name for name, x in items.items() if is_written(x)):
            problem = f"{name.rstrip('=')} is read-only, as under np.vectorize"
            raise ReadOnlyError(problem, "Write to a copy of it, or use tg.vmap.")
        results = found if isinstance(found, tuple) else (found,)
        if any(x is None or isinstance(x, dict | str) for x in results):
            raise KindError(f"the function must return numbers or arrays, not {found!r}")
        if self._made is not None and len(results) != len(self._made):
            problem = f"the signature {self.signature!r} is for {len(self._made)} results"
            raise ShapeError(f"{problem}, but the function returns {len(results)}")
        results = (*map(as_operand, results),)
        for x, core in zip(results, self._made or [[] for _ in results], strict=True):
            if _leading("a result", x.extents, core, lengths):
                problem = f"the function returns {x}, where ({','.join(core)}) is expected"
                raise ShapeError(problem, 'Name its axes in a signature, such as "()->(n)".')
        return results

    def _on_numbers(self, values: Mapping[str, Any], items: Mapping[str, Tensor]) -> Any:
        """NumPy gets the values from Python's numbers, and the dtypes from a call on its own."""
        found = super()._invoked({**values, **{n: _as_pythons(x) for n, x in items.items()}})
        results = found if isinstance(found, tuple) else (found,)
        are_pythons = all(x.dtype.char in "ldD" for x in items.values())
        if are_pythons or self._has_otypes or not all(map(is_value, results)):
            return found
        scalars = {name: as_operand(x)[()] for name, x in values.items() if is_weak(x)}
        with context.inside(number=context.only_once):  # nothing of this call is run
            context.current().transcript = Transcript()
            models = super()._invoked({**values, **scalars})
        pairs = zip(results, models if isinstance(models, tuple) else (models,), strict=True)
        return (*(as_operand(x, as_operand(model).dtype) for x, model in pairs),)


class Broadcaster:
    """Flattens the arguments of a call, maps the function, and gives the results their shapes."""

    def __init__(
        self,
        function: Function,
        signature: str | None,
        progress: bool = False,
        has_otypes: bool = False,
    ) -> None:
        self._call = call = _OneItem(function, signature, has_otypes)
        self._mapped = Mapper(call, 0, 0, progress, call.axes).compiled
        self._in_a_graph = Dispatcher(
            call.name,
            lambda *given: (self._named(*given), None),
            self._run,
            function,
            is_implicit=True,
        ).entry()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_read_by_dynamo():
            return self._in_a_graph(*args, **kwargs)
        with blame(self._call.name):
            values = self._named(args, kwargs)
        return self._run(values)

    def in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        values = self._named(args, kwargs)
        names = [*self._call.cores(values)]
        names += (n for n, x in values.items() if is_weak(x) and not self._call.signature)
        if any(0 in np.shape(values[name]) for name in names):  # only a trace can tell the results
            return self._run(values)

        def one(*items: Any) -> Any:
            return _called(self._call.function, values | dict(zip(names, items, strict=True)))

        each = np.vectorize(one, signature=self._call.signature)
        return each(*(np.asarray(values[name]) for name in names))

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """With an array for each argument that is data."""
        values = self._call.named(args, kwargs, self._roles)
        return values | {name: _as_array(values[name]) for name in self._data(values)}

    def _data(self, values: Mapping[str, Any]) -> list[str]:
        """The names of the arrays, and of as many Python numbers as must count as arrays."""
        for name, x in values.items():
            if hasattr(x, "__array__") and not isinstance(x, type) and not is_value(x):
                raise not_an_array(x, name.rstrip("="))
        names = [n for n, x in values.items() if is_value(x) or isinstance(x, list | tuple | range)]
        wanted, numbers = self._call.given, [n for n in names if is_weak(values[n])]
        if wanted is None:
            return [n for n in names if n not in numbers] or names
        options = [n for n in names if n.endswith("=") and not _is_array(values[n])]
        return names if len(names) == len(wanted) else [n for n in names if n not in options]

    def _roles(self, values: Mapping[str, Any]) -> dict[str, dict[int, Hashable]]:
        roles: dict[str, dict[int, Hashable]] = {}
        given = {name: _as_array(values[name]) for name in self._data(values)}
        for name, core in self._call.cores(given).items():
            lead = len(_leading(name, _shape(given[name]), core, {}))
            roles[name] = dict(enumerate([*range(-lead, 0), *core]))
        return roles

    def _run(self, values: Mapping[str, Any]) -> Any:
        with blame(self._call.name):
            cores, lengths = self._call.cores(values), dict[str, Any]()
            if not cores:
                raise KindError("no argument is an array or a number")
            leads = {n: _leading(n, _shape(values[n]), core, lengths) for n, core in cores.items()}
            batch = broadcast_shapes(*leads.values(), what="leading axes")
        if not batch and context.is_tracing():
            results = self._call(values)
            return results if results[1:] else results[0]
        flat = {n: _flat(values[n], lead, batch) for n, lead in leads.items() if lead or not batch}
        found = _called(self._mapped, {**values, **flat})
        results = (*(_namespace(x).reshape(x, (*batch, *_shape(x)[1:])) for x in found),)
        return results if results[1:] else results[0]


def _parsed(signature: str) -> tuple[Cores, Cores]:
    """The names of the axes of each argument, and of each result."""
    text = "".join(str(signature).split())
    if not re.fullmatch(f"{_AXES}(,{_AXES})*->{_AXES}(,{_AXES})*", text):
        raise OptionError(f"{signature!r} is not a signature", 'Write one like "(n),(n)->()".')
    given, made = (
        [re.findall(r"\w+", x) for x in re.findall(_AXES, side)] for side in text.split("->")
    )
    return given, made


def _leading(name: str, shape: Any, core: Sequence[str], lengths: dict[str, Any]) -> Any:
    """What ``shape`` has before its named axes, whose ``lengths`` it adds to."""
    name = name.rstrip("=")
    if len(shape) < len(core):
        raise ShapeError(f"{name} has the shape {shape}, with too few axes for ({','.join(core)})")
    for axis, length in zip(core[::-1], shape[::-1], strict=False):
        if lengths.setdefault(axis, length) != length:
            raise ShapeError(f"the axis {axis} is {length} long in {name}, but was {lengths[axis]}")
    return shape[: len(shape) - len(core)]


def _flat(x: Any, lead: Any, batch: Any) -> Any:
    core, count, xp = _shape(x)[len(lead) :], ix.product(batch), _namespace(x)
    is_repeated = xp is np and not context.is_tracing() and math.prod(lead) < count
    if is_repeated and core and count * math.prod(core) * x.itemsize > _MAX_REPEATED_BYTES:
        numbers = np.arange(math.prod(lead)).reshape(lead)
        return _RowOf(x.reshape(-1, *core), _flat(numbers, lead, batch))
    return xp.reshape(x if lead == batch else xp.broadcast_to(x, (*batch, *core)), (count, *core))


def _called(function: Function, values: Mapping[str, Any]) -> Any:
    args = [x for name, x in values.items() if not name.endswith("=")]
    return function(*args, **{name[:-1]: x for name, x in values.items() if name.endswith("=")})


def _is_array(x: Any) -> bool:
    return isinstance(x, _RowOf) or (is_value(x) and not is_weak(x))


def _as_array(x: Any) -> Any:
    if context.is_tracing():
        return as_operand(x)
    return x if _is_array(x) and not isinstance(x, np.generic) else np.asarray(x)


def _shape(x: Any) -> tuple[Any, ...]:
    return x.extents if isinstance(x, Tensor) else tuple(x.shape)


def _namespace(x: Any) -> Any:
    return np if isinstance(x, np.ndarray) else arrays.namespace_of(x)


def _item(x: Any) -> Tensor:
    """A copy, on which any write is the function's own."""
    return (x.rows[x.number] if isinstance(x, _RowOf) else x).copy()  # type: ignore[no-any-return]


def _as_pythons(x: Tensor) -> Tensor:
    if x.dtype == np.uint64:
        return x
    return WeakNumber(node_of(x.astype(type(x.dtype.type(0).item()))))
