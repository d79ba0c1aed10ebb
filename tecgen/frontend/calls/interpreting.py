"""Runs ``jit``, ``vmap`` and the loops as ordinary Python, for debugging."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tecgen.frontend.calls.bridges import is_read_by_dynamo
from tecgen.frontend.tensors import context
from tecgen.runtime.variables import set_to

# Until it is true, a call need ask nothing more.
is_in_use = os.environ.get("TECGEN_INTERPRET", "0") not in ("", "0")
_is_on = ContextVar("interpreted", default=is_in_use)


def is_on() -> bool:
    return not is_read_by_dynamo() and _is_on.get() and not context.is_tracing()


@contextmanager
def interpreted() -> Iterator[None]:
    """Within it, ``jit``, ``vmap`` and the loops run as ordinary Python on NumPy's arrays.

    So ``pdb`` and coverage work. Derivatives still compile.

    >>> seen: list[float] = []
    >>> @tg.vmap
    ... def double(x):
    ...     seen.append(float(x))
    ...     return 2 * x
    >>> with tg.interpreted():
    ...     double(np.array([1.0, 2.0]))
    array([2., 4.])
    >>> seen
    [1.0, 2.0]
    """
    global is_in_use
    is_in_use = True
    with set_to(_is_on, True):
        yield
