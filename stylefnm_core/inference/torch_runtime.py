"""A model's networks in torch: on a GPU, as CUDA graphs in float16."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from stylefnm_core.experts import Expert
from stylefnm_core.experts.loading import ExpertFile
from stylefnm_core.inference.model import Model
from stylefnm_core.models.bundle import restored_decoder
from stylefnm_core.models.encoding import Recognizer
from stylefnm_core.models.pixels import from_pixels, to_levels
from stylefnm_core.ops.recording import Recording, record

BATCH = 64
TOLERANCE = 0.01  # of a replay against float32: a cosine of 0.99995, or about one grey level
Network = Callable[[Tensor], Tensor]


class TorchRuntime:
    batch = BATCH

    def __init__(self, model: Model, device: str) -> None:
        self._device = torch.device(device)
        experts = [file.in_torch().to(device) for file in model.experts]
        self.experts = [_Encoder(expert, self._device) for expert in experts]
        decoder = restored_decoder(model.config, experts, safetensors.torch.load(model.weights))
        self.decode = _Replayed(decoder.to(device).freeze(), self._device, finish=to_levels)

    def recognizer(self, file: ExpertFile) -> Recognizer:
        return file.in_torch().to(self._device)


class _Encoder:
    def __init__(self, expert: Expert, device: torch.device) -> None:
        self.template = expert.template
        self.embed = _Replayed(lambda crops: expert(from_pixels(crops)), device)


class _Replayed:
    """A network from arrays to arrays, with one recording for each power of two of rows."""

    def __init__(
        self, network: Network, device: torch.device, finish: Network = lambda y: y
    ) -> None:
        self._network, self._finish, self._device = network, finish, device
        self._pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None
        self._recorded: dict[int, tuple[Tensor, Recording[tuple[Tensor, Tensor]]]] = {}
        self._turn = threading.Lock()  # the recordings share their memory

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        batches = torch.from_numpy(np.require(rows, requirements=["C", "W"])).split(BATCH)
        return np.concatenate([self._batch(batch).numpy() for batch in batches])

    @torch.no_grad()
    def _batch(self, batch: Tensor) -> Tensor:
        size = 1 << (len(batch) - 1).bit_length()
        with self._turn:
            if self._pool is not None and size not in self._recorded:
                self._record(batch[torch.arange(size) % len(batch)].to(self._device))
            if size in self._recorded:
                x, recording = self._recorded[size]
                x[: len(batch)].copy_(batch)
                y, sums = (each[: len(batch)].cpu() for each in recording.replay())
                if sums.isfinite().all():  # else something was too large for float16
                    return y
            return self._run(batch.to(self._device), half=False)[0].cpu()

    def _record(self, x: Tensor) -> None:
        """Keep a recording only if it gives this batch what float32 does."""
        expected, sums = self._run(x, half=False)
        if not sums.isfinite().all():  # a bad input proves nothing
            return
        self._run(x, half=True)
        if recording := record(lambda _: self._run(x, half=True), self._device, self._pool):
            error = torch.dist(recording.replay()[0].float(), expected.float())
            if error <= TOLERANCE * expected.float().norm():
                self._recorded[len(x)] = x, recording
                return
            warnings.warn("float16 is too coarse for this model, so float32 runs.", stacklevel=1)
        self._pool = None

    def _run(self, x: Tensor, *, half: bool) -> tuple[Tensor, Tensor]:
        with torch.autocast(self._device.type, torch.float16, enabled=half, cache_enabled=False):
            y = self._network(x)
        return self._finish(y), y.sum(tuple(range(1, y.ndim)))
