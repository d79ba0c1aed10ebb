"""Compile a function into a C library."""

import argparse
from typing import Any

from tecgen.export.api import export
from tecgen.frontend.transforms.gradients import backward_pass
from tecgen.tools.cli.arguments import add_call, add_target, checked_call


def configure(parser: argparse.ArgumentParser) -> None:
    add_call(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="names the module")
    add_target(parser)


def run(arguments: argparse.Namespace) -> int:
    name = arguments.function.rpartition(":")[2]
    functions: dict[str, Any] = {name: checked_call(arguments)}
    if arguments.grad:
        functions[f"{name}_grad"] = backward_pass(*functions[name])
    export(arguments.output, functions, arguments.target)
    print(f"exported {' and '.join(functions)} to {arguments.output}")
    return 0
