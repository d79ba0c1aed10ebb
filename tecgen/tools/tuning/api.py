"""``tune``. Importing it does not import the tuner, which most processes never need."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Tuned(NamedTuple):
    default_seconds: float
    tuned_seconds: float  # equal to the default's if nothing was really faster
    schedule: str
    trials: int  # those of earlier runs too
    log: Path


def tune(
    function: Callable[..., Any],
    *specs: Any,
    target: str = "cpu",
    trials: int | None = None,
    seconds: float | None = None,
    log: str | os.PathLike[str] | None = None,
) -> Tuned:
    """Search for the fastest schedule of ``function`` on arguments like ``specs``, and record it.

    Each is a ``Spec``, an example array, or a static value. The search ends after ``trials`` new
    candidates or ``seconds``, and with neither after 30 seconds. It resumes from ``log``, which
    is by default the user's own: the one that later calls read.

    >>> tuned = tg.tune(tg.t, tg.Spec((300, 200), "float32"), trials=2, log="tuning.jsonl")
    >>> tuned.trials, tuned.tuned_seconds <= tuned.default_seconds
    (2, True)
    """
    from tecgen.frontend.tensors.blame import blame
    from tecgen.tools.tuning import device, workload
    from tecgen.tools.tuning.log import TuningLog
    from tecgen.tools.tuning.session import Budget, Session

    work = workload.of_call(function, specs)
    with blame("tune"):
        budget, machine = Budget(trials, seconds), device.runnable_target(target)
        with Session(machine, TuningLog(log)) as session:
            result = session.tune(work, budget)
    times = result.default_seconds, result.tuned_seconds
    return Tuned(*times, result.schedule, len(result.trials), session.log.path)
