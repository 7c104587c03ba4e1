"""A run's first weights: the bundle or checkpoint of --init, and pre-trained critics."""

from dataclasses import dataclass, replace

import safetensors.torch
import torch
from torch import Tensor

from stylefnm_core import storage
from stylefnm_core.config import Config, flatten, override
from stylefnm_core.errors import UserError, unknown
from stylefnm_core.experts import Expert, open_expert
from stylefnm_core.experts.tuning import tunable
from stylefnm_core.formats import model_format
from stylefnm_core.models.bundle import Lineage
from stylefnm_core.models.methods import new_critics
from stylefnm_core.models.weights import load_weights, prefixed


@dataclass(frozen=True)
class Parent:
    folder: str
    config: Config
    experts: tuple[Expert, ...]
    lineage: Lineage
    weights: dict[str, Tensor]  # named as in a checkpoint

    @classmethod
    def open(cls, folder: str) -> "Parent":
        kind = model_format(folder)
        tensors, index = load_weights(kind, folder)
        experts = tuple(open_expert(record, folder) for record in index["experts"])
        config, lineage = override(Config(), index["config"]), Lineage.from_json(index["lineage"])
        if kind.name == "bundle":
            tensors = prefixed("weights/decoder/", tensors) | prefixed("weights/average/", tensors)
        if "recognizer" in index:
            recognizer = tunable(open_expert(index["recognizer"], folder))
            tensors |= prefixed("weights/recognizer/", recognizer.state_dict())
        return cls(folder, config, experts, lineage, tensors)

    def start(self, config: Config, experts: tuple[Expert, ...]) -> dict[str, Tensor]:
        """The state that a new run begins with: weights, but no clock or optimizer."""
        remedy = "Name no preset, and the run takes its settings from --init."
        ours, theirs = flatten(config), flatten(self.config)
        for name, value in ours.items():
            if name.startswith(("method", "decoder.")) and value != theirs[name]:
                raise UserError(f"{self.folder} has {name} {theirs[name]}, not {value}. {remedy}")
        if [expert.key for expert in experts] != [expert.key for expert in self.experts]:
            names = ", ".join(expert.name for expert in self.experts)
            raise UserError(
                f"{self.folder} decodes the features of other experts ({names}). {remedy}"
            )
        kept = ["weights/decoder/", "weights/average/", "weights/recognizer/", "running/"]
        if replace(self.config.critics, pretrained=config.critics.pretrained) == config.critics:
            kept.append("weights/critics/")
        return {name: value for name, value in self.weights.items() if name.startswith(tuple(kept))}


def pretrained_critics(config: Config, address: str) -> dict[str, Tensor]:
    """The layers in the file `critics.pretrained`, named as in a checkpoint."""
    if not storage.is_file(address):
        raise UserError(f"{address}, the file of 'critics.pretrained', does not exist.")
    try:
        weights = safetensors.torch.load(storage.read(address))
    except safetensors.SafetensorError as error:
        raise UserError(f"{address} is no safetensors file ({error}). Save it as one.") from None
    with torch.device("meta"):
        shapes = {name: it.shape for name, it in new_critics(config).state_dict().items()}
    for name, tensor in weights.items():
        if name not in shapes:
            raise UserError(f"{address}: {unknown('layer', name, shapes)}")
        if tensor.shape != shapes[name]:
            raise UserError(
                f"{address}: {name} has the shape {[*tensor.shape]}, not {[*shapes[name]]}. "
                "Give the 'critics.widths' that it was trained with."
            )
    return prefixed("weights/critics/", weights)
