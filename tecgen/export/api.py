"""``export`` and ``load``. Importing them imports little, since most processes need neither."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tecgen.export.loader import ExportedModule
    from tecgen.export.writer import Functions


def export(folder: str | os.PathLike[str], functions: Functions, target: str = "cpu") -> None:
    """Compile ``{"name": (function, [spec, ...]), ...}`` into a C library in ``folder``.

    The folder's own name, NAME, gives ``libNAME.so``, ``libNAME.a``, ``NAME.h`` and the prefix of
    every symbol. With ``target="c"``, the portable source ``NAME.c`` takes the libraries' place.
    An earlier export there is replaced; any other folder with files is left alone.

    >>> import os
    >>> tg.export("kit", {"lengths": (tg.vmap(tg.norm), [tg.Spec(("n", 3), "float64")])})
    >>> {"kit.h", "libkit.a", "libkit.so"} <= set(os.listdir("kit"))
    True
    """
    from tecgen.export.writer import write_module

    write_module(folder, functions, target)


def load(folder: str | os.PathLike[str]) -> ExportedModule:
    """Open an exported module, without TVM. It is native code: load only what you trust.

    >>> tg.export("kit", {"dot": (tg.dot, [tg.Spec("n", "float64")] * 2)})
    >>> print(tg.load("kit").dot(np.ones(4), np.ones(4)))
    4.0
    """
    from tecgen.export.loader import open_module

    return open_module(folder)
