"""Writing ONNX graphs, with operators that mean the same in every opset from OPSET on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

OPSET = 13
BATCH = "batch"
FLOAT, UINT8 = onnx.TensorProto.FLOAT, onnx.TensorProto.UINT8


@dataclass
class GraphWriter:
    """`write("Mul", x, 2.0)` adds a node and gives the name of its result.

    An operand is the name of an earlier result, or a constant: float32 unless it is `sizes`.
    """

    prefix: str  # of every name, so that graphs can be joined
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    def __call__(self, operator: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        names = [it if isinstance(it, str) else self.constant(it) for it in operands]
        result = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"{self.prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def sizes(self, *sizes: int) -> str:
        return self.constant(sizes, np.int64)

    def include(self, model: onnx.ModelProto, source: str) -> str:
        """Apply a model of one input and one output, which must be of this graph's opset."""
        graph = onnx.compose.add_prefix_graph(model.graph, f"{self.prefix}/{len(self.nodes)}/")
        self.nodes += [helper.make_node("Identity", [source], [graph.input[0].name]), *graph.node]
        self.constants += graph.initializer
        return str(graph.output[0].name)

    def graph(self, inputs: list[onnx.ValueInfoProto], output: onnx.ValueInfoProto) -> Any:
        """The graph whose `output` is the last result."""
        last = helper.make_node("Identity", self.nodes[-1].output, [output.name])
        return helper.make_graph([*self.nodes, last], self.prefix, inputs, [output], self.constants)


def as_model(graph: onnx.GraphProto, opset: int = OPSET) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="StyleFNM")


def opset_of(model: onnx.ModelProto) -> int:
    return max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def pictures(name: str, height: int, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, UINT8, [BATCH, height, width, 3])


def vectors(name: str, length: int | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, [BATCH, length])
