"""``scipy.optimize``. Each module here checks arguments, runs a method, and gives its solution
the derivatives of the equation that it solves."""

from tecgen.scipy.optimize.fits import curve_fit, least_squares, nnls
from tecgen.scipy.optimize.minima import minimize, minimize_scalar, rosen, rosen_der
from tecgen.scipy.optimize.roots import brentq, fsolve, newton, root
from tecgen.scipy.table import scipys

__all__ = [
    "brentq", "curve_fit", "fsolve", "least_squares", "minimize", "minimize_scalar", "newton",
    "nnls", "root", "rosen", "rosen_der",
]  # fmt: skip
__getattr__ = scipys(__name__)
