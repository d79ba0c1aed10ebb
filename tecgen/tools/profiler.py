"""``profile``: the time of each stage, taken within a run of the whole program."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.stages import Stages
from tecgen.codegen.target import Target
from tecgen.compiler.pipeline import Pipeline, together
from tecgen.compiler.trace import Trace
from tecgen.frontend import trees
from tecgen.frontend.tensors.blame import blame
from tecgen.ir.dtypes import INT64
from tecgen.ir.graph import Input, Node, Program
from tecgen.runtime import arrays, devices
from tecgen.schedules import summary
from tecgen.schedules.choose import Choice, choose, every_choice
from tecgen.schedules.stepwise import Turns
from tecgen.schedules.summary import Heading
from tecgen.tools.table import duration, markdown
from tecgen.tools.tuning import device, workload

_SECONDS, _MIN_RUNS = 0.2, 3


class StageTime(NamedTuple):
    name: str
    rule: str
    seconds: float
    line: str  # the user's file:number


@dataclass(frozen=True, repr=False)
class Profile:
    """It prints as a table."""

    stages: Sequence[StageTime]

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    def __repr__(self) -> str:
        def row(name: str, rule: str, seconds: float, line: str) -> dict[str, str]:
            share = f"{seconds / (self.seconds or 1):.0%}"
            line = line.removeprefix(os.getcwd() + os.sep)
            return {
                "stage": name,
                "rule": rule,
                "time": duration(seconds),
                "share": share,
                "line": line,
            }

        return markdown(
            [*(row(*stage) for stage in self.stages), row("total", "", self.seconds, "")]
        )


def profile(function: Callable[..., Any], *args: Any, target: str | None = None) -> Profile:
    """Time each stage of ``function``, with the schedule that a call would get.

    An argument is an array, a ``Spec`` for random data, or a static value. It runs where the
    arrays are, unless ``target`` is ``"cpu"`` or ``"cuda"``. The fastest of several runs counts.

    >>> report = tg.profile(lambda x: np.sum(x * x), np.ones(1000))
    >>> [stage.rule for stage in report.stages]
    ['InnerReduction']
    """
    work = workload.of_call(function, args, caller="profile")
    with blame("profile"):
        given = {f"args[{n}]": x for n, x in enumerate(trees.leaves(args)) if arrays.is_array(x)}
        is_on_host = not given or devices.common_library(given).device is None
        machine = device.runnable_target(target or ("cpu" if is_on_host else "cuda"))
        return _measured(work, machine)


def _measured(work: workload.Workload, target: Target) -> Profile:
    plain = Pipeline("", work.program, target)
    count = len([*_flat(summary.headings(plain.lowered, plain.choices))])
    clock, found = Input("clock", (count + 1,), INT64), list[Heading]()

    def chooser(lowered: Program, _: Target) -> list[Any]:
        found[:] = summary.headings(lowered, together(lowered, choose(lowered, target), target))
        slots = {id(heading): n for n, heading in enumerate(_flat(found))}
        return _timed(found, lowered.inputs[0], slots)

    program = Program((clock, *work.program.inputs), work.program.outputs)
    executable = device.Executable(Trace(program, tuple, ()), chooser, target)
    operands = device.upload([np.zeros(count + 1, INT64), *work.make_operands()], target)
    runs, deadline = list[Counter[int]](), None
    while deadline is None or len(runs) < _MIN_RUNS or time.perf_counter() < deadline:
        runs.append(executable.clocked(operands))
        deadline = deadline or time.perf_counter() + _SECONDS
    flat = [*_flat(found)]
    best = min(runs, key=lambda run: sum(run[flat.index(x)] for x in found))
    times = {id(heading): best[n] * 1e-9 for n, heading in enumerate(flat)}
    return Profile([*_rows(found, times, "")])


def _flat(headings: Sequence[Heading]) -> Iterator[Heading]:
    for heading in headings:
        yield from (heading, *_flat(heading.inner))


def _rows(headings: Sequence[Heading], times: dict[int, float], prefix: str) -> Iterator[StageTime]:
    """A loop's own row has what the stages of its body leave."""
    for x in headings:
        own = times[id(x)] - sum(times[id(inner)] for inner in x.inner)
        yield StageTime(prefix + x.name, x.choice.rule_name, own, x.line)
        yield from _rows(x.inner, times, f"{prefix}{x.name}: ")


class _Timed:
    """A choice that adds its time to a slot of the clock. Nothing more is fused with it."""

    subject = None

    def __init__(self, choice: Choice, clock: Node, slot: int) -> None:
        self._choice, self._clock, self._slot = choice, clock, slot
        self.reads, self.writes, self.log = choice.reads, choice.writes, choice.log

    def checked_code(self, target: Target) -> str:
        return "".join(x.checked_code(target) for x in every_choice([self._choice]))

    def emit(self, module: Stages) -> None:
        with module.timed(self._clock, self._slot):
            self._choice.emit(module)

    def __str__(self) -> str:
        return f"timed {self._choice}"


def _timed(headings: Sequence[Heading], clock: Node, slots: dict[int, int]) -> list[Any]:
    for x in headings:
        if isinstance(turns := x.choice.subject, Turns):
            inner = dict(zip(map(id, turns.of_body), _timed(x.inner, clock, slots), strict=True))
            turns.each = [inner.get(id(choice), choice) for choice in turns.each]
    return [_Timed(x.choice, clock, slots[id(x)]) for x in headings]
