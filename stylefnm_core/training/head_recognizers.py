"""The demo's two recognizers, trained on rendered people who are in no data set.

The expert learns to name a head's traits at any pose, so that a decoder can redraw the person
from its feature alone. The judge is an ordinary recognizer that, like the paper's, is weak on
profiles: it sees no yaw beyond `JUDGE_YAW`. They share no people and no weights.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any, Literal

import cv2
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from stylefnm_core.data.heads import Cast, Person, render, shots
from stylefnm_core.experts import Preprocessing, stamp
from stylefnm_core.faces.templates import PASSPORT, Image, align

JUDGE_YAW = 30
FEATURES = 64
TEMPLATE = PASSPORT.resized(48)

_GREY = 127.5
_BATCH = 32
_WILD_SHOTS = 3  # of each person, beside the normal one
# What one notices first in a face counts for more in the expert's feature.
_SALIENCE = {"darkness": 2.5, "hair_shade": 1.5, "hair_length": 1.5, "hairline": 1.5}


@dataclass(frozen=True)
class _Course:
    cast: Cast
    max_yaw: float
    people: int
    steps: int
    rate: float


_COURSES = {
    "expert": _Course(Cast.EXPERT, max_yaw=90, people=1400, steps=2100, rate=0.01),
    "judge": _Course(Cast.JUDGE, max_yaw=JUDGE_YAW, people=900, steps=1100, rate=0.003),
}


def train_head_recognizer(
    role: Literal["expert", "judge"],
    *,
    seed: int,
    steps: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> bytes:
    """An ONNX file stamped with its preprocessing. The people rendered scale with `steps`.

    `progress(done, total)` counts the people rendered and then the steps taken.
    """
    course = _COURSES[role]
    steps = course.steps if steps is None else steps
    people = max(_BATCH, course.people * steps // course.steps)
    random = np.random.default_rng([course.cast, seed])
    done = count(1)

    def advance() -> None:
        if progress:
            progress(next(done), people + steps)

    album, traits = [], []
    for person in range(people):
        plan = shots(person, wild=_WILD_SHOTS, seed=seed, max_yaw=course.max_yaw, cast=course.cast)
        if role == "expert":  # profiles show the least of a person, so they get the most practice
            plan = [replace(shot, yaw=90 * math.sin(math.radians(shot.yaw))) for shot in plan]
        album.append([align(*render(shot), TEMPLATE) for shot in plan])
        traits.append(plan[0].traits)
        advance()

    network = _network(random)
    targets = _ideal_features(traits, random)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    views = 1 if role == "expert" else 2
    for step in range(steps):
        warm_up, cool_down = 10 * (step + 1) / steps, 1.5 * (1 - step / steps)
        optimizer.param_groups[0]["lr"] = course.rate * min(warm_up, 1, cool_down)
        chosen = random.choice(people, _BATCH // views, replace=False).tolist()
        pictures = [
            album[who][i] for who in chosen for i in random.permutation(1 + _WILD_SHOTS)[:views]
        ]
        features = network(_augmented(pictures, random))
        loss = (
            functional.mse_loss(features, targets[chosen])
            if role == "expert"
            else _contrast(features)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        advance()
    return _exported(network)


def _network(random: np.random.Generator) -> nn.Sequential:
    layers: list[nn.Module] = []
    width = 3
    for out, kernel, stride in ((16, 4, 2), (32, 4, 2), (64, 4, 2), (64, 3, 1)):
        convolution = nn.Conv2d(width, out, kernel, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
        width = out
    inputs = width * (TEMPLATE.width // 8) ** 2
    layers += [
        nn.Flatten(),
        nn.Linear(inputs, 192),
        nn.BatchNorm1d(192),
        nn.ReLU(),
        nn.Linear(192, FEATURES),
    ]
    for layer in layers:  # torch's own generator is shared with whatever else the process runs
        if isinstance(layer, nn.Conv2d | nn.Linear):
            spread = 0.5 * layer.weight[0].numel() ** -0.5
            for weights in layer.parameters():
                weights.data = torch.from_numpy(random.normal(0, spread, weights.shape)).float()
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return nn.Sequential(*layers)


def _ideal_features(people: list[Person], random: np.random.Generator) -> Tensor:
    """Each person's traits, spread over the feature by a rotation."""
    salience = [_SALIENCE.get(name, 1) for name in asdict(people[0])]
    traits = np.array([list(asdict(person).values()) for person in people])
    traits = (traits - traits.mean(0)) * salience
    # With one constant entry, scaling a feature to unit length loses nothing.
    traits = np.column_stack([traits, np.full(len(people), 1.5)])
    rotation, _ = np.linalg.qr(random.standard_normal((FEATURES, traits.shape[1])))
    return torch.from_numpy(traits @ rotation.T).float()


def _contrast(features: Tensor) -> Tensor:
    """Each picture must pick out the other of its person, its neighbour, from the batch."""
    unit = functional.normalize(features)
    logits = (10 * unit @ unit.T).fill_diagonal_(-torch.inf)
    return functional.cross_entropy(logits, torch.arange(len(unit)) ^ 1)


def _augmented(pictures: list[Image], random: np.random.Generator) -> Tensor:
    """Mirrored, nudged, blurred and grainy, so that a decoder's softer faces are no surprise."""
    size = TEMPLATE.width
    batch = np.empty((len(pictures), size, size, 3), np.uint8)
    for picture, out in zip(pictures, batch, strict=True):
        transform = np.column_stack([np.eye(2), random.normal(0, 0.25, 2)])
        if random.random() < 0.5:
            transform[0] = (0, 0, size - 1) - transform[0]
        cv2.warpAffine(picture, transform, (size, size), out, borderMode=cv2.BORDER_REPLICATE)
        if random.random() < 0.5:
            cv2.GaussianBlur(out, (3, 3), random.uniform(0.3, 0.8), out)
    grain = random.standard_normal(batch.shape[1:], np.float32) * random.uniform(0, 0.03)
    pixels = torch.from_numpy(batch).float().div_(_GREY).add_(torch.from_numpy(grain - 1))
    return pixels.permute(0, 3, 1, 2)


def _exported(network: nn.Sequential) -> bytes:
    nodes, weights, flowing = [], [], "image"
    for index, layer in enumerate(network):
        operator, attributes = _operator(layer)
        own = [
            numpy_helper.from_array(tensor.numpy(), f"{index}.{name}")
            for name, tensor in layer.state_dict().items()  # in the order that ONNX takes them
            if tensor.is_floating_point()
        ]
        inputs = [flowing, *(tensor.name for tensor in own)]
        flowing = "feature" if index == len(network) - 1 else str(index)
        nodes.append(helper.make_node(operator, inputs, [flowing], **attributes))
        weights += own
    image, feature = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in (
            ("image", (3, TEMPLATE.height, TEMPLATE.width)),
            ("feature", (FEATURES,)),
        )
    )
    graph = helper.make_graph(nodes, "head_recognizer", [image], [feature], weights)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    stamp(
        model,
        Preprocessing(
            template=TEMPLATE,
            channels="rgb",
            mean=(_GREY,) * 3,
            std=(_GREY,) * 3,
            licence="Apache-2.0",
        ),
    )
    return model.SerializeToString()


def _operator(layer: nn.Module) -> tuple[str, dict[str, Any]]:
    match layer:
        case nn.Conv2d():
            return "Conv", {
                "kernel_shape": layer.kernel_size,
                "strides": layer.stride,
                "pads": layer.padding * 2,
            }
        case nn.BatchNorm1d() | nn.BatchNorm2d():
            return "BatchNormalization", {"epsilon": layer.eps}
        case nn.Linear():
            return "Gemm", {"transB": 1}
    return {nn.ReLU: "Relu", nn.Flatten: "Flatten"}[type(layer)], {}
