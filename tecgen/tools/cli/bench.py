"""Time a function, or the whole suite, beside NumPy, and PyTorch and JAX where installed."""

import argparse
import sys
from collections.abc import Sequence

from tecgen.errors import OptionError
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.dtypes import is_bfloat16
from tecgen.runtime import settings
from tecgen.tools.bench import functions, peers
from tecgen.tools.bench.cases import GROUPS, SUITE, Case
from tecgen.tools.bench.runner import Measurement, Runner
from tecgen.tools.cli.arguments import add_call, checked_call, parse_options
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.worker import WorkerError


def configure(parser: argparse.ArgumentParser) -> None:
    add_call(parser, optional=True)
    parser.add_argument("--group", action="append", choices=GROUPS, help="a part of the suite")
    parser.add_argument(
        "--baseline",
        default="",
        metavar="MODULE:FUNCTION",
        help="to check and time FUNCTION against, on NumPy arrays",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns for each library (3)")


def run(arguments: argparse.Namespace) -> int:
    if arguments.rounds < 1:
        raise OptionError(f"--rounds must be 1 or more, not {arguments.rounds}")
    settings.num_threads()  # a bad setting is a mistake, not a failed benchmark
    others = [*peers.installed(), *(["baseline"] if arguments.baseline else [])]
    return report(_cases(arguments), others, arguments.rounds)


def _cases(arguments: argparse.Namespace) -> list[Case]:
    if arguments.function is None:
        for option in ("arg", "grad", "baseline"):
            if getattr(arguments, option):
                raise OptionError(f"--{option} needs a FUNCTION")
        return [case for case in SUITE if case.group in (arguments.group or GROUPS)]
    if arguments.group:
        raise OptionError("give a FUNCTION or --group, not both")
    if arguments.baseline:
        functions.find(arguments.baseline)
        if arguments.grad:
            raise OptionError("a baseline has no gradient, so give --baseline or --grad, not both")
    function, specs = checked_call(arguments)
    if any(isinstance(size, str) for spec in specs for size in spec.shape):
        raise OptionError("bench needs a number for every size")
    if any(is_bfloat16(spec.dtype) for spec in specs):
        raise OptionError("NumPy has no bfloat16 to compare with", "Use tecgen profile.")
    operands = tuple((spec.dtype.name, tuple(map(int, spec.shape))) for spec in specs)
    more = {"grad": arguments.grad, "baseline": arguments.baseline}
    if ":" in arguments.function:
        inputs = trace_specs(function, specs).program.inputs
        more["names"] = tuple(x.name for x in inputs[: len(specs)])
    return [Case(arguments.function, operands, parse_options(arguments.arg), **more)]


def report(cases: Sequence[Case], others: Sequence[str], rounds: int) -> int:
    """Measure the cases and print a Markdown table. Returns 1 if a result was wrong."""
    measurements = []
    try:
        with Runner(others) as runner:
            for number, case in enumerate(cases, 1):
                progress(f"[{number}/{len(cases)}] {case.call} {case.shapes}")
                measurements.append(runner.measure(case, rounds))
    except WorkerError as error:
        print(f"tecgen: {error}", file=sys.stderr)
        return 1
    finally:
        progress()
        if measurements:
            print(markdown([_row(measurement, others) for measurement in measurements]))
    return int(not all(measurement.is_correct for measurement in measurements))


def _row(measurement: Measurement, others: Sequence[str]) -> dict[str, str]:
    case, speedup = measurement.case, measurement.speedup
    target = ""
    if case.target is not None and speedup is not None:
        target = f"{case.target:g}" + (" MISSED" if speedup < case.target else "")
    return {
        "group": case.group,
        "call": case.call,
        "operands": case.shapes,
        "tecgen": duration(measurement.seconds["tecgen"]),
        **{peers.NAMES.get(name, name): duration(measurement.seconds.get(name)) for name in others},
        "speed-up": "" if speedup is None else f"{speedup:.{2 if speedup < 10 else 1}f}",
        "target": target,
        "result": "ok" if measurement.is_correct else "WRONG",
    }
