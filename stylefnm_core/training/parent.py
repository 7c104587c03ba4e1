"""The bundle or checkpoint that --init starts from."""

from dataclasses import dataclass

from torch import Tensor

from stylefnm_core.config import Config, flatten, override
from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert, open_expert
from stylefnm_core.formats import model_format
from stylefnm_core.models.bundle import Lineage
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
        kept = ["weights/decoder/", "weights/average/", "running/"]
        if config.critics == self.config.critics:
            kept.append("weights/critics/")
        return {name: value for name, value in self.weights.items() if name.startswith(tuple(kept))}
