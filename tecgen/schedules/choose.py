"""Picks the rule and the knobs for each step of a lowered program."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tecgen.codegen.target import Target
from tecgen.ir import graph, versions
from tecgen.ir.graph import Compute, Loop, Node, Program, Step
from tecgen.ir.index import product
from tecgen.schedules import backends, lookup
from tecgen.schedules.chains import Chain
from tecgen.schedules.fingerprint import Fingerprint, spellings
from tecgen.schedules.records import Setting, warn_skipped
from tecgen.schedules.rule import Knobs, Rule
from tecgen.schedules.stage import Stage
from tecgen.schedules.stepwise import Turns
from tecgen.transforms.items import analysis

_MANY_SIZES = 16


@dataclass(frozen=True)
class Choice:
    step: Step | Chain
    subject: backends.Schedulable
    rule: Rule[Any, Any]
    knobs: dict[str, int]
    log: str | None = None  # the tuning log that it came from

    @property
    def steps(self) -> Sequence[Step]:
        return self.step.steps if isinstance(self.step, Chain) else [self.step]

    @property
    def reads(self) -> list[Node]:
        return self.step.reads if isinstance(self.step, Chain) else graph.reads(self.step)

    @property
    def writes(self) -> tuple[Node, ...]:
        return self.step.stored if isinstance(self.step, Chain) else graph.writes(self.step)

    @property
    def rule_name(self) -> str:
        return type(self.rule).__name__

    @property
    def setting(self) -> Setting:
        return Setting.of(self.rule_name, self.knobs)

    def spellings(self, target: Target) -> list[Fingerprint]:
        """How tuning logs may name its step, the usual way first."""
        return spellings(self.step, self.rule.variant(self.subject, target))

    def checked_code(self, target: Target) -> str:
        return self.rule.checked_code(self.subject, target, Knobs(**self.knobs))

    def emit(self, module: object) -> None:
        from tecgen.schedules.witness import unless_interrupted  # it needs TVM

        with unless_interrupted(module):
            self.rule.apply(module, self.subject, Knobs(**self.knobs))

    def __str__(self) -> str:
        settings = [f"{name}={value}" for name, value in self.knobs.items()]
        if isinstance(self.step, Chain):
            settings.append(f"steps={len(self.step.steps)}")
        if isinstance(self.subject, Turns):
            settings += map(str, self.subject.choices)
        return f"{self.rule_name}({', '.join(settings)})"


def choose(program: Program, target: Target) -> list[Choice]:
    """For each step, what the tuning logs say, or else the default."""
    return _choices(target, lookup.logs_for(target), program, program.steps)


def default_choices(program: Program, target: Target) -> list[Choice]:
    return _choices(target, (), program, program.steps)


def plainest_choices(program: Program, target: Target) -> list[Choice]:
    """With the last rule, which is right for anything, for each stage."""

    def plain(choice: Choice) -> Choice:
        rule = backends.rules_for(choice.subject, target)[-1]
        knobs = {name: values[0] for name, values in rule.knobs(choice.subject, target).items()}
        return replace(choice, rule=rule, knobs=knobs)

    return [
        plain(x) if isinstance(x.subject, Stage) else x for x in default_choices(program, target)
    ]


def _choices(
    target: Target,
    logs: Sequence[lookup.Log],
    program: Program,
    steps: Sequence[Step],
    depth: int = 0,
) -> list[Choice]:
    """By default, the first rule that matches each step that has anything to write."""
    steps = versions.readers_first(steps)
    steps = [s for s in steps if any(product(n.shape) != 0 for n in graph.writes(s))]
    choices, is_of_a_tree = [], len(program.symbols) > _MANY_SIZES
    for step in backends.grouped(program, steps, target):
        subject: backends.Schedulable = (
            Stage(step, is_of_a_tree) if isinstance(step, Compute) else step
        )
        if isinstance(step, Loop):
            used = {*program.outputs, *(node for other in steps for node in graph.reads(other))}
            obstacle = analysis.analysed(step, used, backends.abilities_of(target))
            assert isinstance(obstacle, analysis.Obstacle)
            subject = Turns(step, obstacle, depth, functools.partial(_choices, target, logs))
        rule = next(r for r in backends.rules_for(subject, target) if r.matches(subject, target))
        defaults = {name: values[0] for name, values in rule.knobs(subject, target).items()}
        choice = Choice(step, subject, rule, defaults)
        choices.append(_logged(choice, logs, target) if logs else choice)
    return choices


def every_choice(choices: Sequence[Choice]) -> Iterator[Choice]:
    """With those within loops."""
    for choice in choices:
        yield choice
        yield from every_choice(choice.subject.choices if isinstance(choice.subject, Turns) else ())


def candidate_rules(default: Choice, target: Target) -> dict[str, Rule[Any, Any]]:
    """The rules that a step may get, by name, with its default first."""
    rules = backends.rules_for(default.subject, target)
    rivals = (rule for rule in rules if rule.competes(default.subject, target))
    return {type(rule).__name__: rule for rule in (default.rule, *rivals)}


def with_setting(default: Choice, setting: Setting, target: Target) -> Choice:
    """Raises ``ValueError`` unless the step's rules offer ``setting``: nothing else is safe.

    A knob that it does not name keeps its default, so that a record outlives a new knob.
    """
    rule = candidate_rules(default, target).get(setting.rule)
    if rule is None:
        raise ValueError(f"{setting.rule!r} is not a rule for this step")
    offered = rule.knobs(default.subject, target)
    for name, value in setting.knobs:
        if name not in offered:
            raise ValueError(f"{setting.rule} has no knob {name!r}")
        if value not in offered[name]:
            raise ValueError(f"{name} is {value}, but must be one of {sorted(offered[name])}")
    knobs = {name: values[0] for name, values in offered.items()} | dict(setting.knobs)
    if not rule.accepts(default.subject, target, knobs):
        raise ValueError(f"these knobs of {setting.rule} do not go together")
    return replace(default, rule=rule, knobs=knobs)


def _logged(default: Choice, logs: Sequence[lookup.Log], target: Target) -> Choice:
    steps = default.spellings(target)
    for record in lookup.records_for(steps, logs):
        try:
            (choice := with_setting(default, record.setting, target)).checked_code(target)
            return replace(choice, log=str(record.path))
        except ValueError as error:
            # At another size the rules may offer other values, and the record is not at fault.
            if record.step == steps[0]:
                warn_skipped(record.path, record.line, str(error))
    return default
