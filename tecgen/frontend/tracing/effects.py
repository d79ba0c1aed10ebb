"""What a function changes beside its arrays. A kernel cannot repeat that."""

import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any, NamedTuple

from tecgen.compiler.trace import Trace
from tecgen.errors import ForeignTensorError, KindError
from tecgen.frontend import trees
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.tensor import node_of
from tecgen.frontend.tracing import attempts, ownership, snapshots
from tecgen.frontend.tracing.captures import MISSING, PLAIN_TYPES, Captures, Members, Probe, Reading
from tecgen.frontend.tracing.generators import unseen_draw
from tecgen.frontend.tracing.guards import State, noting_tensors
from tecgen.ir import printer
from tecgen.ir.dtypes import is_bfloat16
from tecgen.runtime import arrays
from tecgen.runtime.variables import set_to

_OF_SIZE = {"itemsize", "nbytes"}
_OF_PRECISION = _OF_SIZE | {"eps", "epsneg", "nmant", "precision", "resolution"}
_in_bodies: ContextVar[list[Exception]] = ContextVar("changes in bodies")
_outside: ContextVar[Mapping[int, bool]] = ContextVar("holders older than the trace")
_silent: ContextVar[str] = ContextVar("what cannot print")
_with_files: ContextVar[list[str]] = ContextVar("input and output")


class Watched(NamedTuple):
    trace: Trace
    state: State  # that it holds for
    tests: list[Probe]  # further tests of that
    may_be_kept: bool
    attempt: attempts.Attempt  # that made it


class _Watch:
    """Made before a function runs, it tells afterwards what the function has changed."""

    def __init__(self, roots: Mapping[str, Any], generators: Sequence[Any] = ()) -> None:
        self._roots, self.before = roots, State(Captures(roots))
        self._generators = [*self.before.captures.generators, *generators]
        self._draws = [*map(ownership.generator_state, self._generators)]
        self._progress = [*map(snapshots.progress, self.before.captures.iterators)]

    def has_new_tensors(self) -> bool:
        earlier = {*map(id, self.before.captures.tensors)}
        return not earlier.issuperset(map(id, Captures(self._roots).tensors))

    def changes(self) -> tuple[State, list[Reading]]:
        """The state now, and the places that changed. It raises for what may never happen."""
        before, after = self.before, State(Captures(self._roots))
        if self._draws != [*map(ownership.generator_state, self._generators)]:
            raise unseen_draw()
        earlier = {*map(id, before.captures.tensors)}
        for tensor in after.captures.tensors:
            if id(tensor) not in earlier and constants.value_of(node_of(tensor)) is None:
                problem = "a tensor escaped the function that made it, into Python's state"
                raise ForeignTensorError(problem, "Return it from that function.").at_users_line()
        places = before.captures.places.items()
        changed = [x for key, x in places if x.is_users and before.has_moved(key)]
        may_advance = bool({"next", "send", "__next__"} & before.captures.bare)
        for iterator, progress in zip(before.captures.iterators, self._progress, strict=True):
            if progress != snapshots.progress(iterator) or (
                may_advance and not _shows_progress(iterator)
            ):
                changed.append(Reading(iterator, None, object, iterator, True))
        return after, changed


def watched(
    trace: Callable[[Sequence[Any]], Trace], roots: Mapping[str, Any], must_repeat: str
) -> Watched:
    """A trace that changed Python's state serves only its own call, so that each call changes it.

    That cannot be done for a body, nor for what ``must_repeat`` names. There a change must be a
    memo: a second trace changes nothing, and gives the same program. ``trace`` gets the random
    generators that are within reach.
    """
    watch, tests, errors = _Watch(roots), list[Probe](), list[Exception]()
    outside, files = snapshots.holders_of(watch.before.captures), list[str]()
    (survey := snapshots.Survey({})).extend(watch.before.captures)
    start, once = survey.snapshot(), functools.partial(trace, watch.before.captures.generators)

    def start_again() -> bool:
        if is_possible := not files and snapshots.can_be_restored(start):
            snapshots.restore(start)
            errors.clear()
        return is_possible

    with set_to(_in_bodies, errors), set_to(_outside, outside), set_to(_with_files, files):
        with noting_tensors(tests):
            made, attempt = attempts.first_to_succeed(once, start_again, watch.has_new_tensors)
        state, changed = watch.changes()
        _require_no_question_about_bfloat16(made, state.captures.names)
        if not {*map(id, made.draws.stand_ins)}.isdisjoint(map(id, state.captures.generators)):
            problem = "a random generator that the function made cannot outlive the call"
            raise KindError(problem, "Make it outside, or keep it in a local name.")
        if changed and (must_repeat or attempt.has_overlooked):
            errors.append(_changing(changed[0], must_repeat or "a compiled branch or loop"))
        if errors or (state.captures.may_draw and not changed):
            shared = ownership.global_generators() if state.captures.may_draw else ()
            count, watch = len(errors), _Watch(roots, shared)
            with _without_entropy(state.captures.may_draw), attempts.like(attempt):
                is_same_program = _text(once()) == _text(made)
            state, changed = watch.changes()
            if changed or len(errors) > count or not is_same_program:
                raise errors[0] if errors else unseen_draw()
    if must_repeat and (written := [name for name in files if name != "open"]):
        raise KindError(f"the function calls {written[0]}, which {must_repeat} cannot do each time")
    if must_repeat and state.captures.reads_a_clock:
        problem = f"the function reads a clock, which {must_repeat} cannot do each time"
        raise KindError(problem, "Pass the time as an argument.").at_users_line()
    is_steady = state.captures.is_complete and not state.captures.reads_a_clock and not files
    is_steady &= not (state.captures.generators and "bit_generator" in state.captures.names)
    return Watched(made, state, tests, bool(must_repeat) or (is_steady and not changed), attempt)


def silent_in(what: str) -> AbstractContextManager[object]:
    return set_to(_silent, what)


def cannot_print() -> str:
    """Names the kind of program that is being traced, if that has no Python to print for it."""
    return _silent.get("")


def note_input_or_output(name: str) -> None:
    """Such as a write to a file. The trace then serves one call, so that each call does it."""
    if (noted := _with_files.get(None)) is not None:
        noted.append(name)


def outside() -> Mapping[int, bool]:
    return _outside.get({})


def changed_in_a_body(error: Exception, may_be_a_memo: bool) -> None:
    if (errors := _in_bodies.get(None)) is None or not may_be_a_memo:
        raise context.refused(error)
    errors.append(error)


@contextmanager
def none_in(
    function: Any, body: str, *statics: Any, may_not_run: bool = False
) -> Iterator[Captures]:
    """For the body of a loop, a branch or a map, which is traced once however often it runs."""
    watch = _Watch({"": function, "*": statics})
    yield watch.before.captures
    for place in watch.changes()[1]:
        changed_in_a_body(_changing(place, body), not may_not_run or _was_empty(place))


@contextmanager
def fixed_containers(values: Mapping[str, Any]) -> Iterator[None]:
    """For the copies that a function gets of its caller's lists, dicts and dataclasses."""

    def leaves() -> list[tuple[str, Any]]:
        return [leaf for name, tree in values.items() for leaf in trees.named_leaves(tree, name)]

    before = leaves()
    yield
    for old, new in itertools.zip_longest(before, leaves(), fillvalue=("", None)):
        if old[0] != new[0] or old[1] is not new[1]:
            name = max(old[0], new[0], key=len).replace("=", "")
            raise KindError(
                f"the function sets or removes {name}, which cannot reach its caller",
                "Write into the array, as in x[...] = y, or change a copy and return that.",
            )


def _changing(place: Reading, what: str) -> KindError:
    name = place.name if isinstance(place.name, str) else f"a {type(place.holder).__name__}"
    if arrays.is_array(place.value) and place.read() is place.value:
        name = "an array that it closes over"
    elif isinstance(place.holder, CellType):
        name = "a nonlocal name"
    return KindError(
        f"the function changes {name}, which {what} cannot do each time",
        "Pass that value in and return the new one, or change it outside.",
    ).at_users_line()


def _was_empty(place: Reading) -> bool:
    if not isinstance(place.value, Members):
        return is_a_memo(place.value, place.read())
    new = (
        [x for x in place.holder if x not in place.value] if isinstance(place.holder, dict) else []
    )
    return bool(new) and all(is_a_memo(MISSING, place.holder[key]) for key in new)


def is_a_memo(old: Any, new: Any) -> bool:
    """Whether a branch may make this change even if it is not taken. A number, a string or a flag
    is more likely a report than a result that is kept for later."""
    is_empty = old is None or old is MISSING
    return is_empty and new is not MISSING and not isinstance(new, PLAIN_TYPES)


def _shows_progress(iterator: Any) -> bool:
    return hasattr(iterator, "__length_hint__") or isinstance(iterator, itertools.count)


@contextmanager
def _without_entropy(is_wanted: bool) -> Iterator[None]:
    """A generator that the function makes with no seed asks the system for one."""
    asked, earlier = list[Any](), sys.getprofile()
    if not is_wanted or earlier:  # a profiler has the hook, so only the programs are compared
        yield
        return
    sys.setprofile(lambda _, event, called: asked.append(event) if called is os.urandom else None)
    try:
        yield
    finally:
        sys.setprofile(None)
    if asked:
        raise unseen_draw()


def _require_no_question_about_bfloat16(trace: Trace, names: set[str]) -> None:
    asked = names & (_OF_PRECISION if "finfo" in names else _OF_SIZE)
    if asked and (trace.halves or any(map(is_bfloat16, trace.argument_dtypes))):
        problem = f"the function asks for {min(asked)}, but bfloat16 is held as float32"
        raise KindError(problem, "Write that number out, or pass float32.")


def _text(trace: Trace) -> Any:
    program = trace.checked
    return printer.show(program, numbered=True), [x.tobytes() for x in program.constants]
