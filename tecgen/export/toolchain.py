"""The C compiler and the archiver that make libraries of object files, or of C source."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tecgen.errors import SetupError
from tecgen.runtime import features, host


class Toolchain:
    """Finds its tools at once, so that a missing one is reported before any work."""

    def __init__(self, architecture: str) -> None:
        if sys.platform != "linux" or architecture not in features.FEATURES:
            raise SetupError(
                f"export runs on Linux, for {' and '.join(features.FEATURES)}. "
                "With target='c' it runs anywhere."
            )
        is_native, triple = architecture == host.cpu().architecture, f"{architecture}-linux-gnu"
        setting = "CC" if is_native else f"CC_{architecture}"
        choices = _NATIVE if is_native else [f"{triple}-gcc"]
        package = "gcc" if is_native else f"gcc-{triple.replace('_', '-')}"
        self._libc = "libc6-dev" + ("" if is_native else f"-{_DEBIAN[architecture]}-cross")
        self._compiler = _find(
            setting,
            choices,
            f"export needs a C compiler for {architecture}",
            f"{package} {self._libc}",
        )
        self._archiver = _find(
            "AR", [f"{triple}-ar", "ar", "llvm-ar"], "export needs an archiver", "binutils"
        )

    def make_libraries(
        self, work: Path, module: str, source: str, objects: Sequence[str], public: Sequence[str]
    ) -> None:
        """Write ``libMODULE.so`` and ``libMODULE.a`` in ``work``. Only ``public`` is exported."""
        (work / "module.c").write_text(source)
        (work / "module.map").write_text(f"{{ global: {'; '.join(public)}; local: *; }};\n")
        objects, shared = ["module.o", *objects], f"lib{module}.so"
        cc, needs = self._compiler, f"binutils and {self._libc}"
        _run(work, [*cc, "-std=gnu99", "-O2", "-fPIC", "-c", "module.c"], needs)
        options = f"-Wl,-soname,{shared},--version-script=module.map,-z,lazy,-z,noexecstack"
        _run(work, [*cc, "-shared", options, *objects, "-lm", "-pthread", "-o", shared], needs)
        _run(work, [*self._archiver, "rcs", f"lib{module}.a", *objects], needs)


def built_here(source: str, files: Mapping[str, bytes]) -> bytes:
    """A shared library for this machine, of one of those files."""
    cc = _find("CC", _NATIVE, "loading C source needs a C compiler", "gcc libc6-dev")
    with tempfile.TemporaryDirectory(prefix="tecgen-") as temporary:
        work = Path(temporary)
        for name, text in files.items():
            (work / Path(name).name).write_bytes(text)
        options = ["-std=c99", "-O2", "-fPIC", "-shared", "-o", "library.so"]
        _run(work, [*cc, *options, f"./{Path(source).name}", "-lm"], "binutils and libc6-dev")
        return (work / "library.so").read_bytes()


def _run(work: Path, command: Sequence[str], packages: str) -> None:
    done = subprocess.run(
        command,
        cwd=work,
        env=os.environ | {"TMPDIR": str(work), "LC_ALL": "C"},
        capture_output=True,
        text=True,
        errors="replace",
        restore_signals=False,  # Python ignores SIGXFSZ, which would end a tool without a word
    )
    for words, code in _FAILED_WRITES.items():
        if words in done.stderr:
            raise OSError(code, f"{os.strerror(code)}: {command[0]} could not write its output")
    if done.returncode:
        raise SetupError(
            f"{command[0]} failed with status {done.returncode}: "
            f"{' '.join(done.stderr.split())[-600:]} "
            f"(It needs a linker and the C library's headers: {packages}.)"
        )


# A tool tells of a failed write only in words.
_FAILED_WRITES = {
    "No space left on device": errno.ENOSPC,
    "quota exceeded": errno.EDQUOT,
    "File too large": errno.EFBIG,
    "Read-only file system": errno.EROFS,
    "Input/output error": errno.EIO,
}
_NATIVE = ("cc", "gcc", "clang")
_DEBIAN = {"x86_64": "amd64", "aarch64": "arm64"}


def _find(setting: str, choices: Sequence[str], need: str, packages: str) -> list[str]:
    try:
        chosen = shlex.split(os.environ.get(setting, ""))
    except ValueError as error:
        raise SetupError(f"{setting} is not a command: {error}") from None
    for program, *options in [chosen] if chosen else ([name] for name in choices):
        if path := shutil.which(program):
            return [os.path.abspath(path), *options]
    raise SetupError(
        f"{need}, but found no {' or '.join(chosen[:1] or choices)}. "
        f"Install one (on Debian: apt install {packages}), or name it in {setting}."
    )
