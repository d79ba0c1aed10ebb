"""Print a function's expression, schedule or assembly."""

import argparse

from tecgen.frontend.calls.function import lower, text_of
from tecgen.frontend.transforms.gradients import backward_pass
from tecgen.tools.cli.arguments import add_call, add_target, checked_call


def configure(parser: argparse.ArgumentParser) -> None:
    add_call(parser)
    parser.add_argument(
        "--stage", choices=["expression", "schedule", "source"], default="expression"
    )
    add_target(parser)


def run(arguments: argparse.Namespace) -> int:
    function, specs = checked_call(arguments)
    calls = [(function, specs), *([backward_pass(function, specs)] if arguments.grad else [])]
    texts = [text_of(lower(f, *s, target=arguments.target), arguments.stage) for f, s in calls]
    print(*texts, sep="\n\n# The backward pass\n")
    return 0
