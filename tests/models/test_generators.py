"""The importers, on files in both layouts, against StyleGAN2 as its paper writes it."""

import argparse
import math
import pickle
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stylefnm_core.errors import UserError
from stylefnm_core.models.generators import open_generator

INPUTS, LATENT, WIDTHS = 5, 7, (6, 5, 4)
FILTER = torch.outer(*[torch.tensor([1.0, 3, 3, 1])] * 2) / 64


@pytest.fixture
def weights():
    """Random tensors under NVIDIA's names."""
    torch.manual_seed(0)
    shapes = {"synthesis.b4.const": (WIDTHS[0], 4, 4)}
    for depth, inputs in enumerate((INPUTS, LATENT)):
        shapes |= {
            f"mapping.fc{depth}.weight": (LATENT, inputs),
            f"mapping.fc{depth}.bias": (LATENT,),
        }
    for level, width in enumerate(WIDTHS):
        size = 4 << level
        layers = {"conv0": (width, WIDTHS[level - 1], 3)} if level else {}
        layers |= {"conv1": (width, width, 3), "torgb": (3, width, 1)}
        for layer, (outputs, inputs, kernel) in layers.items():
            own = {"weight": (outputs, inputs, kernel, kernel), "bias": (outputs,)}
            own |= {"affine.weight": (inputs, LATENT), "affine.bias": (inputs,)}
            own |= {"noise_const": (size, size), "noise_strength": ()} if kernel == 3 else {}
            shapes |= {f"synthesis.b{size}.{layer}.{name}": shape for name, shape in own.items()}
    return {k: torch.randn(shape) * (100 if "mapping" in k else 1) for k, shape in shapes.items()}


def reference(weights, z, clamp=math.inf):
    def dense(name, x, rate=1):
        weight = weights[f"{name}.weight"]
        return rate * (weight @ x / weight.shape[1] ** 0.5 + weights[f"{name}.bias"])

    def smoothed(x, pad):
        return F.conv2d(F.pad(x, pad * 2)[:, None], 4 * FILTER[None, None])[:, 0]

    def layer(name, x):
        weight = weights[f"{name}.weight"] * dense(f"{name}.affine", w)[:, None, None]
        bias = weights[f"{name}.bias"][:, None, None]
        if "torgb" in name:
            return F.conv2d(x, weight / len(x) ** 0.5) + bias
        weight = weight / (weight.square().sum((1, 2, 3), keepdim=True) + 1e-8).sqrt()
        if "conv0" in name:
            x = smoothed(F.conv_transpose2d(x, weight.transpose(0, 1), stride=2), (1, 1))
        else:
            x = F.conv2d(x, weight, padding=1)
        x = x + weights[f"{name}.noise_const"] * weights[f"{name}.noise_strength"] + bias
        return (F.leaky_relu(x, 0.2) * 2**0.5).clamp(-clamp, clamp)

    w = z / z.square().mean().sqrt()
    for depth in range(2):
        w = F.leaky_relu(dense(f"mapping.fc{depth}", w, 0.01), 0.2) * 2**0.5
    x = layer("synthesis.b4.conv1", weights["synthesis.b4.const"])
    image = layer("synthesis.b4.torgb", x)
    for block in ("synthesis.b8", "synthesis.b16"):
        x = layer(f"{block}.conv1", layer(f"{block}.conv0", x))
        spread = torch.kron(image.contiguous(), torch.tensor([[[1.0, 0], [0, 0]]]))
        image = smoothed(spread, (2, 1)) + layer(f"{block}.torgb", x)
    return image


@pytest.fixture
def nvidia_file(tmp_path, monkeypatch):
    """Pickles modules as NVIDIA's training does: each with source code, to be executed."""
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"

    def reconstruct(meta):
        exec(meta["module_src"])

    reconstruct.__module__ = "torch_utils.persistence"
    reconstruct.__qualname__ = "_reconstruct_persistent_obj"
    for name in ("torch_utils", "torch_utils.persistence"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    sys.modules["torch_utils.persistence"]._reconstruct_persistent_obj = reconstruct

    class Persistent(nn.Module):
        def __reduce__(self):
            return reconstruct, ({"version": 6, "module_src": source, "state": vars(self)},)

    def write(weights, settings=(), beside=None):
        root = Persistent()
        usual = {"c_dim": 0, "mapping.fc0.bias_gain": np.float64(0.01)}
        usual |= {"synthesis.b4.conv1.conv_clamp": 2, "synthesis.b4.architecture": "skip"}
        for name, value in (weights | usual | dict(settings)).items():
            module, (*path, last) = root, name.split(".")
            for step in path:
                if not hasattr(module, step):
                    module.add_module(step, Persistent())
                module = getattr(module, step)
            setattr(module, last, nn.Parameter(value) if torch.is_tensor(value) else value)
        (tmp_path / "g.pkl").write_bytes(pickle.dumps({"G_ema": root, "D": beside}))
        return str(tmp_path / "g.pkl")

    return write


def rosinality(weights):
    state = {"input.input": weights["synthesis.b4.const"][None]}
    for name, value in weights.items():
        if name.startswith("mapping"):
            state[f"style.{int(name[10]) + 1}{name[11:]}"] = value
    convs = ["b4.conv1", "b8.conv0", "b8.conv1", "b16.conv0", "b16.conv1"]
    layers = dict(zip(convs, ["conv1", *(f"convs.{n}" for n in range(4))], strict=True))
    layers |= {"b4.torgb": "to_rgb1", "b8.torgb": "to_rgbs.0", "b16.torgb": "to_rgbs.1"}
    for layer, name in layers.items():
        own = {k.split(".", 3)[3]: v for k, v in weights.items() if f".{layer}." in k}
        state[f"{name}.conv.weight"] = own["weight"][None]
        state |= {f"{name}.conv.modulation.{k}": own[f"affine.{k}"] for k in ("weight", "bias")}
        if layer in convs:
            state[f"{name}.activate.bias"] = own["bias"]
            state[f"{name}.noise.weight"] = own["noise_strength"][None]
            state[f"noises.noise_{convs.index(layer)}"] = own["noise_const"][None, None]
        else:
            state[f"{name}.bias"] = own["bias"].view(1, 3, 1, 1)
    return state | {"convs.0.conv.blur.kernel": 4 * FILTER}


def assert_draws(address, weights, **settings):
    z = torch.randn(INPUTS)
    expected = reference(weights, z, **settings)
    torch.testing.assert_close(
        open_generator(address).decoder(z[None])[0], expected, atol=1e-4, rtol=0
    )


def test_nvidias_pickle_draws_the_same_image_and_its_source_is_not_run(
    weights, nvidia_file, tmp_path
):
    assert_draws(nvidia_file(weights), weights, clamp=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_rosinalitys_checkpoint_draws_the_same_image(weights, tmp_path, zipped):
    content = {"g_ema": rosinality(weights), "args": argparse.Namespace(size=16)}
    torch.save(content, tmp_path / "g.pt", _use_new_zipfile_serialization=zipped)
    assert_draws(str(tmp_path / "g.pt"), weights)


@pytest.mark.parametrize("nested", [False, True], ids=["beside", "inside a tensor"])
def test_a_pickle_that_names_other_code_is_refused_and_not_run(
    weights, nvidia_file, tmp_path, nested
):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    class Storage:
        def __reduce__(self):
            return torch.storage._load_from_bytes, (pickle.dumps(Opens(), 2),)

    with pytest.raises(UserError, match=r"names the code \S*open, which is never run"):
        open_generator(nvidia_file(weights, beside=Storage() if nested else Opens()))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"c_dim": 10}, "class labels"),
        ({"synthesis.b4.architecture": "resnet"}, "resnet, not skip"),
        ({"synthesis.b8.resample_filter": torch.ones(4, 4)}, "not the filter"),
        ({"synthesis.b4.torgb.bias": torch.ones(1)}, "in colour"),
        ({"synthesis.b8.conv1.weight": torch.ones(5, 5, 1, 1)}, "b8.conv1.weight has the wrong"),
        ({"synthesis.b4.const": torch.zeros(1).expand(10**5, 10**5)}, "past the limits"),
    ],
)
def test_another_kind_of_network_is_refused(weights, nvidia_file, settings, message):
    with pytest.raises(UserError, match=message):
        open_generator(nvidia_file(weights, settings))


def test_other_files_are_refused(weights, nvidia_file, tmp_path):
    nvidia_file(weights)
    (tmp_path / "cut.pkl").write_bytes((tmp_path / "g.pkl").read_bytes()[:2000])
    (tmp_path / "page.pkl").write_text("<html>")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    messages = {"cut.pkl": "cut short", "page.pkl": "not a file of weights", "no.pt": "not exist"}
    for name, message in (messages | {"other.pt": "lacks 'input.input'"}).items():
        with pytest.raises(UserError, match=message):
            open_generator(str(tmp_path / name))
