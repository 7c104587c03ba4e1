"""A bundle's content as plain data: read without torch, and quick to send to a worker."""

import hashlib
import json
from dataclasses import dataclass, field

import onnx
import safetensors.numpy

from stylefnm_core.config import Config, override
from stylefnm_core.config.methods import METHODS
from stylefnm_core.errors import UserError
from stylefnm_core.experts import onnx_file
from stylefnm_core.experts.loading import ExpertFile, stored_expert
from stylefnm_core.faces.templates import PASSPORT, Template
from stylefnm_core.formats import BUNDLE, bundle_folder
from stylefnm_core.inference.decoder_graph import decoder_graph
from stylefnm_core.models.weights import GRAPH, read_checked, read_weights


@dataclass(frozen=True)
class Model:
    folder: str
    fingerprint: str  # of all that decides an output
    config: Config = field(compare=False, repr=False)
    weights: bytes = field(compare=False, repr=False)  # the decoder's, as a safetensors file
    experts: tuple[ExpertFile, ...] = field(compare=False, repr=False)
    recognizer: ExpertFile | None = field(default=None, compare=False, repr=False)  # its own
    graph: bytes | None = field(default=None, compare=False, repr=False)  # the decoder's, if stored

    @classmethod
    def open(cls, folder: str) -> "Model":
        if folder.startswith("models:"):
            raise UserError(
                f"{folder} is a registry address, and the core does not import MLflow. "
                f"Pass cluster.registry.local_bundle({folder!r}) instead."
            )
        folder = bundle_folder(folder)
        weights, index = read_weights(BUNDLE, folder)
        try:
            method, records = index["method"], [*index["experts"]]
            takes_photos = "crop" in index["inputs"]
            shape = {k: v for k, v in index["config"].items() if k.startswith("decoder.")}
            template = Template.from_json(index["template"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise BUNDLE.damaged(folder, "bundle.json is incomplete") from error
        if not takes_photos:
            raise UserError(
                f"{folder} is an unconditional generator. Give a model that redraws photos, such "
                "as one from `stylefnm train small`."
            )
        if method not in METHODS:
            raise UserError(
                f"The bundle at {folder} is of the method '{method}', from a newer release. "
                "Upgrade StyleFNM to open it."
            )
        try:
            config = override(Config(), shape | {"method": method})
        except UserError as error:
            raise UserError(
                f"The bundle at {folder} is damaged or from a newer release: its decoder has a "
                "setting that is unknown here. Upgrade StyleFNM, or restore it from a copy."
            ) from error
        if not records or template.width != config.decoder.resolution:
            raise BUNDLE.damaged(folder, "bundle.json does not describe its weights")
        experts = tuple(stored_expert(record, folder) for record in records)
        recipe = json.dumps([index["sha256"], shape, records], sort_keys=True)
        fingerprint = hashlib.sha256(recipe.encode()).hexdigest()[:16]
        recognizer = stored_expert(index["recognizer"], folder) if "recognizer" in index else None
        graph = read_checked(BUNDLE, folder, GRAPH, index["graph"]) if "graph" in index else None
        return cls(folder, fingerprint, config, weights, experts, recognizer, graph)

    @property
    def template(self) -> Template:
        """Where the face lies in an output."""
        return PASSPORT.resized(self.config.decoder.resolution)

    def decoder_graph(self, *, single: bool = False) -> onnx.ModelProto:
        if self.graph:
            return onnx_file.runnable(self.graph, f"{self.folder}/{GRAPH}")
        weights = safetensors.numpy.load(self.weights)
        try:
            graph = decoder_graph(self.config.decoder, weights, single=single)
        except KeyError as error:
            raise BUNDLE.damaged(self.folder, f"it has no weight {error}") from error
        if weights:  # leaving one out would silently draw other faces
            raise BUNDLE.damaged(self.folder, f"its decoder has no place for {min(weights)}")
        return graph
