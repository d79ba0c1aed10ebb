"""Finds the records that could apply to a step, in the logs that are in effect."""

import functools
import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tecgen.codegen.target import Target
from tecgen.runtime import settings
from tecgen.schedules.fingerprint import Fingerprint, machine
from tecgen.schedules.records import Record, read_schedules

# In a checkout this is a link to the top-level folder.
SHIPPED = Path(__file__).parents[1] / "tuning_logs"
# In any case. Some browsers and editors add ".txt".
_ENDINGS = (".jsonl", ".ndjson", ".jsonl.txt", ".ndjson.txt")
# A record serves run-time sizes up to this many times larger or smaller than its own.
_MAX_RATIO = 2

# One file's records for one machine, by the structure of their steps.
Log = Mapping[str, Sequence[Record]]


def logs_for(target: Target) -> list[Log]:
    """The logs that know this machine, in order of priority."""
    name = machine(target)
    return [log for path in paths() if (log := _current(path).get(name))]


def paths() -> Iterator[Path]:
    if (named := settings.named_tuning_logs()) is None:
        return
    for path in named:
        if problem := _why_it_has_no_log(path):
            warnings.warn(f"TECGEN_TUNING_LOGS names {path}, which {problem}", stacklevel=2)
    for path in (*named, settings.user_tuning_log(), SHIPPED):
        yield from _logs_in(path) if os.path.isdir(path) else [path]


def _why_it_has_no_log(path: Path) -> str:
    if not os.path.exists(path):
        return "does not exist"
    if os.path.isdir(path) and not _logs_in(path) and any(map(_is_visible, path.glob("*"))):
        return f"holds no {' or '.join(_ENDINGS[:2])} file. Name a log with another ending itself"
    return ""


def _logs_in(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*") if path.name.lower().endswith(_ENDINGS))
    logs = (path for path in found if _is_visible(path) and os.path.isfile(path))
    return sorted(logs, key=lambda path: (path.name.lower(), path.name))


def _is_visible(path: Path) -> bool:
    """macOS and editors leave hidden files, such as ``._log.jsonl``, that are not logs."""
    return not path.name.startswith(".")


def records_for(spellings: Sequence[Fingerprint], logs: Sequence[Log]) -> Iterator[Record]:
    """Log by log; within one, the nearest sizes first, and of equals the last line."""
    for log in logs:
        ratios = (
            (_ratio(record.step.sizes, step.sizes), record)
            for step in dict.fromkeys(spellings)
            for record in log.get(step.structure, ())
        )
        near = [(ratio, -record.line, record) for ratio, record in ratios if ratio <= _MAX_RATIO]
        yield from (record for *_, record in sorted(near))


def _ratio(ours: Sequence[int], theirs: Sequence[int]) -> float:
    if len(ours) != len(theirs) or max([*ours, 0]) >= 1 << 63:
        return math.inf
    return math.prod(max(a, b, 1) / max(min(a, b), 1) for a, b in zip(ours, theirs, strict=True))


def _current(path: Path) -> Mapping[str, Log]:
    try:
        status = path.stat()
    except OSError:
        return {}
    return _by_machine(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=256)
def _by_machine(path: Path, version: object) -> Mapping[str, Log]:
    """``version`` changes with the file, which is then read again."""
    logs: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    try:
        for record in read_schedules(path):
            logs[record.machine][record.step.structure].append(record)
    except OSError as error:
        warnings.warn(f"cannot read the tuning log {path}: {error.strerror}", stacklevel=2)
    return logs
