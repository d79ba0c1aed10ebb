"""A write that fails is a warning or an ``OSError``, and leaves what was there."""

import errno
import json
import resource
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from unittest import mock

import pytest
from support import needs, run

from tecgen.runtime import files
from tecgen.tools.tuning.log import TuningLog

PRELUDE = """
    import errno, os, resource, signal, subprocess, sys, tempfile, warnings
    from pathlib import Path
    import numpy as np, tecgen as tg

    def outcome(action):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = action()
            except OSError as error:
                return errno.errorcode[error.errno]
        return f"{result}{' with a warning' * len(caught)}"

    def call(n):
        'A program of its own for each n.'
        return outcome(lambda: tg.jit(lambda *terms: 1 * sum(terms))(*np.ones(n)))

    def export(function):
        return outcome(lambda: tg.export(module, {"f": (function, [np.ones(1)])}))

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in module.parent.rglob("*")}

    place = Path(sys.argv[1])
    module = place / "exports" / "kit"
"""


def lines(script, place, *within):
    source = textwrap.dedent(PRELUDE) + textwrap.dedent(script)
    # A write that fails part of the way would leave a broken .pyc in the checkout or the venv.
    command = *within, sys.executable, "-B", "-c", source, place
    return run(*command, TECGEN_CACHE_DIR=place / "cache", TMPDIR=place).splitlines()


@needs("cc")
def test_a_limit_on_the_size_of_files_never_ends_the_process(tmp_path):
    script = """
        def limit(size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))

        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        export(tg.sqrt), call(1)
        before = contents()
        limit(2000)
        print(call(1), call(2), export(tg.abs), outcome(lambda: tg.load(module)))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        print(call(2))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

        # The kernel and the constant fit, and the assembler's output does not.
        limit(2**20)
        table = np.ones(2**17)
        print(export(lambda x: x * table), contents() == before)
        print(call(2), *tg.load(module).f(np.array([9.0])))
    """
    expected = ["1.0 EFBIG EFBIG EFBIG", "EFBIG", "EFBIG True", "2.0 3.0"]
    assert lines(script, tmp_path) == expected


def test_a_process_under_a_limit_on_the_size_of_files_leaves_every_module_importable(tmp_path):
    uses = "import tecgen as tg; tg.grad, tg.svd, tg.numpy"
    limit = "import resource, typing; resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))"
    writing = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": tmp_path}
    run(sys.executable, "-c", f"{limit}; {uses}", **writing)
    assert run(sys.executable, "-Bc", f"{uses}; print('imported')", **writing) == "imported"


def can_mount():
    command = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", "/tmp"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


@needs("cc")
@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace of its own")
def test_a_full_or_read_only_disk_stops_an_export_but_not_a_call(tmp_path):
    script = """
        def mount(options):
            subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", place], check=True)

        def leave(room):
            filler.write_bytes(b"")
            disk = os.statvfs(place)
            filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - room))

        mount("size=4m")
        filler, tempfile.tempdir = place / "filler", str(place)
        export(tg.sqrt)
        before, size = contents(), sum(path.stat().st_size for path in module.iterdir())
        leave(0)
        print(call(1), *tg.load(module).f(np.array([9.0])), os.listdir(place / "cache"), sep=", ")
        for room in range(0, size, size // 3):
            leave(room)
            assert (export(tg.abs), contents()) == ("ENOSPC", before)

        leave(0)
        mount("remount,ro")
        print(call(2), export(tg.abs), contents() == before)

        # Where no file can lie in memory, as on macOS, the compiler needs the disk.
        vars(os).pop("memfd_create", None)
        print(call(3))
        mount("remount,rw")
        print(call(3))
        filler.unlink()
        print(call(3))
    """
    found = lines(script, tmp_path, "unshare", "--map-root-user", "--mount")
    assert found == ["1.0 with a warning, 3.0, []", "2.0 EROFS True", "EROFS", "ENOSPC", "3.0"]


@contextmanager
def failing_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught, mock.patch.object(sys, "dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert caught.value.errno == errno.EFBIG


def test_a_tuning_log_gets_all_of_a_winners_records_or_none(tmp_path):
    record = json.dumps({"format": 1, "kind": "schedule", "pad": "x" * 600}).encode() + b"\n"
    log = TuningLog(tmp_path / "log.jsonl")
    log.append(record)
    with failing_beyond(2000):
        log.append(3 * record)
    assert log.path.read_bytes() == record


def test_a_file_that_cannot_be_replaced_stays_whole(tmp_path):
    (picture := tmp_path / "plot.png").write_bytes(b"old")
    with failing_beyond(2000):
        files.write_whole(picture, bytes(3000))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
