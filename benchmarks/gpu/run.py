"""Checks the kernels of this bundle, also under compute-sanitizer, and then times them.

Each part is a process of its own, so that a crash or a hang costs only that part. Every line also
goes to results.txt at once.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
NOT_RUN = 77  # a part's exit status, as in Automake


class Part(NamedTuple):
    name: str
    command: list
    share: float  # of the time
    probe: list | None = None  # a command that shows whether the part's tool works here


def _part(name):
    return [sys.executable, "-u", __file__, "--part", name]


def _sanitized(tool, name):
    """With no filter: a buffer of ours that is too small fails in a kernel of NVIDIA's."""
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    return [sanitizer, "--tool", tool, "--error-exitcode", "1", *_part(name)]


def commands():
    """In order, each with its share of the time. What one leaves goes to those after it."""
    plain = {"dlpack": 4, "jit": 3, "graphs": 3, "library_graphs": 2, "c_launcher": 2}
    plain |= {"pytorch": 3, "large": 7, "cupy": 2, "jax": 2}
    yield from (Part(name, _part(name), share) for name, share in plain.items())
    sanitized = {"memcheck": "dlpack", "racecheck": "own_kernels", "synccheck": "own_kernels"}
    for tool, name in sanitized.items():
        yield Part(tool, _sanitized(tool, name), 7, _sanitized(tool, "sanitizer_probe"))
    yield Part("speed", _part("speed"), 10)


def _run_timings(module, folder) -> int:
    """The quickest come first, since PyTorch may use up the time on mid-sized matrices."""
    import calls
    import precompiled
    import speed
    import torch

    with precompiled.replaying(folder):
        speed.print_host_time(calls.short_call(torch.Tensor.cuda))
    return speed.print_programs(torch, module) + speed.print_table(torch, module)


def run_part(name) -> int:
    """Returns the exit status."""
    import sections

    if name == "speed":
        return min(_run_timings(sections.tg.load(sections.HERE / "timed_module"), sections.HERE), 1)
    count = 0
    try:
        for case, wrong_outputs in sections.SECTIONS[name]():
            try:
                verdict = f"FAILED: outputs {x} are wrong" if (x := wrong_outputs()) else "ok"
            except Exception as error:
                verdict = f"FAILED: {type(error).__name__}: {error}"
            print(f"{name:14} {case:24} {verdict}", flush=True)
            count += verdict != "ok"
    except sections.Unavailable as reason:
        print(reason)
        return NOT_RUN
    return min(count, 1)


def _verdict(command, seconds, say) -> str:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    try:
        process = subprocess.Popen(command, start_new_session=True, **pipes)
    except OSError as error:
        return f"FAILED: {error}"
    line = ""
    (timer := threading.Timer(seconds, os.killpg, (process.pid, signal.SIGKILL))).start()
    with process:
        try:
            for line in process.stdout:
                say(line.rstrip())
            process.wait()
        finally:
            is_late = timer.finished.is_set()
            timer.cancel()
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if is_late or process.returncode == -signal.SIGKILL:
        return f"FAILED: stopped, with {seconds:.0f} s allowed"
    if process.returncode == NOT_RUN:
        return f"not run: {line.strip()}"
    return f"FAILED with status {process.returncode}" if process.returncode else "passed"


def _why_it_cannot_start(probe, seconds) -> str:
    """Empty if it can. The sanitizer reports some of its own troubles without a failing status."""
    lines = []
    verdict = _verdict(probe, seconds, lines.append)
    complaints = [x.strip("= ") for x in lines if re.match(r"=+ .*\bError\b", x)]
    if verdict == "passed" and not complaints:
        return ""
    return (complaints or lines[-1:] or [verdict])[0].removeprefix("FAILED: ")


def run_all(seconds: float, results: Path) -> int:
    parts, end, verdicts = [*commands()], time.monotonic() + seconds, []
    with results.open("w") as file:

        def say(line):
            for stream in (sys.stdout, file):
                print(line, file=stream, flush=True)

        for number, part in enumerate(parts):
            # Twice its share, because most need far less.
            portion = min(2 * part.share / sum(later.share for later in parts[number:]), 1)
            allowed = portion * (end - time.monotonic())
            if part.probe and (reason := _why_it_cannot_start(part.probe, allowed / 2)):
                verdicts.append(f"not run: the sanitizer cannot start: {reason}")
            else:
                verdicts.append(_verdict(part.command, portion * (end - time.monotonic()), say))
            say(f"== {part.name}: {verdicts[-1]}")
        passed, failed = verdicts.count("passed"), sum(x.startswith("FAILED") for x in verdicts)
        say(f"{passed} parts passed, {failed} FAILED, {len(parts) - passed - failed} not run")
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", help="run this one alone, with no limit")
    parser.add_argument("--seconds", type=float, default=570, help="for all parts together")
    parser.add_argument("--results", type=Path, default=Path("results.txt"))
    given = parser.parse_args()
    return run_part(given.part) if given.part else min(run_all(given.seconds, given.results), 1)


if __name__ == "__main__":
    sys.exit(main())
