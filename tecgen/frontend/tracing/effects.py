"""What a function changes beside its arrays. A kernel cannot repeat that."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from types import CellType
from typing import Any

from tecgen.compiler.trace import Trace
from tecgen.errors import ForeignTensorError, KindError
from tecgen.frontend import trees
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.tensor import node_of
from tecgen.frontend.tracing.captures import MISSING, Captures, Members, Place, Probe
from tecgen.frontend.tracing.guards import State, is_same, noting_tensors
from tecgen.ir import printer
from tecgen.ir.dtypes import is_bfloat16
from tecgen.runtime import arrays

_OF_SIZE = {"itemsize", "nbytes"}
_OF_PRECISION = _OF_SIZE | {"eps", "epsneg", "nmant", "precision", "resolution"}


class Effects:
    """Made before a function runs, it tells afterwards what the function has changed."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots, self._before = roots, State(Captures(roots))
        self.has_lasting = False
        self._draws = [pickle.dumps(x) for x in self._before.captures.generators]

    def settled(self, must_repeat: str = "") -> tuple[State, bool]:
        """The state now, and whether the function has left it alone.

        ``must_repeat`` names what runs without Python. Then only a memo may have filled itself.
        """
        before, after = self._before, State(Captures(self._roots))
        if self._draws != [pickle.dumps(x) for x in before.captures.generators]:
            raise unrepeatable()
        earlier = {*map(id, before.captures.tensors)}
        for tensor in after.captures.tensors:
            if id(tensor) not in earlier and constants.value_of(node_of(tensor)) is None:
                problem = "a tensor escaped the function that made it, into Python's state"
                raise ForeignTensorError(problem, "Return it from that function.").at_users_line()
        places = before.captures.places
        changed = [x for key, x in places.items() if x.is_users and before.has_moved(key)]
        lasting = [_described(x) for x in changed if not _is_memo(x)]
        lasting += [f"a {type(x).__name__}" for x in before.captures.iterators]
        if lasting and must_repeat:
            raise KindError(
                f"the function changes {lasting[0]}, which {must_repeat} cannot do each time",
                "Pass that value in and return the new one, or change it outside.",
            ).at_users_line()
        self.has_lasting = bool(lasting)
        return after, not (changed or lasting)


def unrepeatable() -> KindError:
    return KindError(
        "the function draws random numbers or reads a clock, which a compiled one cannot repeat",
        "Draw them outside, as from np.random, and pass them as an argument.",
    ).at_users_line()


def _is_memo(place: Place) -> bool:
    if isinstance(place.value, Members):
        is_longer = is_same(Members(place.read()[: len(place.value)]), place.value)
        return isinstance(place.holder, dict) and (is_longer or _has_gained(place))
    return place.value is None or place.value is MISSING


def _has_gained(place: Place) -> bool:
    """Of a long dict, whose members are its keys and then its values."""
    count, table = len(place.value) // 2, place.holder
    pairs = zip(place.value[:count], place.value[count:], strict=False)
    return len(place.read()) > len(table) and all(table.get(key) is x for key, x in pairs)


def _described(place: Place) -> str:
    if arrays.is_array(place.value) and place.read() is place.value:
        return "an array that it closes over"
    if isinstance(place.holder, CellType):
        return "a nonlocal name"
    return place.name if isinstance(place.name, str) else f"a {type(place.holder).__name__}"


@contextmanager
def none_in(function: Any, body: str, *statics: Any) -> Iterator[Captures]:
    """For the body of a loop, a branch or a map, which is traced once and runs often."""
    effects = Effects({"": function, "*": statics})
    yield effects._before.captures
    effects.settled(body)


@contextmanager
def fixed_containers(values: Mapping[str, Any]) -> Iterator[None]:
    """For the copies that a function gets of its caller's lists, dicts and dataclasses."""

    def leaves() -> list[tuple[str, Any]]:
        return [leaf for name, tree in values.items() for leaf in trees.named_leaves(tree, name)]

    before = leaves()
    yield
    for old, new in zip_longest(before, leaves(), fillvalue=("", None)):
        if old[0] != new[0] or old[1] is not new[1]:
            name = max(old[0], new[0], key=len).replace("=", "")
            raise KindError(
                f"the function sets or removes {name}, which cannot reach its caller",
                "Write into the array, as in x[...] = y, or change a copy and return that.",
            )


def watched(
    trace: Callable[[], Trace], roots: Mapping[str, Any], must_repeat: str
) -> tuple[Trace, State, list[Probe], bool]:
    """A trace, the state that it holds for, further tests of that, and whether it may be kept.

    One that changed Python's state serves only its own call, so that each call changes it again.
    """
    effects, tests = Effects(roots), list[Probe]()
    with noting_tensors(tests):
        made = trace()
    state, is_pure = effects.settled(must_repeat)
    asked = state.captures.names & (_OF_PRECISION if "finfo" in state.captures.names else _OF_SIZE)
    if asked and (made.halves or any(map(is_bfloat16, made.argument_dtypes))):
        problem = f"the function asks for {min(asked, key=str)}, but bfloat16 is held as float32"
        raise KindError(problem, "Write that number out, or pass float32.")
    if state.captures.may_not_repeat and not effects.has_lasting and _text(trace()) != _text(made):
        raise unrepeatable()
    return made, state, tests, (is_pure and state.captures.is_complete) or bool(must_repeat)


def _text(trace: Trace) -> Any:
    program = trace.checked
    return printer.show(program, numbered=True), [x.tobytes() for x in program.constants]
