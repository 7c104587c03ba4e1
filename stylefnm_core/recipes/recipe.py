"""What the loop and a method know of each other."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stylefnm_core.config.fields import AdamConfig

Terms = dict[str, Tensor]  # named scalars, each a mean over a part; "loss" is the one to minimize

# update(players, terms of each part) steps the optimizer of one player, or of each of several, with
# the others frozen. It returns the terms' means over the whole batch. Give the terms lazily, to
# keep one graph alive.
Update = Callable[[str | Sequence[str], Iterable[Terms]], Terms]

Agenda = frozenset[str]  # what is due in a step, beyond the usual


@dataclass(frozen=True)
class Part:
    """One of `count` equal pieces of a step's batch: a worker's share, or a micro-batch of it."""

    tensors: dict[str, Tensor]  # the faces by role and form, and the step as `clock`
    seed: int
    step: int
    index: int
    count: int
    drawn: dict[tuple[str, str, tuple[int, ...], Callable[..., Tensor]], Tensor] = field(
        default_factory=dict
    )

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def random(
        self, purpose: str, role: str, *shape: int, draw: Callable[..., Tensor] = torch.randn
    ) -> Tensor:
        """Random values for each face of a role, the same however the batch is divided."""
        if (request := (purpose, role, shape, draw)) in self.drawn:
            return self.drawn[request]
        faces = next(value for name, value in self.tensors.items() if name.startswith(role))
        key = hashlib.sha256(f"{self.seed}/{self.step}/{purpose}/{role}".encode()).digest()
        generator = torch.Generator(faces.device).manual_seed(int.from_bytes(key[:8]))
        whole = draw((self.count, len(faces), *shape), generator=generator, device=faces.device)
        return self.drawn.setdefault(request, whole[self.index])

    def refill(self, other: "Part") -> None:
        """Take another part's faces and random values, in place."""
        for name, tensor in self.tensors.items():
            tensor.copy_(other[name])
        for (purpose, role, shape, draw), values in self.drawn.items():
            values.copy_(other.random(purpose, role, *shape, draw=draw))


@dataclass(frozen=True)
class Player:
    """A network with an optimizer of its own."""

    network: nn.Module
    adam: AdamConfig


def lazy(adam: AdamConfig, penalty: float, every: int) -> AdamConfig:
    """Adam rescaled for one extra penalty step in `every` (StyleGAN2, appendix B)."""
    share = every / (every + 1) if penalty else 1
    return replace(adam, rate=adam.rate * share, beta1=adam.beta1**share, beta2=adam.beta2**share)


def drawn_once[Drawn](draw: Callable[[Part], Drawn], parts: Sequence[Part]) -> list[Drawn]:
    """One decoder pass serves the critics' update and the decoder's.

    Micro-batches exist to save memory, so with several, activations are dropped here and rebuilt
    one part at a time.
    """
    if len(parts) == 1:
        return [draw(parts[0])]
    return [checkpoint(draw, part, use_reentrant=False, preserve_rng_state=False) for part in parts]


class Recipe(Protocol):
    """Made from a config, its experts, a device and the number of people in its pairs."""

    # "decoder" is averaged and bundled, and so is any "recognizer": the first expert, tuned.
    players: dict[str, Player]
    running: dict[str, Tensor]  # any other state to checkpoint, changed in place

    def agenda(self, clock: int) -> Agenda: ...

    def step(self, parts: Sequence[Part], agenda: Agenda, update: Update) -> int:
        """Learn from a batch. Gives how many faces of each part were used.

        A GPU replays it, so its kernels follow from `agenda` alone, and it reads no tensor's value.
        """
        ...
