"""Random draws: their distributions, their independence, and what they do to their sources."""

import random as pythons_random

import numpy as np
import pytest
import scipy.stats as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_as_undecorated, interpreted, python, sourceless

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.frontend.tensors.tensor import mapped
from tecgen.ir.functions.philox import PHILOX

N = 200_000
# Each test of a hypothesis fails a sound generator with this probability, for a given seed.
LEVEL = 1e-5


@pytest.mark.parametrize("run", [tg.jit, interpreted])
def test_the_generator_gives_random123s_known_answers(run):
    counters = [(0, 0), (2**64 - 1, 2**64 - 1), (0x85A308D3243F6A88, 0x0370734413198A2E)]
    keys = np.array([0, 2**64 - 1, 0x299F31D0A4093822], np.uint64)
    found = run(lambda *x: mapped(PHILOX, *x))(*np.array(counters, np.uint64).T, keys)
    assert found.tolist() == [0xE169C58D6627E8D5, 0x41C83B0E408F276D, 0x94FDCCEBD16CFE09]


LAWS = [
    ("random", (), st.uniform()),
    ("uniform", (-2, 3), st.uniform(-2, 5)),
    ("standard_normal", (), st.norm()),
    ("normal", (1, 3), st.norm(1, 3)),
    ("lognormal", (0.5, 2), st.lognorm(2, scale=np.exp(0.5))),
    ("exponential", (3,), st.expon(scale=3)),
    *(("gamma", (a, 2), st.gamma(a, scale=2)) for a in (0.05, 1, 2.5, 1e6)),
    *(("beta", ab, st.beta(*ab)) for ab in ((0.3, 0.5), (2, 7), (400, 1))),
    ("chisquare", (3,), st.chi2(3)),
    ("standard_t", (2.5,), st.t(2.5)),
    ("standard_cauchy", (), st.cauchy()),
    ("laplace", (1, 2), st.laplace(1, 2)),
    ("logistic", (1, 2), st.logistic(1, 2)),
    ("gumbel", (1, 2), st.gumbel_r(1, 2)),
    ("rayleigh", (2,), st.rayleigh(scale=2)),
    ("weibull", (0.7,), st.weibull_min(0.7)),
    ("pareto", (3,), st.lomax(3)),
    ("integers", (-3, 10), st.randint(-3, 10)),
    ("integers", (0, 3 << 61), st.uniform(0, 3 << 61)),
    *(("poisson", (mean,), st.poisson(mean)) for mean in (0.01, 3, 9.99, 10, 47.3, 1e9)),
    *(
        ("binomial", np_, st.binom(*np_))
        for np_ in ((1, 0.3), (19, 0.5), (20, 0.5), (1000, 0.993), (200, 0.7), (10**10, 0.2))
    ),
    ("geometric", (0.2,), st.geom(0.2)),
    ("negative_binomial", (3.5, 0.2), st.nbinom(3.5, 0.2)),
]


def fit_of(sample, law):
    """A chi-squared test, whose outer bins hold 1 in 10,000."""
    tail = np.array([1e-4, 1e-3, 1e-2])
    edges = np.unique(law.ppf([*tail, *np.linspace(0.04, 0.96, 24), *(1 - tail)]))
    edges = edges[law.sf(edges) > 0]
    expected = np.diff([0, *law.cdf(edges), 1]) * len(sample)
    counts = np.bincount(np.searchsorted(edges, sample), minlength=len(expected))
    return st.chisquare(counts, expected).pvalue


@pytest.mark.parametrize(("name", "parameters", "law"), LAWS, ids=[f"{x[:2]}" for x in LAWS])
@pytest.mark.parametrize("how", ["whole", "mapped"])
@pytest.mark.sampled(10)
def test_each_distribution_fits_to_its_tails(name, parameters, law, how):
    rng = np.random.default_rng(0)
    if how == "whole":
        sample = tg.jit(lambda rng: getattr(rng, name)(*parameters, size=N))(rng)
    else:
        each = tg.vmap(lambda _, *own: getattr(rng, name)(*own))
        sample = each(np.zeros(N), *(np.full(N, x) for x in parameters))
    assert fit_of(sample, law) > LEVEL


def test_normal_draws_reach_five_deviations():
    @tg.vmap
    def count_beyond(seed):
        rng, count = np.random.default_rng(seed), 0
        for _ in range(1000):
            count += abs(rng.standard_normal()) > 4.5
        return count

    total = count_beyond(np.arange(20_000)).sum()
    assert st.binomtest(int(total), 20_000_000, 2 * st.norm.sf(4.5)).pvalue > LEVEL


FORMS = [
    lambda r: r.random(),
    lambda r: r.random((2, 3)),
    lambda r: r.normal(np.zeros(3), 2),
    lambda r: r.normal(size=()),
    lambda r: r.uniform(np.zeros((2, 1)), np.ones(3), (4, 2, 3)),
    lambda r: r.standard_gamma(np.ones(2)),
    lambda r: r.poisson([1.0, 30.0]),
    lambda r: r.binomial(5, 0.5),
    lambda r: r.choice(5),
    lambda r: r.choice(np.arange(3, dtype=np.float32)),
    lambda r: r.choice([1, 5, 9], (2, 2), p=[0.5, 0.25, 0.25]),
    lambda r: r.choice(7, 3, replace=False),
    lambda r: r.permutation(4),
    lambda r: r.permutation(np.ones((3, 2))),
    lambda r: r.multivariate_normal([0, 1], np.eye(2), (3, 4)),
    lambda r: r.dirichlet([1, 2, 3], 2),
    lambda r: r.normal(size=0),
]
OWN_FORMS = [
    lambda r: np.random.rand(2, 3),
    lambda r: np.random.randn(),
    lambda r: np.random.randint(5),
    lambda r: np.random.randint(2, 5, 3, np.uint8),
    lambda r: np.random.random_sample(2),
    lambda r: np.random.ranf(),
    lambda r: r.integers(5),
    lambda r: r.integers(0, 255, 4, np.uint8, endpoint=True),
    lambda r: r.integers(2, size=3, dtype=bool),
    lambda r: r.integers(0, 2**64, 3, np.uint64),
    lambda r: r.random(3, np.float32),
    lambda r: r.standard_normal(out=np.empty((2, 2))),
    lambda r: r.choice(np.ones((4, 3)), 2, axis=1),
    lambda r: r.spawn(2)[1].normal(size=2),
    lambda r: st.norm.rvs(1, 2, size=3, random_state=r),
]


@pytest.mark.parametrize(
    ("draw", "source"),
    [
        *((draw, np.random.default_rng(0)) for draw in FORMS + OWN_FORMS),
        *((draw, np.random.RandomState(0)) for draw in FORMS),
    ],
)
def test_shapes_and_dtypes_are_numpys(draw, source):
    def function(x):
        found = draw(source)
        return found, found + x  # which tells Python's numbers from NumPy's

    expected = [*map(np.asarray, function(np.float32(1)))]
    found = tg.lower(function, np.float32(1))._program.outputs[:2]
    assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]


def test_samples_and_orders_are_even():
    rng, p = np.random.default_rng(0), np.array([0.5, 0, 0.3, 0.2])

    @tg.vmap
    def draw(row):
        rng.shuffle(row)
        pair = rng.choice(4, 2, replace=False, p=p)
        return rng.permutation(3) @ [9, 3, 1], rng.choice(4, p=p), pair[1], rng.choice(3, 2, False)

    rows = np.tile(np.arange(3), (60_000, 1))
    orders, chosen, seconds, pairs = draw(rows)
    for codes in (orders, rows @ [9, 3, 1], pairs @ [3, 1]):
        counts = np.unique(codes, return_counts=True)[1]
        assert len(counts) == 6
        assert st.chisquare(counts).pvalue > LEVEL
    second = p * ((p / (1 - p)).sum() - p / (1 - p))
    for sample, law in ((chosen, p), (seconds, second)):
        counts = np.bincount(sample)
        assert counts[1] == 0
        assert st.chisquare(counts[p > 0], law[p > 0] * len(sample)).pvalue > LEVEL


@pytest.mark.parametrize(
    "cov", [[[2, -1, 0], [-1, 3, 1], [0, 1, 1]], [[1, 2, 0], [2, 4, 0], [0] * 3]]
)
@pytest.mark.parametrize("is_data", [False, True])
def test_a_multivariate_normal_has_its_covariance_even_if_singular(cov, is_data):
    rng, cov = np.random.default_rng(0), np.array(cov, float)
    x = tg.jit(lambda c: rng.multivariate_normal([1, 2, 3], c if is_data else cov, N))(cov)
    assert_allclose(x.mean(0), [1, 2, 3], atol=0.03)
    assert_allclose(np.cov(x.T), cov, atol=0.07)


def test_a_covariance_may_be_indefinite_by_its_rounding():
    rng, cov = np.random.default_rng(0), np.ones((3, 3)) - 1e-12 * np.eye(3)
    x = tg.jit(lambda c: rng.multivariate_normal(np.zeros(3), c, N))(cov)
    assert_allclose(np.cov(x.T), cov, atol=0.03)


def test_a_frozen_distribution_draws_from_its_own_generator():
    (law := st.norm(1, 2)).random_state = np.random.default_rng(3)
    draw, start = tg.jit(lambda: law.rvs(size=2)), law.random_state.bit_generator.state
    first, law.random_state.bit_generator.state = draw(), start
    assert_array_equal(draw(), first)


def _in_pythons_loops(rng):
    found, n = np.zeros(24), 0
    while n < 12 + (rng.random() > 2):
        found[n], n = rng.normal(), n + 1
    for k in range(12, 24):
        found[k] = rng.normal() if rng.random() < 0.5 else -rng.normal()
    return found


def _in_a_scan(rng):
    steps = tg.scan(lambda c, _: (c, rng.normal(size=2)), 0, length=11)[1]
    return np.concatenate([steps.ravel(), [rng.normal(), rng.normal()]])


def _in_a_while_and_a_cond(rng):
    def step(state):
        n, found = state
        found[n] = tg.cond(rng.random() < 0.5, rng.normal, lambda: -rng.normal())
        return n + 1, found

    return tg.while_loop(lambda state: state[0] < 24, step, (0, np.zeros(24)))[1]


def _in_maps_in_a_loop(rng):
    return np.concatenate([tg.vmap(lambda x: x + rng.normal())(np.zeros(2)) for _ in range(12)])


def _from_new_generators(rng):
    found = np.zeros(24)
    for k in range(24):
        found[k] = np.random.default_rng(rng.integers(2**62)).normal()
    return found


NESTS = [_in_pythons_loops, _in_a_scan, _in_a_while_and_a_cond, _in_maps_in_a_loop]


@pytest.mark.parametrize("draw", [*NESTS, _from_new_generators])
@pytest.mark.parametrize("source", ["shared", "seeds"])
def test_neighbouring_steps_items_calls_and_seeds_are_uncorrelated(draw, source):
    rng, count = np.random.default_rng(0), 20_000
    each = tg.vmap(lambda seed: draw(rng if source == "shared" else np.random.default_rng(seed)))
    first, second = (each(np.arange(count) + n * count) for n in range(2))
    columns = np.hstack([first[1:], first[:-1], second[1:]])
    assert len(np.unique([first, second])) == 2 * first.size
    assert abs(np.corrcoef(columns.T) - np.eye(72)).max() < 5.5 / np.sqrt(count)
    assert fit_of(first.ravel(), st.norm()) > LEVEL


def test_a_call_advances_its_source_and_a_seed_repeats_the_run(traces):
    draw = tg.jit(lambda rng, scale: scale * (np.random.randn(3) + rng.normal()))

    def run():
        np.random.seed(4)
        rng = np.random.default_rng(5)
        return [*draw(rng, 1.0), *draw(rng, 2.0), np.random.rand(), rng.random()]

    first, count = run(), len(traces)
    assert first == run()
    assert len({*first}) == 8
    assert len(traces) == count


def test_a_run_has_the_same_bits_on_any_number_of_threads():
    script = """
        import hashlib, tecgen.numpy as tnp
        tnp.random.seed(1)
        each = tg.vmap(lambda a: tnp.random.gamma(a) + tnp.random.poisson(a))
        each = each(np.linspace(0, 30, 100_001))
        whole = tg.jit(lambda: tnp.random.normal(size=300_001))()
        print(hashlib.sha256(each.tobytes() + whole.tobytes()).hexdigest())
    """
    assert python(script, TECGEN_NUM_THREADS="1") == python(script, TECGEN_NUM_THREADS="3")


def test_an_items_draws_depend_on_its_seed_alone():
    def walk(seed):
        rng, x = np.random.default_rng(seed), 0.0
        while abs(x) < 3:
            x += rng.normal() * rng.gamma(2.0)
        return x

    seeds = np.arange(100)
    found = tg.vmap(walk)(seeds)
    assert_array_equal(tg.vmap(walk)(seeds[::-3]), found[::-3])
    assert tg.jit(walk)(seeds[17]) == found[17]


def test_one_seed_gives_one_stream_however_it_is_drawn():
    @tg.jit
    def both(seed):
        one, other = np.random.default_rng(seed), np.random.default_rng(seed)
        return np.array([one.normal() for _ in range(20)]), other.normal(size=20)

    assert_array_equal(*both(np.int64(3)))


def test_a_constant_seed_gives_numpys_numbers_for_parameters_that_are_data():
    def function(x):
        rng = np.random.default_rng(3)
        for _ in range(12):
            x = x + rng.normal(x.mean(), 2, 3) + rng.uniform(0, abs(x)) + rng.gamma(2.0, abs(x))
        rng.shuffle(x)
        return x + rng.choice(x) + rng.choice(3, p=abs(x) / abs(x).sum()) + rng.poisson(3.0)

    assert_allclose(tg.jit(function)(np.arange(3.0)), function(np.arange(3.0)))


def test_seeding_within_the_function_gives_numpys_numbers_and_reaches_the_caller():
    def function(x):
        np.random.seed(7)
        return x + np.random.rand(2)

    def case(jit):
        compiled = jit(function)
        return [compiled(np.ones(2)), np.random.rand(1), compiled(np.ones(2)), np.random.rand(1)]

    assert_as_undecorated(case)


@pytest.mark.parametrize("seeds", [(1, 2), (np.int64(1), np.int64(2))])
def test_a_long_loop_can_follow_a_seed_as_under_numba(seeds):
    @tg.jit
    def mean(seed):
        np.random.seed(seed)
        total = 0.0
        for _ in range(100_000):
            total += np.random.random()
        return total / 100_000

    assert mean(seeds[0]) == mean(seeds[0]) != mean(seeds[1]) == pytest.approx(0.5, abs=0.005)


def test_a_compiled_function_draws_anew_within_another():
    noise = tg.jit(lambda scale: scale * np.random.normal())
    noise(np.ones(()))
    assert len({*tg.vmap(lambda x: x + noise(np.ones(())))(np.zeros(50))}) == 50


def test_code_with_no_source_draws_through_our_namespace():
    assert len({*tg.vmap(sourceless(lambda x: x + tnp.random.rand()))(np.zeros(50))}) == 50


@pytest.mark.parametrize(
    ("draw", "slopes"),
    [
        (lambda r, a, b: r.normal(a, b, N) ** 2, lambda a, b: (2 * a, 2 * b)),
        (lambda r, a, b: r.uniform(a, b, N), lambda a, b: (0.5, 0.5)),
        (lambda r, a, b: r.gamma(a, b, N), lambda a, b: (b, a)),
        (lambda r, a, b: r.beta(a, b, N), lambda a, b: np.array([b, -a]) / (a + b) ** 2),
    ],
)
def test_the_gradient_of_a_mean_is_that_of_the_expectation(draw, slopes):
    gradient = tg.grad(lambda a, b, rng: draw(rng, a, b).mean(), (0, 1))
    assert_allclose(gradient(0.7, 2.0, np.random.default_rng(0)), slopes(0.7, 2.0), rtol=0.03)


def test_a_pullback_and_pytorch_see_the_draws_of_their_own_call():
    noisy = tg.jit(lambda x: x * np.random.normal(size=3))
    y, pullback = tg.vjp(noisy, np.ones(3))
    assert_array_equal(pullback(np.ones(3))[0], y)
    torch = pytest.importorskip("torch")
    (y := noisy(x := torch.ones(3, dtype=torch.float64, requires_grad=True))).sum().backward()
    assert_array_equal(x.grad, y.detach())


def test_a_frameworks_graph_needs_a_seed():
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match="default_rng"):
        jax.jit(tg.jit(lambda x: x + np.random.normal()))(1.0)
    seeded = jax.jit(tg.jit(lambda seed: np.random.default_rng(seed).normal(size=2)))
    assert (seeded(np.int32(1)) != seeded(np.int32(2))).all()


@pytest.mark.parametrize("name", ["normal", "gamma", "beta"])
def test_a_bad_parameter_spoils_only_its_item_and_hangs_nothing(name):
    each = tg.vmap(lambda seed, b: getattr(np.random.default_rng(seed), name)(b, b))
    found = each(np.arange(4), np.array([2.0, -1, np.nan, 3]))
    assert np.isnan(found[1:3]).all()
    assert_array_equal(found[::3], each(np.arange(4), np.array([2.0, 1, 1, 3]))[::3])


def _constant_seed_in_a_loop(x):
    rng = np.random.default_rng(0)
    while x < 100:
        x = x + rng.random()
    return x


KEPT = []


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: np.random.normal(x, -1), ValueError, "scale must not be negative"),
        (lambda x: np.random.poisson(-x), ValueError, "lam must not be negative"),
        (lambda x: np.random.binomial(3, 2 * x), ValueError, "p must be from 0 to 1"),
        (lambda x: np.random.choice(2, p=[x, x]), ValueError, "sum to 1"),
        (lambda x: np.random.choice(2, 3, False), ValueError, "cannot be chosen"),
        (lambda x: np.random.randint(int(x), 1), ValueError, "less than high"),
        (lambda x: np.random.normal([x, x], size=3), ValueError, "broadcast"),
        (lambda x: np.random.default_rng(-int(x)).random(), ValueError, "must not be negative"),
        (lambda x: np.random.default_rng(x).random(), TypeError, "must be an integer"),
        (lambda x: np.random.zipf(x + 1), TypeError, "np.random.zipf: it is not implemented"),
        (lambda x: x + pythons_random.random(), TypeError, "np.random"),
        (lambda x: st.t.rvs(3, random_state=np.random.default_rng(int(x))), TypeError, "follow"),
        (lambda x: KEPT.append(np.random.default_rng(int(x))), TypeError, "cannot outlive"),
        (lambda x: np.random.default_rng(0).poisson(x), TypeError, "constant seed"),
        (_constant_seed_in_a_loop, TypeError, "constant seed"),
        (
            lambda x: tg.custom_root(lambda y: y - np.random.rand(), x, lambda f, y: y),
            TypeError,
            "cannot be drawn here",
        ),
    ],
)
def test_what_cannot_be_drawn_is_named(function, error, message):
    with pytest.raises(error, match=message):
        tg.jit(function)(np.float64(1))
