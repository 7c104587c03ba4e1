"""The validation hook of an unconditional generator: no score, and the same latents each time."""

import numpy as np

from stylefnm_core.inference.redraw import redraw
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.sheets import sheet

ROWS, COLUMNS = 4, 12


def sample_grid(decoder: Drawer) -> tuple[dict[str, float], bytes]:
    latents = np.random.default_rng(0).standard_normal((ROWS, COLUMNS, decoder.inputs), np.float32)
    return {}, sheet([[*redraw(decoder, row)] for row in latents])
