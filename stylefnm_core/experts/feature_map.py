"""A recognizer cut short at its last feature map, which is what FNM decodes."""

import functools
from typing import NamedTuple

import onnx
from onnx import helper
from onnx.utils import Extractor

from stylefnm_core.errors import UserError
from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.loading import ExpertFile


class FeatureMap(NamedTuple):
    file: ExpertFile  # a recognizer whose features are the map, flattened with channels last
    shape: tuple[int, int, int]  # height, width, channels


@functools.lru_cache(4)
def feature_map(expert: ExpertFile) -> FeatureMap:
    model = onnx.shape_inference.infer_shapes(onnx_file.runnable(expert.weights, expert.name))
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in model.graph.value_info
    }
    convolved: set[str] = set()  # the maps that have a convolution behind them, channels first
    last = None
    for node in model.graph.node:
        name, shape = node.output[0], shapes.get(node.output[0], [])
        follows = node.op_type not in ("Transpose", "Reshape") and convolved & {*node.input}
        if len(shape) == 4 and (node.op_type == "Conv" or follows):
            convolved.add(name)
            last = name if min(shape[1:]) > 1 else last
    if last is None:
        raise UserError(
            f"The expert {expert.name} has no feature map to give FNM: no convolution of it has a "
            "known height and width above 1. Give --experts a convolutional one, such as sface."
        )
    cut = Extractor(model).extract_model([model.graph.input[0].name], [last])
    depth, height, width = shapes[last][1:]
    kind = cut.graph.output.pop().type.tensor_type.elem_type
    cut.graph.node.append(helper.make_node("Transpose", [last], ["map rows"], perm=[0, 2, 3, 1]))
    cut.graph.node.append(helper.make_node("Flatten", ["map rows"], ["map"]))
    cut.graph.output.append(helper.make_tensor_value_info("map", kind, [None, None]))
    del cut.graph.value_info[:]
    file = ExpertFile(f"{expert.name}'s map", cut.SerializeToString(), expert.preprocessing)
    return FeatureMap(file, (height, width, depth))
