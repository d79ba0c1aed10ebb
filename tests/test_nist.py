"""NIST's Statistical Reference Datasets for linear regression, which are not distributed here."""

import re
from pathlib import Path

import numpy as np
import pytest
from precise import least_squares, precisely

import tecgen as tg

FOLDER = Path(__file__).parents[2] / "shared" / "nist"
DIGITS = {
    "Norris": 11.5, "Pontius": 11, "NoInt1": 14, "NoInt2": 14, "Filip": 6.5, "Longley": 10,
    "Wampler1": 8.5, "Wampler2": 11.5, "Wampler3": 8.5, "Wampler4": 7, "Wampler5": 5,
}  # fmt: skip

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"NIST's data is not in {FOLDER}")


def problem(name):
    """The design matrix, the observations and the certified coefficients."""
    text = (FOLDER / f"{name}.dat").read_text()
    first, last = map(int, re.search(r"Data\s+\(lines (\d+) to (\d+)", text).groups())
    data = np.loadtxt(text.splitlines()[first - 1 : last])
    certified = {int(n): float(b) for n, b in re.findall(r"(?m)^\s+B(\d+)\s+(\S+)\s+\S+\s*$", text)}
    if data.shape[1] == 2:
        x = data[:, 1:] ** np.array(list(certified))
    else:
        x = np.column_stack([np.ones(len(data)), data[:, 1:]])
    return x, data[:, 0], np.array(list(certified.values()))


@pytest.mark.parametrize("name", DIGITS)
@pytest.mark.parametrize("driver", ["gels", None, "gelsd"])
@pytest.mark.parametrize("batch", [(), (19,)])
@pytest.mark.sampled(24)
def test_lstsq_reaches_the_certified_digits(solve_by, name, driver, batch):
    x, y, certified = problem(name)
    fit = solve_by(tg.lstsq, np.broadcast_to(x, batch + x.shape), y, driver=driver)
    if name == "Filip" and driver != "gels":
        assert np.all(fit.rank < len(certified))  # its condition number is 1.8e15
    else:
        assert np.all(fit.rank == len(certified))
        assert np.max(abs(fit.solution / certified - 1)) <= 10 ** -DIGITS[name]


@pytest.mark.parametrize("name", DIGITS)
@pytest.mark.parametrize("batch", [(), (19,)])
@pytest.mark.sampled(24)
def test_refinement_reaches_the_digits_of_an_exact_solve(solve_by, name, batch):
    x, y, certified = problem(name)
    exact = precisely(least_squares, x, y[:, None])[:, 0].real
    fit = solve_by(tg.lstsq, np.broadcast_to(x, batch + x.shape), y, driver="gels", refine=True)
    error, least = (np.max(abs(b / certified - 1)) for b in (fit.solution, exact))
    assert error <= max(least * 10**0.5, 1e-14)
