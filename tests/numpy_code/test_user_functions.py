"""Functions that were written for NumPy, with no look at what tecgen supports."""

import pytest
from beside_numpy import assert_acts_as_numpy
from support import python
from user_functions import CASES


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
@pytest.mark.sampled(16)
def test_only_the_import_and_the_decorator_change(function):
    assert_acts_as_numpy(function, *CASES[function], ulps=100_000)


def test_scipys_special_functions_take_tensors_in_its_array_api_mode():
    script = """
        from scipy import special

        def function(x):
            return special.erf(x), special.expit(x), special.xlogy(x, x * x + 1)

        x = np.array([-800, -1, 0, 2.0])
        np.testing.assert_allclose(tg.jit(function)(x), function(x), 1e-14)
        print(tg.grad(special.expit)(np.float64(0)))
    """
    assert python(script, SCIPY_ARRAY_API=1) == "0.25"


@pytest.mark.sampled(4)
def test_scipy_rotates_under_jit_and_grad():
    script = """
        from scipy.spatial.transform import Rotation

        def turned(v, p):
            rotation = Rotation.from_rotvec(v)
            return rotation.as_matrix(), rotation.apply(p)

        def loss(v, p):
            matrix, moved = turned(v, p)
            return (matrix * np.arange(9).reshape(3, 3)).sum() + (moved * p[..., ::-1]).sum()

        rng = np.random.default_rng(0)
        for shape in [(3,), (40, 3)]:
            v, p, direction = rng.standard_normal((3, *shape))
            v[1:3] *= 1e-5
            v[3:4] = 0
            for ours, theirs in zip(tg.jit(turned)(v, p), turned(v, p)):
                np.testing.assert_allclose(ours, theirs, atol=1e-14)
            slope = (loss(v + 1e-6 * direction, p) - loss(v - 1e-6 * direction, p)) / 2e-6
            np.testing.assert_allclose(np.vdot(tg.grad(loss)(v, p), direction), slope, 1e-7)
    """
    python(script, SCIPY_ARRAY_API=1)
