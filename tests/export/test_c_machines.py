"""Exported C source on machines that are small, 32-bit or big-endian, or that run Windows."""

import json
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit
from support import assert_close, needs, random, run

import tecgen as tg

pytestmark = pytest.mark.sampled(100)
EXAMPLE = Path(__file__).parents[2] / "examples" / "portable"
onboard = runpy.run_path(EXAMPLE / "onboard.py")
STRICT = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
HOSTED = [EXAMPLE / "hosted.c"]
CORTEX_M = """
    arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
    -nostartfiles --specs=nano.specs -Wl,--gc-sections
"""
QEMU = "qemu-system-arm -M mps2-an386 -display none -chardev stdio,id=host"
WASI = """
    const wasi = new (require("wasi").WASI)({ version: "preview1", returnOnExit: false });
    const imports = { wasi_snapshot_preview1: wasi.wasiImport };
    const module = new WebAssembly.Module(require("fs").readFileSync(process.argv[1]));
    wasi.start(new WebAssembly.Instance(module, imports));
"""
# Each machine's compiler, and what runs its programs
MACHINES = {
    "cortex-m": (
        [*CORTEX_M.split(), "-T", EXAMPLE / "cortex_m.ld", EXAMPLE / "cortex_m.c"],
        [*QEMU.split(), "-semihosting-config", "enable=on,chardev=host", "-kernel"],
    ),
    "wasm": (["clang", "--target=wasm32-wasi", *HOSTED], ["node", "--no-warnings", "-e", WASI]),
    "big-endian": (["powerpc-linux-gnu-gcc", "-static", *HOSTED], ["qemu-ppc"]),
    "big-endian-64": (["s390x-linux-gnu-gcc", "-std=c99", "-static", *HOSTED], ["qemu-s390x"]),
    "x87": (["i686-linux-gnu-gcc", "-static", *HOSTED], ["qemu-i386"]),
    "windows": (["x86_64-w64-mingw32-gcc", *HOSTED], ["wine"]),
}
HAS_WASI = shutil.which("wasm-ld") and Path("/usr/lib/wasm32-wasi").exists()
needs_wasi = pytest.mark.skipif(not HAS_WASI, reason="needs lld and wasi-libc")
each_machine = pytest.mark.parametrize(
    "machine",
    [
        pytest.param(name, marks=[needs(cc[0], runner[0]), *[needs_wasi] * (name == "wasm")])
        for name, (cc, runner) in MACHINES.items()
    ],
)


def output(*command, **environment):
    """qemu would take the terminal for its input."""
    return run("sh", "-c", 'exec "$@" < /dev/null', "sh", *command, **environment)


@pytest.fixture(scope="module")
def run_on(tmp_path_factory):
    wine = {"WINEPREFIX": tmp_path_factory.mktemp("wine"), "WINEDEBUG": "-all"}

    def built_and_run(machine, main, module):
        (cc, runner), program = MACHINES[machine], module.with_name(f"{machine}.exe")
        sources = main, module / f"{module.name}.c", f"-D{module.name}_NO_MALLOC"
        run(*cc, *STRICT, f"-I{EXAMPLE}", f"-I{module.parent}", *sources, "-lm", "-o", program)
        return output(*runner, program, **wine)

    yield built_and_run
    if any(wine["WINEPREFIX"].iterdir()):
        subprocess.run(["wineserver", "--wait"], env={"WINEPREFIX": wine["WINEPREFIX"]}, timeout=60)
        shutil.rmtree(wine["WINEPREFIX"])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    onboard["export"]((folder := tmp_path_factory.mktemp("build")) / "onboard")
    return folder


def scipys_fit():
    best, covariance = curve_fit(onboard["decay"], onboard["TIMES"], onboard["readings"]()[1])
    return {"best": best, "errors": np.sqrt(np.diag(covariance))}


def assert_is_numpys_and_scipys(printed):
    x, P = np.zeros(6), 10 * np.eye(6)
    for z in onboard["readings"]()[0]:
        onboard["track"](x, P, z)
    for name, expected in {"state": x, **scipys_fit()}.items():
        found = np.array(re.search(f"{name}: (.*)", printed)[1].split(), float) / 1e6
        assert_allclose(found, expected, rtol=0, atol=1e-5)


@each_machine
def test_the_filter_and_the_fit_are_right(run_on, build, machine):
    assert_is_numpys_and_scipys(run_on(machine, EXAMPLE / "main.c", build / "onboard"))


@needs("make", "arm-none-eabi-gcc", "qemu-system-arm")
def test_the_firmware_has_no_heap_and_stays_within_the_stack_that_the_header_states(build):
    assert_is_numpys_and_scipys(printed := output("make", "-C", EXAMPLE, f"BUILD={build}"))
    assert not re.search("malloc|sbrk", run("arm-none-eabi-nm", build / "firmware.elf"))
    stated = re.findall(r"Stack: up to (\d+)", (build / "onboard" / "onboard.h").read_text())
    used = re.findall(r"stack: (\d+)", printed)
    assert all(0 < int(x) <= int(most) for x, most in zip(used, stated, strict=True))


@needs_wasi
@needs("make", "clang", "node")
def test_the_script_of_the_page_fits_as_scipy_does(build):
    run("make", "-C", EXAMPLE, f"BUILD={build}", "page")
    data = json.dumps([onboard["TIMES"].tolist(), onboard["readings"]()[1].tolist()])
    script = f"""
        import {{ readFileSync }} from "fs";
        import {{ fitter }} from {json.dumps(str(build / "fit.mjs"))};
        const fit = await fitter(readFileSync({json.dumps(str(build / "onboard.wasm"))}));
        console.log(JSON.stringify(fit(...{data})));
    """
    found = json.loads(run("node", "--input-type=module", "-e", script))
    for name, expected in scipys_fit().items():
        assert_allclose(found[name], expected, rtol=0, atol=1e-6)


TABLE = np.array([1 + 2j, -3.5j, 1e-300, 7])


def corners(x, narrow, half, whole, a):
    """What depends on the order of bytes, the width of a word, or a product's exact error."""
    return (
        *(np.abs(x) ** (200 * x), x**31, np.fmod(x * 1e15, 0.3), np.sin(1000 * x), np.exp(x)),
        *(np.exp(narrow), np.fmod(narrow * 1e6, 0.3), (narrow * 1e12).astype(np.int64)),
        *(half * half, whole * whole // 7 >> 3, whole % 3 == 1, TABLE * x, np.linalg.svdvals(a)),
    )


def draws(x):
    return x + np.random.standard_normal(4)


X = np.array([0.7312, -1.1093, 1.9, -0.45])
GIVEN = (
    X,
    np.float32(X),
    np.float16(X * 0.01),
    np.int64([-(3**39), 5, 2**33 + 1, -7]),
    random((4, 3)),
)
SEED = 2**63 + 12345
DRIVER = """
#include <string.h>
#include "board.h"
#include "kit/kit.h"

/* The lowest byte of each number comes first, whatever the order in memory. */
static void show(const void *array, size_t bytes, size_t size) {
    const uint16_t one = 1;
    const unsigned char *at = (const unsigned char *)array;
    for (size_t n = 0; n < bytes; n++) {
        print_number(" ", at[*(const char *)&one ? n : n / size * size + size - 1 - n % size]);
    }
    print("\\n");
}

static char scratch[4096];

int main(void) {
    ARRAYS
    if (kit_corners_with(scratch + 1, kit_corners_scratch(4), 4, CORNERS)) return 1;
    if (kit_draws_with(scratch, sizeof scratch, in0, UINT64_C(SEED), drawn)) return 1;
    SHOWN
    /* 2 ** 32 bytes would wrap round to 0 in a size_t of 32 bits. */
    const size_t needed = kit_total_scratch(1 << 29);
    const int status = kit_total_with(scratch, 0, 1 << 29, in0, drawn);
    if (sizeof(size_t) == 4) return needed != SIZE_MAX || status != kit_ERROR_SIZE;
    return needed / 8 < 1 << 29 || status != kit_ERROR_MEMORY;
}
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder, vector = tmp_path_factory.mktemp("kit"), tg.Spec("n", float)
    specs = [*GIVEN[:-1], tg.Spec((4, 3), float)]
    functions = {
        "corners": (lambda unused, *given: corners(*given), [tg.Spec(("n", 0), float), *specs]),
        "draws": (draws, [X]),
        "total": (lambda x: np.sort(x)[0], [vector]),
    }
    tg.export(folder / "kit", functions, target="c")
    results = {f"out{n}": x for n, x in enumerate(corners(*GIVEN))} | {"drawn": X}
    kinds = {"float64": "double", "float32": "float", "float16": "uint16_t", "int64": "int64_t"}
    kinds |= {"complex128": "kit_complex128", "bool": "bool"}
    arrays = [f"{kinds[x.dtype.name]} {name}[{x.size}];" for name, x in results.items()]
    for n, x in enumerate(GIVEN):
        numbers = (x.view(np.uint16) if x.dtype == np.float16 else x).ravel().tolist()
        arrays.append(f"const {kinds[x.dtype.name]} in{n}[] = {{{str(numbers)[1:-1]}}};")
    parts = {
        "ARRAYS": "\n".join(arrays),
        "CORNERS": ", ".join(["NULL", *(f"in{n}" for n in range(len(GIVEN))), *[*results][:-1]]),
        "SEED": str(SEED),
        "SHOWN": "\n".join(
            f"show({n}, {x.nbytes}, {x.real.itemsize});" for n, x in results.items()
        ),
    }
    (folder / "main.c").write_text(re.sub("|".join(parts), lambda x: parts[x[0]], DRIVER))
    return folder


@each_machine
def test_the_corners_of_arithmetic_are_right(run_on, kit, machine):
    printed = run_on(machine, kit / "main.c", kit / "kit").splitlines()
    *results, drawn = (bytes(map(int, line.split())) for line in printed)
    for data, expected in zip(results, corners(*GIVEN), strict=True):
        found = np.frombuffer(data, expected.dtype.newbyteorder("<"))
        if expected.dtype.kind in "fc":
            assert_allclose(found, expected, rtol=4 * np.finfo(expected.dtype).eps, atol=0)
        else:
            assert_array_equal(found, expected)
    assert_close(np.frombuffer(drawn, "<f8"), tg.load(kit / "kit").draws(X, SEED))
