"""Log-odds, and products with a logarithm in which a factor of 0 wins."""

import math

from tecgen.ir.functions.arithmetic import is_zero
from tecgen.ir.functions.choices import MINIMUM
from tecgen.ir.functions.exponentials import EXP, LOG, LOG1P, logistic
from tecgen.ir.functions.series import special
from tecgen.ir.scalar import Scalar, equal, where


def _logit(p: Scalar) -> Scalar:
    is_low = p < 0.25
    ratio = where(is_low, p, 2 * p - 1) / (1 - p)
    return where(is_low, LOG(ratio), LOG1P(ratio))


def _times(x: Scalar, log: Scalar, y: Scalar) -> Scalar:
    return where(is_zero(x) & equal(y, y), 0, x * log)


def _over(x: Scalar, y: Scalar) -> Scalar:
    return x / where(is_zero(x) & is_zero(y), 1, y)


def _relative_entropy(x: Scalar, y: Scalar) -> Scalar:
    ratio = x / y
    log = where((ratio > 1e-300) & (ratio < math.inf), LOG(ratio), LOG(x) - LOG(y))
    log = where((ratio > 0.5) & (ratio < 2), LOG1P((x - y) / y), log)
    edge = where(is_zero(x) & (y >= 0), 0, where(equal(x, x) & equal(y, y), math.inf, x + y))
    return where((x > 0) & (y > 0), x * log, edge)


LOGIT = special("logit", _logit, lambda g, out, p: (g / (p * (1 - p)),))
LOG_EXPIT = special(
    "log_expit", lambda x: MINIMUM(x, 0) - LOG1P(EXP(-abs(x))),
    lambda g, out, x: (g * logistic(-x),),
)  # fmt: skip
XLOGY = special(
    "xlogy", lambda x, y: _times(x, LOG(y), y),
    lambda g, out, x, y: (g * LOG(y), g * _over(x, y)), is_steep=True,
)  # fmt: skip
XLOG1PY = special(
    "xlog1py", lambda x, y: _times(x, LOG1P(y), y),
    lambda g, out, x, y: (g * LOG1P(y), g * _over(x, 1 + y)), is_steep=True,
)  # fmt: skip
ENTR = special(
    "entr", lambda x: where(x < 0, -math.inf, _times(-x, LOG(x), x)),
    lambda g, out, x: (-g * (LOG(x) + 1),), is_steep=True,
)  # fmt: skip
REL_ENTR = special(
    "rel_entr", _relative_entropy,
    lambda g, out, x, y: (g * (LOG(_over(x, y)) + 1), -g * _over(x, y)), is_steep=True,
)  # fmt: skip
