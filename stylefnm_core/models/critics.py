"""One critic for each fixed region of the passport photo (section III-C)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stylefnm_core.config.fields import CriticConfig
from stylefnm_core.faces.regions import box
from stylefnm_core.models.fnm import StridedCritic
from stylefnm_core.models.layers import Conv, Dense
from stylefnm_core.ops import fir
from stylefnm_core.ops.recording import side_by_side

SMALLEST_MAP = 3


class Critic(nn.Module):
    """Halves its region once per width, while there is room, then scores it.

    It has no batch statistics, so a score does not depend on how a batch is divided.
    """

    def __init__(self, widths: Sequence[int], height: int, width: int) -> None:
        super().__init__()
        self.stem = Conv(3, widths[0], kernel=4, stride=2)
        self.stages = nn.ModuleList()
        channels, height, width = widths[0], height // 2, width // 2
        for wider in widths[1:]:
            if min(height, width) // 2 >= SMALLEST_MAP:
                self.stages.append(Conv(channels, wider))
                channels, height, width = wider, height // 2, width // 2
        self.score = Dense(channels * height * width, 1)

    def forward(self, region: Tensor) -> Tensor:
        x = self.stem(region)
        for stage in self.stages:
            x = stage(fir(x, down=2, pad=(1, 1)))
        return self.score(x.permute(0, 2, 3, 1).flatten(1))


class Critics(nn.Module):
    def __init__(self, config: CriticConfig, resolution: int) -> None:
        super().__init__()
        self.boxes = [box(region, resolution) for region in config.regions]
        self.critics = nn.ModuleDict()
        for name, (left, top, right, bottom) in zip(config.regions, self.boxes, strict=True):
            size = bottom - top, right - left
            if config.design == "fnm":  # whose last layer is for the whole image alone
                widths = config.widths if name == "image" else config.widths[:-1] or config.widths
                self.critics[name] = StridedCritic(widths, *size)
            else:
                self.critics[name] = Critic(config.widths, *size)

    def regions(self, images: Tensor) -> list[Tensor]:
        return [
            images[:, :, top:bottom, left:right].contiguous(memory_format=torch.channels_last)
            for left, top, right, bottom in self.boxes
        ]

    def score(self, regions: Sequence[Tensor]) -> Tensor:
        """Images x critics; higher means more like a real passport photo."""
        return torch.cat(side_by_side([*self.critics.values()], regions), dim=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(self.regions(images))
