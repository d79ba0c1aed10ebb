"""The oldest releases of PyTorch and JAX that tecgen's calls can be traced by."""

import re
import sys

from tecgen.errors import SetupError

_OLDEST = {"torch": ("PyTorch", (2, 10)), "jax": ("JAX", (0, 9))}


def require_supported(package: str, what: str) -> None:
    """``what`` needs something that older releases lack."""
    (title, oldest), found = _OLDEST[package], str(sys.modules[package].__version__)
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
        raise SetupError(
            f"tecgen's calls {what} need {title} {oldest[0]}.{oldest[1]} or later, but this is "
            f"{found}. Upgrade it with: pip install --upgrade {package}"
        )
