"""Built-in functions, ``math``, the real ``numpy``, masks, and other people's functions."""

import cmath
import functools
import math
import numbers

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from oracle import same, same_for_each
from support import python, random

import tecgen as tg

ROWS, TABLE = random((9, 12)), np.arange(10.0) ** 2
EXPRESSIONS = [
    lambda x: (min(x[0], x[1], 0.0), max(x), min(x, key=abs), max((x[0], 1), (x[1], 2))),
    lambda x: ((int(x[0]), 1) == (0, 1), [int(x[0]), x[1]] < [0, 0], (int(x[0]),) in [(0,), (1,)]),
    lambda x: (math.remainder(x[0] * 9, 2), math.ulp(x[0]), math.lcm(int(x[0] * 9), 6)),
    lambda x: (min(np.nan, x[0]), min(x[0], np.nan), max(x[:0], default=3)),
    lambda x: (sum(x), sum([x[0], 1], 2), sum(x > 0), any(x > 2), all([x[0], x[1] > 0])),
    lambda x: (int(x[0] * 9), float(x[1]), bool(x[2] > 0), round(x[3] * 9), round(x[4], 2)),
    lambda x: (divmod(x[0], 0.3), divmod(int(x[0] * 9), 4), abs(x[1]), pow(x[2], 2), x[3].item()),
    lambda x: (float(x[0]) * x.astype(np.float32), math.sin(x[0]) * np.float32(x[1])),
    lambda x: (sorted(x)[1], sorted([x[0], x[1], x[2]], reverse=True), complex(x[0], x[1]) ** 2),
    lambda x: (functools.reduce(max, [x[0], x[1]]), [*map(int, x[:2] * 9)]),
    lambda x: [isinstance(x, np.ndarray), isinstance(x[0], float), isinstance(x[0], np.ndarray)],
    lambda x: [isinstance(int(x[0]), numbers.Integral), type(x) is np.ndarray, np.isscalar(x[0])],
    lambda x: [hasattr(x, "__len__"), hasattr(x[0], "__len__"), isinstance(x[0], int | str)],
    lambda x: [f(x[0]) for f in (math.exp, math.atan, math.erf, math.fabs, math.tanh, math.modf)],
    lambda x: [f(x[0] * 9) for f in (math.floor, math.ceil, math.trunc, math.isnan, math.isinf)],
    lambda x: [f(x[0] * 9) for f in (math.erfc, math.gamma, math.lgamma)],
    lambda x: [f(x[0], x[1]) for f in (math.atan2, math.hypot, math.copysign, math.fmod)],
    lambda x: (math.log(abs(x[0]), 3), math.pow(2, x[1]), math.isclose(x[0], x[0] + 1e-12)),
    lambda x: (math.fsum([1e100, x[0], -1e100]), math.prod(x), math.dist(x[:2], x[2:4])),
    lambda x: [f(int(abs(x[0]) * 4)) for f in (math.factorial, math.isqrt)],
    lambda x: (math.gcd(int(x[0] * 99), 60), math.comb(20, int(abs(x[1]) * 9))),
    lambda x: (cmath.exp(1j * x[0]), cmath.sqrt(x[1]), cmath.polar(x[0] + 1j), cmath.rect(2, x[0])),
    lambda x: (np.array([[x[0], 1], [0, x[1]]]), np.asarray([x[0]]), np.int32(x[0] * 9)),
    lambda x: (TABLE[int(abs(x[0]) * 3)], TABLE[1 : 2 + int(x[0] > 0)].sum(), TABLE[:2].dot(x[:2])),
    lambda x: x[:2] @ scipy.linalg.expm(np.eye(2) * np.linspace(0, 1, 2)),
    lambda x: (x[x > 0].sum(), len(x[x > 0]), (x[x < 1] * ROWS[0][x < 1]).mean(), x[x < 1].max()),
    lambda x: [(np.arange(n, 9) @ x[n:9], np.arange(n, -5, -2).sum()) for n in [int(abs(x[0]))]],
    lambda x: sum(range(3) if x[0] > 0 else range(int(x[1] * 9), -9, -1)),
    lambda x: (x[x > 0].size > 5, np.nonzero(x < 1)[0][0], x.reshape(4, 3)[x[:4] > 0].sum(0)),
]


@pytest.mark.parametrize("function", EXPRESSIONS, ids=range(len(EXPRESSIONS)))
def test_each_item_gets_what_python_gives(function):
    same_for_each(function, ROWS)


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("digits", [1, 2, 9])
def test_pythons_floats_are_rounded_by_their_exact_value(digits):
    near_ties = [*(np.arange(-999, 999) + 0.5) / 10**digits, 1e300, np.inf, 1e-300]
    found = tg.vmap(lambda x: round(float(x), digits))(np.array(near_ties))
    assert found.tolist() == [round(float(x), digits) for x in near_ties]


@pytest.mark.parametrize("items", [lambda x: x, lambda x: [(x[0], 1), (x[1], 2)]])
def test_sorted_refuses_nan(items):
    with pytest.raises(ValueError, match="NaN, which has no order"):
        tg.jit(lambda x: sorted(items(x)))(np.array([2.0, np.nan, 1.0]))


def test_arrays_that_numpy_makes_can_be_written():
    def fill(target, x):
        target[0] = x

    def made(x):
        own = np.zeros(3), np.ndarray(3, float), np.eye(3)[0], TABLE[:3].copy(), np.arange(3.0)
        scaled = TABLE * 2
        scaled[1] = x[1]
        for target in own:
            target[1:] = 0
            fill(target, x[0])
        flat = np.ones(6)
        flat.shape = 2, 3
        return own, scaled, flat

    same_for_each(made, ROWS)


def test_writes_through_masks():
    def clipped(x, y):
        mask = x > 0
        y[mask] = np.sqrt(x[mask]) + y[mask]
        y[x < -1] += 2 * x[x < -1]
        for i in np.flatnonzero(mask):
            x[i] = i

    same_for_each(clipped, ROWS, ROWS[::-1].copy())
    same(lambda x: x[x > 0].std(), ROWS)


def test_the_gradient_through_a_mask():
    found = tg.grad(lambda x: np.sqrt(x[x > 0]).sum())(np.array([-1.0, 4, 0]))
    assert_allclose(found, [0, 0.25, 0])


def test_a_handler_that_asks_about_types_runs_as_in_python():
    def length(x):
        try:
            return len(x)
        except TypeError:
            return -1

    same(lambda x: (length(x), length(x[0])), TABLE)


def test_an_installed_library_is_read_too(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "theirs.py").write_text(
        "import numpy as np\n"
        "def clamp(x):\n    return x if x > 0 else 0.0\n"
        "def counted(x):\n    return np.zeros(int(x))\n"
    )
    (tmp_path / "mine.py").write_text(
        "import theirs\ndef good(x):\n    return theirs.clamp(x)\n"
        "def bad(x):\n    return theirs.counted(x)\n"
    )
    script = f"""
        sys.path += {[str(folder), str(tmp_path)]}
        import mine
        print(tg.vmap(mine.good)(np.array([-1.0, 2])))
        try:
            tg.jit(mine.bad)(np.float64(2))
        except TypeError as error:
            print(error)
    """
    result, error = python(script).split("\n", 1)
    assert result == "[0. 2.]"
    assert "mine.py:5: return theirs.counted(x)" in error


def test_numbas_helpers_are_read_as_python():
    numba = pytest.importorskip("numba")
    helper = numba.njit(lambda x: x if x > 0 else 0.0)

    def total(x):
        found = 0.0
        for i in numba.prange(len(x)):
            found += helper(x[i])
        return found

    assert tg.jit(total)(ROWS[0]) == pytest.approx(np.maximum(ROWS[0], 0).sum())


def _ramp(x, slope=2):
    return slope * x if x > 0 else -1.0


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.piecewise(x, [x < 0, x > 1], [np.negative, lambda x: x * x, 7]),
        lambda x, n: np.piecewise(x[1], x[1] > 0, [np.log]),
        lambda x, n: np.vectorize(_ramp)(x[:, None], slope=n),
        lambda x, n: np.vectorize(lambda a, b: a @ b, signature="(k),(k)->()")(np.outer(x, n), n),
        lambda x, n: (np.gcd(n, 18), np.lcm(n[:, None], n), np.gcd.reduce(n), math.frexp(x[0])),
        lambda x, n: np.sort(abs(np.roots(x))),
        lambda x, n: np.histogram2d(x, n, (3, 2)),
        lambda x, n: np.histogram2d(x, n, [[-2, 0, 3], [0, 9, 30]], density=True, weights=n + 9),
        lambda x, n: (np.add.reduceat(x, [0, 3, 1]), np.maximum.reduceat(np.outer(n, x), n % 5, 1)),
    ],
)
def test_numpys_rarer_functions(function):
    same(function, np.array([-1.5, 0.25, 2, 0, 3]), np.array([12, -8, 0, 27, 6]))
