"""The importer, against the torch networks that the files came from and against ONNX Runtime."""

import cv2
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stylefnm_core import assets
from stylefnm_core.experts import load_expert, onnx_file
from stylefnm_core.experts.graph import Graph
from stylefnm_core.experts.operators import conv


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gate(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def attend(x):
    count, tokens, width = x.shape
    q, k, v = x.reshape(count, tokens, 3, 2, width // 6).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(count, tokens, -1)


def iresnet():
    block = Residual(
        *(nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.PReLU(8)),
        *(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)),
    )
    head = (nn.Flatten(), nn.Dropout(), nn.Linear(512, 6), nn.BatchNorm1d(6), nn.PReLU(6))
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), block, *head)  # two readers of the first conv


def mobile():
    squeeze = (nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 2, 1), nn.ReLU(), nn.Conv2d(2, 8, 1))
    return nn.Sequential(
        *(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 8, 1, 2),
            nn.ReLU6(),
            nn.MaxPool2d(2, ceil_mode=True),
        ),
        *(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), nn.Hardswish(), nn.PReLU()),
        *(Gate(*squeeze, nn.Hardsigmoid()), nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
        Apply(lambda x: F.normalize(torch.max(*x.chunk(2, 1)).view(x.size(0), -1))),
    )


def transformer():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 4, 4), Apply(lambda x: x.flatten(2).transpose(1, 2))),
        Residual(nn.LayerNorm(8), nn.Linear(8, 24), Apply(attend), nn.GELU()),
        Apply(lambda x: x[:, 0] + x[:, 1:].mean(1)),
    )


def randomized(make):
    torch.manual_seed(0)
    network = make().eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.PReLU):
            layer.weight.data.normal_()  # slopes below 0 and above 1 included
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.bias.data.normal_()
            layer.running_mean.normal_()
            layer.running_var.uniform_(0.5, 2)
    return network


@pytest.mark.parametrize(
    ("window", "stride", "pad", "groups", "bias"),
    [(3, 1, 1, 4, True), (3, 2, 1, 4, False), (5, 3, 2, 4, True), (1, 1, 0, 1, True)],
)
@pytest.mark.parametrize("size", [(8, 8), (7, 10), (1, 1)])
def test_the_quicker_convolutions_are_torchs(window, stride, pad, groups, bias, size):
    layer = nn.Conv2d(4, 4, window, stride, pad, groups=groups, bias=bias).requires_grad_(False)

    def ours(x):
        return conv(x, layer.weight, layer.bias, strides=[stride] * 2, pads=[pad] * 4, group=groups)

    x = torch.randn(3, 4, *size)
    torch.testing.assert_close(value_and_gradient(ours, x), value_and_gradient(layer, x))


def value_and_gradient(network, x):
    x = x.clone().requires_grad_()
    y = network(x)
    direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return y, torch.autograd.grad(y, x, direction)[0]


@pytest.mark.parametrize(
    ("make", "opset"),
    [(iresnet, 9), (iresnet, 17), (mobile, 11), (mobile, 18), (transformer, 14), (transformer, 20)],
)
def test_exports_keep_their_values_and_gradients(export, make, opset):
    network, x = randomized(make), torch.randn(3, 3, 16, 16)
    model = export(network, opset=opset)
    imported = Graph(model)
    torch.testing.assert_close(value_and_gradient(imported, x), value_and_gradient(network, x))
    quick = onnx_file.session(model, threads=1).run(None, {"x": x.numpy()})[0]
    torch.testing.assert_close(torch.tensor(quick), network(x))
    assert imported.to("meta")(x.to("meta")).shape == network(x).shape  # no weight stays behind


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)',
        'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 1]> (x, w)',
        "y = Conv <pads = [0, 1, 2, 0]> (x, w)",
        "y = MaxPool <kernel_shape = [3, 3], pads = [0, 0, 1, 1], strides = [2, 2]> (x)",
        "y = AveragePool <kernel_shape = [3, 3], pads = [0, 0, 1, 1]> (x)",
        "y = Slice (x, minus, far, two, minus)",
        "y = Gather <axis = 3> (x, minus)",
        "y, z = Split <axis = 1, num_outputs = 2> (x)",
        "y = ReduceSum <keepdims = 0> (x, two)",
        "d = DequantizeLinear <axis = 0> (q, b) \n y = Conv (x, d)",
        "f = Flatten <axis = 3> (x) \n y = Gemm <transA = 1, alpha = 0.5> (f, f)",
        "y = InstanceNormalization (x, b, b)",
        "y = LpNormalization <axis = 1> (x)",
    ],
)
def test_operators_match_onnx_runtime(body):
    header = '<ir_version: 10, opset_import: ["": 21]> g (float[2,3,8,8] x) => (float[] y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    random = np.random.default_rng(0)
    constants = {
        "w": random.normal(size=(4, 3, 3, 3)).astype(np.float32),
        "q": random.integers(-9, 9, (3, 3, 1, 1), np.int8),
        "b": np.float32([0.5, 1, 2]),
        "minus": np.array([-1]),
        "far": np.array([-(2**62)]),
        "two": np.array([2]),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    x = random.normal(size=(2, 3, 8, 8)).astype(np.float32)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]
    np.testing.assert_allclose(Graph(model)(torch.tensor(x)), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["sface", "mobilefacenet"])
def test_real_networks_match_onnx_runtime_with_their_gradients(shared, name):
    expert, model = load_expert(name), onnx.load(assets.locate(name))
    del model.graph.input[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def reference(x):
        return np.concatenate(
            [session.run(None, {model.graph.input[0].name: i[None]})[0] for i in x.numpy()]
        )

    photos = sorted((shared / "faces/london/neutral_front").glob("*.jpg"))[:3]
    faces = [cv2.imread(str(p), cv2.IMREAD_COLOR_RGB)[110:410, 106:406] for p in photos]
    crops = np.stack([cv2.resize(face, (expert.template.width, 112)) for face in faces])
    x = torch.tensor(crops).permute(0, 3, 1, 2).float()
    x, step = (x, 1.0) if name == "sface" else ((x - 127.5) / 128, 1 / 128)
    expected = reference(x)
    np.testing.assert_allclose(expert.network(x), expected, atol=1e-4, rtol=0)
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(expert.embed(crops), unit, atol=1e-5)

    # A central difference in ONNX Runtime, along the gradient, must give the gradient's length.
    (gradient,) = torch.autograd.grad(expert.network(x.requires_grad_()).sum(), x)
    length = gradient.flatten(1).norm(dim=1)
    nudge = gradient / length.view(-1, 1, 1, 1) * step
    rise = (reference(x.detach() + nudge) - reference(x.detach() - nudge)).sum(1)
    np.testing.assert_allclose(rise / (2 * step), length, rtol=0.02)
