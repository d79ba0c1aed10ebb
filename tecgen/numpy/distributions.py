"""The methods of NumPy's ``Generator`` and ``RandomState``, on tensors.

A bad parameter is NumPy's ``ValueError`` if it is a constant, or if the result is an integer.
Otherwise the result is NaN.
"""

import math
import operator
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber, is_weak
from tecgen.frontend.tensors.shapes import as_size, as_tuple, broadcast_shapes
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tensors.tensor import Tensor, fresh, node_of, raise_where
from tecgen.frontend.transforms.control import cond
from tecgen.ir import index as ix
from tecgen.ir.dtypes import FLOAT32, FLOAT64, INT64, as_dtype
from tecgen.ir.functions.philox import BITS
from tecgen.ir.index import Shape
from tecgen.numpy import samplers
from tecgen.numpy.conversion import as_operand, is_symbolic
from tecgen.numpy.registry import require_default

_MAX_MEAN = 9.2e18


def _floats(*parameters: Any) -> list[Any]:
    given = [*map(as_operand, parameters)]
    if any(x.dtype.kind == "c" for x in given):
        raise KindError("a parameter of a distribution must be real")
    return [x.astype(FLOAT64) for x in given]


def _shape(size: Any, *parameters: Tensor) -> Shape:
    common = broadcast_shapes(*(x.extents for x in parameters))
    if size is None:
        return common
    shape = (*(as_size(as_index(n), "size") for n in as_tuple(size)),)
    if broadcast_shapes(shape, common) != shape:
        raise ShapeError(f"parameters of shape {common} do not fit size={shape}")
    return shape


def _result(x: Tensor, size: Any) -> Any:
    """With no size, a single number is Python's."""
    if size is None and not x.ndim:
        return WeakNumber(node_of(x))
    return Tensor(node_of(x), is_array=True, is_row_major=True)


def _sound(x: Any, is_bad: Any, problem: str) -> Any:
    if (known := constants.value_of(node_of(as_operand(is_bad)))) is None:
        return np.where(is_bad, math.nan, x)
    if known.any():
        raise OptionError(problem)
    return x


def _refuse(is_bad: Any, problem: str) -> None:
    raise_where(as_operand(is_bad), OptionError, problem)


def _not_negative(x: Any, name: str) -> Any:
    return _sound(x, x < 0, f"{name} must not be negative")


def _positive(x: Any, name: str) -> Any:
    return _sound(x, x <= 0, f"{name} must be positive")


def _into(x: Tensor, size: Any, dtype: Any, out: Any) -> Any:
    if as_dtype(dtype) not in (FLOAT32, FLOAT64):
        raise KindError(f"dtype must be float32 or float64, not {as_dtype(dtype)}")
    if out is None:
        return _result(x.astype(dtype).astype(FLOAT64 if size is None else dtype), size)
    if out.dtype != dtype or (size is not None and _shape(size) != out.extents):
        raise KindError(f"out is {out}, which does not have that dtype and size")
    out[...] = x.astype(dtype)
    return out


def _shifted_and_scaled(standard: str) -> Any:
    def method(self: "Distributions", loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = _floats(loc, scale)
        x = self._standard(standard, _shape(size, loc, scale))
        return _result(loc + _not_negative(scale, "scale") * x, size)

    return method


def _in_a_dtype(standard: str) -> Any:
    def method(
        self: "Distributions", size: Any = None, dtype: Any = FLOAT64, out: Any = None
    ) -> Any:
        x = self._standard(
            standard, _shape(size) if out is None else as_operand(out).extents, dtype
        )
        return _into(x, size, dtype, out)

    return method


class Distributions:
    """With ``numpys``, a real generator, the standard variates are its own."""

    def __init__(self, stream: Any, numpys: Any = None) -> None:
        self._take, self._numpys = stream.take, numpys

    def _standard(self, name: str, shape: Shape, dtype: Any = FLOAT64) -> Any:
        if self._numpys:
            more = {} if as_dtype(dtype) == FLOAT64 else {"dtype": dtype}
            return as_operand(getattr(self._numpys, name)(size=shape, **more))
        x = samplers.STANDARD[name](self._take(shape))
        is_cut = name == "random" and as_dtype(dtype) == FLOAT32  # rounding could give 1
        return np.floor(x * 2.0**24) * 2.0**-24 if is_cut else x

    def _gamma(self, a: Any, shape: Shape) -> Any:
        if self._numpys and (known := constants.value_of(node_of(a))) is not None:
            return as_operand(self._numpys.standard_gamma(known, shape))
        factor, exponent = samplers.log_gamma_parts(self._take(shape), a)
        return factor * np.exp(exponent)

    def _log_gamma(self, a: Any, shape: Shape) -> Any:
        factor, exponent = samplers.log_gamma_parts(self._take(shape), a)
        return np.log(factor) + exponent

    # Continuous

    random, standard_normal = _in_a_dtype("random"), _in_a_dtype("standard_normal")
    standard_exponential = _in_a_dtype("standard_exponential")
    normal = _shifted_and_scaled("standard_normal")
    laplace, logistic, gumbel = map(_shifted_and_scaled, ("laplace", "logistic", "gumbel"))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = _floats(low, high)
        width = _sound(high - low, ~np.isfinite(high - low), "high - low must be finite")
        width = (
            width if isinstance(self, LegacyDistributions) else _not_negative(width, "high - low")
        )
        return _result(low + width * self._standard("random", _shape(size, low, high)), size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return _result(np.exp(as_operand(self.normal(mean, sigma, size))), size)

    def _scaled(self, standard: str, scale: Any, size: Any) -> Any:
        scale = _not_negative(_floats(scale)[0], "scale")
        return _result(scale * self._standard(standard, _shape(size, scale)), size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled("standard_exponential", scale, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled("rayleigh", scale, size)

    def standard_cauchy(self, size: Any = None) -> Any:
        return self._scaled("standard_cauchy", 1.0, size)

    def weibull(self, a: Any, size: Any = None) -> Any:
        a = _not_negative(_floats(a)[0], "a")
        x = self._standard("standard_exponential", _shape(size, a))
        return _result(np.where(a == 0, 0, x ** (1 / a)), size)

    def pareto(self, a: Any, size: Any = None) -> Any:
        a = _positive(_floats(a)[0], "a")
        return _result(np.expm1(self._standard("standard_exponential", _shape(size, a)) / a), size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        a, scale = _floats(shape, scale)
        x = self._gamma(_not_negative(a, "shape"), _shape(size, a, scale))
        return _result(_not_negative(scale, "scale") * x, size)

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = FLOAT64) -> Any:
        return _into(
            as_operand(self.gamma(shape, 1.0, size)),
            size if np.ndim(shape) == 0 else (),
            dtype,
            None,
        )

    def chisquare(self, df: Any, size: Any = None) -> Any:
        return self.gamma(_positive(_floats(df)[0], "df") / 2, 2.0, size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        half = _positive(_floats(df)[0], "df") / 2
        log = self._log_gamma(half, shape := _shape(size, half))
        return _result(
            self._standard("standard_normal", shape) * np.exp((np.log(half) - log) / 2), size
        )

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        a, b = _floats(a, b)
        x, y = (self._log_gamma(_positive(each, "a and b"), _shape(size, a, b)) for each in (a, b))
        return _result(np.exp(x - np.logaddexp(x, y)), size)

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        alpha = _not_negative(_floats(alpha)[0], "alpha")
        logs = self._log_gamma(alpha, (*_shape(size), *_vector(alpha, "alpha").extents))
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        require_default("check_valid", check_valid, "warn", "raise", "ignore")
        require_default("method", method, "svd", "eigh", "cholesky")
        mean, cov = _floats(mean, cov)
        if cov.extents != _vector(mean, "mean").extents * 2:
            raise ShapeError(f"mean is {mean}, but cov is {cov}")
        x = self._standard("standard_normal", (*_shape(size), *mean.extents))
        if (known := constants.value_of(node_of(cov))) is not None:
            return mean + x @ self._numpys_factor(known, check_valid, tol, method).T
        if method == "cholesky":
            return mean + x @ np.linalg.cholesky(cov).T
        self._take((0,))  # NumPy's numbers would depend on the signs of its singular vectors
        factor = _semidefinite_factor(cov)
        is_bad = ~np.isclose(factor @ factor.T, cov, tol, tol).all()
        if check_valid == "raise":
            _refuse(is_bad, "cov must be symmetric and positive semidefinite")
        return (
            mean + x @ (factor if check_valid == "ignore" else np.where(is_bad, math.nan, factor)).T
        )

    def _numpys_factor(self, cov: Any, check_valid: str, tol: float, method: str) -> Any:
        np.random.default_rng(0).multivariate_normal(
            cov[0], cov, 0, check_valid, tol, method=method
        )
        if method == "cholesky":
            return np.linalg.cholesky(cov)
        if method == "eigh":
            values, vectors = np.linalg.eigh(cov)
            return vectors * np.sqrt(abs(values))
        left, values, right = np.linalg.svd(cov)
        return (right.T if isinstance(self, LegacyDistributions) else left) * np.sqrt(values)

    # Discrete

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = INT64,
        endpoint: bool = False,
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        if (kind := as_dtype(dtype)).kind not in "biu":
            raise KindError(f"dtype must be an integer's, not {kind}")
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
        low, high = (x if isinstance(x, int) else _whole(x) for x in (low, high))
        is_empty = high < low if endpoint else high <= low
        last = high if endpoint else high - 1
        for is_bad, problem in (
            (is_empty, "low must be less than high"),
            (as_operand(low < least) | as_operand(last > most), f"the range does not fit {kind}"),
        ):
            _refuse(is_bad, problem)
        first, end = (
            as_operand(x % (1 << 64), BITS) if isinstance(x, int) else x.astype(BITS)
            for x in (low, last)
        )
        span = last - low if isinstance(low, int) and isinstance(last, int) else end - first
        found = (first + samplers.up_to(self._take(_shape(size, first, end)), span)).astype(kind)
        return (
            _result(found, size)
            if dtype in (int, bool) and isinstance(dtype, type)
            else Tensor(node_of(found), size is not None, True)
        )

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        (mean,) = _floats(lam)
        is_sound = (mean >= 0) & (mean <= _MAX_MEAN)
        _refuse(~is_sound, "lam must not be negative, NaN or too large")
        block = self._take(_shape(size, mean))
        return _result(samplers.poisson(block, np.where(is_sound, mean, 0)), size)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        n, (p,) = _whole(n).astype(INT64), _floats(p)
        is_sound = (n >= 0) & (p >= 0) & (p <= 1)
        _refuse(~is_sound, "n must not be negative, and p must be from 0 to 1")
        block = self._take(_shape(size, n, p))
        return _result(samplers.binomial(block, n, np.where(is_sound, p, 0)), size)

    def geometric(self, p: Any, size: Any = None) -> Any:
        (p,) = _floats(p)
        _refuse(~((p > 0) & (p <= 1)), "p must be above 0, and at most 1")
        trials = samplers.exponential(self._take(_shape(size, p))) / -np.log1p(-p)
        return _result(np.clip(np.ceil(trials), 1, _MAX_MEAN).astype(INT64), size)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        n, p = _floats(n, p)
        is_sound = (n > 0) & (p > 0) & (p <= 1)
        _refuse(~is_sound, "n must be positive, and p above 0 and at most 1")
        return self.poisson(self._gamma(n, _shape(size, n, p)) * (1 - p) / p, size)

    # Orders and samples

    def _order(self, n: Any) -> Any:
        if self._numpys:
            return as_operand(self._numpys.permutation(n))
        return np.argsort(self._take((n,)).bits())

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if is_weak(x) or not as_operand(x).ndim:
            return fresh(node_of(self._order(max(operator.index(x), 0))))
        x = as_operand(x)
        return np.take(x, self._order(x.extents[axis]), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, list):
            x[:] = self.permutation(x, axis)
        elif isinstance(x, Tensor):
            x[...] = self.permutation(x, axis)
        else:
            advice = "Pass it as an argument, or use permutation."
            raise KindError("it can shuffle only an argument, or what the function made", advice)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        is_count, shape = not np.ndim(a), _shape(size)
        n = a if is_count else as_operand(a).shape[axis]
        if self._numpys and not is_symbolic(n) and _is_known(p):
            more = {} if shuffle else {"shuffle": False}
            known = p if p is None else np.asarray(as_operand(p))
            places = as_operand(self._numpys.choice(n, size, replace, known, **more))
        elif p is None and replace:
            places = Distributions.integers(self, n, size=shape)
        else:
            places = self._sample(as_size(as_index(n), "a"), shape, replace, p)
        if is_count:
            return _result(places, size)
        return np.take(as_operand(a), places[()] if size is None else places, axis)

    def _sample(self, n: Any, shape: Shape, replace: bool, p: Any) -> Any:
        count = ix.product(shape)
        if not replace and ix.estimate(count) > ix.estimate(n):
            raise OptionError(f"{count} cannot be chosen from {n} with replace=False")
        if p is None:
            return np.argsort(self._take((n,)).bits())[:count].reshape(shape)
        tolerance = np.finfo(np.result_type(as_operand(p).dtype, FLOAT32)).eps ** 0.5
        if (p := _floats(p)[0]).extents != (n,):
            raise ShapeError(f"p is {p}, for {n} choices")
        totals = np.cumsum(p)
        is_sound = (p >= 0).all() & (abs(totals[-1] - 1) <= tolerance)
        _refuse(~is_sound, "p must not be negative or NaN, and must sum to 1")
        if replace:
            places = np.searchsorted(totals / totals[-1], self._standard("random", shape), "right")
            return np.minimum(places, n - 1)
        _refuse((p > 0).sum() < count, "p has too few entries that are not 0")
        # The first of several exponential clocks to ring (Efraimidis and Spirakis, 2006)
        return np.argsort(samplers.exponential(self._take((n,))) / p)[:count].reshape(shape)


class LegacyDistributions(Distributions):
    def random_sample(self, size: Any = None) -> Any:
        return self.random(size)

    ranf = sample = random_sample

    def rand(self, *shape: Any) -> Any:
        return self.random(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self.integers(low, high, size, dtype)


def _whole(value: Any) -> Any:
    x = as_operand(value)
    return x if x.dtype == BITS else x.astype(INT64)


def _vector(x: Any, name: str) -> Any:
    if x.ndim != 1:
        raise ShapeError(f"{name} must be a vector, not {x}")
    return x


def _is_known(p: Any) -> bool:
    return p is None or constants.value_of(node_of(as_operand(p))) is not None


def _semidefinite_factor(cov: Any) -> Any:
    """Cholesky's, after the least shift of each variance that lets a singular matrix through.
    Where rounding has taken it further from definite, its eigenvectors serve."""

    def by_eigenvectors() -> Any:
        values, vectors = np.linalg.eigh(np.nan_to_num(cov))
        return vectors * np.sqrt(abs(values))

    variances = np.diagonal(cov)
    shift = np.where(variances == 0, 1, variances * (4 * len(cov) * 2.0**-52))
    factor = np.where(variances[:, None] == 0, 0, np.linalg.cholesky(cov + np.diag(shift)))
    return cond(np.isnan(factor).any(), by_eigenvectors, lambda: factor)
