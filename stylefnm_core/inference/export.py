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
from stylefnm_core.inference.graphs import OPSET, GraphWriter, as_model, opset_of, pictures
from stylefnm_core.inference.marking import NOTICE
from stylefnm_core.inference.model import Model
from stylefnm_core.inference.runtimes import OnnxRuntime, cores

PIXELS = {"layout": "NHWC", "channels": "rgb", "type": "uint8", "range": [0, 255]}
ALIGNMENT = (
    "Warp the photo by the least-squares similarity transform from its five landmarks (eyes, nose "
    "tip, mouth corners; image-left first) to the template's points. Scaling is inside the graph."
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
    templates = dict.fromkeys(expert.preprocessing.template for expert in model.experts)
    return {it: f"crop_{n}" if n > 1 else "crop" for n, it in enumerate(templates, start=1)}


def _joined(model: Model) -> onnx.ModelProto:
    inputs, graphs = _inputs(model), [*map(_standalone, model.experts)]
    opset = max(OPSET, *map(opset_of, graphs))
    write = GraphWriter("stylefnm")
    features = [
        write.include(_any_batch(graph, opset, expert), inputs[expert.preprocessing.template])
        for graph, expert in zip(graphs, model.experts, strict=True)
    ]
    decoder = model.decoder_graph()
    write.include(decoder, write("Concat", *features, axis=1))
    crops = [pictures(name, template.height, template.width) for template, name in inputs.items()]
    joined = as_model(write.graph(crops, decoder.graph.output[0]), opset)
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
    features = np.hstack([expert.embed(_probe(expert.template)) for expert in runtime.experts])
    images = _run(exported, {name: _probe(template) for template, name in _inputs(model).items()})
    if (gap := np.abs(images.astype(int) - runtime.decode(features)).max()) > 1:
        raise UserError(
            f"The export of {model.folder} differs from the model by {gap} grey levels, so it was "
            "not written. Use `stylefnm normalize` or `serve` with this model."
        )


def _probe(template: Template) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (3, template.height, template.width, 3), "B")


def _run(graph: onnx.ModelProto, feed: dict[str, NDArray[np.uint8]]) -> NDArray[Any]:
    return np.asarray(onnx_file.session(graph, cores()).run(None, feed)[0])
