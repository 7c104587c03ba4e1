"""`models.decoder.Decoder` as an ONNX graph, written straight from its weights.

That takes milliseconds and no torch, where tracing takes seconds, and it leaves every constant
factor folded into a weight. The torch decoder is the definition, and the tests hold this to it.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.inference.convolutions import pays_winograd, transposed, winograd
from stylefnm_core.inference.graphs import UINT8, GraphWriter, as_model, pictures, vectors

Weights = dict[str, NDArray[np.float32]]

SLOPE, GAIN = 0.2, math.sqrt(2)
FIR = np.outer((1, 3, 3, 1), (1, 3, 3, 1)) / 16  # with the gain of 4 that up-sampling needs


def decoder_graph(
    config: DecoderConfig, weights: Weights, *, single: bool = False
) -> onnx.ModelProto:
    """From `features` (batch x length) to `image` (batch x height x width x RGB, uint8).

    Each weight that it uses is taken out of `weights`. A `single` graph takes only a batch of one,
    and gains speed on a CPU by larger weights.
    """
    write = GraphWriter("decoder")
    layers = _Layers(write, config, weights, single)
    length = weights["mapping.0.weight"].shape[1]
    w = layers.mapping("features", length)
    x = layers.styled("convs.0", write.constant(weights.pop("constant") / GAIN), w, size=4)
    image = layers.to_rgb("to_rgb.0", x, w, size=4)
    for level in range(1, len(config.widths)):
        size = 4 << level
        x = layers.styled(f"convs.{2 * level - 1}", x, w, size, up=True)
        x = layers.styled(f"convs.{2 * level}", x, w, size)
        doubled = write("ConvTranspose", image, _fir(3), group=3, strides=[2, 2], pads=[1] * 4)
        image = write("Add", doubled, layers.to_rgb(f"to_rgb.{level}", x, w, size))
    levels = write("Round", write("Add", write("Mul", image, 127.5), 127.5))
    write("Transpose", write("Cast", write("Clip", levels, 0, 255), to=UINT8), perm=[0, 2, 3, 1])
    output = pictures("image", config.resolution, config.resolution)
    return as_model(write.graph([vectors("features", length)], output))


def _fir(channels: int) -> NDArray[np.float64]:
    return np.tile(FIR, (channels, 1, 1, 1))


@dataclass(frozen=True)
class _Layers:
    """Feature maps are kept GAIN times too small, and the next style makes up for it."""

    write: GraphWriter
    config: DecoderConfig
    weights: Weights
    single: bool

    def mapping(self, features: str, length: int) -> str:
        w, gain = self.write("LpNormalization", features, axis=1), math.sqrt(length)
        w = self.write("Mul", w, gain)
        for depth in range(self.config.mapping_layers):
            w = self._dense(f"mapping.{depth}", w, GAIN * self.config.mapping_rate)
            w = self.write("LeakyRelu", w, alpha=SLOPE)
        return w

    def styled(self, name: str, x: str, w: str, size: int, *, up: bool = False) -> str:
        write, weight = self.write, self.weights.pop(f"{name}.weight")
        outputs, inputs = weight.shape[:2]
        style = self._dense(f"{name}.style", w, GAIN)
        energy = np.einsum("oihw,oihw->io", weight, weight) / GAIN**2
        variance = write("Gemm", write("Mul", style, style), energy, [1e-8])
        scale = write("Reciprocal", write("Sqrt", variance))

        x = write("Mul", x, write("Reshape", style, write.sizes(-1, inputs, 1, 1)))
        if up:
            x = transposed(write, x, weight, size // 2)
            x = write("Conv", x, _fir(outputs), group=outputs, pads=[1, 1, 0, 0])
        elif self.single and pays_winograd(weight, size):
            x = winograd(write, x, weight, size)
        else:
            x = write("Conv", x, weight, pads=[1] * 4)
        x = write("Mul", x, write("Reshape", scale, write.sizes(-1, outputs, 1, 1)))
        noise = self.weights.pop(f"{name}.fixed_noise") * self.weights.pop(f"{name}.noise_strength")
        # The runtime adds these two constants once, and the file stays small.
        x = write("Add", x, write("Add", noise, self.weights.pop(f"{name}.bias")[:, None, None]))
        x = write("LeakyRelu", x, alpha=SLOPE)
        if clamp := self.config.clamp:
            x = write("Clip", x, -clamp / GAIN, clamp / GAIN)
        canvas = self.weights.pop(f"{name}.canvas", None)
        return x if canvas is None else write("Add", x, canvas.transpose(2, 0, 1) / GAIN)

    def to_rgb(self, name: str, x: str, w: str, size: int) -> str:
        write, weight = self.write, self.weights.pop(f"{name}.weight")
        inputs = weight.shape[1]
        style = self._dense(f"{name}.style", w, GAIN / math.sqrt(inputs))
        modulated = write("Mul", write("Reshape", style, write.sizes(-1, 1, inputs)), weight)
        colours = write("MatMul", modulated, write("Reshape", x, write.sizes(-1, inputs, size**2)))
        colours = write("Add", colours, self.weights.pop(f"{name}.bias")[:, None])
        return write("Reshape", colours, write.sizes(-1, 3, size, size))

    def _dense(self, name: str, x: str, gain: float) -> str:
        weight, bias = self.weights.pop(f"{name}.weight"), self.weights.pop(f"{name}.bias")
        scaled = weight * (gain / math.sqrt(weight.shape[1]))
        return self.write("Gemm", x, scaled, bias * gain, transB=1)
