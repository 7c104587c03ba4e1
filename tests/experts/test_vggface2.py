"""Random weights in both published layouts, against the network written out in plain torch."""

import io
import pickle
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from stylefnm_core.errors import UserError
from stylefnm_core.experts import load_expert, vggface2, weight_file

PARTS = ("weight", "bias", "running_mean", "running_var")
BLOCKS = [(stage, block) for stage, count in enumerate((3, 4, 6, 3)) for block in range(count)]


def layers():
    """Each convolution's names (generic, its norm's, Oxford's) and shape."""
    yield "conv1", "bn1", "conv1_7x7_s2", (64, 3, 7, 7)
    channels = 64
    for stage, block in BLOCKS:
        a, b, width = f"layer{stage + 1}.{block}", f"conv{stage + 2}_{block + 1}", 64 << stage
        yield f"{a}.conv1", f"{a}.bn1", f"{b}_1x1_reduce", (width, channels, 1, 1)
        yield f"{a}.conv2", f"{a}.bn2", f"{b}_3x3", (width, width, 3, 3)
        yield f"{a}.conv3", f"{a}.bn3", f"{b}_1x1_increase", (4 * width, width, 1, 1)
        if block == 0:
            yield (
                f"{a}.downsample.0",
                f"{a}.downsample.1",
                f"{b}_1x1_proj",
                (4 * width, channels, 1, 1),
            )
        channels = 4 * width


@pytest.fixture(scope="module")
def layouts():
    torch.manual_seed(0)
    generic, oxford = {"fc.weight": torch.zeros(8631, 1)}, {"classifier.bias": torch.zeros(8631)}
    for conv, norm, name, shape in layers():
        weight = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
        generic[f"{conv}.weight"] = weight
        oxford[f"{name}.weight"] = weight.flip(1) if conv == "conv1" else weight
        for part in PARTS:
            values = torch.rand(shape[0]) + (0.5 if part in ("weight", "running_var") else -0.5)
            generic[f"{norm}.{part}"] = oxford[f"{name}_bn.{part}"] = values
    return generic, oxford


def arrays(weights):
    return {name: tensor.numpy() for name, tensor in weights.items()}


def reference(weights, crops):
    def unit(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        scale, shift, mean, variance = (weights[f"{norm}.{part}"] for part in PARTS)
        x = F.conv2d(x, kernel, None, stride, kernel.shape[2] // 2)
        return F.batch_norm(x, mean, variance, scale, shift)

    x = (crops.flip(1) + 1) * 127.5 - torch.tensor([91.4953, 103.8827, 131.0912]).view(3, 1, 1)
    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, ceil_mode=True)
    for stage, block in BLOCKS:
        a, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        y = unit(x, f"{a}.conv1", f"{a}.bn1", stride).relu()
        y = unit(unit(y, f"{a}.conv2", f"{a}.bn2").relu(), f"{a}.conv3", f"{a}.bn3")
        x = (y + (x if block else unit(x, f"{a}.downsample.0", f"{a}.downsample.1", stride))).relu()
    return F.normalize(x.mean((2, 3)))


def test_both_layouts_give_the_reference_network(layouts, tmp_path, monkeypatch):
    generic, oxford = layouts
    (tmp_path / "resnet50_ft_weight.pkl").write_bytes(pickle.dumps(arrays(generic), protocol=3))
    torch.save(OrderedDict(oxford), tmp_path / "oxford.pth", _use_new_zipfile_serialization=False)
    monkeypatch.setenv("STYLEFNM_ASSETS", str(tmp_path))
    expert = load_expert("vggface2")
    assert load_expert(str(tmp_path / "oxford.pth")).key == expert.key

    pixels = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
    crops = (torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).requires_grad_()
    features, expected = expert(crops), reference(generic, crops)
    torch.testing.assert_close(features, expected)
    torch.testing.assert_close(torch.tensor(expert.embed(pixels)), expected)
    ours, theirs = (torch.autograd.grad(y[:, ::2].sum(), crops)[0] for y in (features, expected))
    assert torch.dist(ours, theirs) < 0.02 * theirs.norm()  # rounding flips a few ReLUs


@pytest.mark.parametrize(
    ("layout", "name", "shape", "message"),
    [
        (0, "fc.weight", (1000, 1), "does not classify 8631"),  # ImageNet's
        (1, "feat_extract.weight", (128, 1), "further layer feat_extract"),
        (1, "conv2_1_1x1_down.weight", (16, 1), "further layer conv2_1_1x1_down"),  # SE-ResNet
        (0, "layer1.0.conv1.weight", (64, 64, 3, 3), "has the shape"),  # ResNet-18
    ],
)
def test_its_relatives_are_refused(layouts, layout, name, shape, message):
    with pytest.raises(UserError, match=message):
        vggface2.to_onnx(arrays(layouts[layout]) | {name: np.zeros(shape, np.float32)}, "file")


def test_other_and_truncated_checkpoints_are_refused(tiny, tmp_path):
    file = tmp_path / "net.pth"
    torch.save({"epoch": 3, "state_dict": tiny.state_dict()}, file)
    with pytest.raises(UserError, match="lacks the layer conv1_7x7_s2"):
        load_expert(str(file))
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(UserError, match="cut short"):
        load_expert(str(file))


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_are_read_from_every_pickle_protocol(protocol):
    weights = OrderedDict(a=np.arange(6.0).reshape(2, 3).T, b=np.array([-1, 200], ">f4"))
    data = pickle.dumps(weights, protocol)
    assert weight_file.is_pickled(data)
    np.testing.assert_equal(weight_file.read_arrays(data, "file"), dict(weights))


@pytest.mark.parametrize("rows", [3, 0])  # with none, the file ends in a count, and not in values
def test_a_legacy_checkpoint_is_read_whole_or_not_at_all(rows):
    table = torch.arange(4.0 * rows).view(rows, 4)
    weights = {"part": table[:, :2], "turned": table.T, "none": torch.zeros(0, 2)}
    weights |= {"corner": table[1:, 2:]} if rows else {}
    weights |= {str(kind): table.to(kind) for kind in (torch.half, torch.bfloat16, torch.int64)}
    torch.save(weights, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    data = file.getvalue()
    expected = {name: tensor.float().numpy() for name, tensor in weights.items()}
    np.testing.assert_equal(weight_file.read_arrays(data, "file"), expected)
    for length in range(len(data)):
        with pytest.raises(UserError, match="cannot be read as weights"):
            weight_file.read_arrays(data[:length], "file")


def test_arrays_are_read_as_python_2_pickled_them():
    data = (
        b"(dS'a'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(I1\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
        b"I00\nS'\\x00\\x00\\xc0\\xbf'\ntbs."
    )
    assert weight_file.read_arrays(data, "file")["a"].tolist() == [-1.5]
