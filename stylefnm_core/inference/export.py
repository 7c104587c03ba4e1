"""A model as one ONNX file, from aligned crop to passport image."""

import json
import tempfile
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from stylefnm_core import storage
from stylefnm_core.errors import UserError
from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.faces.templates import Template
from stylefnm_core.inference.expert_graph import expert_graph, one_at_a_time
from stylefnm_core.inference.graphs import BATCH, FLOAT, GraphWriter, as_model, opset_of, pictures
from stylefnm_core.inference.marking import NOTICE
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.runtimes import OnnxRuntime, cores
from stylefnm_core.models.encoding import Encoding, encoder_files, pixel_codes

PIXELS = {"layout": "NHWC", "channels": "rgb", "type": "uint8", "range": [0, 255]}
ALIGNMENT = (
    "Warp the photo by the least-squares similarity transform from its five landmarks (eyes, nose "
    "tip, mouth corners; image-left first) to the template's points. Scaling is inside the graph. "
    "An input `landmarks` takes the five points after that warp, as x and y in pixels."
)


def export(model: Model, out: str) -> onnx.ModelProto:
    """Write the file, once ONNX Runtime gives the same pictures from it as `Normalizer` does."""
    if storage.is_file(out) or storage.is_folder(out):
        raise UserError(f"{out} already exists. Give a new file's name as --out.")
    exported = _joined(model)
    _check(exported, model)
    try:
        storage.write(out, exported.SerializeToString())
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error}. Give another --out.") from error
    return exported


def _inputs(model: Model) -> dict[Template, str]:
    """Experts that share a template share an input."""
    encoders = encoder_files(model.config, model.experts)
    templates = dict.fromkeys([it.preprocessing.template for it in encoders] or [model.template])
    return {it: f"crop_{n}" if n > 1 else "crop" for n, it in enumerate(templates, start=1)}


def _joined(model: Model) -> onnx.ModelProto:
    inputs, encoders = _inputs(model), encoder_files(model.config, model.experts)
    decoder, graphs = model.decoder_graph(), [*map(_standalone, encoders)]
    opset = max(map(opset_of, (decoder, *graphs)))
    if model.graph and opset_of(decoder) < opset:  # a written graph suits every opset
        decoder = onnx.version_converter.convert_version(decoder, opset)
    write = GraphWriter("stylefnm")
    declared = [pictures(name, it.height, it.width) for it, name in inputs.items()]
    codes = [
        write.include(_any_batch(graph, opset, encoder), inputs[encoder.preprocessing.template])
        for graph, encoder in zip(graphs, encoders, strict=True)
    ]
    if not encoders:  # as `pixel_codes`
        pixels = write("Sub", write("Div", write("Cast", "crop", to=FLOAT), 127.5), 1.0)
        codes = [write("Flatten", pixels), write("Flatten", "landmarks")]
        declared.append(onnx.helper.make_tensor_value_info("landmarks", FLOAT, [BATCH, 5, 2]))
    write.include(decoder, write("Concat", *codes, axis=1))
    size = model.template.width
    joined = as_model(write.graph(declared, pictures("image", size, size)), opset)
    joined.doc_string = NOTICE
    metadata = {
        "preprocessing": {
            name: {"template": asdict(template), **PIXELS, "alignment": ALIGNMENT}
            for template, name in inputs.items()
        },
        "output": {"template": asdict(model.template), **PIXELS, "notice": NOTICE},
        "experts": [{"name": e.name, "licence": e.preprocessing.licence} for e in model.experts],
        "model": model.fingerprint,
    }
    onnx.helper.set_model_props(joined, {key: json.dumps(it) for key, it in metadata.items()})
    return joined


def _standalone(expert: ExpertFile) -> onnx.ModelProto:
    """With quantized weights and batch norms folded, as a default session would not fold them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    graph = onnx_file.as_convolutions(expert_graph(expert)).SerializeToString()
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/expert.onnx"
        onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _any_batch(graph: onnx.ModelProto, opset: int, expert: ExpertFile) -> onnx.ModelProto:
    """Most files that declare a fixed batch would take any. The rest get a loop."""
    if opset_of(graph) != opset:
        try:
            graph = onnx.version_converter.convert_version(graph, opset)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise UserError(
                f"The expert {expert.name} cannot be raised from ONNX opset {opset_of(graph)} to "
                f"{opset}: {error}. Use `stylefnm normalize` or `serve` with this model."
            ) from error
    looped, crops = one_at_a_time(graph), {"crop": _probe(expert.preprocessing.template)}
    expected = _run(looped, crops)
    try:
        whole = _run(graph, crops)
    except Exception:  # ONNX Runtime's errors share no narrower base
        return looped
    return (
        graph
        if whole.shape == expected.shape and np.allclose(whole, expected, atol=1e-4)
        else looped
    )


def _check(exported: onnx.ModelProto, model: Model) -> None:
    onnx.checker.check_model(exported)
    runtime = OnnxRuntime(model, cores())
    feed: dict[str, NDArray[Any]] = {name: _probe(it) for it, name in _inputs(model).items()}
    networks = Encoding.of(
        model.config, model.experts, runtime.experts, runtime.recognizer
    ).networks
    if networks:
        codes = np.hstack([network.embed(_probe(network.template)) for network in networks])
    else:
        feed["landmarks"] = np.array([model.template.points] * len(feed["crop"]), np.float32)
        codes = pixel_codes(feed["crop"], feed["landmarks"])
    if (gap := np.abs(_run(exported, feed).astype(int) - runtime.decode(codes)).max()) > 1:
        raise UserError(
            f"The export of {model.folder} differs from the model by {gap} grey levels, so it was "
            "not written. Use `stylefnm normalize` or `serve` with this model."
        )


def _probe(template: Template) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (3, template.height, template.width, 3), "B")


def _run(graph: onnx.ModelProto, feed: dict[str, NDArray[Any]]) -> NDArray[Any]:
    return np.asarray(onnx_file.session(graph, cores()).run(None, feed)[0])
