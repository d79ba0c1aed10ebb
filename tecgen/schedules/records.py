"""Reads tuning logs: JSON Lines, which are data and nothing more. docs/tuning.md has the format."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tecgen.schedules.fingerprint import KEY_VERSION, Fingerprint

# Add fields freely, because readers ignore those they do not know. If a field must change its
# meaning, raise this number and go on reading the lower ones.
FORMAT = 1
SCHEDULE, TRIAL = "schedule", "trial"
_MAX_WARNINGS = 10

Fields = Mapping[str, Any]
T = TypeVar("T")


class Setting(NamedTuple):
    """A rule by name, with values for its knobs in the order of their names."""

    rule: str
    knobs: tuple[tuple[str, int], ...]

    @staticmethod
    def of(rule: str, knobs: Mapping[str, int]) -> "Setting":
        return Setting(rule, tuple(sorted(knobs.items())))

    @staticmethod
    def parse(fields: Fields) -> "Setting":
        knobs = field(fields, "knobs", dict)
        return Setting.of(field(fields, "rule", str), {n: field(knobs, n, int) for n in knobs})

    def fields(self) -> Fields:
        return {"rule": self.rule, "knobs": dict(self.knobs)}


class Record(NamedTuple):
    """The schedule to use for one step on one machine."""

    machine: str
    step: Fingerprint
    setting: Setting
    path: Path
    line: int


def read_schedules(path: Path) -> list[Record]:
    def parse(fields: Fields, line: int) -> Record:
        if "key" in fields and not 1 <= (key := field(fields, "key", int)) <= KEY_VERSION:
            raise ValueError(f"its step has key {key}, and this tecgen knows up to {KEY_VERSION}")
        sizes = tuple(field(fields, "sizes", list))
        if not all(type(size) is int and size >= 0 for size in sizes):
            raise ValueError('"sizes" must hold whole numbers')
        step = Fingerprint(field(fields, "step", str), sizes)
        return Record(field(fields, "target", str), step, Setting.parse(fields), path, line)

    return list(read(path, SCHEDULE, parse))


def read(path: Path, kind: str, parse: Callable[[Fields, int], T]) -> Iterator[T]:
    """The records of one kind. ``parse`` raises ``ValueError`` for one that is to be skipped."""
    content = path.read_bytes()
    # Trials far outnumber schedules, and a call should not wait for them to be parsed.
    unwanted = as_line(TRIAL if kind == SCHEDULE else SCHEDULE, {}).removesuffix(b"}\n")
    skipped = 0
    for number, line in enumerate(content[: uncut_length(content)].splitlines(), 1):
        is_whole = line.count(b'"format"') == 1 and line.endswith(b"}")
        if (line.startswith(unwanted) and is_whole) or not _bare(line):
            continue
        try:
            if (fields := _fields(line))["kind"] == kind:
                yield parse(fields, number)
        except ValueError as error:
            if (skipped := skipped + 1) <= _MAX_WARNINGS:
                warn_skipped(path, number, str(error))
    if skipped > _MAX_WARNINGS:
        warnings.warn(f"{path}: skipped {skipped - _MAX_WARNINGS} more lines", stacklevel=2)


def as_line(kind: str, fields: Fields) -> bytes:
    return json.dumps({"format": FORMAT, "kind": kind, **fields}, allow_nan=False).encode() + b"\n"


def uncut_length(content: bytes) -> int:
    """The length without a last record that a writer did not finish."""
    start = max(content.rfind(b"\n"), content.rfind(b"\r")) + 1
    last = _bare(content[start:])
    if not last.startswith(b"{") or last.count(b"{") <= last.count(b"}"):
        return len(content)
    try:
        json.loads(last)  # the brace may be within a string
    except (ValueError, RecursionError):
        return start
    return len(content)


def field(fields: Any, name: str, kind: type[T]) -> T:
    if not isinstance(fields, dict) or name not in fields:
        raise ValueError(f'"{name}" is missing')
    if type(value := fields[name]) is not kind:
        raise ValueError(f'"{name}" must be of type {kind.__name__}, not {value!r:.40}')
    return value


def duration(fields: Fields, name: str) -> float:
    value = fields.get(name)
    if not isinstance(value, int | float) or not 0 < value < sys.float_info.max:
        raise ValueError(f'"{name}" must be a positive number, not {value!r:.40}')
    return value


def warn_skipped(path: Path, line: int, reason: str) -> None:
    warnings.warn(f"{path}, line {line}: skipped a tuning record: {reason}", stacklevel=2)


def _bare(line: bytes) -> bytes:
    # Files that were joined can have a byte-order mark on any line.
    return line.removeprefix(b"\xef\xbb\xbf").strip()


def _number(text: str) -> float:
    """Some tools write 8 as 8.0."""
    return int(value) if (value := float(text)).is_integer() else value


def _fields(line: bytes) -> Fields:
    try:
        fields: Fields = json.loads(_bare(line).decode(), parse_float=_number)
    except (ValueError, RecursionError):
        raise ValueError("the line is not JSON in UTF-8") from None
    if not 1 <= (version := field(fields, "format", int)) <= FORMAT:
        raise ValueError(f"it has format {version}, and this tecgen reads up to {FORMAT}")
    if field(fields, "kind", str) not in (SCHEDULE, TRIAL):
        raise ValueError(f'"kind" must be "{SCHEDULE}" or "{TRIAL}"')
    return fields
