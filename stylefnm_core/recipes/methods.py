"""The recipe of each value of the config's `method`."""

from collections.abc import Callable, Sequence

import torch

from stylefnm_core.config import Config
from stylefnm_core.config.methods import Method
from stylefnm_core.experts import Expert
from stylefnm_core.recipes.fnm import FNM
from stylefnm_core.recipes.pim import PIM
from stylefnm_core.recipes.recipe import Recipe
from stylefnm_core.recipes.stylefnm import StyleFNM
from stylefnm_core.recipes.stylegan2 import StyleGAN2

RECIPES: dict[Method, Callable[[Config, Sequence[Expert], torch.device, int], Recipe]] = {
    "stylefnm": StyleFNM,
    "fnm": FNM,
    "pim": PIM,
    "stylegan2": StyleGAN2,
}
