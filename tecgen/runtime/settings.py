"""Settings from the environment."""

import math
import os
from pathlib import Path

from tecgen.errors import OptionError
from tecgen.runtime import quota

MAX_THREADS = 1024
_DEFAULT_CACHE_MB = 512


def cache_dir() -> Path:
    if folder := os.environ.get("TECGEN_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    import platformdirs

    return Path(platformdirs.user_cache_dir("tecgen"))


def cache_max_bytes() -> int:
    text = os.environ.get("TECGEN_CACHE_MAX_MB") or str(_DEFAULT_CACHE_MB)
    try:
        megabytes = float(text)
    except ValueError:
        megabytes = math.nan
    if not 0 <= megabytes * 2**20 < math.inf:
        raise OptionError(f"TECGEN_CACHE_MAX_MB must be a number, 0 or more, not {text!r}")
    return int(megabytes * 2**20)


def user_tuning_log() -> Path:
    """It took time to measure, so it is with the user's data and not in the cache."""
    import platformdirs

    return Path(platformdirs.user_data_dir("tecgen")) / "tuning.jsonl"


def named_tuning_logs() -> list[Path] | None:
    """The files and folders to read first, or ``None`` if all logs are switched off."""
    text = os.environ.get("TECGEN_TUNING_LOGS", "")
    if _bare(text).lower() == "off":
        return None
    parts = (part if os.path.exists(part) else _bare(part) for part in text.split(os.pathsep))
    return [Path(os.path.expanduser(part)) for part in parts if part]


def _bare(text: str) -> str:
    """Windows' ``set`` and Docker's ``--env-file`` keep quotes and spaces in a value."""
    return text.strip().strip("\"'")


def num_threads() -> int:
    if chosen := _chosen_threads():
        return chosen
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(allowed, quota.cpus() or allowed, MAX_THREADS)


def check() -> None:
    """Lets a bad setting fail before any work."""
    _chosen_threads(), cache_max_bytes()


def _chosen_threads() -> int | None:
    text = os.environ.get("TECGEN_NUM_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise OptionError(
            f"TECGEN_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}"
        )
    return int(text) if text else None
