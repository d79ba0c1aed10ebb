"""Finds a kernel in memory, then on disk, and builds it only if it is in neither."""

import functools
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tecgen.runtime import disk, forks, settings
from tecgen.runtime.loader import DATA_POINTER_OFFSET, Artifact

MAX_LOADED = 512


class CacheInfo(NamedTuple):
    compiles: int
    disk_hits: int
    memory_hits: int


@dataclass(slots=True)
class _Counts:
    compiles: int = 0
    disk_hits: int = 0
    memory_hits: int = 0


counts = _Counts()
_loaded: OrderedDict[str, Any] = OrderedDict()
# Threads that want the same kernel compile it once; and a fork never lands inside the compiler.
lock = threading.RLock()
forks.register(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def remember(table: dict[Any, Any], key: Hashable, value: Any, limit: int = 256) -> Any:
    """Put ``value`` in a table that forgets its oldest entry when it is full."""
    with lock:
        if len(table) >= limit and key not in table:
            del table[next(iter(table))]
        table[key] = value
    return value


def cache_info() -> CacheInfo:
    """How many calls in this process compiled a kernel, read one from disk, or had it at hand.

    >>> double = tg.jit(lambda x: 2 * x)
    >>> first, compiles = double(np.ones(3)), tg.cache_info().compiles
    >>> second = double(np.zeros(3))
    >>> tg.cache_info().compiles - compiles
    0
    """
    return CacheInfo(counts.compiles, counts.disk_hits, counts.memory_hits)


def fetch(description: str, build: Callable[[], Artifact], load: Callable[[Artifact], Any]) -> Any:
    """The kernel that ``description`` determines."""
    key = hashlib.sha256((_versions() + description).encode()).hexdigest()
    with lock:
        if key in _loaded:
            _loaded.move_to_end(key)
            counts.memory_hits += 1
            return _loaded[key]
        settings.check()
        artifact = disk.read(key)
        if artifact is None:
            artifact = build()
            counts.compiles += 1
            disk.write(key, artifact)
        else:
            counts.disk_hits += 1
        kernel = _loaded[key] = load(artifact)
        if len(_loaded) > MAX_LOADED:
            _loaded.popitem(last=False)
        return kernel


@functools.cache
def _versions() -> str:
    """A hash of TVM's versions, and of tecgen's own source."""
    digest = hashlib.sha256()
    # importlib.metadata would import an e-mail parser in every warm start.
    for spec in filter(None, map(find_spec, ("tvm", "tvm_ffi"))):
        digest.update(Path(str(spec.origin)).with_name("_version.py").read_bytes())
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1])):
        for name in sorted(name for name in names if name.endswith((".py", ".cuh"))):
            digest.update(Path(folder, name).read_bytes())
    return f"{digest.hexdigest()} {DATA_POINTER_OFFSET}\n"
