"""Each method's decoder and critics."""

from collections.abc import Callable, Iterable

from torch import nn

from stylefnm_core.config import Config
from stylefnm_core.config.methods import Method
from stylefnm_core.experts import Expert
from stylefnm_core.experts.feature_map import feature_map
from stylefnm_core.models.critics import Critics
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.fnm import MapDecoder
from stylefnm_core.models.pim_critics import Discriminator
from stylefnm_core.models.pim_generator import DualPath

DECODERS: dict[Method, Callable[[Config, Iterable[Expert]], Drawer]] = {
    "stylefnm": lambda config, experts: Decoder(config.decoder, sum(e.size for e in experts)),
    "fnm": lambda config, experts: MapDecoder(
        config.decoder, [feature_map(expert.file).shape for expert in experts]
    ),
    "pim": lambda config, _: DualPath(config.decoder),
    "stylegan2": lambda config, _: Decoder(config.decoder, config.decoder.latent),
}


def new_decoder(config: Config, experts: Iterable[Expert]) -> Drawer:
    return DECODERS[config.method](config, experts)


def new_critics(config: Config) -> nn.Module:
    if config.needs.paired:
        return Discriminator(config)
    return Critics(config.critics, config.decoder.resolution)
