"""Measures the log that ships with tecgen, for the benchmark suite on this machine."""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tecgen.codegen.target import Target
from tecgen.errors import UsageError
from tecgen.frontend.calls.function import Spec, trace_specs
from tecgen.schedules import lookup, records
from tecgen.schedules.fingerprint import machine
from tecgen.tools import table
from tecgen.tools.bench import functions
from tecgen.tools.bench.cases import GROUPS, SUITE, Case
from tecgen.tools.tuning import device, report
from tecgen.tools.tuning.log import TuningLog
from tecgen.tools.tuning.session import Budget, Outcome, Session
from tecgen.tools.tuning.workload import Workload

# About what the final race takes, after the search.
_FINAL_SECONDS = 1.5


def workload(case: Case) -> Workload:
    """The very program that the benchmark times."""
    trace = trace_specs(
        functions.timed(case), [Spec(shape, dtype) for dtype, shape in case.operands]
    )
    return Workload(f"{case.call} {case.shapes}", trace.program, case.data, case)


def regenerate(cases: Sequence[Case], target: Target, path: Path, seconds: float) -> list[Outcome]:
    """Replace ``path``, once every case is tuned, with the schedules but not the trials."""
    deadline, progress, results = time.monotonic() + seconds, report.Progress(), []
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        log = TuningLog(Path(folder) / "trials")
        with Session(target, log, progress) as session:
            for done, case in enumerate(cases):
                share = (deadline - time.monotonic()) / (len(cases) - done) - _FINAL_SECONDS
                results.append(session.tune(workload(case), Budget(seconds=max(share, 0))))
        table.progress()
        lines = log.path.read_bytes().splitlines(keepends=True)
        winners = (lines[record.line - 1] for record in records.read_schedules(log.path))
        log.path.write_bytes(b"".join(winners))
        log.path.replace(path)
    return results


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tecgen.tools.tuning.shipped", description=__doc__)
    parser.add_argument("--seconds", type=float, default=540, help="for the whole suite (540)")
    parser.add_argument("--group", action="append", choices=GROUPS, help="a part of the suite")
    parser.add_argument("--folder", type=Path, default=lookup.SHIPPED, help="(tuning_logs)")
    parser.add_argument("--target", default="cpu")
    arguments = parser.parse_args(argv)
    os.environ["TECGEN_TUNING_LOGS"] = "off"  # no earlier record has a say
    # Rank is not part of a step, so the deficient case would share the full-rank one's record.
    cases = [c for c in SUITE if c.group in (arguments.group or GROUPS) and not c.deficient]
    # Quick ones first, so that the time which they leave goes to the others.
    cases.sort(key=lambda case: case.group not in ("call", "large"))
    try:
        Budget(seconds=arguments.seconds)
        target = device.runnable_target(arguments.target)
        path = arguments.folder / (re.sub(r"\W+", "-", machine(target)).lower() + ".jsonl")
        print(report.table(regenerate(cases, target, path, arguments.seconds)))
    except (UsageError, OSError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    print(f"\nWrote {path.resolve()}")


if __name__ == "__main__":
    main()
