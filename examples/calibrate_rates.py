"""Finds the rates of an epidemic from the counts of the sick, for each of many made-up towns.

The fit differentiates the integrator.
"""

import numpy as np
from beside_scipy import compared
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import tecgen as tg

DAYS = np.arange(3.0, 61, 3)


def epidemic(t, state, infection, recovery):
    healthy, sick = state
    return [-infection * healthy * sick, (infection * healthy - recovery) * sick]


def share_sick(rates):
    start = [0.99, 0.01]
    return solve_ivp(epidemic, (0, 60), start, t_eval=DAYS, args=rates, rtol=1e-6, atol=1e-9).y[1]


def calibrated(observed):
    return least_squares(lambda rates: share_sick(rates) - observed, [0.4, 0.12], bounds=(0, 2)).x


def towns(count):
    random = np.random.default_rng(0)
    rates = random.uniform([0.3, 0.08], [0.6, 0.16], (count, 2))
    return rates, random.normal(tg.vmap(share_sick)(rates), 0.003)


if __name__ == "__main__":
    rates, observed = towns(20_000)
    errors = abs(compared(calibrated, observed) / rates - 1)
    print(f"The median error of a rate is {np.median(errors):.1%}.")
