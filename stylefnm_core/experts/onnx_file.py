"""Reading an ONNX file safely, and running it in ONNX Runtime."""

import os
import re
from collections.abc import Iterator

import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.experts.prelu import as_convolutions

# The file chooses this name, so it may only be a file of weights in the same folder.
EXTERNAL_NAME = re.compile(r"[^/\\\0]+\.(data|onnx_data|bin)")


def parse(data: bytes, origin: str) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise UserError(
            f"{origin} is not a whole ONNX model, or weights of VGGFace2 or Light CNN: it is "
            "another kind of file, or cut short. Unpack it if it is an archive, download it again, "
            "or export the recognizer to ONNX."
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
