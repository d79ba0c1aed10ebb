"""The op: calls a te function on placeholders, and reads what it returns."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend import trees
from tecgen.frontend.calls.bridges import is_read_by_dynamo
from tecgen.frontend.calls.dispatch import Dispatcher
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing import statics
from tecgen.ops.te.guards import guarding
from tecgen.ops.te.placeholders import Placeholders
from tecgen.ops.te.stages import StageReader
from tecgen.runtime import arrays
from tecgen.runtime.cache import remember

# One for each function, so that a repeated call takes an op's shortcut
_entries: dict[Hashable, Callable[..., Any]] = {}


def call_te(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function written with ``tvm.te`` or ``tvm.topi`` on arrays or tensors.

    Each of them, also within a list or a tuple, reaches ``fn`` as a placeholder, and any other
    argument as it is. The expressions that ``fn`` builds become tecgen's, so they are fused,
    scheduled, differentiated and exported. One that cannot be read is a ``TypeError``.

    >>> from tvm import te
    >>> def doubled(x):
    ...     return te.compute(x.shape, lambda i: 2 * x[i])
    >>> tg.call_te(doubled, np.array([1.0, 2.0]))
    array([2., 4.])
    """
    if is_read_by_dynamo():
        return _of_any_function(fn, *args, **kwargs)
    if (entry := _entries.get(key := statics.key_of(fn))) is None:
        entry = remember(_entries, key, _entry(functools.partial(_prepare, fn)))
    return entry(*args, **kwargs)


def _entry(prepare: Callable[..., tuple[dict[str, Any], None]]) -> Callable[..., Any]:
    # As a static value, `fn` has what it reads watched, unless that is a library's.
    return Dispatcher("call_te", prepare, _trace, source=call_te, is_implicit=True).entry()


def _prepare(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], None]:
    def plain(leaf: Any) -> Any:
        """A stride or an axis that NumPy computed is no array."""
        return leaf.item() if isinstance(leaf, np.integer | np.bool_) else leaf

    if not callable(fn):
        raise KindError(f"a function is needed, not {fn!r}")
    args, kwargs = trees.mapped(plain, (args, kwargs))
    return {"fn": fn, "args": args, "kwargs": kwargs}, None


def _trace(values: Mapping[str, Any]) -> Any:
    with blame("call_te"):
        given, result = _built(values)
        reader, tensors = StageReader(given.tensors, given.sizes), trees.leaves(result)
        made = reader.read(tensors)
        if given.sizes:
            _compare_with_fixed_sizes(values, given, tensors)
        return trees.filled(result, map(Tensor, made))


def _built(values: Mapping[str, Any], is_sample: bool = False) -> tuple[Placeholders, Any]:
    """Sizes are int32, as Python's integers are in te, or else int64, as in Relax.

    Much te code takes only one of them, because ``Select`` does not convert its branches.
    """
    from tecgen.codegen.tir import tvm

    failures = []
    is_huge = any(map(_is_huge, trees.leaves([values["args"], values["kwargs"]])))
    for size_dtype in ("int64",) if is_huge else ("int32", "int64"):
        given = Placeholders(tvm, size_dtype, is_sample)
        args = trees.mapped_with_names(given.argument, values["args"], "args")
        kwargs = trees.mapped_with_names(given.argument, values["kwargs"], "kwargs")
        try:
            with given.watching_comparisons(), guarding(tvm):
                result = values["fn"](*args, **kwargs)
        except Exception as error:
            failures.append(error)
        else:
            return given, _as_tree(tvm, result)
    raise failures[0]


def _is_huge(value: Any) -> bool:
    shape = value.shape if isinstance(value, Tensor) or arrays.is_array(value) else ()
    return math.prod(n for n in shape if isinstance(n, int)) > np.iinfo(np.int32).max


def _as_tree(tvm: Any, result: Any) -> Any:
    if isinstance(result, tvm.te.Tensor):
        return result
    if not isinstance(result, list | tuple | tvm.ir.Array):
        found = type(result).__name__
        raise KindError(f"fn must return a te.Tensor, or a list or a tuple of them, not a {found}")
    parts = [_as_tree(tvm, part) for part in result]
    return trees.like(result, parts) if isinstance(result, tuple) else parts


def _compare_with_fixed_sizes(
    values: Mapping[str, Any], given: Placeholders, results: Sequence[Any]
) -> None:
    """Given a variable where they need a number, some of TOPI's operators build something else.

    ``sparse_to_dense`` takes it for -1 and reads nothing, and ``collapse_sum`` sums over it.
    """
    if all(used := given.used_by(results)):
        return
    try:
        sample, result = _built(values, is_sample=True)
    except Exception:
        return  # the function need not take the sizes that were made up for it
    if (sample.used_by(trees.leaves(result)), sample.size_dtype) != (used, given.size_dtype):
        names = " or ".join(map(str, given.sizes.values()))
        problem = f"fn builds another program when {names} is not known until run time"
        raise KindError(problem, "Give that size as a number.")


# `torch.compile` can make no entry while it reads a model.
_of_any_function = _entry(lambda args, kwargs: _prepare(args[0], args[1:], kwargs))
