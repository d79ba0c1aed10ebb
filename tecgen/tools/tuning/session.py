"""Tunes workloads: search, a final race against the default, and the record."""

import math
import numbers
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from tecgen.codegen.target import Target
from tecgen.compiler.pipeline import lowered_for
from tecgen.errors import KindError, OptionError
from tecgen.frontend.calls import dispatch
from tecgen.runtime import settings
from tecgen.schedules.choose import choose
from tecgen.schedules.fingerprint import digest, machine
from tecgen.tools.tuning.candidates import CandidateError, Candidates, TuningError
from tecgen.tools.tuning.log import TuningLog
from tecgen.tools.tuning.search import ILLEGAL, OK, Search, Trial
from tecgen.tools.tuning.space import Schedule, Space
from tecgen.tools.tuning.workload import Workload
from tecgen.version import VERSION

DEFAULT_SECONDS = 30
_TRIAL_ROUNDS, _FINAL_ROUNDS = 3, 15
_FINALISTS = 3
# To be really faster is to take at most this part of the time, in this part of the rounds.
_MAX_RATIO, _MIN_WINS = 0.97, 0.8


@dataclass(frozen=True)
class Budget:
    """New trials, and seconds of search. The first to run out ends it."""

    trials: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, kind in (("trials", numbers.Integral), ("seconds", numbers.Real)):
            if (value := getattr(self, name)) is None:
                continue
            if isinstance(value, bool) or not isinstance(value, kind):
                raise KindError(
                    f"{name} must be a {'whole ' * (name == 'trials')}number, not {value!r}"
                )
            if not 0 <= float(value) < math.inf:
                raise OptionError(f"{name} must be finite, and 0 or more, not {value}")

    def split(self, parts: int) -> "Budget":
        trials = None if self.trials is None else -(-self.trials // parts)
        return Budget(trials, None if self._seconds is None else self._seconds / parts)

    def spent(self, trials: int, seconds: float) -> float:
        """The part that is used up."""
        pairs = ((trials, self.trials), (seconds, self._seconds))
        return max(used / limit if limit else 1 for used, limit in pairs if limit is not None)

    @property
    def _seconds(self) -> float | None:
        return DEFAULT_SECONDS if self.trials is None and self.seconds is None else self.seconds


@dataclass(frozen=True)
class Outcome:
    label: str
    default_seconds: float
    tuned_seconds: float
    numpy_seconds: float | None
    schedule: str
    trials: Sequence[Trial]
    resumed: int  # how many of the trials are from earlier runs
    is_checked_independently: bool
    is_in_effect: bool  # whether calls now get this schedule


# Gets the label, the trials so far, and the part of the budget that is spent.
Observer = Callable[[str, Sequence[Trial], float], None]


class Session:
    def __init__(self, target: Target, log: TuningLog, observe: Observer = lambda *_: None) -> None:
        settings.check()
        self.log, self._target, self._observe = log, target, observe
        self._candidates = Candidates(target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._candidates.close()

    def tune(self, workload: Workload, budget: Budget) -> Outcome:
        start = time.monotonic()
        lowered = lowered_for(workload.program, self._target)
        space = Space(lowered, self._target)
        heading = {"workload": workload.label, "target": machine(self._target)}
        # Trials are comparable only while all of this stays the same.
        facts = heading, space.steps, space.default, settings.num_threads(), VERSION
        key = digest(repr(facts))
        trials = [trial for trial in self.log.trials(key) if trial.schedule in space]
        search, resumed = Search(space, trials), len(trials)
        # What is in use now must defend its place, or a short run could replace it with worse.
        incumbent = space.schedule_of(choose(lowered, self._target))

        def note(trial: Trial) -> None:
            self.log.add_trial(heading, key, trial)
            search.learn(trial)
            trials.append(trial)

        self._observe(workload.label, trials, 0)
        loaded = self._candidates.load(workload)
        if incumbent not in search:
            note(self._try(incumbent, space))
        while (spent := budget.spent(len(trials) - resumed, time.monotonic() - start)) < 1:
            self._observe(workload.label, trials, spent)
            if (schedule := search.propose()) is None:
                break
            note(self._try(schedule, space))
        self._observe(workload.label, trials, 1)

        ranking = search.ranking()
        leaders = ranking[: ranking.index(space.default)][:_FINALISTS]
        finalists = [*leaders, *(({incumbent} & {*ranking}) - {*leaders, space.default})]
        winner = self._final(finalists, space.default, note)
        self.log.add_winner(heading, space.steps, winner)
        dispatch.forget_plans()
        return Outcome(
            workload.label,
            winner.default_seconds,
            winner.seconds,
            self._candidates.time_numpy(workload.peer) if workload.peer else None,
            ", ".join(map(str, space.choices(winner.schedule))),
            trials,
            resumed,
            loaded.is_checked_independently,
            space.schedule_of(choose(lowered, self._target)) == winner.schedule,
        )

    def _try(self, schedule: Schedule, space: Space) -> Trial:
        default = space.default
        try:
            for choice in space.choices(schedule):
                choice.checked_code(self._target)
        except OptionError as error:
            return Trial(schedule, ILLEGAL, problem=str(error)[:200])
        try:
            self._candidates.check(schedule)
            theirs, ours = self._candidates.race([default, schedule], _TRIAL_ROUNDS)
            # A lucky time would lead the search astray, and timing costs less than compiling.
            if min(ours) < _MAX_RATIO * min(theirs):
                theirs, ours = self._candidates.race([default, schedule], 2 * _TRIAL_ROUNDS)
        except CandidateError as error:
            return Trial(schedule, error.status, problem=str(error))
        return Trial(schedule, OK, min(ours), min(theirs))

    def _final(
        self, finalists: Sequence[Schedule], default: Schedule, note: Callable[[Trial], None]
    ) -> Trial:
        """The search favours the lucky, so its leaders are checked and timed anew."""
        winners, best_default = [], math.inf
        for schedule in finalists:
            try:
                self._candidates.check(schedule)
                theirs, ours = self._candidates.race([default, schedule], _FINAL_ROUNDS)
            except CandidateError as error:
                note(Trial(schedule, error.status, problem=str(error)))
                continue
            best_default = min(best_default, *theirs)
            if is_really_faster(ours, theirs):
                typical = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
                winners.append((typical, Trial(schedule, OK, min(ours), min(theirs))))
        if winners:
            return min(winners)[1]
        if best_default == math.inf:
            try:
                best_default = min(self._candidates.race([default], _FINAL_ROUNDS)[0])
            except CandidateError as error:
                raise TuningError(f"the default schedule cannot be measured: {error}") from None
        return Trial(default, OK, best_default, best_default)


def is_really_faster(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Given the times of two schedules in each round."""
    wins = sum(a <= _MAX_RATIO * b for a, b in zip(ours, theirs, strict=True))
    return wins >= _MIN_WINS * len(ours) and min(ours) <= _MAX_RATIO * min(theirs)
