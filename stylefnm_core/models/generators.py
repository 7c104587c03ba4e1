"""Unconditional StyleGAN2 generators as our own `Decoder`: NVIDIA's, rosinality's, or a bundle."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from stylefnm_core import storage
from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.errors import UserError
from stylefnm_core.experts import weight_file
from stylefnm_core.formats import BUNDLE
from stylefnm_core.models.bundle import Bundle
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.ops.reference import TAPS

REMEDY = (
    "Give a StyleGAN2-ADA .pkl, a .pt of rosinality/stylegan2-pytorch, or the `model` folder of "
    "`stylefnm train generator`."
)
LARGEST_FILE, MOST_WEIGHTS, MOST_LEVELS = 4 << 30, 500_000_000, 11  # ffhq.pkl: 0.4 GB, 30M, 9

# Our name for each tensor of a styled layer, and theirs.
NVIDIA = {
    "weight": "weight",
    "bias": "bias",
    "style.weight": "affine.weight",
    "style.bias": "affine.bias",
}
ROSINALITY = {
    "weight": "conv.weight",
    "style.weight": "conv.modulation.weight",
    "style.bias": "conv.modulation.bias",
}


@dataclass(frozen=True)
class Generator:
    decoder: Decoder
    sha256: str
    aligned: bool  # whether its faces lie on the passport template, as those of our own do
    people: tuple[str, ...] = ()  # hashes of those that it trained on, where known


def open_generator(address: str) -> Generator:
    if storage.is_folder(address):
        bundle = Bundle.open(address, generator=True)
        return Generator(
            cast(Decoder, bundle.decoder),
            BUNDLE.read(address)["sha256"],
            True,
            bundle.lineage.people,
        )
    if not storage.is_file(address):
        raise UserError(f"{address} does not exist. {REMEDY}")
    with storage.open_file(address) as file:
        if file.size() > LARGEST_FILE:
            raise UserError(f"{address} is past the limit of 4 GB. {REMEDY}")
        data = bytes(file.read())
    if not weight_file.is_pickled(data):
        raise UserError(f"{address} is not a file of weights. {REMEDY}")
    content = weight_file.read_pickle(data, address)
    try:
        if "G_ema" in content:
            decoder = _from_nvidia(content["G_ema"])
        else:
            decoder = _from_rosinality(content.get("g_ema", content))
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{address} is not a StyleGAN2 generator: {cause}. {REMEDY}") from error
    return Generator(decoder, hashlib.sha256(data).hexdigest(), aligned=False)


def _from_nvidia(network: Mapping[str, Any]) -> Decoder:
    theirs = dict(_fields(network))
    if theirs["c_dim"]:
        raise ValueError("it needs class labels")
    for name, value in theirs.items():
        expected = {"architecture": "skip", "activation": "lrelu"}.get(name.rpartition(".")[2])
        if expected not in (None, value) and "affine" not in name:
            raise ValueError(f"its {name} is {value}, not {expected}")
    names = {"constant": "synthesis.b4.const"}
    for depth in range(_count(theirs, r"mapping\.fc\d+\.weight")):
        names |= {f"mapping.{depth}.{k}": f"mapping.fc{depth}.{k}" for k in ("weight", "bias")}
    for index in range(_count(theirs, r"synthesis\.b\d+\.conv\d\.weight")):
        block = f"synthesis.b{4 << (index + 1) // 2}"
        conv = NVIDIA | {"noise_strength": "noise_strength", "fixed_noise": "noise_const"}
        names |= _within(f"convs.{index}", f"{block}.conv{1 - index % 2}", conv)
        names |= _within(f"to_rgb.{(index + 1) // 2}", f"{block}.torgb", NVIDIA)
    rate, clamp = float(theirs["mapping.fc0.bias_gain"]), theirs["synthesis.b4.conv1.conv_clamp"]
    return _decoder(theirs, names, rate, clamp and float(clamp))


def _from_rosinality(theirs: Mapping[str, Tensor]) -> Decoder:
    names = {"constant": "input.input"}
    for depth in range(_count(theirs, r"style\.\d+\.weight")):
        names |= {f"mapping.{depth}.{k}": f"style.{depth + 1}.{k}" for k in ("weight", "bias")}
    for index in range(1 + _count(theirs, r"convs\.\d+\.conv\.weight")):
        conv = ROSINALITY | {"bias": "activate.bias", "noise_strength": "noise.weight"}
        names |= _within(f"convs.{index}", f"convs.{index - 1}" if index else "conv1", conv)
        level = (index + 1) // 2
        to_rgb = f"to_rgbs.{level - 1}" if level else "to_rgb1"
        names |= _within(f"to_rgb.{level}", to_rgb, ROSINALITY | {"bias": "bias"})
        if (noise := f"noises.noise_{index}") in theirs:  # early checkpoints have none
            names[f"convs.{index}.fixed_noise"] = noise
    return _decoder(theirs, names, rate=0.01, clamp=None)


def _decoder(
    theirs: Mapping[str, Any], names: dict[str, str], rate: float, clamp: float | None
) -> Decoder:
    """Their tensors hold the same numbers in the same order, some with further axes of one."""
    ours = {name: theirs[their_name] for name, their_name in names.items()}
    levels = _count(ours, r"to_rgb\.\d+\.bias")
    if levels > MOST_LEVELS or sum(tensor.numel() for tensor in ours.values()) > MOST_WEIGHTS:
        raise ValueError("it is past the limits of 4096 px and 500 million weights")
    if ours["to_rgb.0.bias"].numel() != 3:
        raise ValueError("it does not draw in colour")
    taps = torch.outer(*[torch.tensor(TAPS)] * 2)
    for name, kernel in theirs.items():
        if name.endswith(("resample_filter", ".kernel")) and (
            kernel.shape != taps.shape or not torch.allclose(kernel / kernel.sum(), taps)
        ):
            raise ValueError(f"its {name} is not the filter [1, 3, 3, 1]")
    latent, inputs = ours["mapping.0.weight"].shape
    widths = tuple(len(ours[f"convs.{2 * level}.bias"]) for level in range(levels))
    config = DecoderConfig(widths, latent, _count(ours, r"mapping\.\d+\.bias"), rate, clamp=clamp)
    with torch.device("meta"):  # no memory is taken until the shapes have been checked
        decoder = Decoder(config, inputs)
    state = {}
    for name, wanted in decoder.state_dict().items():
        tensor = ours[name] if name in ours else torch.zeros(wanted.shape)
        if tensor.squeeze().shape != wanted.squeeze().shape or not tensor.isfinite().all():
            raise ValueError(f"its {names[name]} has the wrong shape, or is not finite")
        state[name] = tensor.float().reshape(wanted.shape).clone()
    decoder.load_state_dict(state, assign=True)
    return decoder.requires_grad_(False)


def _fields(module: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A pickled module's settings and tensors, and its children's, by dotted name."""
    for name, value in {**module, **module["_parameters"], **module["_buffers"]}.items():
        yield prefix + name, value
    if prefix.count(".") < 4:  # as deep as a generator goes; a pickle may refer to itself
        for name, child in module["_modules"].items():
            yield from _fields(child, f"{prefix}{name}.")


def _within(ours: str, theirs: str, names: dict[str, str]) -> dict[str, str]:
    return {f"{ours}.{our}": f"{theirs}.{their}" for our, their in names.items()}


def _count(names: Mapping[str, Any], pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, name)) for name in names)
