"""An expert whose weights learn, and the ONNX file that it then makes."""

from collections.abc import Mapping

import onnx
from onnx import numpy_helper
from torch import Tensor

from stylefnm_core.errors import UserError
from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.expert import Expert
from stylefnm_core.experts.graph import Graph


def tunable(expert: Expert) -> Expert:
    """A copy with parameters. Batch norms keep their statistics, so no image affects another."""
    copy = expert.file.in_torch()
    copy.network = Graph(onnx_file.runnable(expert.weights, expert.name), fold_norms=False)
    if not copy.network.unfreeze():
        raise UserError(f"The expert {expert.name} has no layer to tune. Give --experts another.")
    return copy


def tuned(expert: Expert, state: Mapping[str, Tensor]) -> Expert:
    """`expert` with the state of its `tunable` copy."""
    model, copy = onnx_file.runnable(expert.weights, expert.name), tunable(expert)
    copy.load_state_dict(state)
    graph = model.graph
    kind = graph.input[0].type.tensor_type.elem_type
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    learned = [
        numpy_helper.from_array(
            weight.detach().numpy().astype(_numpy_type(stored.get(name, kind))), name
        )
        for name, weight in copy.network.learned().items()
    ]
    # A weight may have been a node's result, as quantized ones are. What only fed those goes too.
    names, nodes = {tensor.name for tensor in learned}, []
    needed = {graph.output[0].name}
    for node in reversed(graph.node):
        if (needed - names) & {*node.output}:
            nodes.append(node)
            needed.update(node.input)
    kept = [tensor for tensor in graph.initializer if tensor.name in needed - names]
    parts = nodes[::-1], graph.name, graph.input, graph.output, kept + learned
    graph.CopyFrom(onnx.helper.make_graph(*parts))
    return Expert(f"tuned {expert.name}", model.SerializeToString(), expert.preprocessing)


def _numpy_type(kind: int) -> type:
    is_half = kind == onnx.TensorProto.FLOAT16
    return onnx.helper.tensor_dtype_to_np_dtype(kind if is_half else onnx.TensorProto.FLOAT).type
