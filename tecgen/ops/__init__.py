"""The operators, one family a file. Each is its contract, its checks and its formula."""

import importlib


def import_all() -> None:
    """For what finds an op or a primitive by its name. Importing tecgen leaves most for later."""
    import pkgutil

    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    importlib.import_module("tecgen.ir.updates")
    importlib.import_module("tecgen.ir.functions").every_row()
