"""How a call of ``np.random``, or of a generator's method, reaches its stream or NumPy itself."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, UsageError
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.syntax.notes import note_an_effect
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.streams import Counters, hashed
from tecgen.frontend.tensors.tensor import Tensor, node_of, raise_where
from tecgen.frontend.tracing import attempts, effects
from tecgen.frontend.tracing.generators import ENTROPY, Generators, numpys_global
from tecgen.ir.dtypes import is_supported
from tecgen.ir.functions.philox import BITS
from tecgen.ir.graph import Node
from tecgen.ir.index import Shape
from tecgen.numpy.conversion import as_operand, is_symbolic, leaves
from tecgen.numpy.distributions import Distributions, LegacyDistributions

_ADVICE = (
    "Make the generator outside the function, or pass its seed as an array or a NumPy integer."
)


def call(original: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, known = original.__name__, context.current().generators
    args = [x.as_array() if type(x) is Growing else x for x in args]
    try:
        with blame(f"np.random.{name}"):
            if name in ("default_rng", "Generator", "RandomState"):
                return _made(known, original, *args, *kwargs.values())
            generator = getattr(original, "__self__", None)
            generator = generator if hasattr(generator, "shuffle") else numpys_global()
            return _of_generator(known, generator, name, args, kwargs)
    except UsageError as error:
        raise error.at_users_line() from None


def _of_generator(
    known: Generators, generator: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    is_legacy, is_global = (
        isinstance(generator, np.random.RandomState),
        generator is numpys_global(),
    )
    kind = LegacyDistributions if is_legacy else Distributions
    if name == "seed" and is_global:
        return _reseed(known, *args, *kwargs.values())
    if is_global and known.reseeded and not attempts.current().seeds_a_stream:
        if context.may_not_run_once() or not _are_constant(args, kwargs):
            raise _needing_a_stream()
        return _by_numpy(getattr(known.reseeded, name), args, kwargs)
    if (stream := known.stream_of(generator)) and name == "spawn":
        (count,) = (*args, *kwargs.values())
        return [known.standing_for(_next_name(stream), False) for _ in range(count)]
    if stream:
        return _by_formula(kind(stream), name, args, kwargs)
    if known.made.get(id(generator), (None, _body()))[1] != _body():
        problem = "a generator with a constant seed gives NumPy's own numbers, "
        raise KindError(problem + "which a compiled loop, branch or map cannot draw", _ADVICE)
    if id(generator) not in known.made:  # a copy, perhaps, whose state no guard has seen
        note_an_effect("draws from a generator that tecgen cannot follow")
        effects.note_input_or_output("open")
    if _are_constant(args, kwargs) and not (name == "shuffle" and is_symbolic(args[0])):
        return _by_numpy(getattr(generator, name), args, kwargs)
    return _by_formula(kind(_NoStream(), generator), name, args, kwargs)


class _NoStream:
    def take(self, shape: Shape) -> Counters:
        problem = "a generator with a constant seed gives NumPy's own numbers, "
        raise KindError(problem + "which cannot be had for parameters that are data", _ADVICE)


def _by_formula(
    draws: Distributions, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if (method := getattr(draws, name, None)) is None:
        advice = "Write it with other draws, or call it outside the function."
        raise KindError("it is not implemented in compiled code", advice)
    try:
        inspect.signature(method).bind(*args, **kwargs)
    except TypeError as error:
        raise KindError(str(error)) from None
    with np.errstate(all="ignore"):
        return method(*args, **kwargs)


def _by_numpy(method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    found = method(*map(_known, args), **{name: _known(x) for name, x in kwargs.items()})
    is_array = type(found) is np.ndarray and is_supported(found.dtype)
    if not is_array or attempts.is_cautious():
        return found
    attempts.note_a_liberty()
    return as_operand(found)


def _are_constant(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    def is_constant(x: Any) -> bool:
        return isinstance(x, Tensor) and constants.value_of(node_of(x)) is not None

    given = leaves((*args, *kwargs.values()))
    return "out" not in kwargs and all(map(is_constant, filter(is_symbolic, given)))


def _known(value: Any) -> Any:
    if not any(map(is_symbolic, leaves(value))):
        return value
    if isinstance(value, list | tuple):
        return type(value)(map(_known, value))
    return value.item() if isinstance(value, WeakNumber) else np.array(value)[()]


def _made(known: Generators, maker: Any, seed: Any = None) -> Any:
    is_legacy = maker is np.random.RandomState
    if isinstance(seed, np.random.Generator) and maker is np.random.default_rng:
        return seed
    if seed is None or not _are_constant([seed], {}):
        return known.standing_for(_name_for(known, seed), is_legacy)
    made = _legacy(seed) if is_legacy else maker(_known(seed))
    known.made[id(made)] = made, _body()
    return made


def _body() -> Any:
    return context.current().since, context.current().active


def _legacy(seed: Any) -> Any:
    """NumPy's own way asks the system for a seed first, which looks like a draw without one."""
    if isinstance(seed, np.random.BitGenerator):
        return np.random.RandomState(seed)
    (made := np.random.RandomState(np.random.MT19937(0))).seed(_known(seed))
    return made


def _reseed(known: Generators, seed: Any = None) -> None:
    """After a constant seed the draws are NumPy's own, unless some must be made by the kernel."""
    if seed is not None and _are_constant([seed], {}) and not context.may_not_run_once():
        known.reseeded = _legacy(seed)
        if not attempts.current().seeds_a_stream:
            return
    elif known.reseeded and not attempts.current().seeds_a_stream:
        raise _needing_a_stream()
    stream = known.stream_of(numpys_global())
    assert stream
    stream.restart(_name_for(known, seed))


def _needing_a_stream() -> Exception:
    attempts.current().seeds_a_stream = attempts.current().has_learned = True
    return context.refused(KindError("after a constant seed, this cannot be compiled", _ADVICE))


def _name_for(known: Generators, seed: Any) -> Node:
    if seed is None:
        return _next_name(known.stream_of(ENTROPY))
    words = [word for part in leaves(seed) for word in as_operand(part).reshape(-1)]
    for word in words:
        if word.dtype.kind not in "iu":
            raise KindError(f"a seed must be an integer or several, not {word.dtype}")
        if word.dtype.kind == "i":
            raise_where(word < 0, OptionError, "a seed must not be negative")
    return node_of(functools.reduce(hashed, words, as_operand(0, BITS)))


def _next_name(stream: Any) -> Node:
    return node_of(hashed(*stream.take(())))
