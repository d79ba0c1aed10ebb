import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_close, needs, python, random, run

import tecgen as tg
import tecgen.numpy as tnp


def written(x, i):
    x[i] = 0
    return x


def added(x, i):
    tnp.add.at(x, i, 1)
    return x


USES = {
    "read": lambda x, i: x[i],
    "take": lambda x, i: np.take_along_axis(x, i, 0),
    "write": written,
    "add": added,
    "notation": lambda x, i: tg.compute(i.shape, lambda n: x[i[n]]),
    "gradient": tg.grad(lambda x, i: x[i].sum()),
    "unused": lambda x, i: x[i][:1],
}


@pytest.mark.parametrize("use", USES)
def test_an_index_off_its_axis_is_an_error_and_the_next_call_works(use):
    function, x, i = tg.jit(USES[use]), random((300,)), np.arange(-20, 20)
    for bad in (300, -301, 2**62, -(2**63)):
        with pytest.raises(IndexError, match=r"off its axis, whose length is 300, at .*\.py:\d+"):
            function(x, np.where(i == 17, bad, i))
        assert np.isfinite(function(x, i)).all()


@pytest.mark.parametrize("index", [np.uint64(2**64 - 1), np.float64("nan"), np.float32(1e30)])
def test_no_index_wraps_into_range(index):
    with pytest.raises(IndexError):
        tg.jit(lambda x, i: x[i if i.dtype.kind == "u" else i.astype(int)])(np.ones(3), index)


def test_every_index_is_off_an_empty_axis():
    function = tg.jit(USES["read"])
    assert function(np.ones((0, 2)), np.zeros(0, int)).shape == (0, 2)
    with pytest.raises(IndexError):
        function(np.ones((0, 2)), np.zeros(3, int))


def test_a_condition_in_index_notation_guards_an_index():
    def function(x, i):
        k = tg.reduce_axis(3)
        return tg.compute(2, lambda n: tg.sum(tg.where(i[n, k] < 3, x[i[n, k]], 0), axis=k))

    x, i = np.array([1.0, 10, 100]), np.array([[0, 99, -1], [1, 1, 3]])
    assert_array_equal(tg.jit(function)(x, i), [101, 20])
    assert_array_equal(tg.grad(lambda *xs: function(*xs).sum())(x, i), [1, 2, 1])


def test_a_new_length_compiles_nothing():
    function = tg.jit(lambda x, i: x[i].sum(1))
    function(random((500, 3)), np.zeros((400, 5), int))
    before, x, i = tg.cache_info().compiles, random((700, 3)), random((900, 5), "int64")
    assert_close(function(x, i), x[i].sum(1))
    assert tg.cache_info().compiles == before


def test_an_element_that_is_not_picked_poisons_nothing():
    gradient = tg.grad(lambda x, i: np.sqrt(x)[i].sum())(np.array([4.0, -1, 0]), np.array([0, 0]))
    assert_array_equal(gradient, [0.5, 0, 0])


def test_a_scatter_and_a_running_sum_have_the_same_bits_on_any_number_of_threads():
    script = """
        import zlib
        rng = np.random.default_rng(0)
        x, i = rng.random((4, 50), "f4"), rng.integers(0, 50, (4, 200_000))
        loss = lambda x, i: np.cumsum(np.take_along_axis(x, i, 1), 1).sum()
        shared = tg.grad(lambda x, i: np.sin(x[i]).sum())
        print(zlib.crc32(tg.grad(loss)(x, i)), zlib.crc32(shared(x[0], i)))
    """
    assert python(script, TECGEN_NUM_THREADS=1) == python(script, TECGEN_NUM_THREADS=3)


@pytest.mark.parametrize("length", [0, 1, 24, 25, 64, 1000, 100_003])
@pytest.mark.sampled(8)
def test_sorts_are_stable_at_any_length(length):
    x = np.round(random((2, length), "float32") * 3)
    x[:, ::7] = np.nan
    order, falling = tg.jit(lambda x: (np.argsort(x), tnp.argsort(x, descending=True)))(x)
    assert_array_equal(order, np.argsort(x, stable=True))
    assert_array_equal(falling, np.argsort(np.where(x == x, -x, -np.inf), stable=True))


def test_a_long_running_sum_keeps_its_digits():
    x = np.full(3_000_000, 0.1, "float32")
    np.testing.assert_allclose(tg.jit(np.cumsum)(x), np.cumsum(x, dtype=float), rtol=1e-7)


def test_the_gradient_of_a_running_product_is_exact_at_zeros():
    gradient = tg.grad(lambda x: np.cumprod(x)[:3].sum())(np.array([2, 0, 3, np.nan]))
    assert_array_equal(gradient, [1, 8, 0, 0])


@needs("cc")
def test_the_new_kinds_of_step_export_with_run_time_sizes(tmp_path):
    def function(x, i):
        ordered = np.sort(x)
        return np.cumsum(ordered), np.searchsorted(ordered, x), added(np.sin(x), i), x.argmax()

    specs = [tg.Spec("n", "float64"), tg.Spec("k", "int32")]
    tg.export(tmp_path / "m", {"f": (function, specs)})
    exported = tg.load(tmp_path / "m").f
    for x in (random((n,)) for n in (6, 77)):
        i = random((len(x) // 2,), "int32")
        for ours, theirs in zip(exported(x, i), function(x, i), strict=True):
            assert_close(ours, theirs)
    with pytest.raises(IndexError):
        exported(x, i + 77)


# x and the result each end at a page that cannot be touched, and start just after another.
GUARDED = """
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include "m.h"

static double *guarded(long page) {
    char *pages = mmap(0, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_READ | PROT_WRITE);
    return (double *)(pages + page);
}

int main(int count, char **arguments) {
    long page = sysconf(_SC_PAGESIZE), n = page / 8;
    volatile double *x = guarded(page);
    double *out = guarded(page);
    if (count > 1) return x[n];
    int64_t tried[] = {n - 1, -n, n, -n - 1, INT64_MAX, INT64_MIN}, i[19] = {0};
    for (int t = 0; t < 6; t++) {
        i[t * 3] = tried[t];
        printf("%d%d%d ", m_read(n, 19, (double *)x, i, out), m_write(n, 19, (double *)x, i, out),
               m_add(n, 19, (double *)x, i, out));
        i[t * 3] = 0;
    }
    return m_read(0, 19, (double *)x + n, i, out) != m_ERROR_INDEX;
}
"""


@needs("cc", "ar")
def test_in_c_it_is_an_error_code_and_no_memory_is_touched(tmp_path):
    specs = [tg.Spec("n", "float64"), tg.Spec("k", "int64")]
    tg.export(
        folder := tmp_path / "m", {name: (USES[name], specs) for name in ("read", "write", "add")}
    )
    (tmp_path / "main.c").write_text(GUARDED)
    program = tmp_path / "main"
    run(
        "cc", tmp_path / "main.c", "-I", folder, folder / "libm.a", "-lm", "-pthread", "-o", program
    )
    assert run(program) == "000 000 555 555 555 555"
    assert subprocess.run([program, "step on the guard"]).returncode < 0
