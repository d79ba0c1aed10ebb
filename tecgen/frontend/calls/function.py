"""``jit`` and ``lower``: a user's function as one compiled program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from tecgen.compiler.pipeline import Pipeline
from tecgen.compiler.trace import Trace
from tecgen.errors import KindError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls import labels, scheduling
from tecgen.frontend.calls.compiled import Compiled, Decorated
from tecgen.frontend.calls.dispatch import Dispatcher, is_compiled, is_traced
from tecgen.frontend.calls.promotions import promotion_report
from tecgen.frontend.calls.scheduling import UserSchedules
from tecgen.frontend.calls.traces import Specialization, Traces
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.shapes import as_size, as_tuple
from tecgen.frontend.tensors.tensor import Tensor, as_array, is_number, not_an_array
from tecgen.frontend.tracing import effects
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.ir import graph, printer
from tecgen.ir.dtypes import DType, array_dtype
from tecgen.ir.graph import Program
from tecgen.ir.index import Shape, Symbol
from tecgen.ir.scalar import Load, Scalar
from tecgen.runtime import arrays, cache, float_mode
from tecgen.runtime.signatures import signature_of


@overload
def jit(function: Decorated, schedule: Any = None) -> Decorated: ...
@overload
def jit(*, schedule: Any = None) -> Callable[[Decorated], Decorated]: ...
def jit(function: Any = None, schedule: Any = None) -> Any:
    """Compile ``function`` as one program, traced once for each signature.

    It does what ``function`` does, or raises an error that says why it cannot. Arrays and NumPy
    scalars become tensors, also within trees, and writes to them reach the caller. Integers,
    strings and ``None`` are static: a new value is a new signature. What it closes over is read on
    each call.

    ``schedule`` gets a ``tvm.s_tir.Schedule`` whose blocks are the named stages, and arranges their
    loops. A dict gives one for ``"cpu"`` and one for ``"cuda"``. Given alone, it makes a decorator.

    >>> @tg.jit
    ... def centred(x):
    ...     return x - x.mean()
    >>> centred(np.array([1.0, 2.0, 6.0]))
    array([-2., -1.,  3.])
    """
    schedules = None if schedule is None else scheduling.by_target(schedule)
    if function is None:
        return functools.partial(jit, schedule=schedules)
    entry = Call(function, "jit", schedules).dispatcher().entry()
    made = Compiled(entry, jit, function, *([] if schedules is None else [schedules]))
    made.in_python = function
    return made


class Call:
    """Names a function's arguments, and calls it with them again."""

    def __init__(self, function: Any, caller: str, schedules: UserSchedules | None = None) -> None:
        if not callable(function):
            with blame(caller):
                raise KindError(f"a function is needed, not {function!r}")
        self.function, self._schedules = function, schedules
        self._mapped_axes = function.mapped_axes if isinstance(function, Compiled) else lambda _: {}
        self.name: str = getattr(function, "__name__", "function")
        try:
            parameters = list(signature_of(function).parameters.values())
        except ValueError:
            parameters = []
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    def dispatcher(self, on_copies: bool = False) -> Dispatcher:
        def prepare(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], None]:
            return refusing_lists(self.named(args, kwargs)), None

        return Dispatcher(
            self.name,
            prepare,
            self.on_copies if on_copies else self,
            self.function,
            self._mapped_axes,
            has_stand_ins=True,
        )

    def named(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], roles: labels.Roles | None = None
    ) -> dict[str, Any]:
        """Keywords end in ``=``, so that the call can be repeated just as it was made."""
        names = [*self._names, *(f"args[{n}]" for n in range(len(args) - len(self._names)))]
        values = dict(zip(names, args, strict=False)) | {f"{n}=": v for n, v in kwargs.items()}
        return labels.as_arrays(values, roles or labels.mapping(self._mapped_axes))

    def __call__(self, values: Mapping[str, Any], own: Container[str] = ()) -> Any:
        """Writes reach the tensors. The containers are copies, so only its ``own`` may change."""
        values = {name: as_tensors(value, name, lambda x: x) for name, value in values.items()}
        with effects.fixed_containers({n: x for n, x in values.items() if n not in own}):
            return self._invoked(values)

    def on_copies(self, values: Mapping[str, Any]) -> Any:
        """For a derivative, which leaves its arguments alone."""
        return self._invoked({name: as_tensors(value, name) for name, value in values.items()})

    def _invoked(self, values: Mapping[str, Any]) -> Any:
        args = [value for name, value in values.items() if not name.endswith("=")]
        kwargs = {name[:-1]: value for name, value in values.items() if name.endswith("=")}
        run = functools.partial(traceable(context.rebound(self.function)), *args, **kwargs)
        return scheduling.scheduled(run, self._schedules) if self._schedules else run()


def _copied(leaf: Any) -> Any:
    return leaf.copy() if type(leaf) is Tensor else leaf


def as_tensors(tree: Any, name: str, passed: Callable[[Any], Any] = _copied) -> Any:
    """Called from another traced function, a function can get arrays too."""

    def converted(name: str, leaf: Any) -> Any:
        return passed(as_array(leaf, name) if arrays.is_array(leaf) else leaf)

    is_static = trees.is_record(tree) and not is_traced(tree)
    return tree if is_static else trees.mapped_with_names(converted, tree, name)


def refusing_lists(values: dict[str, Any]) -> dict[str, Any]:
    """A list of nothing but numbers is far more often meant for an array than for a tree."""
    for name, value in values.items():
        leaves = trees.leaves(value) if isinstance(value, list) and not context.is_tracing() else []
        if leaves and all(map(is_number, leaves)) and not isinstance(value[0], dict):
            raise not_an_array(value, name.rstrip("="))
    return values


@dataclass(frozen=True, init=False)
class Spec(trees.Leaf):
    """The shape and dtype of an argument. A string in ``shape`` is a size given at run time.

    >>> tg.Spec(("n", 3), "float32")
    Spec(shape=('n', 3), dtype=dtype('float32'))
    """

    shape: tuple[int | str, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int | str] | int | str, dtype: Any) -> None:
        with blame("Spec"):
            object.__setattr__(self, "shape", tuple(map(_spec_size, as_tuple(shape))))
            object.__setattr__(self, "dtype", array_dtype(dtype))


def _spec_size(size: Any) -> Any:
    if isinstance(size, str) and not (size.isidentifier() and size.isascii()):
        raise ShapeError(f"the run-time size {size!r} must be a plain name, such as 'n'")
    return size if isinstance(size, str) else as_size(size, "a size in shape")


class Lowered:
    """A program at three stages. Each text is made when it is first read."""

    def __init__(self, program: Program, target: str) -> None:
        from tecgen.codegen.cpu.build import find_target
        from tecgen.schedules.summary import loop_report, stage_report

        self._program, pipeline = program, Pipeline("", program, machine := find_target(target))
        self._stages, self._build = (
            stage_report(pipeline.lowered, pipeline.choices),
            pipeline.build(),
        )
        remarks = *promotion_report(program), *loop_report(pipeline.choices, machine)
        self._remarks = "".join(f"# {line}\n" for line in remarks)

    @functools.cached_property
    @float_mode.standard()
    def expression(self) -> str:
        """The program as it was traced, in index notation."""

        def without_copy(part: Scalar) -> Scalar:
            if not isinstance(part, Load):
                return part
            return Load(graph.original(part.tensor), part.indices, part.guarded)

        def plain(program: Program) -> Program:
            return program.with_scalars(without_copy)

        return self._remarks + printer.show(plain(self._program.with_bodies(plain)))

    @functools.cached_property
    @float_mode.standard()
    def schedule(self) -> str:
        """The scheduled TIR, under each stage's rule, name and line."""
        stages = "".join(f"# {line}\n" for line in self._stages)
        return stages + self._remarks + str(self._build.tir())

    @functools.cached_property
    @float_mode.standard()
    def source(self) -> str:
        """The assembly, or CUDA C."""
        with cache.lock:  # LLVM's options are global
            return str(self._build.source())


def lower(function: Callable[..., Any], *specs: Any, target: str = "cpu") -> Lowered:
    """Trace and schedule ``function`` for arguments like ``specs``, and run nothing.

    Each is a ``Spec``, an example array, or a static value.

    >>> print(tg.lower(lambda x: 2 * x, tg.Spec("n", "float32")).expression)
    x: float32[n]
    out[i] = float32(2.0) * x[i]  # float32[n]
    return out
    """
    program = trace_specs(function, specs).checked
    with blame("lower"):
        return Lowered(program, target)


def text_of(lowered: Lowered, stage: str) -> str:
    """Source alone must compile, so only this puts the remarks before it."""
    return (lowered._remarks if stage == "source" else "") + str(getattr(lowered, stage))


def is_spec(value: Any) -> bool:
    return isinstance(value, Spec) or arrays.is_array(value)


def trace_specs(
    function: Callable[..., Any],
    specs: Sequence[Any],
    caller: str = "lower",
    on_copies: bool = False,
) -> Trace:
    """A program that stands by itself: its floats, and what it closes over, are constants."""
    return _traced(function, specs, caller, on_copies, f"a program for {caller}")[0].flat.trace


def trace_as_called(
    function: Callable[..., Any], specs: Sequence[Any], caller: str
) -> tuple[Trace, list[Any]]:
    """With the hidden arguments that a call would pass. Also gives a spec for each input."""
    traced, arguments = _traced(function, specs, caller, False, "")
    return traced.flat.trace, [*arguments.arrays.values(), *traced.hidden(arguments)]


def _traced(
    function: Any, specs: Sequence[Any], caller: str, on_copies: bool, must_repeat: str
) -> tuple[Specialization, Arguments]:
    call = Call(function, caller)
    is_op = is_compiled(function) and not isinstance(function, Compiled)
    with blame(caller):
        arguments = Arguments(call.named(specs, {}), is_spec, keeps_objects=True)
        forms = {name: _form(Spec(x.shape, x.dtype)) for name, x in arguments.arrays.items()}
    traces = Traces(caller, call.on_copies if on_copies else call, function, not is_op)
    return traces.find(arguments, forms, arrays.NUMPY, must_repeat), arguments


def _form(spec: Spec) -> tuple[Shape, DType]:
    return tuple(Symbol(n) if isinstance(n, str) else n for n in spec.shape), spec.dtype
