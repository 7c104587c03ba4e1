"""A training step of each method, with the lazy penalties spread over the steps that share them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.networks import expert_file
from benchmarks.plain import make_plain, plain_expert
from benchmarks.timing import Case, Mix, Setting
from stylefnm_core.config import Config, override, preset
from stylefnm_core.data.batches import Share
from stylefnm_core.experts import Expert
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.training.hardware import compute_dtype, tune_process
from stylefnm_core.training.learner import Learner

# Each preset's counterparts, and the most faces for a CPU: the papers' batches take minutes a turn.
CASES = {
    "paper": {"step": ("paper", 12), "step/fnm": ("fnm", 4), "step/pim": ("pim", 2)},
    "small": {"step": ("small", 12), "step/fnm": ("fnm-small", 12), "step/pim": ("pim-small", 6)},
}
PEOPLE = 150  # as in Multi-PIE's first setting


def learner(config: Config, device: torch.device, variant: str) -> Learner:
    """The baseline has the same recipe and first weights. Its CPU arithmetic is float32."""
    files = [*map(expert_file, config.experts)]
    if variant == "fast":
        config = replace(config, launch="graphs")
        return Learner(config, [file.in_torch() for file in files], device, state={}, people=PEOPLE)
    config = replace(config, precision="fp32") if device.type == "cpu" else config
    plain = Learner(config, [*map(plain_expert, files)], device, state={}, people=PEOPLE)
    for player in plain.recipe.players.values():
        make_plain(player.network)
    return plain


def random_share(config: Config, experts: Sequence[Expert]) -> Share:
    random, template = np.random.default_rng(0), PASSPORT.resized(config.decoder.resolution)
    share, roles = Share(), {role: (forms, role) for role, forms in config.inputs.items()}
    if config.needs.paired:
        roles |= dict.fromkeys(("normal", "second"), (config.inputs["normal"], "wild"))
        roles["twin"] = roles["wild"]
        share["wild_people"] = random.integers(PEOPLE, size=config.batch.wild)
    for role, (forms, counted_as) in roles.items():
        count, crops = config.draws[counted_as], {"images": template} if "images" in forms else {}
        crops |= {f"crops_{expert.key}": expert.template for expert in experts if "crops" in forms}
        for form, it in crops.items():
            share[f"{role}_{form}"] = random.integers(0, 256, (count, it.height, it.width, 3), "B")
        if "landmarks" in forms:
            share[f"{role}_landmarks"] = np.array([template.points] * count, np.float32)
        if "features" in forms:
            vectors = random.standard_normal((count, sum(e.size for e in experts)), np.float32)
            share[f"{role}_features"] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return share


def _steps(config: Config, device: torch.device, variant: str) -> Mix:
    """One step of each kind that the recipe has, with that kind's share of all steps."""
    model = learner(config, device, variant)
    share = random_share(config, model.experts)
    clocks = range(config.loss.penalty_every * config.loss.path_length_every)
    agendas = [*map(model.recipe.agenda, clocks)]

    def step(clock: int) -> None:
        model.clock = clock
        model.step(share)
        model.history.clear()

    return [
        (partial(step, agendas.index(agenda)), agendas.count(agenda) / len(agendas))
        for agenda in dict.fromkeys(agendas)
    ]


def _sized(config: Config, faces: int) -> tuple[Config, int]:
    """For about so many drawn faces a step, and how many that is exactly."""
    own = config.batch
    if config.needs.paired:
        sizes = {"batch.wild": (pairs := max(1, faces // 2))}
        return override(config, sizes), 2 * pairs
    normal = max(1, faces * own.normal // (own.wild + own.normal))
    wild = max(1, faces - normal)
    return override(config, {"batch.normal": normal, "batch.wild": wild}), wild + normal


def cases(setting: Setting) -> Iterator[Case]:
    tune_process(setting.config, setting.device)
    print(f"the fast step is in {compute_dtype(setting.config, setting.device)}", file=sys.stderr)
    for name, (counterpart, most) in CASES[setting.preset].items():
        whole = override(preset(counterpart), {"loss.warmup": 0, "loss.head_start": 0})
        usual = whole.batch.wild + (whole.batch.wild if whole.needs.paired else whole.batch.normal)
        for batch in setting.batches(cpu=(min(usual, most),), gpu=(usual,)):
            config, faces = _sized(whole, batch)
            build = partial(_steps, config, setting.device)
            yield Case(
                name, faces, {it: partial(build, it) for it in ("fast", "baseline")}, rounds=5
            )
