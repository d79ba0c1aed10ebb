"""NVIDIA's own compiler on the generated source. No GPU is needed."""

import re

import pytest
from checks import CHECKS
from launches import MAX_LOCAL_BYTES
from make_bundle import timed_entry
from support import needs, python, rules, run
from timed import TIMED

import tecgen as tg
from tecgen.errors import SetupError
from tecgen.runtime.cuda import nvrtc
from tecgen.schedules import cuda

try:
    nvrtc.describe()
except SetupError as error:
    pytest.skip(str(error), allow_module_level=True)

# With the benchmarks, these use every rule and every dtype's spelling.
EXTRA = [
    "half",
    "integers",
    "tiled_in_pieces",
    "shared_matrix",
    "middle_lu",
    "large_cholesky",
    "huge_product",
]
EXTRA += ["numpy_code", "numpy_items", "loops_in_threads", "loops_by_stages"]
# A rank-deficient case has the same kernel as its full-rank twin.
BENCHMARKS = [case for case in TIMED if not case.deficient]


def compiled(function, specs, architecture):
    source = tg.lower(function, *specs, target=f"cuda:{architecture}").source
    cubin = nvrtc.compile_source(source, architecture)
    assert cubin.image.startswith(b"\x7fELF")
    return cubin


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("case", BENCHMARKS, ids=lambda case: f"{case.call} {case.shapes}")
@pytest.mark.sampled(32)
def test_a_benchmark_compiles_with_little_local_memory(case, architecture):
    log = compiled(*timed_entry(case), architecture).log
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) <= MAX_LOCAL_BYTES


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", EXTRA)
def test_a_check_compiles(name, architecture):
    compiled(*CHECKS[name], architecture)


def test_a_chain_with_many_dtypes_fits_in_shared_memory():
    def function(x):
        return tuple(map(tg.pinv(x).astype, ["f8", "f4", "c8", "c16", "i4", "i8"]))

    compiled(function, [tg.Spec(("n", 6, 6), "float64")], "sm_90")


def test_those_cover_every_rule():
    entries = [*(timed_entry(c) for c in BENCHMARKS if c.group in ("contract", "stream"))]
    entries += [timed_entry(TIMED[0]), *(CHECKS[name] for name in EXTRA)]
    used = {rule for f, specs in entries for rule in rules(f, *specs, target="cuda:sm_90")}
    assert used == {type(rule).__name__ for family in cuda.RULES.values() for rule in family} | {
        "StageByStage"
    }


@needs("nvcc")
def test_the_source_compiles_by_itself_with_nvcc(tmp_path):
    def function(x, h):
        return tg.pinv(x), tg.norm(h)

    specs = tg.Spec(("n", 3, 2), "complex64"), tg.Spec("m", "float16")
    (tmp_path / "k.cu").write_text(tg.lower(function, *specs, target="cuda:sm_80").source)
    run("nvcc", "--cubin", "-arch=sm_80", tmp_path / "k.cu", "-o", tmp_path / "k.cubin")
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


def test_an_architecture_that_the_compiler_lacks_is_named(tmp_path):
    with pytest.raises(RuntimeError, match="could not compile for sm_77"):
        tg.export(tmp_path / "old", {"t": (tg.t, [tg.Spec((3, 3), "f4")])}, "cuda:sm_77")
    assert not list(tmp_path.iterdir())


def test_tvm_never_compiles_the_source_itself_where_it_finds_a_driver():
    assert python("""
        import tecgen.codegen.tir, tvm_ffi
        tvm_ffi.register_global_func("ffi.Module.create.cuda", lambda *_: 1 / 0, override=True)
        print("__global__" in tg.lower(tg.exp, np.ones(3), target="cuda:sm_90").source)
    """) == "True"  # fmt: skip
