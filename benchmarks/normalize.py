"""Encoder and decoder alone, and then all that `Normalizer` does with aligned photos."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.networks import bundle, plain_decoder
from benchmarks.plain import mixed, plain_decode, plain_expert
from benchmarks.timing import Case, Run, Setting
from stylefnm_core import Normalizer
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.faces.templates import LOOSE
from stylefnm_core.inference.model import Model
from stylefnm_core.models.encoding import Recognizer
from stylefnm_core.models.pixels import from_pixels


class _PlainRecognizer:
    def __init__(self, file: ExpertFile, device: torch.device) -> None:
        self.expert, self.device = plain_expert(file).to(device), device
        self.template = self.expert.template

    @torch.no_grad()
    def embed(self, crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        with mixed(self.device):
            return np.asarray(self.expert(from_pixels(torch.tensor(crops).to(self.device))).cpu())


class _PlainRuntime:
    batch = 64

    def __init__(self, setting: Setting, model: Model) -> None:
        self.device, self.decoder = setting.device, plain_decoder(setting)
        self.experts: Sequence[Recognizer] = [*map(self.recognizer, model.experts)]

    def recognizer(self, file: ExpertFile) -> Recognizer:
        return _PlainRecognizer(file, self.device)

    def decode(self, features: NDArray[np.float32]) -> NDArray[np.uint8]:
        return plain_decode(self.decoder, features)


def cases(setting: Setting) -> Iterator[Case]:
    def normalizer(variant: str) -> Normalizer:
        if variant == "fast":
            threads = torch.get_num_threads()
            return Normalizer.load(bundle(setting), device=setting.device.type, threads=threads)
        model = Model.open(bundle(setting))
        return Normalizer(model, _PlainRuntime(setting, model))

    def networks(variant: str, batch: int) -> Run:
        runtime = normalizer(variant).runtime
        (expert,) = runtime.experts
        crops = _noise(batch, expert.template.height, expert.template.width)
        return lambda: runtime.decode(expert.embed(crops))

    def whole(variant: str, batch: int) -> Run:
        return partial(
            normalizer(variant), _noise(batch, LOOSE.height, LOOSE.width), aligned="loose"
        )

    bundle(setting)
    for name, build in (("normalize/networks", networks), ("normalize", whole)):
        for batch in setting.batches(cpu=(1, 8), gpu=(1, 256)):
            variants = {each: partial(build, each, batch) for each in ("fast", "baseline")}
            yield Case(name, batch, variants, rounds=5)


def _noise(batch: int, height: int, width: int) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, (batch, height, width, 3), np.uint8)
