"""VGGFace2's ResNet-50 (Cao et al., 2018), from either published layout, as an ONNX graph.

The same weights give the same graph, and so the same hash, whichever layout they came in.
"""

import re
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from stylefnm_core.errors import UserError

Arrays = dict[str, NDArray[np.float32]]

STEM = "conv1_7x7_s2"
STAGES = {2: (3, 64), 3: (4, 128), 4: (6, 256), 5: (3, 512)}  # blocks and their inner width
IDENTITIES = 8631
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
OXFORD_NAMES = {
    "conv1": "1x1_reduce",
    "conv2": "3x3",
    "conv3": "1x1_increase",
    "downsample.0": "1x1_proj",
    "bn1": "1x1_reduce_bn",
    "bn2": "3x3_bn",
    "bn3": "1x1_increase_bn",
    "downsample.1": "1x1_proj_bn",
}


def to_onnx(arrays: Arrays, origin: str) -> bytes:
    """The network up to its pooled 2048 features. It takes RGB."""
    net = _Builder(arrays, origin)
    x = net.node("Relu", net.conv(STEM, "crops", (64, 3, 7, 7), stride=2))
    x = net.node("MaxPool", x, kernel_shape=(3, 3), strides=(2, 2), ceil_mode=1)
    channels = 64
    for stage, (blocks, width) in STAGES.items():
        for block in range(1, blocks + 1):
            name = f"conv{stage}_{block}"
            stride = 2 if block == 1 and stage > 2 else 1  # on the first 1x1, as in Caffe
            y = net.node("Relu", net.conv(f"{name}_1x1_reduce", x, (width, channels, 1, 1), stride))
            y = net.node("Relu", net.conv(f"{name}_3x3", y, (width, width, 3, 3)))
            y = net.conv(f"{name}_1x1_increase", y, (4 * width, width, 1, 1))
            if block == 1:
                x = net.conv(f"{name}_1x1_proj", x, (4 * width, channels, 1, 1), stride)
            x, channels = net.node("Relu", net.node("Add", x, y)), 4 * width
    return net.finish(net.node("Flatten", net.node("GlobalAveragePool", x)))


def _oxford_name(name: str) -> str:
    """A layer's name in Oxford's layout, given its name in either."""
    layer, _, part = name.rpartition(".")
    if match := re.fullmatch(r"layer(\d)\.(\d+)\.(.+)", layer):
        layer = (
            f"conv{int(match[1]) + 1}_{int(match[2]) + 1}_{OXFORD_NAMES.get(match[3], match[3])}"
        )
    layer = {"conv1": STEM, "bn1": f"{STEM}_bn", "fc": "classifier"}.get(layer, layer)
    return f"{layer}.{part}"


class _Builder:
    def __init__(self, arrays: Arrays, origin: str) -> None:
        self.origin = origin
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.unused = {_oxford_name(name): array for name, array in arrays.items()}
        self.has_generic_names = "conv1.weight" in arrays

    def refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.origin} is not VGGFace2's 2048-feature ResNet-50: {cause}. Give that file, or "
            "export this network to ONNX and state its preprocessing."
        )

    def weight(self, name: str, shape: tuple[int, ...]) -> str:
        if name not in self.unused:
            raise self.refusal(f"it lacks the layer {name}")
        array = self.unused.pop(name)
        if array.shape != shape:
            raise self.refusal(f"{name} has the shape {array.shape}, not {shape}")
        if name == f"{STEM}.weight" and self.has_generic_names:
            array = array[:, ::-1]  # that layout takes BGR
        self.weights.append(onnx.numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def conv(self, name: str, x: str, shape: tuple[int, ...], stride: int = 1) -> str:
        weight = self.weight(f"{name}.weight", shape)
        x = self.node("Conv", x, weight, strides=[stride] * 2, pads=[shape[2] // 2] * 4)
        norm = [self.weight(f"{name}_bn.{part}", shape[:1]) for part in NORM_PARTS]
        return self.node("BatchNormalization", x, *norm)

    def finish(self, features: str) -> bytes:
        # An ImageNet ResNet-50 has the same names and shapes, and differs only in its classes.
        classes = self.unused.get("classifier.weight", np.empty(0)).shape[:1]
        if self.has_generic_names and classes != (IDENTITIES,):
            raise self.refusal(f"it does not classify {IDENTITIES} people")
        for name in self.unused:
            if not name.startswith("classifier.") and not name.endswith("num_batches_tracked"):
                raise self.refusal(f"it has the further layer {name}")
        crops = helper.make_tensor_value_info("crops", onnx.TensorProto.FLOAT, ["N", 3, 224, 224])
        output = helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, ["N", 2048])
        graph = helper.make_graph(self.nodes, "vggface2", [crops], [output], self.weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())
