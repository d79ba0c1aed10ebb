"""``manifest.json``: what a module holds and needs. Its format is a promise to users."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tecgen.errors import ModuleError

FILE = "manifest.json"
# A module has the first version that can describe it. A GPU needs the second, and a function
# that writes to its arguments or raises more than an IndexError the third. Seeds and C source
# need the fourth.
FORMAT, VERSION = "tecgen-export", 4

Manifest = dict[str, Any]


def write(folder: Path, contents: Mapping[str, Any]) -> None:
    """Describe every file that is in ``folder``."""
    files = {path.name: _digest(path.read_bytes()) for path in sorted(folder.iterdir())}
    manifest = {"format": FORMAT, "format_version": _version(contents), **contents, "files": files}
    manifest["checksum"] = _checksum(manifest)
    (folder / FILE).write_text(json.dumps(manifest, indent=2) + "\n")


def _version(contents: Mapping[str, Any]) -> int:
    if "source" in contents or any("seeds" in entry for entry in contents["functions"].values()):
        return 4
    if any(entry.keys() & {"written", "raises"} for entry in contents["functions"].values()):
        return 3
    return 2 if "programs" in contents else 1


def parse(folder: Path) -> Manifest:
    """A manifest of any version, unchecked."""
    try:
        manifest = json.loads((folder / FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise ModuleError(f"{folder} is not a tecgen export: it has no {FILE}") from None
    except (ValueError, RecursionError) as error:
        raise ModuleError(f"{folder / FILE} is damaged: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ModuleError(f"{folder / FILE} is damaged, or is not that of a tecgen export")
    return manifest


def read(folder: Path) -> Manifest:
    manifest = parse(folder)
    if isinstance(version := manifest.get("format_version"), int) and version > VERSION:
        raise ModuleError(
            f"{folder} has format version {version}, which is newer than this tecgen's {VERSION}",
            "Upgrade tecgen.",
        )
    if manifest.get("checksum") != _checksum(manifest):
        raise ModuleError(f"{folder / FILE} is damaged: it does not match its checksum")
    return manifest


class Contents:
    """A module's manifest, and each file that has been read. It pickles with those."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, read(folder)
        self._files: dict[str, bytes] = {}

    def __getitem__(self, name: str) -> bytes:
        if name not in self._files:
            try:
                data = (self.folder / name).read_bytes()
            except FileNotFoundError:
                raise ModuleError(f"{self.folder} is damaged: {name} is missing") from None
            if _digest(data) != self.manifest["files"][name]:
                raise ModuleError(f"{self.folder} is damaged: {name} does not match its checksum")
            self._files[name] = data
        return self._files[name]


def _checksum(manifest: Manifest) -> str:
    """Of the values alone, so that spacing, order and line ends do not matter."""
    values = {key: value for key, value in manifest.items() if key != "checksum"}
    return _digest(json.dumps(values, sort_keys=True).encode())


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()
