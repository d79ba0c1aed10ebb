"""The exceptions that tecgen raises, and its warnings."""

import inspect
import linecache
import os
import warnings
from types import FrameType
from typing import NamedTuple, Self

PACKAGE = os.path.dirname(__file__) + os.sep
# The part of the package that is compiled as users' code is
PLAIN_PYTHON = os.path.join(PACKAGE, "scipy", "methods", "")
_NOT_THE_USERS = ("tecgen.", "numpy.", "contextlib.", "functools.", "jax._src.")


class UsageError(Exception):
    """A caller's mistake. Every instance is also a ``TypeError`` or a ``ValueError``."""

    line = ""  # the user's, if the traceback alone would leave it hard to find
    where = ""
    operands = ""

    def __str__(self) -> str:
        problem, *advice = (str(line) for line in self.args)
        prefix = f"{self.where}: " if self.where else ""
        suffix = f" ({self.operands})" if self.operands else ""
        text = " ".join([f"{prefix}{problem}{suffix}.", *advice])
        return f"{text}\n  at {self.line}" if self.line else text

    def at_users_line(self) -> Self:
        self.line = self.line or users_line()
        return self


class KindError(UsageError, TypeError):
    """An argument is the wrong kind of object, or has the wrong dtype."""


class ForeignTensorError(KindError):
    """A function uses a tensor of another trace, or of a body that has ended."""


class ShapeError(UsageError, ValueError):
    """Shapes, axes or indices do not fit."""


class IndexingError(ShapeError, IndexError):
    """An index that is off its axis, or too many indices."""


class IndexKindError(KindError, IndexError):
    """An index is not an integer."""


class CarryShapeError(ShapeError, TypeError):
    """A carry or a branch's result changes its shape, which JAX counts as a change of type."""


class ReadOnlyError(KindError, ValueError):
    """A write cannot reach the tensor that a view shows."""


class OptionError(UsageError, ValueError):
    """An option, a setting or a device has a value that is not allowed."""


class RangeError(OptionError, OverflowError):
    """An integer does not fit in its dtype."""


class LimitError(UsageError, ValueError):
    """A program is too large to compile."""


class ModuleError(UsageError, ValueError):
    """A folder is not an exported module that can be used here."""


class SetupError(RuntimeError):
    """A tool, a library or a driver that the work needs is missing, or failed."""


class DefinitionError(TypeError):
    """A scalar function or a primitive is not completely defined."""


def raised(kind: type[Exception], where: str, problem: str) -> Exception:
    """For a check that failed when a program ran."""
    if not issubclass(kind, UsageError):
        own = kind.__new__(kind)  # a user's class may want other arguments
        own.args = (f"{where}: {problem}.",)
        return own
    error = kind(problem)
    error.where = where
    return error


def require_parts(what: str, parts: dict[str, object]) -> None:
    if missing := [name for name, part in parts.items() if not part]:
        raise DefinitionError(f"{what} has no {' and no '.join(missing)}")


class SourceLine(NamedTuple):
    file: str
    number: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text}".rstrip(": ") if self.file else ""


def users_place() -> SourceLine:
    """The innermost line that is neither tecgen's nor NumPy's. What starts a command is none."""
    frame = inspect.currentframe()
    while frame and (module := f"{frame.f_globals.get('__name__')}.").startswith(_NOT_THE_USERS):
        frame = None if module == "tecgen.tools.cli." else frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else SourceLine("", 0)


def is_tecgens(frame: FrameType) -> bool:
    """Or NumPy's, or another that a user's line is not looked for in."""
    return f"{frame.f_globals.get('__name__')}.".startswith(_NOT_THE_USERS)


def is_installed(file: str) -> bool:
    """Whether a file is part of Python, or of a library that was installed."""
    is_pythons = file.startswith((os.path.dirname(os.__file__), "<frozen"))
    return is_pythons or not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def users_line() -> str:
    """Within an installed library, also the line that called that."""
    place, frame = users_place(), inspect.currentframe()
    while frame and (is_tecgens(frame) or is_installed(frame.f_code.co_filename)):
        frame = frame.f_back
    outer = SourceLine(frame.f_code.co_filename, frame.f_lineno) if frame else place
    return (
        f"{place}\n  called from {outer}"
        if outer != place and is_installed(place.file)
        else str(place)
    )


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)
