"""Protocols and features that need no photos."""

import numpy as np

from stylefnm_core.data.layouts.listing import Entry
from stylefnm_core.evaluation.columns import Features
from stylefnm_core.evaluation.protocols.protocol import Pairs, identification, verification


def unit(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def pair_protocol(folds=4, people=6, photos=4):
    """Each fold has its own people, and pairs each one's first photo with everybody's others."""
    faces = [Entry(f"{p}/{n}", f"p{p}") for p in range(folds * people) for n in range(photos)]
    pairs = Pairs.of(
        (a * photos, b * photos + n, a == b, a // people)
        for a in range(folds * people)
        for b in range(a // people * people, (a // people + 1) * people)
        for n in range(1, photos)
    )
    return verification(faces, pairs, [*map(str, range(folds))])


def search_protocol(people=12, probes=3, strangers=0):
    gallery = [Entry(f"{p}/gallery", f"p{p}") for p in range(people)]
    asked = [Entry(f"{p}/{n}", f"p{p}") for p in range(people + strangers) for n in range(probes)]
    return identification(gallery, asked)


def features_of(protocol, seed=0, noise=(1.0, 1.0), size=16):
    """Each person's own direction, under independent noise raw and normalized."""
    random = np.random.default_rng(seed)
    own = random.standard_normal((protocol.people.max() + 1, size), np.float32)[protocol.people]
    raw, normalized = (unit(own + n * random.standard_normal(own.shape, np.float32)) for n in noise)
    return Features(raw, normalized, random.uniform(-90, 90, len(own)))
