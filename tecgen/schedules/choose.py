"""Picks the rule and the knobs for each step of a lowered program."""

from dataclasses import dataclass
from typing import Any

from tecgen.ir import graph
from tecgen.ir.graph import Compute, Node, Primitive, Program, Step
from tecgen.ir.index import product
from tecgen.schedules import backends
from tecgen.schedules.chains import Chain
from tecgen.schedules.rule import Rule
from tecgen.schedules.stage import Stage
from tecgen.schedules.target import Target


@dataclass(frozen=True)
class Choice:
    step: Step | Chain
    subject: Stage | Primitive | Chain
    rule: Rule[Any]
    knobs: dict[str, int]
    log: str | None = None  # the tuning log that it came from

    @property
    def reads(self) -> list[Node]:
        return self.step.reads if isinstance(self.step, Chain) else graph.reads(self.step)

    @property
    def writes(self) -> tuple[Node, ...]:
        return self.step.stored if isinstance(self.step, Chain) else graph.writes(self.step)

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.knobs.items()]
        if isinstance(self.step, Chain):
            settings.append(f"steps={len(self.step.steps)}")
        return f"{type(self.rule).__name__}({', '.join(settings)})"


def choose(program: Program, target: Target) -> list[Choice]:
    """The first rule that matches each step that has anything to write, with its defaults."""
    steps = [s for s in program.steps if any(product(n.shape) != 0 for n in graph.writes(s))]
    choices = []
    for step in backends.grouped(program, steps, target):
        subject = Stage(step) if isinstance(step, Compute) else step
        rule = next(r for r in backends.rules_for(subject, target) if r.matches(subject, target))
        defaults = {name: values[0] for name, values in rule.knobs(subject, target).items()}
        choices.append(Choice(step, subject, rule, defaults))
    return choices
