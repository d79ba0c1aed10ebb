"""Uses each part of an installed tecgen once, in a folder that is not the checkout."""

import runpy
import sys
from importlib import resources, util
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import tecgen as tg

package = resources.files(tg)
assert Path(tg.__file__).is_relative_to(sys.prefix)
assert not any(
    map(util.find_spec, ["torch", "jax", "numba", "pandas", "xarray", "dask", "matplotlib"])
)
assert all((package / name).is_file() for name in ["py.typed", "__init__.pyi", "numpy/linalg.pyi"])
assert any(path.name.endswith(".jsonl") for path in (package / "tuning_logs").iterdir())

readme = (Path(__file__).parents[1] / "README.md").read_text()
Path("first.py").write_text(readme.split("```python\n")[1].split("```")[0])
runpy.run_path("first.py")

small, large = np.diag([2.0, 4]), np.random.default_rng(0).standard_normal((90, 70))
assert_allclose(tg.pinv(small), np.diag([0.5, 0.25]))
assert_allclose(tg.jit(lambda x: np.trace(x @ x))(small), 20)
assert_allclose(tg.grad(tg.det)(small), np.diag([4, 2]))


@tg.vmap
def running_total(xs):
    return tg.scan(lambda total, x: (total + x, total + x), 0.0, xs)[1]


assert_allclose(running_total(large), large.cumsum(axis=1), atol=1e-12)
assert_allclose(tg.vectorize(np.sum, "(n)->()", progress=True)(large), large.sum(axis=1))

assert "Lapack" in tg.lower(tg.svdvals, large).schedule
assert_allclose(tg.svdvals(large), np.linalg.svdvals(large))

rows = tg.Spec(("n", 70), "float64")
tg.export("kit", {"totals": (running_total, [rows]), "values": (tg.svdvals, [large])})
kit = tg.load("kit")
assert_allclose(kit.totals(large[:5]), large[:5].cumsum(axis=1), atol=1e-12)
assert_allclose(kit.values(large), np.linalg.svdvals(large))
