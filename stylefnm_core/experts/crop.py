"""The one differentiable crop, from a template to another."""

import functools
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stylefnm_core.faces.templates import ALIASING_ZOOM, Template, similarity


def recrop(
    images: Tensor, source: Template, target: Template, jitter: Tensor | None = None
) -> Tensor:
    """The `target` crops, in float32, of N,C,H,W `images` aligned to `source` at any resolution.

    Each row of `jitter` moves the face within its crop: right and down, as fractions of the crop's
    width; log zoom; clockwise rotation in radians. Beyond the image, its edge is repeated.
    """
    offsets, frame, zoom = _geometry(source, target, images.device)
    images = images.float()
    zoom *= source.width / images.shape[3]
    if zoom < ALIASING_ZOOM:
        images = F.interpolate(
            images, [round(side * zoom) for side in images.shape[2:]], mode="area"
        )
    x, y = offsets
    if jitter is not None:
        right, down, log_zoom, angle = jitter.float().T[..., None, None]
        x, y = x - right, y - down
        cos, sin = angle.cos() / log_zoom.exp(), angle.sin() / log_zoom.exp()
        x, y = cos * x + sin * y, cos * y - sin * x
    # Written out, because autocast would round a matrix product's coordinates to half precision.
    grid = x[..., None] * frame[0] + frame[2] + y[..., None] * frame[1]
    grid = grid.expand(len(images), -1, -1, -1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


@functools.cache
@torch.inference_mode(False)  # the cached tensors may serve autograd later
def _geometry(
    source: Template, target: Template, device: torch.device
) -> tuple[Tensor, Tensor, float]:
    """The target's pixels as offsets from its centre, in widths; the 3 x 2 map from those to
    `grid_sample`'s coordinates in the source; and the zoom from source to target."""
    forward = similarity(source.points, target.points)
    back = np.linalg.inv(np.vstack([forward, (0, 0, 1)]))
    centre = (np.array([target.width, target.height]) - 1) / 2
    pixels = np.stack(np.meshgrid(np.arange(target.width), np.arange(target.height)))
    offsets = (pixels - centre[:, None, None]) / target.width
    half = np.array([source.width, source.height]) / 2
    origin = (back[:2] @ (*centre, 1) + 0.5) / half - 1
    frame = np.vstack([back[:2, :2].T * target.width / half, origin])
    as_tensor = functools.partial(torch.tensor, dtype=torch.float32, device=device)
    return as_tensor(offsets), as_tensor(frame), math.hypot(*forward[:, 0])
