import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import python

import tecgen as tg
from tecgen.runtime import cache, disk
from tecgen.runtime.loader import Artifact

WORK = """
    x = np.ones((100_000, 4))
    assert tg.dist(x, 2 * x, 1) == 400_000 and np.allclose(tg.pinv(x[:2]), 1 / 8)
    print(*tg.cache_info()[:2], "tvm" in sys.modules)
"""
KEYS = [f"{n:064x}" for n in range(6)]
ARTIFACT = Artifact(b"\n\0" * 50_000, ["dgeqrt"])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_warm_process_compiles_nothing_and_a_damaged_entry_is_rebuilt(folder):
    assert python(WORK) == "2 0 True"
    assert python(WORK) == "0 2 False"
    victim = next(folder.iterdir())
    victim.write_bytes(victim.read_bytes()[:-100])
    assert python(WORK) == "1 1 True"
    assert python(WORK) == "0 2 False"


@pytest.mark.sampled(4)
def test_processes_can_fill_one_cache_at_once(folder):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(python, [WORK] * 3))
    assert [path.suffix for path in folder.iterdir()] == [".kernel"] * 2
    assert python(WORK) == "0 2 False"


def test_no_c_compiler_is_needed(folder):
    assert python(WORK, PATH="", CC="/missing", CXX="/missing") == "2 0 True"


def test_an_unwritable_folder_costs_one_warning(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(folder / "file" / "cache"))
    with pytest.warns(UserWarning, match="cannot write to its cache folder") as seen:
        results = [tg.jit(lambda x, n=n: x + 0.125 + n)(np.float64(0)) for n in (71, 72)]
    assert results == [71.125, 72.125] and len(seen) == 1


def test_a_full_disk_costs_a_warning_and_leaves_nothing_behind(folder, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", disk_full)
    with pytest.warns(UserWarning, match="No space left"):
        assert tg.jit(lambda x: x + 0.8125)(np.float64(1)) == 1.8125
    assert not list(folder.iterdir())


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + b"!"])
def test_damage_and_misnaming_are_noticed(folder, damage):
    disk.write(KEYS[0], ARTIFACT)
    assert disk.read(KEYS[0]) == ARTIFACT
    path = folder / f"{KEYS[0]}.kernel"
    (folder / f"{KEYS[1]}.kernel").write_bytes(path.read_bytes())
    path.write_bytes(damage(path.read_bytes()))
    assert disk.read(KEYS[0]) is None and disk.read(KEYS[1]) is None


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("TECGEN_CACHE_MAX_MB", "0.3")
    (folder / "notes.txt").write_bytes(b"x" * 500_000)
    (abandoned := folder / f"{KEYS[5]}.abc.partial").touch()
    os.utime(abandoned, (0, 0))
    for age, key in enumerate(KEYS[:3]):
        disk.write(key, ARTIFACT)
        os.utime(folder / f"{key}.kernel", (age, age))
    disk.read(KEYS[0])
    disk.write(KEYS[3], ARTIFACT)
    assert sorted(path.stem for path in folder.iterdir()) == [KEYS[0], KEYS[2], KEYS[3], "notes"]
    assert disk.clear() == 3 and [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_memory_is_bounded_and_an_evicted_kernel_still_runs(monkeypatch):
    monkeypatch.setattr(cache, "_loaded", type(cache._loaded)())
    monkeypatch.setattr(cache, "MAX_LOADED", 2)
    functions = [tg.jit(lambda x, n=n: x * 0.25 + n) for n in range(4)]
    for _ in range(2):
        assert [function(np.float64(4)) for function in functions] == [1, 2, 3, 4]
    assert len(cache._loaded) == 2


@pytest.mark.parametrize("setting", ["TECGEN_CACHE_MAX_MB", "TECGEN_NUM_THREADS"])
def test_a_bad_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv(setting, "-1")
    with pytest.raises(ValueError, match=f"{setting} must be .* not '-1'"):
        tg.jit(lambda x: x - 0.375)(np.ones(2))


def test_a_process_killed_while_it_writes_leaves_no_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(tmp_path))
    key, artifact = "a" * 64, Artifact(b"x" * 100_000, [])
    # A write past the limit on file sizes kills it, halfway through the entry.
    script = f"""
import resource, signal
from tecgen.runtime import disk, loader
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
disk.write({key!r}, loader.Artifact(b"x" * 100_000, []))
"""
    assert subprocess.run([sys.executable, "-B", "-c", script]).returncode == -signal.SIGXFSZ
    (partial,) = tmp_path.iterdir()
    assert (partial.stat().st_size, disk.read(key)) == (50_000, None)
    os.utime(partial, (0, 0))
    disk.write(key, artifact)
    assert (disk.read(key), partial.exists()) == (artifact, False)
