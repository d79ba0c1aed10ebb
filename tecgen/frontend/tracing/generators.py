"""NumPy's random generators, as a trace meets them.

One from outside gives the kernel a seed on each call. One that the function makes from a traced
seed is a stream. Any other draws while the function is traced.
"""

import secrets
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tecgen.compiler.trace import Draws
from tecgen.errors import KindError
from tecgen.frontend.tensors.streams import Stream
from tecgen.frontend.tracing import ownership
from tecgen.ir.functions.philox import BITS
from tecgen.ir.graph import Input, Node

# The source of a generator that is made with no seed
ENTROPY = "the system's entropy"


class Generators:
    def __init__(self, outside: Iterable[Any]) -> None:
        self._outside = {id(x): x for x in outside}
        self._streams: dict[int, tuple[Any, Stream]] = {}
        self._stand_ins: list[tuple[Any, bytes]] = []
        self.seeds: list[tuple[Any, Input]] = []  # with the source of each
        self.made: dict[int, tuple[Any, Any]] = {}  # from constant seeds, and in which body
        self.reseeded: Any = None  # stands for NumPy's global one, after a constant seed

    def stream_of(self, source: Any) -> Stream | None:
        is_outside = id(source) in self._outside or source is ENTROPY or source is numpys_global()
        if id(source) not in self._streams and is_outside:
            self.seeds.append((source, seed := Input("seed", (), BITS)))
            self._streams[id(source)] = source, Stream(seed, is_the_traces=True)
        return self._streams.get(id(source), (None, None))[1]

    def standing_for(self, name: Node, is_legacy: bool) -> Any:
        """A real generator, whose own state is never used."""
        bits = np.random.PCG64(0)
        made = np.random.RandomState(bits) if is_legacy else np.random.Generator(bits)
        self._streams[id(made)] = made, Stream(name)
        self._stand_ins.append((made, ownership.generator_state(made)))
        return made

    def draws(self) -> Draws:
        if any(ownership.generator_state(x) != state for x, state in self._stand_ins):
            raise unseen_draw()
        sources, stand_ins = ((*(x for x, _ in own),) for own in (self.seeds, self._stand_ins))
        return Draws(sources, stand_ins, self.reseeded and self.reseeded.get_state(legacy=False))


def numpys_global() -> Any:
    return getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)


def is_numpys(value: Any) -> bool:
    module = sys.modules.get("numpy.random")
    return module is not None and type(value) in (module.Generator, module.RandomState)


def seed_from(source: Any, passed: Mapping[str, Any]) -> Any:
    """It advances the source, which may be the name of one that is ``passed``."""
    if source is ENTROPY:
        return np.array(secrets.randbits(64), BITS)
    source = passed[source] if isinstance(source, str) else source
    draw = getattr(source, "integers", None) or source.randint
    return draw(0, 1 << 64, (), BITS)


def unseen_draw() -> KindError:
    return KindError(
        "the function draws random numbers in a way that tecgen cannot follow, so they would be "
        "the same on each call and for each item",
        "Call np.random's functions, or a NumPy generator's methods, from code that has a source.",
    ).at_users_line()
