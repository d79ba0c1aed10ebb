"""A call on JAX's tracers is one primitive. Its rules are tecgen's transforms, and XLA's FFI."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tecgen.codegen.target import host_target
from tecgen.errors import KindError, warn
from tecgen.frontend import trees
from tecgen.frontend.calls import writes
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.calls.traces import Specialization
from tecgen.frontend.interop.versions import require_supported
from tecgen.ir import index as ix
from tecgen.runtime import arrays, cache
from tecgen.runtime.xla import XlaHandler

require_supported("jax", "within jax.jit, grad or vmap")

_TARGET = "tecgen"
_CALL = Primitive("tecgen")
_CALL.multiple_results = True


def intercepted(dispatcher: Any, values: Any) -> Any:
    traced, given = abstract(dispatcher, values)
    return writes.through_framework(
        traced.flat.trace, given, functools.partial(call_flat, traced.flat)
    )


def abstract(dispatcher: Any, values: Any) -> tuple[Specialization, list[Any]]:
    for array in filter(arrays.is_jax_tracer, trees.leaves(values)):
        if not all(isinstance(n, int) for n in array.shape):
            problem = f"{dispatcher.name} got the symbolic shape {array.shape}"
            raise KindError(problem, "Give JAX fixed sizes.")
    traced, given = dispatcher.abstract(values, arrays.NUMPY)
    for message in traced.flat.trace.warnings:
        warn(message)
    return traced, given


def call_flat(function: Flat, given: Sequence[Any]) -> list[Any]:
    """Other libraries' arrays become constants, because JAX would narrow them."""
    constants = {n: x for n, x in enumerate(given) if not isinstance(x, jax.Array)}
    dtypes = [jax.dtypes.canonicalize_dtype(dtype) for _, dtype in function.results]
    operands = [x for n, x in enumerate(given) if n not in constants]
    return _bind(function.adapted(constants, dtypes), _varying_alike(operands))


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Within ``shard_map``, this cast is what sums a shared operand's gradient over the shards."""
    own = [_varying_axes(jax.typeof(x)) for x in operands]
    every = frozenset().union(*own)
    return [
        x if axes == every else jax.lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(operands, own, strict=True)
    ]


def _varying_axes(form: Any) -> Any:
    """Before JAX 0.10 they are ``vma``."""
    return form.manual_axis_type.varying if hasattr(form, "manual_axis_type") else form.vma


def _bind(function: Flat, given: Sequence[Any]) -> list[Any]:
    outputs: list[Any] = _CALL.bind(*given, function=function)
    return outputs


@_CALL.def_impl  # type: ignore[untyped-decorator]
def _run(*given: Any, function: Flat) -> list[Any]:
    """An operand that was a Python number or a NumPy array comes as one of JAX's literals."""
    return function.run([*map(jax.numpy.asarray, given)], arrays.library_of(jax.numpy.empty(0)))


@_CALL.def_abstract_eval  # type: ignore[untyped-decorator]
def _forms(*given: Any, function: Flat) -> list[Any]:
    sizes = function.sizes_in([x.shape for x in given])
    shards = {}
    if given and _varying_axes(given[0]):
        everywhere = jax.NamedSharding(given[0].sharding.mesh, jax.P())
        field = "manual_axis_type" if hasattr(given[0], "manual_axis_type") else "vma"
        shards = {"sharding": everywhere, field: getattr(given[0], field)}
    with ix.assuming(sizes):
        return [
            jax.core.ShapedArray((*map(ix.estimate, shape),), dtype, **shards)
            for shape, dtype in function.results
        ]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, function: Flat) -> Any:
    outputs = _bind(function, primals)
    moving = tuple(
        type(x) is not ad.Zero and jax.typeof(x).dtype != jax.dtypes.float0 for x in tangents
    )
    found = iter(())
    if any(moving) and any(function.inexact):
        found = iter(_bind(function.tangent(moving), [*primals, *compress(tangents, moving)]))
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outputs)
    return outputs, [
        next(found, x) if flag else x for x, flag in zip(zeros, function.inexact, strict=True)
    ]


def _transpose(cotangents: Sequence[Any], *given: Any, function: Flat) -> list[Any]:
    """JAX's cotangent of a complex number is the conjugate of ours."""
    linear = tuple(map(ad.is_undefined_primal, given))
    used = tuple(type(x) is not ad.Zero for x in cotangents)
    if not any(used):
        return [None] * len(given)
    known = [x for x, flag in zip(given, linear, strict=True) if not flag]
    conjugates = map(jax.numpy.conj, compress(cotangents, used))
    found = iter(_bind(function.transposed(linear, used), [*known, *conjugates]))
    return [jax.numpy.conj(next(found)) if flag else None for flag in linear]


def _batch(given: Sequence[Any], axes: Sequence[int | None], *, function: Flat) -> Any:
    outputs = _bind(function.mapped(tuple(axes)), given)
    return outputs, [0] * len(outputs)


def _through_ffi(*given: Any, function: Flat) -> list[Any]:
    plan = function.plan([x.shape for x in given])
    if not plan.has_work:
        return [jax.numpy.zeros(x.shape, x.dtype) for x in _forms(*given, function=function)]
    native = plan.native
    failures = [f"{function.name}: {text}" for text in native.failures]
    # The thread count and the addresses in the table are this process's, so they do not count.
    described = repr((native.key, failures, [x.shape for x in given], native.forms))
    content = b"".join([described.encode(), *(x.tobytes() for x in native.constants)])
    digest = int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1
    with cache.lock:
        _handler().add(digest, native.kernel, native.table, native.constants, failures)
    forms = [*native.forms, *[((), np.int32)] * bool(failures)]
    listed = 2 + len(given) + len(native.constants) + len(forms)
    forms += [((max(native.scratch_bytes, 1),), np.uint8), ((16 * listed,), np.uint8)]
    call = jax.ffi.ffi_call(_TARGET, [jax.ShapeDtypeStruct(*form) for form in forms])
    return [*call(*given, digest=np.int64(digest))][: len(native.forms)]


@functools.cache
def _handler() -> XlaHandler:
    def build() -> Any:
        from tecgen.codegen.cpu.xla import handler_artifact

        return handler_artifact()

    handler: XlaHandler = cache.fetch(f"{host_target()}\nXLA's handler", build, XlaHandler)
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler.address), platform="cpu")
    return handler


ad.primitive_jvps[_CALL] = _jvp
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _batch
mlir.register_lowering(_CALL, mlir.lower_fun(_through_ffi, multiple_results=True), platform="cpu")
