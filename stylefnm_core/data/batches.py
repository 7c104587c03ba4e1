"""Turning positions in the stream into a worker's arrays. No torch, so that loaders start fast."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from stylefnm_core.config import Config
from stylefnm_core.data.features import read_features
from stylefnm_core.data.manifest import decode_crop
from stylefnm_core.data.pairs import Pairs
from stylefnm_core.data.sampling import WINDOW, Draw, Stream
from stylefnm_core.data.sources import Source
from stylefnm_core.faces.templates import PASSPORT, Template, align, placed

Share = dict[str, NDArray]  # one worker's faces by role and form, such as normal_images
Wanted = Sequence[tuple[str, Draw]]  # each with its role
Face = dict[str, Any]  # as stored: its features, its crop and landmarks, or all three

STREAMS = ("wild", "normal", "target", "pairs")  # each one's place is part of its seed
MIRRORED = [1, 0, 2, 4, 3]  # the landmarks' order in a mirror image


@dataclass(frozen=True)
class Feed:
    """All that a loader needs, small enough to send to one."""

    config: Config
    sources: dict[str, list[Source]]  # by role
    experts: dict[str, Template]  # by key
    caches: dict[str, dict[str, str]]  # for each role that has them, by manifest folder
    pairs: Pairs | None = None

    def templates(self, role: str) -> dict[str, Template]:
        """The pictures to cut from a face, by form. `crops_KEY` are for the worker to encode."""
        forms, size = self.config.inputs[role], self.config.decoder.resolution
        templates = {"images": PASSPORT.resized(size)} if "images" in forms else {}
        if "crops" in forms or ("features" in forms and role not in self.caches):
            templates |= {f"crops_{key}": template for key, template in self.experts.items()}
        return templates


class Shelf:
    """Holds the shards that are being drawn from, and `spare` more for each source."""

    def __init__(self, feed: Feed, spare: int = 0) -> None:
        self.feed = feed
        held = 2 * WINDOW + spare  # a batch may straddle windows
        anywhere = ("wild", "normal") if feed.pairs else ()  # a face's partners are in any shard
        self.shards = {
            (role, number): functools.lru_cache(None if role in anywhere else held)(
                functools.partial(self._read, role, source)
            )
            for role, sources in feed.sources.items()
            for number, source in enumerate(sources)
        }

    def _read(self, role: str, source: Source, number: int) -> list[Face]:
        feed, manifest = self.feed, source.manifest
        shard, rows = manifest.shards[number], source.rows[number]
        faces = manifest.faces(shard, rows) if feed.templates(role) else [{} for _ in rows]
        if role in feed.caches:
            cache = feed.caches[role][manifest.folder]
            each = [read_features(cache, key, shard, rows) for key in feed.experts]
            for face, features in zip(faces, np.concatenate(each, axis=2), strict=True):
                face["features"] = features
        return faces

    def take(self, wanted: Wanted) -> list[Face]:
        return [self.shards[role, draw.source](draw.shard)[draw.item] for role, draw in wanted]


class Loader:
    def __init__(
        self, feed: Feed, rank: int, take: Callable[[Wanted], list[Face]] | None = None
    ) -> None:
        self.feed, self.rank, self.take = feed, rank, take or Shelf(feed).take
        self.templates = {role: feed.templates(role) for role in feed.sources}
        self.streams = {
            role: Stream(
                [[len(rows) for rows in source.rows] for source in sources],
                [source.weight for source in sources],
                seed=(feed.config.seed, STREAMS.index(role)),
            )
            for role, sources in feed.sources.items()
            if role in feed.config.draws
        }

    def __call__(self, step: int) -> Share:
        """This worker's slice of the step's batch, in only the forms that the method reads."""
        return {name: arrays[0] for name, arrays in self.block(range(step, step + 1)).items()}

    def block(self, steps: range) -> Share:
        """The same for several steps, along a first axis."""
        config, block = self.feed.config, Share()
        for role, stream in self.streams.items():
            size = config.draws[role] // config.workers
            firsts = [(step * config.workers + self.rank) * size for step in steps]
            positions = [first + place for first in firsts for place in range(size)]
            draws = [stream[position] for position in positions]
            block |= self._arrays(role, role, draws)
            if role == "wild" and (pairs := self.feed.pairs):
                dice = ([config.seed, STREAMS.index("pairs"), position] for position in positions)
                partners = map(pairs.partners, draws, map(np.random.default_rng, dice))
                twins, targets, seconds = zip(*partners, strict=True)
                block |= self._arrays("twin", "wild", twins)
                block |= self._arrays("normal", "normal", targets)
                block |= self._arrays("second", "normal", seconds)
                block["wild_people"] = np.array([*map(pairs.person, draws)])
        return {name: it.reshape(len(steps), -1, *it.shape[1:]) for name, it in block.items()}

    def _arrays(self, name: str, role: str, draws: Sequence[Draw]) -> Share:
        stored = self.take([(role, draw) for draw in draws])
        faces = [self._forms(role, *each) for each in zip(draws, stored, strict=True)]
        return {f"{name}_{form}": np.stack([face[form] for face in faces]) for form in faces[0]}

    def _forms(self, role: str, draw: Draw, face: Face) -> Share:
        forms = {"features": face["features"][draw.mirrored]} if "features" in face else {}
        if "crop" in face:
            crop, landmarks = decode_crop(face["crop"]), np.reshape(face["landmarks"], (5, 2))
            for form, template in self.templates[role].items():
                image = align(crop, landmarks, template)
                forms[form] = cv2.flip(image, 1) if draw.mirrored else image
            if "landmarks" in self.feed.config.inputs[role]:  # those in `images`
                template = self.templates[role]["images"]
                points = placed(landmarks, template)
                if draw.mirrored:
                    points = points[MIRRORED] * (-1, 1) + (template.width - 1, 0)
                forms["landmarks"] = points.astype(np.float32)
        return forms
