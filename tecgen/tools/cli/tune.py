"""Search for the fastest schedule on this machine, and record it for later calls."""

import argparse
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from tecgen.codegen.target import Target
from tecgen.compiler.pipeline import lowered_for
from tecgen.errors import OptionError, UsageError
from tecgen.frontend.transforms.gradients import backward_pass
from tecgen.ir.index import estimate
from tecgen.schedules import lookup
from tecgen.tools import table
from tecgen.tools.bench.cases import Case
from tecgen.tools.cli.arguments import add_call, checked_call, parse_options
from tecgen.tools.tuning import device, plot, report, workload
from tecgen.tools.tuning.candidates import TuningError
from tecgen.tools.tuning.log import TuningLog
from tecgen.tools.tuning.session import DEFAULT_SECONDS, Budget, Outcome, Session
from tecgen.tools.tuning.space import Space
from tecgen.tools.tuning.workload import Workload


def configure(parser: argparse.ArgumentParser) -> None:
    add_call(parser, optional=True)
    add = parser.add_argument
    add("--workloads", type=Path, metavar="FILE", help="a FUNCTION and its SPECs on each line")
    add("--target", default="cpu", help="where the kernels run (cpu)")
    add("--trials", type=int, metavar="N", help="new candidates for each workload")
    add(
        "--seconds",
        type=float,
        metavar="S",
        help=f"of search for each workload ({DEFAULT_SECONDS}, unless --trials is given)",
    )
    add("--log", type=Path, metavar="FILE", help="to resume from and append to (your own log)")
    add("--plot", type=Path, metavar="FILE", help="draw the search, as .png, .svg or .pdf")


def run(arguments: argparse.Namespace) -> int:
    budget = Budget(arguments.trials, arguments.seconds)
    target = device.runnable_target(arguments.target)
    if arguments.plot:
        plot.require_possible(arguments.plot)
    calls = _calls(arguments, target)
    log, progress, results = TuningLog(arguments.log), report.Progress(), []

    def say(message: object, *_: object, **__: object) -> None:
        table.progress()
        print(f"tecgen: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings(), Session(target, log, progress) as session:
            warnings.showwarning = say
            for passes in calls:
                for work in passes:
                    results.append(session.tune(work, budget.split(len(passes))))
    except KeyboardInterrupt:
        say(f"interrupted. The trials so far are in {log.path}: run again to resume.")
        raise
    except TuningError as error:
        say(error)
        return 1
    finally:
        table.progress()
        if results:
            if arguments.plot:
                plot.save(results, arguments.plot)
            _summarize(results, log.path)
    return 0


def _summarize(results: Sequence[Outcome], log: Path) -> None:
    print(report.table(results), end="\n\n")
    for result in results:
        print(f"{result.label}: {result.schedule}")
    print(f"Recorded in {log}")
    with warnings.catch_warnings(action="ignore"):
        is_read = os.path.realpath(log) in map(os.path.realpath, lookup.paths())
    if not is_read:
        print(f"Calls use it with TECGEN_TUNING_LOGS={shlex.quote(str(log.resolve()))}")
    elif not all(result.is_in_effect for result in results):
        print("Another record for the same step comes before it, so calls do not use all of it.")


def _calls(arguments: argparse.Namespace, target: Target) -> list[list[Workload]]:
    """The passes of each call. All are checked before any is tuned."""
    if (arguments.function is None) == (arguments.workloads is None):
        raise OptionError("give either a FUNCTION or --workloads FILE")
    if arguments.workloads is None:
        return [_passes(arguments, target)]
    if arguments.arg or arguments.grad:
        raise OptionError("with --workloads, put --arg and --grad on the lines of the file")
    return _read_calls(arguments.workloads, target)


class _LineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(message)


def _read_calls(path: Path, target: Target) -> list[list[Workload]]:
    add_call(parser := _LineParser(add_help=False))
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeError:
        raise OptionError(f"{path} is not text in UTF-8") from None
    calls = []
    for number, line in enumerate(lines, 1):
        try:
            if words := shlex.split(line, comments=True):
                calls.append(_passes(parser.parse_intermixed_args(words), target))
        except (UsageError, ValueError) as error:
            raise OptionError(f"{path}, line {number}: {str(error).removesuffix('.')}") from None
    if not calls:
        raise OptionError(f"{path} lists no workloads")
    return calls


def _passes(call: argparse.Namespace, target: Target) -> list[Workload]:
    function, specs = checked_call(call)
    name = " ".join([call.function, *call.arg])
    forward = workload.of_call(function, specs, name)
    inputs = forward.program.inputs[: len(specs)]
    operands = tuple((node.dtype.name, tuple(map(estimate, node.shape))) for node in inputs)
    passes = [replace(forward, peer=Case(call.function, operands, parse_options(call.arg)))]
    if call.grad:
        plain, for_torch = (
            workload.of_call(*backward_pass(function, specs, have_holes), f"{label} of {name}")
            for have_holes, label in ((False, "backward"), (True, "autograd"))
        )
        own, masked = (
            set(Space(lowered_for(work.program, target), target).steps)
            for work in (plain, for_torch)
        )
        passes += [plain] if masked <= own else [plain, for_torch]
    return passes
