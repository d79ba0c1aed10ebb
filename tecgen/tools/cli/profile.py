"""Time each stage of a function, with its rule and its line."""

import argparse

from tecgen.frontend.transforms.gradients import backward_pass
from tecgen.tools.cli.arguments import add_call, checked_call
from tecgen.tools.profiler import profile


def configure(parser: argparse.ArgumentParser) -> None:
    add_call(parser)
    parser.add_argument("--target", default="cpu", help="where the kernels run (cpu)")


def run(arguments: argparse.Namespace) -> int:
    function, specs = checked_call(arguments)
    calls = [(function, specs), *([backward_pass(function, specs)] if arguments.grad else [])]
    tables = [profile(f, *s, target=arguments.target) for f, s in calls]
    print(*tables, sep="\n\nThe backward pass\n\n")
    return 0
