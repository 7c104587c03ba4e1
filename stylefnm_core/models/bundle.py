"""A trained model as it is stored: all that inference needs, and what it was trained on."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from stylefnm_core import storage
from stylefnm_core.config import Config, flatten, override
from stylefnm_core.errors import UserError
from stylefnm_core.experts import Expert, open_expert
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.faces.templates import PASSPORT, Template
from stylefnm_core.formats import BUNDLE
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.encoding import Encoding
from stylefnm_core.models.methods import new_decoder
from stylefnm_core.models.tracing import traced
from stylefnm_core.models.weights import GRAPH, load_weights, save_weights
from stylefnm_core.people import person_hash


@dataclass(frozen=True)
class Lineage:
    """Hashes of the people and recognizers that a model, or any parent of it, trained on."""

    people: tuple[str, ...] = ()
    experts: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Lineage":
        return cls(tuple(fields["people"]), tuple(fields["experts"]))

    def extended(
        self, subjects: Iterable[str], experts: Iterable[Expert], hashed: Iterable[str] = ()
    ) -> "Lineage":
        return Lineage(
            tuple(sorted({*self.people, *map(person_hash, subjects), *hashed})),
            tuple(sorted({*self.experts, *(expert.sha256 for expert in experts)})),
        )


def encoding_of(config: Config, experts: Sequence[Expert]) -> Encoding:
    def load(file: ExpertFile) -> Expert:
        return file.in_torch().to(experts[0].gain.device)

    return Encoding.of(config, [expert.file for expert in experts], experts, load)


def restored_decoder(
    config: Config, experts: Iterable[Expert], weights: dict[str, torch.Tensor]
) -> Drawer:
    with torch.random.fork_rng(devices=[]):  # leave the caller's random numbers alone
        decoder = new_decoder(config, experts)
    decoder.load_state_dict(weights)
    return decoder.requires_grad_(False)


@dataclass(frozen=True)
class Bundle:
    config: Config
    decoder: Drawer
    experts: tuple[Expert, ...]
    lineage: Lineage
    recognizer: Expert | None = None  # the expert as it was tuned to match the outputs

    @property
    def template(self) -> Template:
        """Where the face lies in an output."""
        return PASSPORT.resized(self.decoder.resolution)

    def save(self, folder: str) -> None:
        index: dict[str, Any] = {
            "method": self.config.method,
            "config": flatten(self.config),
            "inputs": ["crop", "landmarks"] if self.config.encodes else ["latent"],
            "outputs": ["image"],
            "template": asdict(self.template),
            "experts": [expert.save(folder) for expert in self.experts],
            "lineage": asdict(self.lineage),
        }
        if self.recognizer:
            index |= {"outputs": ["image", "embedding"], "recognizer": self.recognizer.save(folder)}
        if not isinstance(self.decoder, Decoder):  # for which inference writes a faster graph
            storage.write(storage.join(folder, GRAPH), graph := traced(self.decoder))
            index["graph"] = hashlib.sha256(graph).hexdigest()
        save_weights(BUNDLE, folder, self.decoder.state_dict(), index)

    @classmethod
    def open(cls, folder: str, *, generator: bool = False) -> "Bundle":
        """A model that redraws photos, or else a `generator` that draws from noise."""
        weights, index = load_weights(BUNDLE, folder)
        config = override(Config(), index["config"])
        if config.encodes == generator:
            kinds = ["a model that redraws photos", "an unconditional generator"]
            raise UserError(
                f"{folder} is {kinds[not generator]}, and this needs {kinds[generator]}. "
                f"Train one with `stylefnm train {'generator' if generator else 'small'}`."
            )
        experts = tuple(open_expert(record, folder) for record in index["experts"])
        decoder = restored_decoder(config, experts, weights)
        recognizer = open_expert(index["recognizer"], folder) if "recognizer" in index else None
        return cls(config, decoder, experts, Lineage.from_json(index["lineage"]), recognizer)
