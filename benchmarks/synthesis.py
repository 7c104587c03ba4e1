"""From features to passport pictures, as `Normalizer` draws them."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.networks import bundle, plain_decoder
from benchmarks.plain import plain_decode
from benchmarks.timing import Case, Run, Setting
from stylefnm_core import Normalizer
from stylefnm_core.models.bundle import Bundle


def cases(setting: Setting) -> Iterator[Case]:
    model, device = bundle(setting), setting.device.type
    length = Bundle.open(model).decoder.inputs

    def fast(features: np.ndarray) -> Run:
        normalizer = Normalizer.load(model, device=device, threads=torch.get_num_threads())
        return partial(normalizer.runtime.decode, features)

    def baseline(features: np.ndarray) -> Run:
        return partial(plain_decode, plain_decoder(setting), features)

    for batch in setting.batches(cpu=(1, 8), gpu=(1, 8, 64)):
        features = np.random.default_rng(0).standard_normal((batch, length), np.float32)
        variants = {"fast": partial(fast, features), "baseline": partial(baseline, features)}
        yield Case("synthesis", batch, variants)
