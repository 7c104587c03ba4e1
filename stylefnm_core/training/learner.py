"""A recipe with its optimizers, averaged weights and clock: all that a checkpoint holds."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import cast

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from stylefnm_core.config import Config
from stylefnm_core.experts import Expert
from stylefnm_core.models.drawer import Drawer
from stylefnm_core.models.pixels import from_pixels
from stylefnm_core.models.weights import prefixed, under
from stylefnm_core.ops.recording import Later
from stylefnm_core.recipes.methods import RECIPES
from stylefnm_core.recipes.recipe import Agenda, Part, Terms
from stylefnm_core.training.engine import Engine, gradients
from stylefnm_core.training.hardware import compute_dtype
from stylefnm_core.training.replays import Replays

AVERAGE_RAMP = 0.05  # early on, the half-life is this share of the steps so far


class Learner:
    def __init__(
        self,
        config: Config,
        experts: Sequence[Expert],
        device: torch.device,
        *,
        state: Mapping[str, Tensor],
        people: int = 0,
        rank: int = 0,
        engine: Callable[..., Engine] = Engine,
    ) -> None:
        """`state` is any part of what `state()` gives; the rest starts from the seed."""
        self.config, self.experts, self.device, self.rank = config, experts, device, rank
        self.dtype = compute_dtype(config, device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(config.seed)
            self.recipe = RECIPES[config.method](config, experts, device, people)
        decoder = cast(Drawer, self.recipe.players["decoder"].network)
        self.average = copy.deepcopy(decoder).requires_grad_(False)
        for name, network in self._networks().items():
            if weights := under(f"weights/{name}/", state):
                network.load_state_dict(network.state_dict() | weights)
        for name, value in under("running/", state).items():
            self.recipe.running[name].copy_(value)
        # Only now, because ZeRO takes its own copy of the weights.
        self.engines = {
            name: engine(player, scale_loss=self.dtype == torch.float16)
            for name, player in self.recipe.players.items()
        }
        for name, each in self.engines.items():
            each.load(under(f"adam/{name}/", state))
        self.clock = int(state.get("clock", 0))
        self.skipped = torch.tensor(float(state.get("skipped", 0)), device=device)
        self.spoilt_in_a_row = torch.zeros((), device=device)  # steps with a skipped update
        self.history: list[Terms] = []
        self.replays = Replays(device, enabled=config.launch == "graphs")

    def _networks(self) -> dict[str, torch.nn.Module]:
        players = {name: player.network for name, player in self.recipe.players.items()}
        return {**players, "average": self.average}

    def state(self) -> dict[str, Tensor]:
        """Every worker must call this together."""
        state = {"clock": torch.tensor(self.clock), "skipped": self.skipped}
        state |= prefixed("running/", self.recipe.running)
        for name, network in self._networks().items():
            state |= prefixed(f"weights/{name}/", network.state_dict())
        for name, engine in self.engines.items():
            state |= prefixed(f"adam/{name}/", engine.state())
        return state

    def step(self, share: Mapping[str, NDArray]) -> int:
        """Learn from this worker's share of a batch. Gives how many faces all workers used."""
        config, pieces = self.config, self.config.batch.accumulate
        chunks = {name: tensor.chunk(pieces) for name, tensor in self._tensors(share).items()}
        clock = torch.full((), float(self.clock), device=self.device)
        parts = [
            Part(
                {name: chunk[piece] for name, chunk in chunks.items()} | {"clock": clock},
                config.seed,
                self.clock,
                index=self.rank * pieces + piece,
                count=config.parts,
            )
            for piece in range(pieces)
        ]
        skipped_before = self.skipped.clone()
        faces = self.replays.run(self._learn, parts, self.recipe.agenda(self.clock))
        self.spoilt_in_a_row = (self.spoilt_in_a_row + 1) * (self.skipped > skipped_before)
        self.clock += 1
        self._move_average()
        return faces * config.parts

    def _tensors(self, share: Mapping[str, NDArray]) -> dict[str, Tensor]:
        tensors = {}
        for name, array in share.items():
            tensor = torch.tensor(array)
            if self.device.type == "cuda":  # from unpinned memory, a copy waits for the last step
                tensor = tensor.pin_memory().to(self.device, non_blocking=True)
            tensors[name] = from_pixels(tensor) if name.endswith("images") else tensor
        for role, forms in self.config.inputs.items():
            if "features" in forms and f"{role}_features" not in share:  # too many to cache
                each = [e.embed_pixels(tensors[f"{role}_crops_{e.key}"]) for e in self.experts]
                tensors[f"{role}_features"] = torch.cat(each, dim=1)
        return tensors

    def _learn(self, parts: Sequence[Part], agenda: Agenda, later: Later) -> int:
        mixed = self.dtype != torch.float32
        # No cache of cast weights: they change between the updates of one step.
        with torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False):
            return self.recipe.step(parts, agenda, partial(self._update, later))

    def _update(
        self, later: Later, players: str | Sequence[str], terms_by_part: Iterable[Terms]
    ) -> Terms:
        engines = [
            self.engines[name] for name in ([players] if isinstance(players, str) else players)
        ]
        values = []
        with _frozen([each.network for each in self.engines.values() if each not in engines]):
            for terms in terms_by_part:
                with torch.autocast(self.device.type, enabled=False):
                    each = gradients(terms.pop("loss"), self.config.batch.accumulate, engines)
                values.append(torch.stack([term.detach().float() for term in terms.values()]))
                later(partial(_accumulate, engines, each))
        means = torch.stack(values).sum(0) / self.config.parts
        later(partial(self._apply, engines, list(terms), means))
        return dict(zip(terms, means, strict=True))

    def _apply(self, engines: Sequence[Engine], names: Sequence[str], means: Tensor) -> None:
        for engine in engines:
            self.skipped += engine.step()
        if len(engines) > 1 and engines[0].scale_loss:  # one backward pass has one scale
            least = torch.stack([engine.loss_scale for engine in engines]).min()
            for engine in engines:
                engine.loss_scale.copy_(least)
        if self.config.workers > 1:
            dist.all_reduce(means)
        self.history.append(dict(zip(names, means.clone(), strict=True)))

    @torch.no_grad()
    def _move_average(self) -> None:
        half_life = min(self.config.average, self.clock * AVERAGE_RAMP)
        kept = 0.5 ** (1 / half_life) if half_life else 0.0
        latest = list(self.engines["decoder"].parameters.values())
        torch._foreach_lerp_(list(self.average.parameters()), [*latest], 1 - kept)

    def recent_means(self) -> dict[str, float]:
        """Each term's mean, where it was finite, since this was last asked."""
        history, self.history = self.history, []
        means = {}
        for name in dict.fromkeys(name for terms in history for name in terms):
            values = torch.stack([terms[name] for terms in history if name in terms])
            if (finite := values[values.isfinite()]).numel():
                means[name] = finite.mean().item()
        return means


def _accumulate(engines: Sequence[Engine], each: Sequence[Sequence[Tensor]]) -> None:
    for engine, own in zip(engines, each, strict=True):
        engine.accumulate(own)


@contextlib.contextmanager
def _frozen(networks: Sequence[torch.nn.Module]) -> Iterator[None]:
    for network in networks:
        network.requires_grad_(False)
    try:
        yield
    finally:
        for network in networks:
            network.requires_grad_(True)
