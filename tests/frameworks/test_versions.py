"""An older framework's arrays still work, and what needs a newer one says so."""

import pytest
from support import python

OUTCOME = """
        def outcome(action):
            try:
                return float(action())
            except RuntimeError as error:
                return str(error).splitlines()[0]
"""


@pytest.mark.sampled(4)
def test_an_older_pytorch_is_refused_only_by_its_compiler():
    pytest.importorskip("torch")
    script = """
        import torch, torch._dynamo

        class Model(torch.nn.Module):
            def forward(self, x):
                return tg.sum(x)

        torch.__version__ = type(torch.__version__)("2.9.1+cu128")
        x, sizes = torch.ones(3), [{0: torch.export.Dim("n")}]
        print(outcome(lambda: torch.func.grad(tg.sum)(x)[0]))
        print(outcome(lambda: torch.export.export(Model(), (x,), dynamic_shapes=sizes)))
        print(outcome(lambda: torch.compile(Model(), backend="eager")(x)))
    """
    eager, *refused = python(OUTCOME + script).splitlines()
    assert eager == "1.0"
    assert ["need PyTorch 2.10 or later, but this is 2.9.1" in x for x in refused] == [True, True]


def test_an_older_jax_is_refused_only_by_its_transforms():
    pytest.importorskip("jax")
    script = """
        import jax

        jax.__version__, x = "0.8.2.dev20251101", jax.numpy.ones(3)
        for function in (tg.sum, jax.jit(tg.sum), jax.grad(tg.sum)):
            print(outcome(lambda: function(x)))
    """
    eager, *refused = python(OUTCOME + script).splitlines()
    assert eager == "3.0"
    assert ["need JAX 0.9 or later, but this is 0.8.2" in x for x in refused] == [True, True]
