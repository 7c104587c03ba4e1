"""`passport morph`: new faces mixed from a few consented frontals, drawn evenly from each group."""

import functools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stylefnm_core import storage
from stylefnm_core.data.manifest import (
    OK,
    Manifest,
    Shard,
    encode_crop,
    row_crop,
    shard_name,
    write_shard,
)
from stylefnm_core.errors import UserError
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.measures import skin_band, skin_tone
from stylefnm_core.faces.templates import PASSPORT, align
from stylefnm_core.passport.blending import ZONES, Parent, morph, toning_power
from stylefnm_core.passport.choosing import Rules
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.passport.parents import marked_photos, retouched_parents
from stylefnm_core.passport.probes import GENDERS, Probes, Row, label
from stylefnm_core.passport.retouch import Floats
from stylefnm_core.passport.scoring import score
from stylefnm_core.passport.selection import stored_rows
from stylefnm_core.passport.workshop import DRAFTS, STRIPS, Workshop
from stylefnm_core.people import person_hash
from stylefnm_core.sheets import sheet

CHUNK = 120
DONORS = 3
HOST_SHARE, DONOR_SHARE = 0.3, 0.7  # Dirichlet weights: low ones let one parent lead each zone
DONOR_REACH = 0.7  # a donor's chance falls with the log of the power that tones their skin
MILD = (0.85, 1.4)  # the powers that leave a host looking natural
TRIES, MARGIN = 256, 4  # at a host and a skin, which must lie so many degrees inside its band
SPARE, MOST_DRAWN = 1.1, 3  # candidates for each face that is wanted: at first, and at most


@dataclass(frozen=True)
class Draw:
    parents: list[Parent]  # the host first
    shares: np.ndarray
    skin: Floats


class Morphs:
    def __init__(self, address: str, options: PassportOptions, probes: Probes) -> None:
        manifest = Manifest.open(address)
        photos = marked_photos(manifest)
        labelled = any(label(row, "gender") for row in photos)
        genders = GENDERS if labelled or probes.recognizer else ()
        self.rules = Rules.of(options.limits("morph"), options.balance, genders)
        self.parents, self.unfit = retouched_parents(photos, probes, self.rules)
        self.seed, self.detector = options.seed, Detector.load()
        self.people = sorted(person_hash(parent.subject) for parent in self.parents)
        self.identity = {
            "photos": manifest.fingerprint,
            "seed": self.seed,
            "groups": self.rules.groups,
            "parents": self.people,
        }
        # Each group's hosts are of its gender. Its skin tones are those of real people in its band.
        sizes = Counter(parent.gender for parent in self.parents)
        mated = [parent for parent in self.parents if sizes[parent.gender] > 1]
        self.casts = []
        for gender in self.rules.genders or [None]:
            for band in self.rules.bands or [None]:
                hosts = [parent for parent in mated if gender in (None, parent.gender)]
                tones = [parent for parent in self.parents if band in (None, parent.band)]
                if not hosts or not tones:
                    lack = f"anybody with {band} skin" if hosts else "two people of one gender"
                    unfit = "".join(f"; {n} were {why}" for why, n in self.unfit.items() if n)
                    raise UserError(
                        f"The group {self.rules.group(gender, band)} cannot be made, since "
                        f"{manifest.folder} lacks {lack} among its {len(self.parents)} usable "
                        f"parents{unfit}. Add such people, or choose another --balance."
                    )
                self.casts.append((hosts, tones))

    def candidates(self, workshop: Workshop, count: int) -> pa.Table:
        """Draws more for as long as the poorest group is short, and could still be filled."""
        work = functools.partial(self._draft, workshop.folder)
        quota, most = math.ceil(count / len(self.casts)), math.ceil(MOST_DRAWN * count / CHUNK)
        chunks = math.ceil(SPARE * count / CHUNK)
        while True:
            scores = workshop.scored("morphs", work, chunks)
            poorest = min(self.rules.tally(self.rules.filter(scores)[0]).values())
            if poorest >= quota or not poorest or chunks >= most:
                return scores
            chunks = min(most, math.ceil(chunks * quota / poorest) + 1)

    def draw(self, number: int) -> Draw:
        random = np.random.default_rng([self.seed, number])
        hosts, tones = self.casts[number % len(self.casts)]
        host, skin = _host_and_skin(hosts, tones, random)
        others = [p for p in self.parents if p is not host and p.gender == host.gender]
        others = [other for other in others if not other.fringe] or others
        far = np.log(toning_power(np.stack([other.skin for other in others]), skin)) / DONOR_REACH
        lots = far**2 - random.gumbel(size=len(others))  # draws without replacement
        donors = [others[index] for index in np.argsort(lots)[:DONORS]]
        shares = random.dirichlet([HOST_SHARE] + [DONOR_SHARE] * len(donors), len(ZONES))
        return Draw([host, *donors], shares, skin)

    def _draft(self, folder: str, chunk: int) -> pa.Table:
        rows = [self._row(chunk * CHUNK + row) for row in range(CHUNK)]
        write_shard(storage.join(folder, DRAFTS), chunk, [row | {"subject": None} for row in rows])
        return score(rows, Probes())

    def _row(self, number: int) -> Row:
        draw = self.draw(number)
        picture, landmarks = morph(draw.parents, draw.shares, draw.skin)
        host = draw.parents[0]
        attributes = {"parents": json.dumps([parent.subject for parent in draw.parents])}
        row = {
            "source": f"morph/{self.seed}/{number:07d}",
            "subject": host.subject,  # only for the balancer
            "split": "train",
            "attributes": attributes | ({"gender": host.gender} if host.gender else {}),
            "crop": encode_crop(picture),
            "landmarks": landmarks[:5].ravel().tolist(),
        }
        return row | {
            "status": OK if self.detector.main_face(row_crop(row, PASSPORT)) else "no_face"
        }

    def rows(self, folder: str, records: Sequence[Row]) -> list[Row]:
        drafts = {record["chunk"]: Shard(shard_name(record["chunk"]), "") for record in records}
        return stored_rows(storage.join(folder, DRAFTS), drafts, records)

    def explain(
        self, workshop: Workshop, made: Manifest, kept: pa.Table
    ) -> tuple[Row, bytes | None]:
        families, numbers = defaultdict(list), defaultdict(list)
        rows = zip(made.rows(["attributes"]), kept.to_pylist(), strict=True)
        for group, (row, record) in zip(self.rules.groups_of(kept), rows, strict=True):
            families[group].append(json.loads(row["attributes"]["parents"]))
            numbers[group].append(record["chunk"] * CHUNK + record["row"])
        source = Counter(self.rules.group(parent.gender, parent.band) for parent in self.parents)
        groups = {
            group: {
                "source people": source[group],
                "hosts": len({family[0] for family in listed}),
                "parents": len({parent for family in listed for parent in family}),
            }
            for group, listed in families.items()
        }
        each = STRIPS // len(self.casts)
        shown = [self.draw(n) for group in self.rules.groups for n in numbers[group][:each]]
        strips = [[morph(d.parents, d.shares, d.skin), *map(_portrait, d.parents)] for d in shown]
        lines = [
            [align(strip[place][0], strip[place][1][:5], PASSPORT) for strip in strips]
            for place in range(min(map(len, strips)))
        ]
        picture = sheet(lines, row_labels=["morph", "host", *["donor"] * (len(lines) - 2)])
        return {"groups": groups, "parents dropped": self.unfit}, picture


def _portrait(parent: Parent) -> tuple[np.ndarray, np.ndarray]:
    return np.ascontiguousarray(parent.picture[..., :3]), parent.landmarks


def _host_and_skin(
    hosts: list[Parent], tones: list[Parent], random: np.random.Generator
) -> tuple[Parent, Floats]:
    """A skin between a host's and a real one of the band, that takes only a mild toning."""
    host, tone = (random.integers(len(people), size=TRIES) for people in (hosts, tones))
    own, real = (
        np.stack([p.skin for p in people])[i] for people, i in ((hosts, host), (tones, tone))
    )
    skins = real + (own - real) * random.random((TRIES, 1), np.float32)
    powers = toning_power(own, skins)
    for index in np.flatnonzero((MILD[0] < powers) & (powers < MILD[1])):
        angle = skin_tone(np.full((32, 32, 3), skins[index], np.uint8))
        if skin_band(angle - MARGIN) == skin_band(angle + MARGIN) == tones[tone[index]].band:
            return hosts[host[index]], skins[index]
    nearest = np.abs(np.log(toning_power(own, real))).argmin()
    return hosts[host[nearest]], real[nearest]
