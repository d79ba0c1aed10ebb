"""What a user is told of a compile that takes long, and of a call that was interrupted."""

import itertools
import math
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from tecgen.errors import SourceLine
from tecgen.ir.graph import Compute, Loop, Program, Step
from tecgen.runtime.interrupts import Sighting

SLOW_SECONDS = 5.0
# Roughly, in operations: the code of a loop and of an algorithm. Short axes are written out.
_LOOP, _PRIMITIVE, _MAX_WRITTEN_OUT = 50, 1000, 64
_MAX_RANGES = 8


@contextmanager
def if_slow(name: str, program: Program, seconds_spent: float) -> Iterator[None]:
    """Around the compiling of a traced program. A terminal is told once if that takes long."""

    def tell() -> None:
        line = _dearest_line(program)
        blamed = f"Most of its code comes from {line}\n" * bool(line.file)
        sys.stderr.write(f"tecgen: still compiling {name}. The result will be cached.\n{blamed}")

    timer = threading.Timer(SLOW_SECONDS - seconds_spent, tell)
    timer.daemon = True
    # There may be no stderr, a closed one, or no room for a thread.
    with suppress(AttributeError, ValueError, RuntimeError):
        if sys.stderr.isatty():
            timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _dearest_line(program: Program) -> SourceLine:
    sizes: Counter[SourceLine] = Counter()
    for step in program.all_steps:
        sizes[step.place] += _size_of_code(step) * bool(step.place.file)
    return max(sizes, key=sizes.__getitem__, default=SourceLine("", 0))


def _size_of_code(step: Step) -> int:
    if not isinstance(step, Compute):
        return _LOOP if isinstance(step, Loop) else _PRIMITIVE
    extents = [*step.shape, *(axis.extent for r in step.reductions for axis in r.axes)]
    copies = math.prod(n for n in extents if isinstance(n, int) and n <= _MAX_WRITTEN_OUT)
    operations = sum(part.op.cost for part in step.parts if hasattr(part, "op"))
    return (operations + 1) * min(copies, _MAX_WRITTEN_OUT) + _LOOP * len(step.reductions)


def still_running(sightings: Sequence[Sighting], lowered: Program, first_item: int) -> str:
    """A line for each loop in which an item was seen."""
    loops: dict[str, set[int]] = {}
    is_sure = any(seen.is_sure for seen in sightings)
    for seen in (seen for seen in sightings if seen.is_sure == is_sure):
        items = range(first_item + max(seen.first, 0), first_item + seen.last + 1)
        loops.setdefault(str(lowered.all_steps[seen.loop].place), set()).update(items)
    if not is_sure and len(loops) > 1:
        places = "".join(f"\n  {place}" for place in loops)
        subject = _subject(itertools.chain(*loops.values()))
        return f"{subject} still running, in one of these loops:{places}"
    return "\n".join(
        f"{_subject(items)} still running, in the loop at {place}" for place, items in loops.items()
    )


def _subject(items: Iterable[int]) -> str:
    numbers = sorted({*items})
    if len(numbers) < 2:
        return f"item {numbers[0]} was" if numbers else "it was"
    runs = [
        [item for _, item in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ]
    named = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:_MAX_RANGES]]
    return f"items {', '.join(named)}{' and more' * (len(runs) > _MAX_RANGES)} were"
