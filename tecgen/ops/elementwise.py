"""Elementwise functions, on arrays, tensors and index expressions, with NumPy's meaning."""

from tecgen.frontend.tensors.tensor import elementwise
from tecgen.ir import functions as fn
from tecgen.ops.define import AnyArray, op


@op("x", elements=True)
def abs(x: AnyArray) -> AnyArray:
    """The magnitude, which is real.

    >>> tg.abs(np.array([-2, 3 + 4j]))
    array([2., 5.])
    """
    return elementwise(fn.ABS, x)


@op("x", elements=True)
def erf(x: AnyArray) -> AnyArray:
    """The error function, of real numbers.

    >>> tg.erf(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8427])
    """
    return elementwise(fn.ERF, x)


@op("x", elements=True)
def exp(x: AnyArray) -> AnyArray:
    """The exponential.

    >>> tg.exp(np.array([0.0, 1.0])).round(4)
    array([1.    , 2.7183])
    """
    return elementwise(fn.EXP, x)


@op("x", elements=True)
def log(x: AnyArray) -> AnyArray:
    """The natural logarithm.

    >>> tg.log(np.array([1.0, 10.0])).round(4)
    array([0.    , 2.3026])
    """
    return elementwise(fn.LOG, x)


@op("x", "y", elements=True)
def maximum(x: AnyArray, y: AnyArray) -> AnyArray:
    """The larger of two real operands, or NaN if either is.

    >>> tg.maximum(np.array([-1.0, 2.0, np.nan]), 0)
    array([ 0.,  2., nan])
    """
    return elementwise(fn.MAXIMUM, x, y)


@op("x", "y", elements=True)
def minimum(x: AnyArray, y: AnyArray) -> AnyArray:
    """The smaller of two real operands, or NaN if either is.

    >>> tg.minimum(np.array([-1.0, 2.0, np.nan]), 0)
    array([-1.,  0., nan])
    """
    return elementwise(fn.MINIMUM, x, y)


@op("x", elements=True)
def sign(x: AnyArray) -> AnyArray:
    """``x / abs(x)``, and 0 at 0.

    >>> tg.sign(np.array([-3.0, 0.0, 5.0]))
    array([-1.,  0.,  1.])
    """
    return elementwise(fn.SIGN, x)


@op("x", elements=True)
def sqrt(x: AnyArray) -> AnyArray:
    """The principal square root.

    >>> tg.sqrt(np.array([4.0, 9.0]))
    array([2., 3.])
    """
    return elementwise(fn.SQRT, x)


@op("x", elements=True)
def tanh(x: AnyArray) -> AnyArray:
    """The hyperbolic tangent.

    >>> tg.tanh(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.7616])
    """
    return elementwise(fn.TANH, x)


@op("condition", "x", "y", elements=True, conditions=["condition", "x", "y"])
def where(condition: AnyArray, x: AnyArray, y: AnyArray) -> AnyArray:
    """``x`` where ``condition`` holds, else ``y``. A condition on indices guards the branches.

    >>> tg.where(np.array([True, False]), np.array([1, 2]), 0)
    array([1, 0])
    """
    return elementwise(fn.WHERE, condition, x, y)
