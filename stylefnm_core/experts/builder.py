"""Writing a known architecture out as an ONNX graph, from a checkpoint's arrays."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from stylefnm_core.errors import UserError

Arrays = dict[str, NDArray[np.float32]]
INPUT = "crops"


class Builder:
    """It refuses a checkpoint that has fewer, more or other layers than the architecture."""

    def __init__(self, arrays: Arrays, origin: str, architecture: str) -> None:
        self.origin, self.architecture = origin, architecture
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.unused = dict(arrays)

    def refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.origin} is not {self.architecture}: {cause}. Give that file, or "
            "export this network to ONNX and state its preprocessing."
        )

    def weight(self, name: str, shape: tuple[int, ...]) -> str:
        if name not in self.unused:
            raise self.refusal(f"it lacks the layer {name}")
        array = self.unused.pop(name)
        if array.shape != shape:
            raise self.refusal(f"{name} has the shape {array.shape}, not {shape}")
        self.weights.append(onnx.numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def finish(
        self, name: str, crop: tuple[int, ...], features: str, size: int, *, classifier: str
    ) -> bytes:
        for layer in self.unused:
            if not layer.startswith(f"{classifier}.") and not layer.endswith("num_batches_tracked"):
                raise self.refusal(f"it has the further layer {layer}")
        crops = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["N", *crop])
        output = helper.make_tensor_value_info(features, onnx.TensorProto.FLOAT, ["N", size])
        graph = helper.make_graph(self.nodes, name, [crops], [output], self.weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())
