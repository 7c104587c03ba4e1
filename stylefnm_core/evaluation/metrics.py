"""The measures of verification and search, as shares from 0 to 1.

Trials have weights, one row for each resample, so that a figure and its bootstrap are one
computation. A figure that its trials cannot give is NaN. A pair is accepted above a threshold.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Flags = NDArray[np.bool_]

BLOCK = 2**23  # numbers in one block of scores or weights


def ratio(part: Floats, whole: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return part / whole


def share(values: NDArray, weights: Floats) -> Floats:
    """The weighted mean, without the values that are NaN."""
    values = values.astype(np.float64)
    known = ~np.isnan(values)
    return ratio(weights @ np.where(known, values, 0), weights @ known.astype(np.float64))


class Curve:
    """Scored trials, sorted once so that their ROC is cheap under any weights."""

    def __init__(self, scores: Floats, same: Flags, trials: Ints | None = None) -> None:
        """`trials` says which weight each score has, if not its own."""
        order = np.argsort(-scores)
        kinds = order[~same[order]], order[same[order]]
        self.kinds = [kind if trials is None else trials[kind] for kind in kinds]
        levels = np.unique(-scores[same])

        def accepted(ranked: Floats) -> Ints:  # just above each genuine score, and at it
            around = np.column_stack([ranked.searchsorted(levels, s) for s in ("left", "right")])
            return np.concatenate([[0], around.ravel(), [len(ranked)]])

        false, true = (accepted(-scores[kind]) for kind in kinds)
        is_corner = np.concatenate([[True], false[:-2] != false[2:], [True]])
        self.corners = false[is_corner], true[is_corner]

    def roc(self, weights: Floats) -> "Roc":
        def rate(trials: Ints, corners: Ints) -> Floats:
            totals = np.zeros((len(weights), len(trials) + 1))
            np.cumsum(weights.take(trials, axis=1), axis=1, out=totals[:, 1:])
            return ratio(totals.take(corners, axis=1), totals[:, -1:])

        return Roc(*map(rate, self.kinds, self.corners))


@dataclass(frozen=True)
class Roc:
    """A curve's corners, from (0, 0) to (1, 1). Tied scores make a diagonal."""

    far: Floats  # resamples x corners
    tar: Floats

    def auc(self) -> Floats:
        return np.asarray(np.trapezoid(self.tar, self.far))

    def eer(self) -> Floats:
        """Where the curve crosses the line on which both error rates are equal."""
        excess = self.far + self.tar - 1
        after = (excess >= 0).argmax(1)
        rows = np.arange(len(after))
        start, end = (rows, after - 1), (rows, after)
        along = ratio(-excess[start], excess[end] - excess[start])
        return np.asarray(self.far[start] + along * (self.far[end] - self.far[start]))

    def tar_at(self, far: float) -> Floats:
        """At the most lenient threshold that keeps within `far`: nothing is interpolated."""
        last = (self.far <= far).sum(1) - 1
        return np.where(last >= 0, self.tar[np.arange(len(last)), last], np.nan)


def best_threshold(scores: Floats, same: Flags) -> float:
    """The most accurate one, halfway between two scores. Of several, the middle one."""
    if same.all() or not same.any():
        return np.nan
    levels, level = np.unique(scores.astype(np.float64), return_inverse=True)
    gains = np.concatenate([[0], np.cumsum(np.bincount(level, np.where(same, -1, 1)))])
    cuts = np.concatenate([levels[:1] - 1, (levels[1:] + levels[:-1]) / 2, levels[-1:] + 1])
    best = cuts[gains == gains.max()]
    return float(best[len(best) // 2])


def threshold_at(impostor_scores: Floats, fmr: float) -> float:
    """The lowest one that accepts no more than that share of the impostors."""
    ranked = np.sort(impostor_scores)[::-1]
    within = ranked[np.arange(len(ranked)) / max(len(ranked), 1) <= fmr]
    return float(within[-1]) if len(within) else np.nan


@dataclass(frozen=True)
class Ranking:
    """What a search of the gallery found, for each probe."""

    rank: Floats  # of its own person, behind any who tie; NaN if they are not in the gallery
    mate_score: Floats
    rival: Ints  # the other person who scores highest
    rival_score: Floats

    @classmethod
    def blank(cls, count: int) -> "Ranking":
        rank, mate_score, rival_score = np.full((3, count), np.nan)
        return cls(rank, mate_score, np.zeros(count, int), rival_score)

    @classmethod
    def of(
        cls, probes: Floats, probe_people: Ints, gallery: Floats, gallery_people: Ints
    ) -> "Ranking":
        """Somebody with several photos in the gallery scores as the best of them."""
        order = np.argsort(gallery_people, kind="stable")
        people, starts = np.unique(gallery_people[order], return_index=True)
        gallery, found = gallery[order], cls.blank(len(probes))
        step = max(1, BLOCK // len(gallery))
        for start in range(0, len(probes), step):
            block = slice(start, start + step)
            scores = probes[block] @ gallery.T
            if len(people) < len(gallery):
                scores = np.maximum.reduceat(scores, starts, axis=1)
            rows = np.flatnonzero(np.isin(probe_people[block], people))
            mates = rows, people.searchsorted(probe_people[block][rows])
            own = np.full(len(scores), np.nan, scores.dtype)
            own[rows], scores[mates] = scores[mates], -np.inf
            ahead = np.count_nonzero(scores >= own[:, None], axis=1)
            found.rank[block] = np.where(np.isnan(own), np.nan, 1 + ahead)
            found.mate_score[block] = own
            rivals = scores.argmax(1)
            found.rival[block] = people[rivals]
            found.rival_score[block] = scores[np.arange(len(scores)), rivals]
        return found

    def __getitem__(self, probes: Ints) -> "Ranking":
        return Ranking(*(values[probes] for values in vars(self).values()))

    def __setitem__(self, probes: Ints, found: "Ranking") -> None:
        for name, values in vars(self).items():
            values[probes] = getattr(found, name)

    def within(self, rank: int, weights: Floats) -> Floats:
        return share(np.where(np.isnan(self.rank), np.nan, self.rank <= rank), weights)

    def open_set(self, strangers: Flags) -> Curve:
        """TPIR against FPIR. A stranger's search is of the gallery without their own person."""
        mated, unmated = np.flatnonzero(~np.isnan(self.rank)), np.flatnonzero(strangers)
        hits = np.where(self.rank == 1, self.mate_score, -np.inf)[mated]
        scores = np.concatenate([hits, self.rival_score[unmated]])
        return Curve(scores, np.arange(len(scores)) < len(hits), np.concatenate([mated, unmated]))


def kernel_distance(
    first: Floats, first_people: Ints, second: Floats, second_people: Ints
) -> float:
    """KID (Bińkowski et al. 2018): the unbiased squared MMD with the kernel (x·y + 1)³.

    Two pictures of one person are not independent samples, so such pairs are left out.
    """

    def mean(x: Floats, x_people: Ints, y: Floats, y_people: Ints) -> float:
        kernel = ((x @ y.T + 1) ** 3)[x_people[:, None] != y_people]
        return float(kernel.mean(dtype=np.float64)) if kernel.size else np.nan

    one, other = (first, first_people), (second, second_people)
    return mean(*one, *one) + mean(*other, *other) - 2 * mean(*one, *other)
