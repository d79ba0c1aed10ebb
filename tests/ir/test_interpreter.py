"""The interpreter is the oracle for other tests, so here it answers to NumPy."""

import numpy as np
import pytest
from support import assert_close, random

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.interpreter import interpret


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (lambda x: x @ x.mH, lambda x: x @ x.conj().mT),
        (lambda x: tg.norm(x, 3, 1), lambda x: np.linalg.norm(x, 3, 1)),
        (lambda x: tg.cross(x, x[::-1], -1), lambda x: np.cross(x, x[::-1])),
        (lambda x: x.prod(0) - x.mean(0), lambda x: x.prod(0) - x.mean(0)),
        (lambda x: tg.concatenate([x, x[:, 1:]], 1), lambda x: np.concatenate([x, x[:, 1:]], 1)),
        (lambda x: x.T.reshape(-1, 2), lambda x: x.T.reshape(-1, 2)),
        (lambda x: tg.solve(x[:, 1:], x.mT), lambda x: np.linalg.solve(x[:, 1:], x.mT)),
        (lambda x: tg.det(x[:, 1:]), lambda x: np.linalg.det(x[:, 1:])),
        (tg.pinv, np.linalg.pinv),
        (lambda x: tg.svd(x).S, np.linalg.svdvals),
        (lambda x: tg.qr(x, "r"), lambda x: np.linalg.qr(x, "r")),
        (lambda x: tg.eigh(x[:, :3])[0], lambda x: np.linalg.eigvalsh(x[:, :3])),
        (lambda x: tg.lstsq(x[0], x**2, driver="gels")[0], lambda x: np.linalg.pinv(x[0]) @ x**2),
    ],
)
def test_programs_with_a_run_time_size_mean_what_numpy_does(function, truth):
    x = random((5, 4, 3), "complex128")
    program = trace_specs(function, [tg.Spec(("n", 4, 3), x.dtype)]).program
    assert_close(interpret(program, [x])[0], truth(x))
