"""Real PyTorch tensors that lie in the mock's memory, and claim to be on its GPU."""

import numpy as np
import pytest
import speed
from make_bundle import timed_entry
from mock_gpu.arrays import STREAM, Event, as_tensor as on_gpu, put_torch_on_the_gpu
from support import assert_close, interpreted, random

import tecgen as tg
from tecgen.tools.bench.cases import Case

torch = pytest.importorskip("torch")


@pytest.fixture
def cuda_torch(gpu, monkeypatch):
    put_torch_on_the_gpu(monkeypatch)
    return gpu.library()


def test_a_strided_tensor_gives_a_tensor_on_the_current_stream(cuda_torch):
    x = random((5, 4), "complex64")
    tensor, out = on_gpu(x), on_gpu(np.zeros((4, 4), "complex64"))
    assert_close(tg.matmul(tensor.T, tensor).numpy(), x.T @ x)
    assert cuda_torch.mock_last_stream() == STREAM
    tg.matmul(tensor.T, tensor[:, :4], out=out.T)
    assert_close(out.numpy(), x.T @ x)


def test_a_graph_of_pytorch_replays_a_call_with_its_scalar(cuda_torch):
    x, graph = on_gpu(np.eye(3)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tg.matmul(x, x.T, alpha=0.5)
    x *= 4
    graph.replay()
    assert_close(result.numpy(), 8 * np.eye(3))


def test_autograd_runs_the_backward_pass_on_the_gpu(cuda_torch):
    x, weights = random((40, 3, 2)), random((40, 2, 3))
    expected = interpreted(tg.grad(lambda x: (tg.pinv(x) * weights).sum()))(x)
    tensor = on_gpu(x).requires_grad_()
    (gradient,) = torch.autograd.grad(tg.pinv(tensor), tensor, on_gpu(weights))
    assert cuda_torch.mock_is_allocated(gradient.data_ptr(), gradient.nbytes)
    assert_close(gradient.numpy(), expected, ulps=1000)


def test_a_repeated_call_with_a_scalar_has_gradients_and_keeps_to_its_device(cuda_torch):
    x = random((4, 4))
    for place in (on_gpu, on_gpu, torch.from_numpy, torch.from_numpy, on_gpu):
        tensor = place(x).requires_grad_()
        result = tg.matmul(tensor, place(x), alpha=3.0)
        (gradient,) = torch.autograd.grad(result, tensor, place(np.eye(4)))
        assert gradient.is_cuda == result.is_cuda == (place is on_gpu)
        assert_close(gradient.numpy(), 3 * x.T)


def test_the_speed_table_of_a_bundle_counts_wrong_results(tmp_path, monkeypatch, capsys):
    cases = [
        Case("qr", (("float32", (50, 3, 3)),), {}, "small", 5),
        Case("dist", (("float32", (50,)),) * 2, {}, "grad", None, grad=True),
        Case("eigvals", (("float64", (50, 6, 6)),), {}, "small", 5),
        Case("t", (("float32", (9, 9)),), {}, "stream", None),
    ]
    entries = {f"case{number}": timed_entry(case) for number, case in enumerate(cases)}
    entries["case3"] = tg.abs, entries["case3"][1]
    tg.export(tmp_path / "timed", entries)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(speed, "TIMED", cases)
    assert speed.print_table(torch, tg.load(tmp_path / "timed"), "cpu") == 1
    rows = capsys.readouterr().out.splitlines()[-4:]
    assert [row.split(" | ")[-1] for row in rows] == ["ok |"] * 3 + ["DIFFERS |"]
