"""What people are told of a schedule: each stage's name, rule and line, and how its loops run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tecgen.codegen.target import Target
from tecgen.errors import SourceLine
from tecgen.ir import printer
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Region, Step
from tecgen.schedules.chains import Chain
from tecgen.schedules.choose import Choice
from tecgen.schedules.row_blocks import RowBlocks
from tecgen.schedules.stepwise import Turns

_MAX_NAMES, _MAX_WIDTH = 6, 90


class Heading(NamedTuple):
    choice: Choice
    name: str
    place: SourceLine
    inner: Sequence["Heading"]  # of the body of a loop that runs stage by stage

    @property
    def line(self) -> str:
        return f"{self.place.file}:{self.place.number}" if self.place.file else ""


def headings(program: Program, choices: Sequence[Choice]) -> list[Heading]:
    names = printer.tensor_names(program)
    return [_heading(choice, names) for choice in choices]


def _heading(choice: Choice, names: Mapping[Node, str]) -> Heading:
    turns, place = choice.subject, max(reversed(choice.steps), key=_weight).place
    inner = headings(turns.loop.body, turns.of_body) if isinstance(turns, Turns) else []
    return Heading(choice, _title(choice.steps, choice.writes, names), place, inner)


def _weight(step: Step) -> tuple[bool, ...]:
    return isinstance(step, Loop), isinstance(step, Primitive) or bool(step.reductions)


def _title(steps: Sequence[Step], results: Sequence[Node], names: Mapping[Node, str]) -> str:
    """The user's names and those of the algorithms, or else those of the results."""
    own: list[str] = []
    for step in steps:
        if isinstance(step, Region):
            own += (step.sketch.names[x] for x in step.body.steps if isinstance(x, Compute))
        elif isinstance(step, Primitive) or step.origin.label:
            own.append(step.name if isinstance(step, Primitive) else names[step])
    *shown, last = [*dict.fromkeys(own or (names[node] for node in results))]
    return ", ".join([*shown[: _MAX_NAMES - 1], *["..."] * (len(shown) >= _MAX_NAMES), last])


def stage_report(program: Program, choices: Sequence[Choice]) -> list[str]:
    """A line for each stage, in the order in which they run."""
    names, rows = printer.tensor_names(program), list[tuple[str, ...]]()
    for choice in choices:
        members = choice.members if isinstance(choice, RowBlocks) else [choice]
        for member in members:
            heading, result = _heading(member, names), member.writes[-1]
            kind = printer.show_type(result.shape, result.dtype)
            rows.append((str(member), f"{heading.name}: {kind}", os.path.basename(heading.line)))
        if isinstance(choice, RowBlocks):
            rows.append(
                (f"  these {len(members)} run together, {choice.rows} rows at a time", "", "")
            )
    widths = [min(max(map(len, column)), _MAX_WIDTH) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def loop_report(choices: Sequence[Choice], target: Target) -> Iterator[str]:
    """For each loop, whether it runs in lanes, and if not, which line keeps it out."""
    together = {"cpu": "in lanes", "cuda": "an item to a thread", "c": "item by item"}[target.kind]
    for choice in choices:
        if isinstance(turns := choice.subject, Turns):
            place, reason = turns.obstacle
            yield f"The {turns.loop.name} at {turns.loop.place}"
            yield f"  runs stage by stage, not {together}, because this line {reason}: {place}"
            yield from loop_report(turns.choices, target)
        elif isinstance(chain := choice.subject, Chain):
            for loop in (step for step in chain.all_steps if isinstance(step, Loop)):
                yield f"The {loop.name} at {loop.place}"
                how = "for its one item: it is not mapped" if chain.batch is None else together
                yield f"  runs as one kernel, {how}"
