"""A recognizer with its preprocessing, as part of an ONNX graph."""

import onnx
from onnx import helper

from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.experts.preprocessing import LUMA
from stylefnm_core.inference.graphs import FLOAT, GraphWriter, as_model, opset_of, pictures, vectors


def expert_graph(expert: ExpertFile) -> onnx.ModelProto:
    """From `crop` (batch x height x width x RGB, uint8) to unit-length `features`.

    Any recognizer takes a batch of one in this way. Not every one takes more.
    """
    network = onnx_file.runnable(expert.weights, expert.name)
    recipe, template = expert.preprocessing, expert.preprocessing.template
    batch, channels_last = onnx_file.input_layout(network, template, expert.name, recipe.depth)
    write = GraphWriter("expert")
    x = write("Cast", "crop", to=FLOAT)
    if recipe.channels == "bgr":
        x = write("Gather", x, write.sizes(2, 1, 0), axis=3)
    elif recipe.channels == "grey":
        x = write("MatMul", x, [[share] for share in LUMA])
    x = write("Div", write("Sub", x, recipe.mean), recipe.std)
    if not channels_last:
        x = write("Transpose", x, perm=[0, 3, 1, 2])
    x = write("Cast", x, to=network.graph.input[0].type.tensor_type.elem_type)
    if batch > 1:
        x = write("Tile", x, write.sizes(batch, 1, 1, 1))
    x = write.include(network, x)
    if batch > 1:
        x = write("Gather", x, write.sizes(0))
    if len(network.graph.output[0].type.tensor_type.shape.dim) == 1:  # a squeezed batch of one
        x = write("Reshape", x, write.sizes(1, -1))
    write("LpNormalization", write("Flatten", write("Cast", x, to=FLOAT)), axis=1)
    crop = pictures("crop", template.height, template.width)
    return as_model(write.graph([crop], vectors("features")), opset_of(network))


def one_at_a_time(model: onnx.ModelProto) -> onnx.ModelProto:
    """An `expert_graph` that takes any batch, by a loop over it."""
    crop, features = model.graph.input[0], model.graph.output[0]
    shape = [axis.dim_value for axis in crop.type.tensor_type.shape.dim[1:]]
    step = GraphWriter("step")
    row = step.include(model, step("Reshape", "one crop", step.sizes(1, *shape)))
    step("Reshape", row, step.sizes(-1))
    body = step.graph(
        [helper.make_tensor_value_info("one crop", crop.type.tensor_type.elem_type, shape)],
        helper.make_tensor_value_info("one row", FLOAT, [None]),
    )
    write = GraphWriter("loop")
    write("Scan", crop.name, body=body, num_scan_inputs=1)
    return as_model(write.graph([crop], features), opset_of(model))
