"""A preset's networks. Time does not depend on the weights, so `paper` needs no file."""

import functools
import math

import numpy as np
import torch

from benchmarks.plain import PlainDecoder
from benchmarks.timing import Setting
from stylefnm_core import storage
from stylefnm_core.experts import lightcnn, vggface2
from stylefnm_core.experts.builder import Builder
from stylefnm_core.experts.loading import ExpertFile, find_expert
from stylefnm_core.experts.preprocessing import NAMED
from stylefnm_core.formats import BUNDLE
from stylefnm_core.models.bundle import Bundle, Lineage
from stylefnm_core.models.methods import new_decoder


class _Random(Builder):
    def weight(self, name: str, shape: tuple[int, ...]) -> str:
        values = np.random.default_rng(len(self.weights)).random(shape, np.float32)
        if len(shape) > 1:
            values = (values - 0.5) * math.sqrt(12 / math.prod(shape[1:]))
        self.unused[name] = values + (0.5 if name.endswith("running_var") else 0)
        return super().weight(name, shape)


class _RandomResNet(_Random, vggface2.ResNet):
    sizes = vggface2.CROP, vggface2.FEATURES


class _RandomLightCnn(_Random, lightcnn.LightCnn):
    sizes = lightcnn.CROP, lightcnn.FEATURES


@functools.cache
def expert_file(name: str) -> ExpertFile:
    if name not in ("vggface2", "lightcnn29"):
        return find_expert(name)
    net = _RandomResNet({}, name, name) if name == "vggface2" else _RandomLightCnn({}, name, name)
    weights = net.finish(name, net.sizes[0], net.features(), net.sizes[1], classifier="")
    return ExpertFile(name, weights, NAMED[name])


def bundle(setting: Setting) -> str:
    folder = storage.join(setting.folder, "model")
    if not BUNDLE.is_at(folder):
        experts = tuple(expert_file(name).in_torch() for name in setting.config.experts)
        torch.manual_seed(0)
        decoder = new_decoder(setting.config, experts)
        Bundle(setting.config, decoder, experts, Lineage()).save(folder)
    return folder


def plain_decoder(setting: Setting) -> PlainDecoder:
    """With the weights of `bundle`."""
    stored = Bundle.open(bundle(setting)).decoder
    decoder = PlainDecoder(setting.config.decoder, stored.inputs)
    decoder.load_state_dict(stored.state_dict())
    return decoder.to(setting.device)
