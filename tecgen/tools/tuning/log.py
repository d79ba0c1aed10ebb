"""Appends to a tuning log, and reads its trials back."""

import contextlib
import datetime
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tecgen.errors import KindError, OptionError
from tecgen.runtime import settings
from tecgen.schedules import records
from tecgen.schedules.fingerprint import KEY_VERSION, Fingerprint
from tecgen.schedules.records import Fields, Setting, duration, field
from tecgen.tools.tuning.search import OK, STATUSES, Trial

# No record that tecgen writes is nearly this long.
_TAIL_BYTES = 1 << 20
_LOCKED_BYTE = 2**31 - 2
_RECORD = re.compile(r'\{.*"format"\s*:\s*\d')


class TuningLog:
    """``path``, or else the user's own log. One that cannot be written fails now, before work."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise KindError(f"log must be a path, not {path!r}")
        self.path = settings.user_tuning_log() if path is None else Path(os.path.expanduser(path))
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
            content = self.path.read_bytes()
        except OSError as error:
            raise OptionError(f"cannot write the log {self.path}: {error.strerror}") from None
        others = content[: records.uncut_length(content)].decode("utf-8-sig", "replace")
        if others.strip() and not _RECORD.search(others):
            raise OptionError(f"{self.path} is not a tuning log in UTF-8", "Name another file.")

    def trials(self, search: str) -> list[Trial]:
        """Those of one search, in order."""

        def parse(fields: Fields, line: int) -> Trial | None:
            if field(fields, "search", str) != search:
                return None
            schedule = tuple(map(Setting.parse, field(fields, "schedule", list)))
            if (status := field(fields, "status", str)) not in STATUSES:
                raise ValueError(f'"status" must be one of {", ".join(STATUSES)}')
            if status != OK:
                return Trial(schedule, status)
            ours, theirs = duration(fields, "seconds"), duration(fields, "default_seconds")
            return Trial(schedule, OK, ours, theirs)

        return [trial for trial in records.read(self.path, records.TRIAL, parse) if trial]

    def add_trial(self, heading: Fields, search: str, trial: Trial) -> None:
        schedule = [setting.fields() for setting in trial.schedule]
        outcome = _times(trial) if trial.status == OK else {"problem": trial.problem}
        fields = {**heading, "search": search, "schedule": schedule, "status": trial.status}
        self.append(records.as_line(records.TRIAL, {**fields, **outcome}))

    def add_winner(self, heading: Fields, steps: Sequence[Fingerprint], winner: Trial) -> None:
        """A record for each step, in one write, so that all take effect together."""
        date = datetime.datetime.now(datetime.UTC).date().isoformat()
        facts = {**_times(winner), "threads": settings.num_threads(), "date": date}
        each = (
            {**heading, "key": KEY_VERSION, "step": step.structure, "sizes": step.sizes}
            | {**setting.fields(), **facts}
            for step, setting in zip(steps, winner.schedule, strict=True)
        )
        self.append(b"".join(records.as_line(records.SCHEDULE, fields) for fields in each))

    def append(self, lines: bytes) -> None:
        """All of them, or none and an ``OSError``."""
        with self.path.open("a+b", buffering=0) as file, _locked(file):
            start = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = file.read()
            # Half a record from a writer that died would otherwise spoil this one.
            if (kept := records.uncut_length(tail)) < len(tail):
                file.truncate(start + kept)
            ends_a_line = kept == 0 or tail[:kept].endswith(b"\n")
            rest = lines if ends_a_line else b"\n" + lines
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except BaseException as error:
                file.truncate(start + kept)
                if isinstance(error, OSError):
                    error.filename = str(self.path)
                raise


@contextlib.contextmanager
def _locked(file: io.FileIO) -> Iterator[None]:
    """Against other writers, unless the file system has no locks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                import msvcrt

                # A byte far past the end, because a lock there also keeps readers out.
                file.seek(_LOCKED_BYTE)
                msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                stack.callback(msvcrt.locking, file.fileno(), msvcrt.LK_UNLCK, 1)
                stack.callback(file.seek, _LOCKED_BYTE)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _times(trial: Trial) -> Fields:
    times = {"seconds": trial.seconds, "default_seconds": trial.default_seconds}
    return {name: float(f"{seconds:.4g}") for name, seconds in times.items()}
