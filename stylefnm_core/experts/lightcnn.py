"""Light CNN-29 (Wu et al., 2018), version 1 or 2, from its checkpoint, as an ONNX graph."""

from onnx import helper

from stylefnm_core.experts.builder import INPUT, Arrays, Builder

STEM = 48
STAGES = {1: 96, 2: 192, 3: 128, 4: 128}  # stage K has K residual blocks, and ends at this width
UNPOOLED_STAGE = 3
CROP, FLAT, FEATURES = (1, 128, 128), 8 * 8 * 128, 256


def is_lightcnn(arrays: Arrays) -> bool:
    return any(name.endswith(".filter.weight") for name in arrays)


def to_onnx(arrays: Arrays, origin: str) -> bytes:
    """The network up to its 256 features. It takes one grey channel."""
    net = LightCnn(arrays, origin, "Light CNN-29")
    return net.finish("lightcnn29", CROP, net.features(), FEATURES, classifier="fc2")


class LightCnn(Builder):
    def features(self) -> str:
        x, channels = self.pool(self.conv("conv1", INPUT, 1, STEM, 5)), STEM
        for stage, width in STAGES.items():
            for block in range(stage):
                y = self.conv(f"block{stage}.{block}.conv1", x, channels, channels, 3)
                y = self.conv(f"block{stage}.{block}.conv2", y, channels, channels, 3)
                x = self.node("Add", x, y)
            x = self.conv(f"group{stage}.conv_a", x, channels, channels, 1)
            x, channels = self.conv(f"group{stage}.conv", x, channels, width, 3), width
            x = x if stage == UNPOOLED_STAGE else self.pool(x)
        x = self.node("Flatten", x)
        if self.is_second_version:
            x = self.node("Gemm", x, *self.layer("fc", (FEATURES, FLAT)), transB=1)
        else:
            x = self.node("Gemm", x, *self.layer("fc.filter", (2 * FEATURES, FLAT)), transB=1)
            x = self.max_feature_map(x)
        return x

    @property
    def is_second_version(self) -> bool:
        return "fc.weight" in self.unused

    def layer(self, name: str, shape: tuple[int, ...]) -> tuple[str, str]:
        return self.weight(f"{name}.weight", shape), self.weight(f"{name}.bias", shape[:1])

    def max_feature_map(self, x: str) -> str:
        """The greater of the two halves of the channels."""
        halves = [f"{x}_first", f"{x}_second"]
        self.nodes.append(helper.make_node("Split", [x], halves, axis=1))
        return self.node("Max", *halves)

    def conv(self, name: str, x: str, channels: int, width: int, side: int) -> str:
        layer = self.layer(f"{name}.filter", (2 * width, channels, side, side))
        return self.max_feature_map(self.node("Conv", x, *layer, pads=[side // 2] * 4))

    def pool(self, x: str) -> str:
        window = {"kernel_shape": (2, 2), "strides": (2, 2)}
        greatest = self.node("MaxPool", x, **window)
        if not self.is_second_version:
            return greatest
        return self.node("Add", greatest, self.node("AveragePool", x, **window))
