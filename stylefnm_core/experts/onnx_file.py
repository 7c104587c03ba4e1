"""Reading an ONNX file safely, and running it in ONNX Runtime."""

import math
import os
import re
from collections.abc import Iterator, Sequence

import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.faces.templates import Template

# The file chooses this name, so it may only be a file of weights in the same folder.
EXTERNAL_NAME = re.compile(r"[^/\\\0]+\.(data|onnx_data|bin)")


def parse(data: bytes, origin: str) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise UserError(
            f"{origin} is not a whole ONNX model or VGGFace2 weight file: it is another kind of "
            "file, or cut short. Unpack it if it is an archive, download it again, or export the "
            "recognizer to ONNX."
        )
    return model


def external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, at any depth, whose values are in another file."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from external_tensors(child)


def inline(tensor: onnx.TensorProto, address: str) -> None:
    """Read an external tensor's values from beside the model at `address`."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    name = place.get("location", "")
    file = storage.join(storage.absolute(address).rpartition("/")[0], name)
    if not EXTERNAL_NAME.fullmatch(name) or _links_elsewhere(file, address):
        raise UserError(
            f"{address} refers to weights in '{name}'. Only a .data, .onnx_data or .bin file in "
            "the model's own folder is read. Export the model as a single file."
        )
    if not storage.is_file(file):
        raise UserError(f"{address} keeps its weights in {file}, which is missing. Put it there.")
    with storage.open_file(file) as reader:
        try:
            offset = int(place.get("offset", 0))
            length = int(place.get("length", reader.size() - offset))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0 or offset + length > reader.size():
            raise UserError(f"{file} is cut short, or is not from {address}. Get both again.")
        tensor.raw_data = bytes(reader.read_at(length, offset))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _links_elsewhere(file: str, address: str) -> bool:
    if storage.is_remote(address):
        return False
    folders = {
        os.path.dirname(os.path.realpath(storage.absolute(path))) for path in (file, address)
    }
    return os.path.islink(file) and len(folders) > 1


def runnable(data: bytes, origin: str) -> onnx.ModelProto:
    """The model in `data`, which must be self-contained, with only its true inputs listed."""
    model = parse(data, origin)
    if any(True for _ in external_tensors(model)):
        raise UserError(f"{origin} refers to weights in another file. Export it as a single file.")
    graph = model.graph
    # Old exporters list weights as inputs, and quantizers leave behind those that they replaced.
    given = {tensor.name for tensor in graph.initializer}
    given.update(name for node in graph.node for name in node.output)
    used = {name for node in graph.node for name in node.input}
    inputs = [value for value in graph.input if value.name in used - given]
    del graph.input[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # the first in which weights need not be inputs
    return model


def session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors reach the caller as exceptions
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # dequantize weights once
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # torch shares the cores
    return onnxruntime.InferenceSession(
        as_convolutions(model).SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def is_per_channel(shape: Sequence[int], rank: int) -> bool:
    return len(shape) >= rank - 1 > 0 and shape[1 - rank] == math.prod(shape)


def as_convolutions(original: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with each PReLU of a feature map written as a·x + (1 - a)·relu(x), by depthwise
    convolutions. ONNX Runtime vectorizes those, and keeps them in its blocked memory layout."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    del graph.node[:]
    slopes = {
        tensor.name: tensor
        for tensor in graph.initializer
        if is_per_channel(tensor.dims, 4) and tensor.dims[-3] > 1
    }
    for node in original.graph.node:
        if node.op_type != "PRelu" or node.input[1] not in slopes:
            graph.node.append(node)
            continue
        x, (y,) = node.input[0], node.output
        slope = numpy_helper.to_array(slopes[node.input[1]]).reshape(-1, 1, 1, 1)
        graph.node.append(helper.make_node("Relu", [x], [f"{y} relu"]))
        for term, source, gain in ((f"{y} leak", x, slope), (f"{y} rest", f"{y} relu", 1 - slope)):
            graph.initializer.append(numpy_helper.from_array(gain, f"{term} gain"))
            graph.node.append(
                helper.make_node("Conv", [source, f"{term} gain"], [term], group=len(gain))
            )
        graph.node.append(helper.make_node("Add", [f"{y} leak", f"{y} rest"], [y]))
    return model


def stored_copy(folder: str, sha256: str) -> str:
    return storage.join(folder, f"expert-{bytes.fromhex(sha256)[:8].hex()}.onnx")


def check_signature(model: onnx.ModelProto, name: str) -> None:
    """Refuse a network that does not take one image and give one result."""
    inputs, outputs = len(model.graph.input), len(model.graph.output)
    if (inputs, outputs) != (1, 1):
        raise UserError(
            f"{name} is not a face recognizer: it has {inputs} input(s) and {outputs} output(s), "
            "where a recognizer has one image in and one feature vector out. Give a recognizer's "
            "file, or cut this one down to its features with onnx.utils.extract_model."
        )


def input_layout(model: onnx.ModelProto, template: Template, name: str) -> tuple[int, bool]:
    """The batch size that the file fixes (0: any), and whether its colour axis comes last."""
    check_signature(model, name)
    sizes = [max(0, axis.dim_value) for axis in model.graph.input[0].type.tensor_type.shape.dim]
    sizes = sizes or [0] * 4
    height, width = template.height, template.width
    for channels_last, wanted in ((False, (3, height, width)), (True, (height, width, 3))):
        if len(sizes) == 4 and all(a in (0, b) for a, b in zip(sizes[1:], wanted, strict=True)):
            return sizes[0], channels_last
    raise UserError(
        f"{name} takes inputs of {' x '.join(str(size or 'N') for size in sizes)}, but its "
        f"preprocessing makes colour crops {width} wide and {height} high. State the preprocessing "
        "that it was trained with."
    )
