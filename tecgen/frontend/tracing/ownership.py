"""Tells the user's code from a library's, and what each library can be trusted with."""

import datetime
import pickle
import sys
from collections.abc import Set
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from tecgen.errors import PACKAGE, PLAIN_PYTHON, is_installed

# Their functions treat a tensor as they do an array or a number, or refuse it.
TRANSPARENT = frozenset(
    [
        "builtins",
        "cmath",
        "functools",
        "_functools",
        "itertools",
        "math",
        "numpy",
        "operator",
        "_operator",
        "tecgen",
    ]
)
# What their functions give depends on their arguments alone.
STATELESS = TRANSPARENT.union(
    ["cupy", "jax", "jaxlib", "ml_dtypes", "pytest", "_pytest", "scipy", "torch", "tvm"],
    sys.stdlib_module_names - {"os"},
)
# Their objects hold the user's own data, as attributes.
RECORDS = frozenset(["argparse", "collections", "queue", "types"])
# Their objects hold nothing that a result depends on, and lead to all of a process.
MACHINERY = frozenset(
    ["asyncio", "concurrent", "_io", "io", "logging", "re", "tecgen", "typing", "_pytest"]
)
RANDOM = ("numpy.random", "random", "scipy.stats", "secrets", "uuid")
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "localtime", "gmtime")


def is_users(value: Any, home: str) -> bool:
    """Of a function, a class or a module. The package ``home`` counts wherever it is installed."""
    package = package_of(value)
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    if isinstance(value, FunctionType):
        path = value.__code__.co_filename
    if path.startswith(PACKAGE) or package in sys.builtin_module_names:
        return path.startswith(PLAIN_PYTHON)
    return (package == home and home not in STATELESS) or not is_installed(path)


def module_of(value: Any) -> str:
    if isinstance(value, FunctionType):  # `functools.wraps` gives it the module of another
        return str(value.__globals__.get("__name__"))
    return str(
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    )


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_generator(value: Any) -> bool:
    """Of random numbers, with a state that can be pickled."""
    kinds = [getattr(sys.modules.get("random"), "Random", ())]
    kinds.append(getattr(sys.modules.get("torch"), "Generator", ()))
    if module := sys.modules.get("numpy.random"):
        kinds += module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence
    return isinstance(value, (*kinds,)) and type(value).__name__ != "SystemRandom"


def is_of_numpys_random(function: Any) -> bool:
    """Whether it makes one of NumPy's generators, or is a method of one."""
    if (module := sys.modules.get("numpy.random")) is None:
        return False
    kinds = module.Generator, module.RandomState
    if any(
        function is x for x in (*kinds, module.default_rng, module.seed, module.ranf, module.sample)
    ):
        return True
    is_method = isinstance(function, MethodType | BuiltinFunctionType)
    is_numpys = is_method and type(getattr(function, "__func__", None)) is not FunctionType
    return is_numpys and isinstance(function.__self__, kinds)


def generator_state(generator: Any) -> bytes:
    if (torch := sys.modules.get("torch")) and isinstance(generator, torch.Generator):
        # Its own pickle has the address of a temporary in it.
        generator = generator.get_state().numpy()
    return pickle.dumps(generator)


def global_generators() -> list[Any]:
    homes = {"random": "_inst", "numpy.random.mtrand": "_rand", "torch": "default_generator"}
    return [getattr(sys.modules[name], own) for name, own in homes.items() if name in sys.modules]


def is_clock(value: Any, names: Set[str]) -> bool:
    """``names`` are the attributes that the code uses."""
    if isinstance(value, BuiltinFunctionType):
        return package_of(value) == "time" and value.__name__.startswith(_CLOCKS)
    is_date = isinstance(value, type) and issubclass(value, datetime.date)
    return is_date and not names.isdisjoint(("now", "today", "utcnow"))
