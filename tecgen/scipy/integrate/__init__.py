"""``scipy.integrate``. Derivatives follow the steps and the intervals that were chosen."""

from tecgen.scipy.integrate.odes import odeint, solve_ivp
from tecgen.scipy.integrate.quadrature import quad
from tecgen.scipy.table import scipys

__all__ = ["odeint", "quad", "solve_ivp"]
__getattr__ = scipys(__name__)
