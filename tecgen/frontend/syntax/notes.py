"""What the statements of one trace tell each other."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tecgen.errors import KindError
from tecgen.frontend.tensors import context


@dataclass
class Notes:
    # Counts: the steps that Python has run, the loops that were compiled, the reads of a variable
    # that may be unset, and the effects that cannot be taken back
    steps: int = 0
    loops: int = 0
    unset_reads: int = 0
    effects: int = 0
    # By the code of a loop's body: the cost of its dearest step, and what it carried
    costs: dict[Hashable, Any] = field(default_factory=dict)
    hints: dict[Hashable, Any] = field(default_factory=dict)
    # By a mask: what it is half of, or a union of; and each union by its parts
    halves: dict[Any, Any] = field(default_factory=dict)
    parts: dict[Any, Any] = field(default_factory=dict)
    unions: dict[Hashable, Any] = field(default_factory=dict)
    lists: dict[int, Any] = field(default_factory=dict)  # by its id, where each was made
    kinds_of_list: dict[Hashable, Any] = field(default_factory=dict)
    # The last result that is None for some items: its value, itself, and the check on reading it
    optional: tuple[Any, Any, Any] | None = None


def notes() -> Notes:
    shared = context.current().of_python
    if not shared:
        shared.append(Notes())
    return shared[0]  # type: ignore[no-any-return]


def is_in_a_body() -> bool:
    """Whether the present code is in one of Python's compiled branches or loops."""
    now = context.current()
    return now.active is not None or now.since != now.floor


def note_an_effect(what: str) -> None:
    """For a change that no snapshot shows."""
    if is_in_a_body():
        advice = "Do that before the branch or the loop, and keep the values in an array."
        raise KindError(f"a compiled branch or loop {what}", advice).at_users_line()
    notes().effects += 1
