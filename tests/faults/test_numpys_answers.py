"""Where NumPy's answer was silently another: its views, its errors, its cutoffs and its dtypes."""

# ruff: noqa: E501

import warnings

import numpy as np
import pytest
from beside_numpy import assert_acts_as_numpy, interpreted_with_checks, with_the_import_changed
from numpy.testing import assert_allclose
from support import random, sourceless

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.frontend import trees
from tecgen.frontend.calls.function import trace_specs

OPERANDS = {
    "m": random((3, 3)),
    "v": np.array([0.5, 2, -1]),
    "f": np.float32([1, 2, 5]),
    "i": np.array([2, 0, -1]),
    "u": np.uint8([200, 3, 255]),
    "n": np.array([[1, 5], [np.nan, np.nan]]),
    "z": np.array(1),
}


def function_of(source):
    """Statements, and last what is returned."""
    *lines, results = source.split("; ")
    body = "".join(f"    {line}\n" for line in [*lines, f"return {results}"])
    exec(f"def function({', '.join(OPERANDS)}):\n{body}", scope := {"np": np, "tg": tg})
    return scope["function"]


def check(source):
    assert_acts_as_numpy(function_of(source), *OPERANDS.values(), run=interpreted_with_checks)


def traced(source):
    function = with_the_import_changed(function_of(source))
    return interpreted_with_checks(function)(*OPERANDS.values())


VIEWS = [
    "m.conj()", "m.conjugate().T", "np.diff(m, 0)", "np.linalg.matrix_power(m, 1)", "np.polyder(v, 0)",
    "np.meshgrid(v, v, copy=False, sparse=True)[1]", "np.ix_(i, i)[0]", "m[i[0], i[1], ...]",
    "np.einsum('ij->ji', m, dtype=complex)", "np.histogram(m, f)[1]", "np.asfortranarray(m.T)",
]  # fmt: skip
COPIES = [
    "m[z]", "m[np.array(1)]", "m[:, np.where(v[0] > 0, 1, 0)]", "m.flat[1:4]", "np.asarray(m.T, order='C')",
    "np.asfortranarray(m)", "np.meshgrid(v, v)[0]",
]  # fmt: skip


@pytest.mark.parametrize("made", VIEWS + COPIES)
def test_a_write_passes_between_a_result_and_its_source_as_in_numpy(made):
    check(f"y = {made}; y[...] = 1; m, v, f, i, y")
    check(f"y = {made}; m += 1; v += 1; f += 1; i += 1; y")


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"s = v.sum(); y = {view}; y[...] = 7; s, y"
            for view in ("np.atleast_1d(s)", "np.asarray(s)", "s.reshape(1)", "s[...]", "s[None]")
        ),
        *(
            f"y = {array}; same = y; y += 1; same"
            for array in (
                "np.where(v[0] > 0, v[1], 0)", "np.tensordot(v, v, 1)", "(v[:1] + 1).reshape(())",
                "z.astype(float)", "np.asarray(v[0])",
            )
        ),
        "np.isscalar(z), np.isscalar(v[0])",
    ],
)  # fmt: skip
def test_a_scalar_is_no_array_without_axes(source):
    check(source)


@pytest.mark.parametrize(
    "made",
    [
        "np.zeros((3, 3), order='F')", "np.full((3, 3), v[0], order='F')", "m.copy('F')",
        "np.array(m.T, order='C')", "m.T.copy() + 1", "np.dot(m.T, m)", "m[i]", "np.cumsum(m, 0)",
    ],
)  # fmt: skip
def test_a_known_memory_order_decides_whether_a_reshape_is_a_view(made):
    check(f"y = {made}; y.reshape(-1)[1] = 7; y.T.reshape(-1)[5] = 8; y")


@pytest.mark.parametrize(
    "source",
    [
        *(
            f"y = {made}; y.reshape(-1)[1] = 7; y"
            for made in (
                "np.zeros_like(m.T)", "np.full_like(m.T, v[0])", "np.ones((3, 3)).T + 1",
                "np.einsum('ij,jk->ki', m, m)", "m[:, i]", "np.fft.fft(np.eye(3).T)",
                "np.array(np.broadcast_to(v, (3, 3)))", "np.eye(3)[::-1].T.cumsum(0)",
            )
        ),
        "y = m.T + 1; y[...] = m; w = y * 2; w.reshape(-1)[1] = 7; w",
        "m[:, i[0]].ravel()[1] = 7; m",
        "y = m * 1j; y.real.ravel()[1] = 7; y",
        "y = np.arange(3); np.trim_zeros(y)[0] = 7; y",
        "y = np.arange(3); w = np.trim_zeros(y); y[1] = 7; w",
        "y = np.arange(3.0); w = np.lib.stride_tricks.as_strided(y, (2,)); y[1] = 7; w",
    ],
)  # fmt: skip
def test_a_write_whose_reach_is_not_known_is_refused(source):
    with pytest.raises(TypeError, match=r"used after a write|cannot reach the array"):
        traced(source)


def test_a_constant_that_numpy_returns_as_it_is_stays_the_same_tensor():
    check("y = np.ones(3); np.require(y)[1] = 4; np.real_if_close(y)[0] = v[0]; y")


def test_a_write_to_numpys_own_view_of_a_constant_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        tg.lower(sourceless(lambda: np.asarray(tnp.ones(3)).fill(2)))


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("np.nanargmax(n, 1)", ValueError),
        ("np.nanargmin(n[1])", ValueError),
        ("i ** i", ValueError),
        ("np.power(2, i)", ValueError),
        ("i ** np.array([1, -1, 2])", ValueError),
        ("np.bincount(i, minlength=3)", ValueError),
        ("np.digitize(m, v)", ValueError),
        ("np.histogram(m, v)", ValueError),
        ("np.histogram(n, 3)", ValueError),
        ("np.histogram(m, 3, (v[1], v[0]))", ValueError),
        ("np.average(v, weights=i * [1, 0, 2])", ZeroDivisionError),
        ("np.average(m, 0, m - m)", ZeroDivisionError),
        ("np.cov(m, aweights=v)", ValueError),
        ("np.cov(m, fweights=abs(v))", TypeError),
        ("np.quantile(m, v)", ValueError),
        ("np.nanpercentile(m, v[2])", ValueError),
        ("np.partition(v, 3)", ValueError),
        ("np.argpartition(v, i[0] + 1)", ValueError),
        ("np.searchsorted(v, v, sorter=i)", ValueError),
        ("np.interp(v, f, f, period=i[1])", ValueError),
        ("np.linalg.matrix_rank(n)", np.linalg.LinAlgError),
        ("i[0] = n[1, 0]; i", ValueError),
        ("i[i[0]] = v[0] * 1e30; i", OverflowError),
        ("np.array([u[0], 1], 'int8')", OverflowError),
        ("np.array([v[0], 300], 'uint8')", OverflowError),
        ("i[:2] = [1, np.nan]; i", ValueError),
        ("i.put(0, np.nan); i", ValueError),
        ("np.fill_diagonal(u[None], 300); u", OverflowError),
        ("np.insert(u, 0, -1)", OverflowError),
        ("round(n[1, 0])", ValueError),
        ("round(v)", TypeError),
        ("s = v[0]; s[...] = 1; s", TypeError),
        ("np.sum(m, 0, out=m)", ValueError),
        ("np.select([i], [v])", TypeError),
    ],
)
def test_numpys_error_does_not_become_a_plausible_number(source, error):
    with pytest.raises(error):
        function_of(source)(*(x.copy() for x in OPERANDS.values()))
    with pytest.raises(error):
        traced(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("np.bincount(u, minlength=255)", "cannot grow beyond minlength"),
        ("np.add.at(i, [0], v[0]); i", "float64 values do not fit int64"),
        ("np.maximum.at(u, i, i); u", "int64 values do not fit uint8"),
        ("u.mean(dtype='uint8')", "cannot be taken in uint8"),
    ],
)
def test_what_would_have_another_answer_is_refused(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        traced(source)


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x: np.nanargmax(x, axis=1), OPERANDS["n"], "All-NaN slice"),
        (lambda i: 2**i, OPERANDS["i"], "negative power"),
    ],
)
def test_a_compiled_call_raises_numpys_error_and_the_next_one_works(function, bad, message):
    compiled, good = tg.jit(function), np.ones_like(bad)
    with pytest.raises(ValueError, match=message):
        compiled(bad)
    assert compiled(good).tolist() == function(good).tolist()


@pytest.mark.parametrize(
    "source",
    [
        "i**2, i**u, v**i, i ** np.arange(3), np.nanargmax(i), np.linalg.matrix_rank(i[None])",
        "np.bincount(u, minlength=256), np.digitize(v, [0, 1]), np.histogram(v, 4, (0, 1))",
        "np.average(v, weights=[1, 2, 3]), np.quantile(v, 0.3), np.partition(v, 1)",
        "i[0] = u[0]; i[1:] = v[1:]; u[0] = v[0]; f[0] = v[0]; i",
        "tg.fori_loop(0, 3, lambda k, total: total + i**k, i)",
    ],
)
def test_no_check_is_made_where_dtypes_or_constants_rule_the_error_out(source):
    function = with_the_import_changed(function_of(source))
    problems = [x.problem for x in trace_specs(function, [*OPERANDS.values()]).failures]
    # The place of a quantile is an index that is data.
    assert [x for x in problems if "off its axis" not in x] == []


@pytest.mark.parametrize(
    "call",
    [
        "np.clip(f, -t, t), np.clip(u, -k, k * 200), np.full_like(f, t), np.where(f > 1, f, t)",
        "np.linspace(f, t, 3), np.logspace(f, t, 2), np.histogram(f, 2, (-1, t))",
        "np.zeros(1, np.result_type(f, t)), np.zeros(1, np.result_type(u, k))",
        "np.select([f > 1], [f], t), np.choose(f > 1, [f, t]), np.r_[f, t], np.r_[u, k]",
        "np.fmax(f, t), np.heaviside(f, t), np.divmod(u, k + 1), np.concatenate([f, t], None)",
        "np.pad(f, 1, constant_values=t), np.imag(t) + f, np.sum(u, initial=k), np.unwrap(f, period=t + 1)",
    ],
)
def test_a_counter_gives_the_dtypes_of_a_python_number(call):
    made = eval(f"lambda np, f, u, k: (lambda t: ({call}))(k * 0.5)")
    f, u = OPERANDS["f"], OPERANDS["u"]
    expected = made(np, f, u, 2)
    start = trees.mapped(np.zeros_like, expected)

    def function(f, u):
        return tg.fori_loop(0, 3, lambda k, _: made(tnp, f, u, k), start)

    # A carry that changes its dtype would be an error.
    found = interpreted_with_checks(function)(f, u)
    for ours, theirs in zip(*map(trees.leaves, (found, expected)), strict=True):
        assert_allclose(ours, theirs, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("value", "error"), [(lambda k: k * np.inf, ValueError), (lambda k: k * 200.0, OverflowError)]
)
def test_a_python_float_that_no_integer_holds_cannot_be_assigned(value, error):
    def step(k, u):
        u[1:] = value(k)
        return u

    with pytest.raises(error):
        interpreted_with_checks(lambda u: tg.fori_loop(0, 3, step, u.copy()))(OPERANDS["u"])


@pytest.mark.parametrize(
    "source",
    [
        "np.tile(u, 3)[:8].prod() / 2, u.sum(), u.mean(), (u > 3).max(), u.astype('uint32').prod()",
        "np.quantile(u, 1), np.nanquantile(i, [0, 1]), np.quantile(i + 2**60, 0.5, method='lower')",
        "np.unwrap(u), np.unwrap(i * 5, period=7)",
        "np.nanvar(n, 1, ddof=2), np.nanstd(v, ddof=3), np.nanmedian(m[:, :0], 1), np.cov(m, ddof=5)",
        "np.linalg.norm(n, 0, 1), np.linalg.vector_norm(n, ord=0), np.cross([np.inf, v[0]], v)",
        "np.prod(np.tile(u, 4), out=np.zeros(())), np.cumprod(np.tile(u, 4), out=np.zeros(12))",
        "(v > 0) ** 2, round(v[1]) * f, np.allclose(v, v) + np.array_equal(v, v)",
        "np.histogram(v[:0], 2), np.histogram(i + 2**60, np.sort(i) + 2**60), np.digitize(v, [])",
        "np.apply_along_axis(lambda row, found=[0.5, 1]: found.pop(), 1, n), np.subtract.reduce(v, initial=v[0])",
        "y = i + 2**60 + 1; np.copyto(y, v, 'unsafe', where=v > 1); y",
    ],
)
def test_values_and_dtypes_are_numpys(source):
    check(source)


def test_float32_fits_have_numpys_cutoff():
    days = np.arange(10_000, 10_021, dtype="float32")
    design = np.stack([days, np.ones_like(days)], 1)

    def fits(a, b):
        return np.linalg.lstsq(a, b)[0], np.linalg.pinv(a).astype(float) @ b

    for found in tg.jit(fits)(design, 3 * days - 29_900):
        assert_allclose(found, [3, -29_900], 1e-2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_function_cuts_singular_values_where_numpy_does(dtype):
    a = np.diag([1, 1e-6, 6e-7, 1e-14, 1.2e-15, 1.5e-16, 1e-17]).astype(dtype)[
        [*range(7)] + [6] * 30
    ]

    def counts(a):
        kept = [np.linalg.pinv(a), np.linalg.pinv(a, rtol=None)]
        ranks = [np.linalg.lstsq(a, a, rcond)[2] for rcond in (None, -1, 0, 2)]
        return [(abs(p).max(1) > 0.5).sum() for p in kept], ranks, np.linalg.matrix_rank(a)

    assert_acts_as_numpy(counts, a, run=interpreted_with_checks)


def test_polyfit_has_the_cutoff_of_its_points_dtype():
    x = np.linspace(1000, 1001, 20, dtype="float32")
    with warnings.catch_warnings(action="ignore"):
        expected = np.polyfit(x, x * x - 5, 2)
    assert_allclose(
        interpreted_with_checks(lambda x: np.polyfit(x, x * x - 5, 2))(x), expected, 1e-6
    )


@pytest.mark.parametrize("method", ["linear", "midpoint"])
def test_a_quantile_beside_an_infinite_value_is_numpys(method):
    def quantiles(x):
        return [f(x, [0, 0.1, 0.5, 1], 1, method=method) for f in (np.quantile, np.nanquantile)]

    x = np.array([[1, 2, np.inf], [-np.inf, 1, 2], [1, np.inf, np.nan], [1, 2, 4]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(tg.jit(quantiles)(x), quantiles(x))
