"""Makes the rewritten twin of a Python function."""

import functools
from types import CellType, CodeType, FunctionType
from typing import Any

from tecgen.frontend.syntax import rewriting, sources
from tecgen.frontend.tensors import context

# The module of `statements`, which imports this one and fills it
statements = CellType()


def rewritten(function: Any) -> Any:
    """It shares the function's globals and cells. With no source, it is the function itself."""
    if rewriting.is_rewritten(own := function.__code__):
        return function
    if (code := _code(own, own.co_filename, sources.carried_for(own))) is None:
        context.current().sourceless.add(own.co_filename)
        return function
    cells = dict(zip(own.co_freevars, function.__closure__ or (), strict=True))
    closure = (*(cells.get(name, statements) for name in code.co_freevars),)
    made = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


@functools.lru_cache(maxsize=1024)
def _code(code: CodeType, _file: str, carried: tuple[str, ...]) -> CodeType | None:
    for text in (*carried, *sources.on_disk(code)):
        if found := sources.find(code, text):
            return rewriting.rewritten(code, found)
    return None
