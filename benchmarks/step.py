"""A training step, with the lazy penalties spread over the steps that share them."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.networks import expert_file
from benchmarks.plain import PlainCritics, PlainDecoder, plain_expert
from benchmarks.timing import Case, Mix, Setting
from stylefnm_core.config import Config, override
from stylefnm_core.data.batches import Share
from stylefnm_core.training.hardware import compute_dtype, tune_process
from stylefnm_core.training.learner import Learner

CPU_BATCH = 12  # faces; the paper preset's 32 would take minutes a turn


def learner(config: Config, device: torch.device, variant: str) -> Learner:
    """The baseline has the same recipe and first weights. Its CPU arithmetic is float32."""
    files = [*map(expert_file, config.experts)]
    if variant == "fast":
        config = replace(config, launch="graphs")
        return Learner(config, [file.in_torch() for file in files], device, state={})
    config = replace(config, precision="fp32") if device.type == "cpu" else config
    plain = Learner(config, [*map(plain_expert, files)], device, state={})
    plain.recipe.players["decoder"].network.__class__ = PlainDecoder
    plain.recipe.players["critics"].network.__class__ = PlainCritics
    return plain


def random_share(config: Config, features: int) -> Share:
    random, size = np.random.default_rng(0), config.decoder.resolution
    share = {"normal_images": random.integers(0, 256, (config.batch.normal, size, size, 3), "B")}
    for role in config.inputs:
        vectors = random.standard_normal((getattr(config.batch, role), features), np.float32)
        share[f"{role}_features"] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return share


def cases(setting: Setting) -> Iterator[Case]:
    tune_process(setting.config, setting.device)
    print(f"the fast step is in {compute_dtype(setting.config, setting.device)}", file=sys.stderr)
    loss = setting.config.loss
    # A step with both penalties, one with the path length's alone, and one with neither.
    clocks = [loss.penalty_every, loss.path_length_every, 1]
    rare, often = 1 / loss.penalty_every, 1 / loss.path_length_every
    shares = [rare, often - rare, 1 - often]

    def build(config: Config, variant: str) -> Mix:
        model = learner(config, setting.device, variant)
        share = random_share(config, model.average.inputs)

        def step(clock: int) -> None:
            model.clock = clock
            model.step(share)
            model.history.clear()

        return [(partial(step, clock), n) for clock, n in zip(clocks, shares, strict=True) if n]

    own = setting.config.batch
    usual = own.wild + own.normal
    for batch in setting.batches(cpu=(min(usual, CPU_BATCH),), gpu=(usual,)):
        normal = max(1, batch * own.normal // usual)
        sizes = {"batch.normal": normal, "batch.wild": max(1, batch - normal), "loss.warmup": 0}
        config = override(setting.config, sizes)
        variants = {variant: partial(build, config, variant) for variant in ("fast", "baseline")}
        yield Case("step", config.batch.wild + normal, variants, rounds=5)
