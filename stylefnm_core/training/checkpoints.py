"""Saving a learner's state, taking it up again, and making the bundle from it."""

from dataclasses import asdict

import safetensors.torch
from torch import Tensor

from stylefnm_core.config import flatten
from stylefnm_core.experts.tuning import tuned
from stylefnm_core.formats import CHECKPOINT
from stylefnm_core.models.bundle import Bundle, restored_decoder
from stylefnm_core.models.weights import save_weights, under
from stylefnm_core.training.plan import Plan


def save_checkpoint(plan: Plan, state: dict[str, Tensor]) -> str:
    folder = plan.run.checkpoint(int(state["clock"]))
    index = {
        "method": plan.config.method,
        "config": flatten(plan.config),
        "experts": [expert.save(folder) for expert in plan.experts],
        "lineage": asdict(plan.lineage),
    }
    save_weights(CHECKPOINT, folder, state, index)
    return folder


def latest_state(plan: Plan) -> dict[str, Tensor]:
    step, weights = plan.run.last_whole()
    return safetensors.torch.load(weights) if step else plan.start


def final_bundle(plan: Plan) -> Bundle:
    state, lineage, recognizer = latest_state(plan), plan.lineage, None
    decoder = restored_decoder(plan.config, plan.experts, under("weights/average/", state))
    if weights := under("weights/recognizer/", state):
        recognizer = tuned(plan.experts[0], weights)
        lineage = lineage.extended((), [recognizer])
    return Bundle(plan.config, decoder, plan.experts, lineage, recognizer)
