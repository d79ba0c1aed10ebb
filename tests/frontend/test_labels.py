import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import python

import tecgen as tg

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")

FRAME = pd.DataFrame({"a": [1.0, 2, 3], "b": [4, 5, 6]}, index=[*"xyz"])
SQUARE = pd.DataFrame([[1.0, 2], [3, 4]], index=[*"ab"], columns=[*"ab"])
CUBE = xr.DataArray(np.arange(9.0).reshape(3, 3), {"t": [1, 2, 3]}, ("pixel", "t"))
add, product = tg.jit(lambda p, q: p + q), tg.jit(lambda p, q: p @ q)
each = tg.vmap(lambda p, q: p.sum() + q.sum())
rows = tg.vectorize(lambda p, q: p @ q, "(n),(n)->()")

AGREEING = {
    "series": (add, FRAME.a, FRAME.b, [5, 7, 9]),
    "columns and an index": (product, FRAME, SQUARE.a, [13, 17, 21]),
    "a square matrix": (product, FRAME, SQUARE, [[13, 18], [17, 24], [21, 30]]),
    "an op": (tg.vecdot, FRAME.T, FRAME.a, [14, 32]),
    "mapped rows": (each, FRAME, FRAME.a, [6, 9, 12]),
    "missing values": (add, pd.Series([1, None], dtype="Int64"), np.ones(2), [2, np.nan]),
    "bools and floats": (add, FRAME.assign(b=FRAME.b > 4), 0, [[1, 0], [2, 1], [3, 1]]),
    "a cube and its times": (rows, CUBE, CUBE.t, [8, 26, 44]),
    "a gradient": (tg.grad(lambda p, q: p @ q), FRAME.a, FRAME.b, [4, 5, 6]),
    "a dict": (tg.jit(lambda p, k: p["a"] * k), {"a": FRAME.a}, 2, [2, 4, 6]),
}


@pytest.mark.parametrize("case", AGREEING)
def test_labelled_arrays_are_taken_by_position(case):
    function, p, q, expected = AGREEING[case]
    found = function(p, q)
    assert type(found) is np.ndarray
    assert_array_equal(found, expected)


DISAGREEING = {
    "another order": (add, FRAME.a, FRAME.b[::-1]),
    "another index": (tg.dot, FRAME.a, FRAME.b.reset_index(drop=True)),
    "other columns": (add, FRAME, FRAME[["b", "a"]]),
    "other columns of a square": (add, SQUARE, SQUARE[["b", "a"]]),
    "mapped rows": (each, FRAME, FRAME.a[::-1]),
    "other coordinates": (rows, CUBE, CUBE[0].assign_coords(t=[3, 2, 1])),
    "a turned cube": (add, CUBE, CUBE.T),
    "another mapped dimension": (each, CUBE, CUBE.t),
    "a core dimension that leads": (rows, CUBE.T, CUBE.t),
    "another dimension": (add, CUBE, CUBE.rename(pixel="site")),
}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("case", DISAGREEING)
def test_labels_that_disagree_are_refused(case):
    function, p, q = DISAGREEING[case]
    with pytest.raises(ValueError, match=r"of [px] and .* of [qy] .*matched by position"):
        function(p, q)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FRAME.assign(name="n"), "the column 'name' of p holds"),
        (lambda: pd.Series(pd.to_datetime(["2020"])), "p holds datetime64"),
        (CUBE.chunk, "p is a chunked DataArray.*apply_ufunc"),
        (lambda: CUBE.to_dataset(name="v"), "p must be an array, not a Dataset"),
    ],
)
def test_what_is_no_array_of_numbers_in_memory_is_refused(make, message):
    with pytest.raises(TypeError, match=message):
        add(make(), 1)


def test_vectorize_names_an_array_that_is_not_in_memory():
    with pytest.raises(TypeError, match=r"p must be an array, .*For a Dask array"):
        rows(CUBE.chunk().data, np.ones(3))


def test_a_write_arrives_or_is_refused():
    @tg.jit
    def clear(x):
        x[0] = 0

    clear(cube := CUBE + 1)
    assert cube.values.tolist() == [[0, 0, 0], [4, 5, 6], [7, 8, 9]]
    with pytest.raises(ValueError, match="x is read-only"):
        clear(FRAME)


def test_a_series_that_is_closed_over_is_read_on_each_call():
    weights = FRAME.a.copy()
    slope = tg.grad(lambda k: tg.vmap(lambda w: k * w)(weights).sum())
    assert slope(1.0) == 6
    weights.iloc[0] = 5
    assert slope(1.0) == 10


@pytest.mark.sampled(4)
def test_a_fit_for_each_pixel_of_a_chunked_cube_compiles_once_in_each_worker(tmp_path):
    (script := tmp_path / "fit.py").write_text(_ON_DASK)
    run = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    same, error, *compiles = python(run, TECGEN_CACHE_DIR=tmp_path / "cache").split()
    assert same == "True" and float(error) < 1e-9
    assert max(map(int, compiles)) == 1


_ON_DASK = """
import numpy as np, xarray as xr, tecgen as tg
from distributed import Client, LocalCluster

@tg.vectorize(signature="(t),(t)->(),()")
def fit(signal, times, tolerance):
    p, step = np.array([signal[0], 1.0]), np.ones(2)
    residuals = lambda p: p[0] * np.exp(-p[1] * times) - signal
    while abs(step).max() > tolerance:
        step = tg.lstsq(tg.jacfwd(residuals)(p), residuals(p)).solution
        p = p - step
    return p[0], p[1]

if __name__ == "__main__":
    times = xr.DataArray(np.linspace(0, 2, 12), dims="t")
    rates = xr.DataArray(np.random.default_rng(0).uniform(0.5, 2, (41, 51)), dims=("y", "x"))
    cube = 3 * np.exp(-times * rates)
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        _, found = xr.apply_ufunc(
            fit, cube.chunk(y=20, x=25), times, kwargs={"tolerance": 1e-10},
            input_core_dims=[["t"], ["t"]], output_core_dims=[[], []],
            dask="parallelized", output_dtypes=[float, float],
        )
        found = found.compute()
        compiles = client.run(lambda: tg.cache_info().compiles).values()
    plain = fit(cube.transpose("y", "x", "t"), times, tolerance=1e-10)[1]
    print(found.values.tobytes() == plain.tobytes(), abs(plain - rates.values).max(), *compiles)
"""
