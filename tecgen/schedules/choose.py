"""Picks the rule and the knobs for each step of a lowered program."""

from dataclasses import dataclass
from typing import Any

from tecgen.ir.graph import Compute, Primitive, Program, Step, writes
from tecgen.ir.index import product
from tecgen.schedules import cpu
from tecgen.schedules.rule import Rule
from tecgen.schedules.stage import Stage
from tecgen.schedules.target import Target


@dataclass(frozen=True)
class Choice:
    step: Step
    subject: Stage | Primitive
    rule: Rule[Any]
    knobs: dict[str, int]

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.knobs.items())
        return f"{type(self.rule).__name__}({settings})"


def choose(program: Program, target: Target) -> list[Choice]:
    """The first rule that matches each step that has anything to write, with its defaults."""
    choices = []
    for step in program.steps:
        if all(product(node.shape) == 0 for node in writes(step)):
            continue
        subject = Stage(step) if isinstance(step, Compute) else step
        rules: Any = cpu.STAGE_RULES if isinstance(step, Compute) else cpu.PRIMITIVE_RULES
        rule = next(rule for rule in rules if rule.matches(subject, target))
        defaults = {name: values[0] for name, values in rule.knobs(subject, target).items()}
        choices.append(Choice(step, subject, rule, defaults))
    return choices
