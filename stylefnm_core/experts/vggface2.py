"""VGGFace2's ResNet-50 (Cao et al., 2018), from either published layout, as an ONNX graph.

The same weights give the same graph, and so the same hash, whichever layout they came in.
"""

import re

from stylefnm_core.experts.builder import INPUT, Arrays, Builder

STEM = "conv1_7x7_s2"
STAGES = {2: (3, 64), 3: (4, 128), 4: (6, 256), 5: (3, 512)}  # blocks and their inner width
CROP, FEATURES, IDENTITIES = (3, 224, 224), 2048, 8631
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
    renamed = {_oxford_name(name): array for name, array in arrays.items()}
    has_generic_names = "conv1.weight" in arrays
    if has_generic_names:  # that layout takes BGR
        renamed[f"{STEM}.weight"] = arrays["conv1.weight"][:, ::-1]
    net = ResNet(renamed, origin, "VGGFace2's 2048-feature ResNet-50")
    features = net.features()
    # An ImageNet ResNet-50 has the same names and shapes, and differs only in its classes.
    if has_generic_names and len(renamed.get("classifier.weight", ())) != IDENTITIES:
        raise net.refusal(f"it does not classify {IDENTITIES} people")
    return net.finish("vggface2", CROP, features, FEATURES, classifier="classifier")


def _oxford_name(name: str) -> str:
    """A layer's name in Oxford's layout, given its name in either."""
    layer, _, part = name.rpartition(".")
    if match := re.fullmatch(r"layer(\d)\.(\d+)\.(.+)", layer):
        layer = (
            f"conv{int(match[1]) + 1}_{int(match[2]) + 1}_{OXFORD_NAMES.get(match[3], match[3])}"
        )
    layer = {"conv1": STEM, "bn1": f"{STEM}_bn", "fc": "classifier"}.get(layer, layer)
    return f"{layer}.{part}"


class ResNet(Builder):
    def features(self) -> str:
        node, conv = self.node, self.conv
        x = node("Relu", conv(STEM, INPUT, (64, 3, 7, 7), stride=2))
        x = node("MaxPool", x, kernel_shape=(3, 3), strides=(2, 2), ceil_mode=1)
        channels = 64
        for stage, (blocks, width) in STAGES.items():
            for block in range(1, blocks + 1):
                name = f"conv{stage}_{block}"
                stride = 2 if block == 1 and stage > 2 else 1  # on the first 1x1, as in Caffe
                y = node("Relu", conv(f"{name}_1x1_reduce", x, (width, channels, 1, 1), stride))
                y = node("Relu", conv(f"{name}_3x3", y, (width, width, 3, 3)))
                y = conv(f"{name}_1x1_increase", y, (4 * width, width, 1, 1))
                if block == 1:
                    x = conv(f"{name}_1x1_proj", x, (4 * width, channels, 1, 1), stride)
                x, channels = node("Relu", node("Add", x, y)), 4 * width
        return node("Flatten", node("GlobalAveragePool", x))

    def conv(self, name: str, x: str, shape: tuple[int, ...], stride: int = 1) -> str:
        weight = self.weight(f"{name}.weight", shape)
        x = self.node("Conv", x, weight, strides=[stride] * 2, pads=[shape[2] // 2] * 4)
        norm = [self.weight(f"{name}_bn.{part}", shape[:1]) for part in NORM_PARTS]
        return self.node("BatchNormalization", x, *norm)
