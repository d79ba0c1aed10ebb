"""Picks the rule and the knobs for each step of a lowered program."""

from dataclasses import dataclass
from typing import Any

from tecgen.ir import graph
from tecgen.ir.graph import Compute, Node, Primitive, Program, Step
from tecgen.ir.index import product
from tecgen.schedules import chains, cpu
from tecgen.schedules.chains import Chain
from tecgen.schedules.rule import Rule
from tecgen.schedules.stage import Stage
from tecgen.schedules.target import Target

# The items in a group of a chain, at the widest default.
_WIDEST_GROUP = 16


@dataclass(frozen=True)
class Choice:
    step: Step | Chain
    subject: Stage | Primitive | Chain
    rule: Rule[Any]
    knobs: dict[str, int]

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

    def fits(step: Primitive) -> bool:
        return cpu.PRIMITIVE_RULES[0].matches(step, target)

    steps = [s for s in program.steps if any(product(n.shape) != 0 for n in graph.writes(s))]
    choices = []
    for step in chains.grouped(program, steps, fits, target.l2_bytes // 2 // _WIDEST_GROUP):
        subject = Stage(step) if isinstance(step, Compute) else step
        rule = next(rule for rule in cpu.RULES[type(subject)] if rule.matches(subject, target))
        defaults = {name: values[0] for name, values in rule.knobs(subject, target).items()}
        choices.append(Choice(step, subject, rule, defaults))
    return choices
