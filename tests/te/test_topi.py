"""TOPI's operators against PyTorch's, in value and in gradient."""

import math

import numpy as np
import pytest
from support import random

import tecgen as tg
from tecgen.codegen.tir import tvm

torch = pytest.importorskip("torch")
F, topi = torch.nn.functional, tvm.topi
nn, image = topi.nn, topi.image

LINE, PLANE, VOLUME = (2, 4, 9), (2, 4, 7, 6), (1, 2, 4, 5, 4)
LABELS, ROWS = np.array([2, 0, 4, 4]), np.array([[2, 0, 1], [1, 1, 3]])
GRID = 0.7 * random((2, 2, 3, 4))


def channels_last(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


def resized(method, mode, size=(10, 4), **options):
    return lambda x: image.resize2d(x, [0.0] * 4, size, "NCHW", method, mode, **options)


def sampled(method, padding, align):
    options = {"mode": method, "padding_mode": padding, "align_corners": align}
    return (
        lambda x, grid: image.grid_sample(x, grid, method, "NCHW", padding, align),
        lambda x, grid: F.grid_sample(x, grid.movedim(1, -1), **options),
        PLANE,
        GRID,
    )


# name: (TOPI's, PyTorch's, *arguments), where a shape stands for Gaussian float64 data
USUAL = {
    "conv2d": (
        lambda x, w: nn.conv2d(x, w, 2, 1, 1),
        lambda x, w: F.conv2d(x, w, None, 2, 1),
        PLANE, (3, 4, 3, 3),
    ),
    "max pool2d": (
        lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max", True),
        lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        PLANE,
    ),
    "adaptive avg pool": (
        lambda x: nn.adaptive_pool(x, (3, 4), "avg"),
        lambda x: F.adaptive_avg_pool2d(x, (3, 4)),
        PLANE,
    ),
    "layer_norm": (
        lambda x, w, b: nn.layer_norm(x, w, b, [2]),
        lambda x, w, b: F.layer_norm(x, (9,), w, b),
        *(random(shape, "float32", n) for n, shape in enumerate([LINE, (9,), (9,)])),
    ),
    "linear resize2d": (
        resized("linear", "half_pixel"),
        lambda x: F.interpolate(x, (10, 4), mode="bilinear"),
        random(PLANE, "float32"),
    ),
    "softmax": (lambda x: nn.softmax(x, 1), lambda x: x.softmax(1), LINE),
}  # fmt: skip
OTHERS = {
    "conv1d": (
        lambda x, w: nn.conv1d(x, w, 2, 2, 2),
        lambda x, w: F.conv1d(x, w, None, 2, 2, 2),
        LINE, (3, 4, 3),
    ),
    "conv1d NWC": (
        lambda x, w: nn.conv1d_nwc(x, w, 1, 1, 1),
        channels_last(lambda x, w: F.conv1d(x, w.permute(2, 1, 0), padding=1)),
        (2, 9, 4), (3, 4, 5),
    ),
    "conv2d NHWC": (
        lambda x, w: nn.conv2d_nhwc(x, w, 1, 2, 2, "float64"),
        channels_last(lambda x, w: F.conv2d(x, w.permute(3, 2, 0, 1), None, 1, 2, 2)),
        (2, 7, 6, 4), (3, 2, 4, 5),
    ),
    "group conv2d": (
        lambda x, w: nn.group_conv2d_nchw(x, w, 1, 1, 1, 2),
        lambda x, w: F.conv2d(x, w, padding=1, groups=2),
        PLANE, (6, 2, 3, 3),
    ),
    "depthwise conv2d": (
        lambda x, w: nn.depthwise_conv2d_nchw(x, w, 2, 1, 1),
        lambda x, w: F.conv2d(x, w.reshape(8, 1, 3, 3), None, 2, 1, groups=4),
        PLANE, (4, 2, 3, 3),
    ),
    "conv3d": (
        lambda x, w: nn.conv3d_ncdhw(x, w, (1, 2, 1), 1, 1, 1),
        lambda x, w: F.conv3d(x, w, None, (1, 2, 1), 1),
        VOLUME, (3, 2, 2, 3, 3),
    ),
    "conv1d_transpose": (
        lambda x, w: nn.conv1d_transpose_ncw(x, w, 2, 1, "float64", 1),
        lambda x, w: F.conv_transpose1d(x, w, None, 2, 1, 1),
        LINE, (4, 3, 3),
    ),
    "conv2d_transpose": (
        lambda x, w: nn.conv2d_transpose_nchw(x, w, (2, 2), 1, "float64", (1, 0)),
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0)),
        PLANE, (4, 3, 3, 3),
    ),
    "group conv2d_transpose": (
        lambda x, w: nn.group_conv2d_transpose_nchw(x, w, (2, 1), 1, "float64", (0, 0), 2),
        lambda x, w: F.conv_transpose2d(x, w, None, (2, 1), 1, groups=2),
        PLANE, (4, 3, 3, 3),
    ),
    "conv3d_transpose": (
        lambda x, w: nn.conv3d_transpose_ncdhw(x, w, (2, 1, 2), 1, "float64", (0, 0, 0)),
        lambda x, w: F.conv_transpose3d(x, w, None, (2, 1, 2), 1),
        VOLUME, (2, 2, 3, 3, 3),
    ),
    "dilated max pool1d": (
        lambda x: nn.pool1d(x, (3,), (2,), (2,), (1, 1), "max"),
        lambda x: F.max_pool1d(x, 3, 2, 1, 2),
        LINE,
    ),
    "avg pool2d with padding counted": (
        lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg", True, "NCHW", True),
        lambda x: F.avg_pool2d(x, 3, 2, 1, True, True),
        PLANE,
    ),
    "avg pool2d NHWC": (
        lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "avg", True, "NHWC", False),
        channels_last(lambda x: F.avg_pool2d(x, 3, 2, 1, True, False)),
        PLANE,
    ),
    "max pool3d": (
        lambda x: nn.pool3d(x, (2, 2, 2), (2, 2, 2), (1, 1, 1), (1,) * 6, "max"),
        lambda x: F.max_pool3d(x, 2, 2, 1),
        VOLUME,
    ),
    "adaptive max pool": (
        lambda x: nn.adaptive_pool(x, (4, 5), "max"),
        lambda x: F.adaptive_max_pool2d(x, (4, 5)),
        PLANE,
    ),
    "adaptive avg pool3d": (
        lambda x: nn.adaptive_pool3d(x, (3, 2, 3), "avg"),
        lambda x: F.adaptive_avg_pool3d(x, (3, 2, 3)),
        VOLUME,
    ),
    "global_pool": (lambda x: nn.global_pool(x, "avg"), lambda x: x.mean((2, 3), True), PLANE),
    "log_softmax": (nn.log_softmax, lambda x: x.log_softmax(-1), (4, 9)),
    "group_norm": (
        lambda x, w, b: nn.group_norm(x, w, b, 2, 1, [2, 3]),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        *(random(shape, "float32", n) for n, shape in enumerate([PLANE, (4,), (4,)])),
    ),
    "instance_norm": (
        lambda x, w, b: nn.instance_norm(x, w, b, 1, [2, 3]),
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        *(random(shape, "float32", n) for n, shape in enumerate([PLANE, (4,), (4,)])),
    ),
    "batch_norm": (
        lambda x, w, b: nn.batch_norm(x, w, b, w, b, training=True)[0],
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        PLANE, (4,), (4,),
    ),
    "rms_norm": (
        lambda x, w: nn.rms_norm(x, w, [2]),
        lambda x, w: F.rms_norm(x, (9,), w, 1e-5),
        random(LINE, "float32"), random((9,), "float32"),
    ),
    "lrn": (
        lambda x: nn.lrn(x, 3, 1, 0.5, 0.75, 2.0),
        lambda x: F.local_response_norm(x, 3, 0.5, 0.75, 2.0),
        random(PLANE, "float32"),
    ),
    "dense": (nn.dense, F.linear, (3, 5), (4, 5), (4,)),
    "matmul": (lambda a, b: topi.matmul(a, b, True), lambda a, b: a.T @ b, (5, 3), (5, 4)),
    "batch_matmul": (nn.batch_matmul, lambda a, b: a @ b.mT, (2, 3, 5), (2, 4, 5)),
    "einsum": (
        lambda a, b: topi.einsum("bij,jk->kb", a, b),
        lambda a, b: torch.einsum("bij,jk->kb", a, b),
        (2, 3, 5), (5, 4),
    ),
    "pad": (
        lambda x: nn.pad(x, (0, 1, 2), (0, 0, 1), 1.5),
        lambda x: F.pad(x, (2, 1, 1, 0), value=1.5),
        LINE,
    ),
    "mirror_pad": (
        lambda x: nn.mirror_pad(x, (0, 0, 2, 1), (0, 0, 1, 3), "REFLECT"),
        lambda x: F.pad(x, (1, 3, 2, 1), "reflect"),
        PLANE,
    ),
    **{
        f"{mode}_pad": (
            lambda x, mode=mode: getattr(nn, f"{mode}_pad")(x, (0, 0, 2, 1), (0, 0, 1, 3)),
            lambda x, mode=mode: F.pad(x, (1, 3, 2, 1), mode),
            PLANE,
        )
        for mode in ("reflect", "replicate", "circular")
    },
    "dilate": (
        lambda x: nn.dilate(x, (1, 3)),
        lambda x: torch.kron(x, x.new_tensor([[1, 0, 0]]))[:, :-2],
        (3, 4),
    ),
    "upsampling": (
        lambda x: nn.upsampling(x, 2, 3),
        lambda x: F.interpolate(x, scale_factor=(2, 3)),
        random(PLANE, "float32"),
    ),
    "nearest resize2d": (
        resized("nearest_neighbor", "asymmetric"),
        lambda x: F.interpolate(x, (10, 4)),
        random(PLANE, "float32"),
    ),
    "cubic resize2d": (
        resized("cubic", "align_corners", bicubic_alpha=-0.75),
        lambda x: F.interpolate(x, (10, 4), mode="bicubic", align_corners=True),
        random(PLANE, "float32"),
    ),
    "resize3d": (
        lambda x: image.resize3d(x, [0.0] * 6, (3, 7, 5)),
        lambda x: F.interpolate(x, (3, 7, 5), mode="trilinear"),
        random(VOLUME, "float32"),
    ),
    "bilinear grid_sample": sampled("bilinear", "zeros", True),
    "reflected grid_sample": sampled("bilinear", "reflection", False),
    "bicubic grid_sample": sampled("bicubic", "border", True),
    "affine_grid": (
        lambda x: image.affine_grid(x, (4, 5)),
        lambda x: F.affine_grid(x, (2, 1, 4, 5), True).movedim(-1, 1),
        random((2, 2, 3), "float32"),
    ),
    "depth_to_space": (
        lambda x: nn.depth_to_space(x, 2, mode="CRD"), lambda x: F.pixel_shuffle(x, 2), PLANE,
    ),
    "relu, also at 0": (nn.relu, F.relu, np.array([-1.0, 0.0, 2.0])),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.25), lambda x: F.leaky_relu(x, 0.25), LINE),
    "prelu": (nn.prelu, F.prelu, PLANE, (4,)),
    "softplus": (nn.softplus, F.softplus, LINE),
    "clip": (lambda x: topi.clip(x, -0.5, 1.0), lambda x: x.clamp(-0.5, 1), LINE),
    "sigmoid, also far out": (topi.sigmoid, torch.sigmoid, np.array([-900, -1.0, 0, 2, 900])),
    **{
        name: (getattr(topi, name), getattr(torch, name), np.linspace(0.1, 0.9, 5))
        for name in ("exp", "log", "log10", "rsqrt", "erf", "tanh", "cos", "asin", "atanh", "abs")
    },
    "fast_exp": (topi.fast_exp, torch.exp, random(LINE, "float32")),
    "power": (topi.power, torch.pow, np.linspace(0.5, 2, 4), (3, 1)),
    "divide": (topi.divide, torch.div, (3, 1, 4), (2, 1)),
    "maximum": (topi.maximum, torch.maximum, (3, 4), (4,)),
    "floor_mod": (topi.floor_mod, torch.remainder, (3, 4), (4,)),
    "sum": (lambda x: topi.sum(x, (0, 2), True), lambda x: x.sum((0, 2), True), LINE),
    "prod": (lambda x: topi.prod(x, 1), lambda x: x.prod(1), LINE),
    "min": (lambda x: topi.min(x, -1), lambda x: x.amin(-1), LINE),
    "take": (lambda x, i: topi.take(x, i, 1), lambda x, i: x[:, i], LINE, ROWS),
    "wrapped take": (
        lambda x, i: topi.take(x, i, 1, mode="wrap"), lambda x, i: x[:, i % 4], LINE, ROWS * -3,
    ),
    "gather": (lambda x, i: topi.gather(x, 1, i), lambda x, i: x.gather(1, i), (2, 4), ROWS),
    "gather_nd": (topi.gather_nd, lambda x, i: x[i[0], i[1]], (3, 4, 2), ROWS),
    "concatenate": (
        lambda *xs: topi.concatenate(xs, 1), lambda *xs: torch.cat(xs, 1), (2, 3), (2, 1), (2, 4),
    ),
    "stack": (lambda *xs: topi.stack(xs, 1), lambda *xs: torch.stack(xs, 1), (2, 3), (2, 3)),
    "split": (lambda x: topi.split(x, [2, 5], 2)[1], lambda x: x[..., 2:5], LINE),
    "strided_slice": (
        lambda x: topi.strided_slice(x, [1, 7], [4, 0], [2, -3], [1, 2]),
        lambda x: x[:, 1:4:2, [7, 4, 1]],
        LINE,
    ),
    "reshape": (lambda x: topi.reshape(x, (6, 12)), lambda x: x.reshape(6, 12), LINE),
    "tile": (lambda x: topi.tile(x, (2, 3)), lambda x: x.tile(2, 3), (2, 3)),
    "repeat": (lambda x: topi.repeat(x, 3, 1), lambda x: x.repeat_interleave(3, 1), (2, 3)),
    "flip": (lambda x: topi.flip(x, 1), lambda x: x.flip(1), LINE),
    "where": (topi.where, torch.where, random((3, 4)) > 0, (3, 4), (4,)),
    "trilu": (lambda x: topi.trilu(x, tvm.tirx.const(1), True), lambda x: x.triu(1), LINE),
    "nll_loss": (
        lambda x, t, w: nn.nll_loss(x, t, w, "mean", 0),
        lambda x, t, w: -(x[range(4), t] * w[t])[t != 0].sum() / w[t[t != 0]].sum(),
        (4, 5), LABELS, (5,),
    ),
}  # fmt: skip


def assert_matches(ours, theirs, *arguments):
    arrays = [random(x, seed=n) if isinstance(x, tuple) else x for n, x in enumerate(arguments)]
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    varying = [x for x in tensors if x.requires_grad]
    found, expected = tg.call_te(ours, *tensors), theirs(*tensors)
    tolerance = dict.fromkeys(("rtol", "atol"), 3e-5 if found.dtype == torch.float32 else 1e-10)
    torch.testing.assert_close(found, expected, **tolerance)
    weights = torch.tensor(random(tuple(found.shape), seed=9)).to(found.dtype)
    gradients = (torch.autograd.grad(y, varying, weights) for y in (found, expected))
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("name", USUAL)
def test_a_usual_operator_matches_pytorch_in_value_and_gradient(name):
    assert_matches(*USUAL[name])


@pytest.mark.sampled(24)
@pytest.mark.parametrize("name", OTHERS)
def test_another_operator_matches_pytorch_in_value_and_gradient(name):
    assert_matches(*OTHERS[name])


@pytest.mark.parametrize("odd", [-math.inf, math.nan])
def test_the_padding_of_a_max_pool_hides_no_element(odd):
    x = torch.tensor([[[odd, odd, 1.0, 2.0, odd]]])
    found = tg.call_te(nn.pool1d, x, (3,), (1,), (1,), (1, 1), "max")
    torch.testing.assert_close(found, F.max_pool1d(x, 3, 1, 1), equal_nan=True)


def test_a_second_derivative_through_autograd_matches_finite_differences():
    x = torch.tensor(random((2, 3)), requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: tg.call_te(nn.softmax, x), [x])
