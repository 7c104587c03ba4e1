"""On a GPU, each kind of step runs in Python once, and from then on is replayed."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from stylefnm_core.ops.recording import Later, Recording, at_once, record
from stylefnm_core.recipes.recipe import Agenda, Part

Step = Callable[[Sequence[Part], Agenda, Later], int]


class Replays:
    def __init__(self, device: torch.device, *, enabled: bool) -> None:
        self.device = device
        self.pool = torch.cuda.graph_pool_handle() if enabled and device.type == "cuda" else None
        self.recorded: dict[Agenda, tuple[Sequence[Part], Recording[int]]] = {}

    def run(self, step: Step, parts: Sequence[Part], agenda: Agenda) -> int:
        if agenda in self.recorded:
            recorded_parts, recording = self.recorded[agenda]
            for recorded, part in zip(recorded_parts, parts, strict=True):
                recorded.refill(part)
            return recording.replay()
        faces = step(parts, agenda, at_once)
        if self.pool is not None:
            if made := record(partial(step, parts, agenda), self.device, self.pool):
                self.recorded[agenda] = parts, made
            else:
                self.pool, self.recorded = None, {}
        return faces
