"""The four ways to score a trial: raw, normalized, fused, and fused only beyond a yaw."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stylefnm_core.evaluation.metrics import BLOCK, Curve, Floats, Ranking, best_threshold
from stylefnm_core.evaluation.protocols.protocol import Protocol
from stylefnm_core.inference.fusion import fuse

COLUMNS = {
    "raw": "Raw",
    "normalized": "Normalized",
    "fused": "Fused",
    "fused_beyond_yaw": "Fused beyond yaw",
}
# The first of each serves when no other people are there to choose on, and wins a tie.
WEIGHTS = (0.5, 0.3, 0.7, 0.1, 0.9)
YAWS = (30.0, 45.0, 15.0, 60.0)
ROWS = 4096  # of features that are blended or compared at once


@dataclass(frozen=True)
class Blend:
    weight: float  # of the normalized features
    yaw: float | None = None  # faces turned no further than this stay raw


@dataclass(frozen=True)
class Scale:
    gain: float = 1.0
    offset: float = 0.0

    def __call__(self, cosines: Floats) -> Floats:
        return cosines * self.gain + self.offset


@dataclass(frozen=True)
class Features:
    """One judge's, a row for each of a protocol's faces."""

    raw: NDArray[np.float32]
    normalized: NDArray[np.float32] | None = None
    yaw: Floats | None = None  # estimated, as a deployment would have to

    def blended(self, blend: Blend) -> NDArray[np.float32]:
        if self.normalized is None or blend.weight == 0:
            return self.raw
        if blend == Blend(1):
            return self.normalized
        weights = np.full(len(self.raw), blend.weight)
        if blend.yaw is not None and self.yaw is not None:
            weights *= np.abs(self.yaw) > blend.yaw
        fused = self.raw.copy()
        changed = np.flatnonzero(weights)
        for start in range(0, len(changed), ROWS):
            rows = changed[start : start + ROWS]
            fused[rows] = fuse(self.raw[rows], self.normalized[rows], weights[rows])
        return fused


@dataclass(frozen=True)
class Outcome:
    """One column's results."""

    blends: list[Blend]  # for each fold, chosen on other people
    scales: list[Scale]  # for each fold, from its cosines to its scores
    thresholds: list[float]  # for each fold, the cosine that is most accurate on the others
    scores: Floats  # for each pair
    correct: Floats  # for each pair, 1 or 0; NaN if the other folds give no threshold
    ranking: Ranking | None


def score(
    protocol: Protocol,
    features: Features,
    *,
    both_sides: bool = False,
    weight: float | None = None,
    yaw: float | None = None,
) -> dict[str, Outcome]:
    """Each column that `features` allow. A `weight` or `yaw` that is not given is chosen."""
    weights = WEIGHTS if weight is None else (weight,)
    choices = {"raw": [Blend(0)]}
    if features.normalized is not None:
        choices["normalized"] = [Blend(1)]
        choices["fused"] = [*map(Blend, weights)]
    if features.normalized is not None and features.yaw is not None:
        yaws = YAWS if yaw is None else (yaw,)
        choices["fused_beyond_yaw"] = [Blend(w, y) for w in weights for y in yaws]
    scorer = _Scorer(protocol, features, both_sides)
    return {column: scorer.outcome(blends) for column, blends in choices.items()}


@dataclass(frozen=True)
class _Scorer:
    protocol: Protocol
    features: Features
    both_sides: bool

    def outcome(self, choices: Sequence[Blend]) -> Outcome:
        pairs = self.protocol.pairs
        by_blend = {blend: self._compare(blend) for blend in choices}
        blends = self._choose(by_blend)
        scales = _common_scale({blend: by_blend[blend][~pairs.same] for blend in blends}, blends)
        scores, correct = np.full((2, len(pairs.same)), np.nan)
        thresholds = []
        for fold, blend in enumerate(blends):
            own, cosines = pairs.fold == fold, by_blend[blend]
            thresholds.append(best_threshold(cosines[~own], pairs.same[~own]))
            if not np.isnan(thresholds[-1]):
                correct[own] = (cosines[own] > thresholds[-1]) == pairs.same[own]
            scores[own] = scales[blend](cosines[own])
        ranking = self._search(blends, scales)
        return Outcome(blends, [scales[b] for b in blends], thresholds, scores, correct, ranking)

    @cached_property
    def _raw_templates(self) -> Floats:
        return self.protocol.templates.pool(self.features.raw)

    def _sides(self, blend: Blend) -> tuple[Floats, Floats]:
        """Every template's features as a reference, and as a probe."""
        probes = self.protocol.templates.pool(self.features.blended(blend))
        return (probes if self.both_sides else self._raw_templates), probes

    def _compare(self, blend: Blend) -> Floats:
        pairs, (references, probes) = self.protocol.pairs, self._sides(blend)
        blocks = (slice(start, start + ROWS) for start in range(0, len(pairs.same), ROWS))
        cosines = [
            np.vecdot(references[pairs.reference[b]], probes[pairs.probe[b]]) for b in blocks
        ]
        return np.concatenate(cosines, dtype=np.float64)

    def _choose(self, by_blend: dict[Blend, Floats]) -> list[Blend]:
        """For each fold, the blend with the greatest AUC on pairs that hold none of its people."""
        blends, folds = [*by_blend], range(self.protocol.fold_count)
        if len(blends) == 1:
            return blends * len(folds)
        same, chosen = self.protocol.pairs.same, []
        step = max(1, BLOCK // len(same))
        for start in folds[::step]:
            others = np.array([self._others(fold) for fold in folds[start : start + step]], float)
            areas = [Curve(scores, same).roc(others).auc() for scores in by_blend.values()]
            chosen += [blends[best] for best in np.nan_to_num(areas).round(9).argmax(0)]
        return chosen

    def _others(self, fold: int) -> NDArray[np.bool_]:
        """Folds may share people, as IJB-A's do, so leaving out the fold is not enough."""
        person, pairs = self.protocol.person, self.protocol.pairs
        scored = np.zeros(person.max() + 1, bool)
        scored[person[pairs.probe[pairs.fold == fold]]] = True
        if searches := self.protocol.searches:
            scored[person[searches.probe[searches.fold == fold]]] = True
        return np.asarray(~scored[person[pairs.probe]] & ~scored[person[pairs.reference]])

    def _search(self, blends: list[Blend], scales: dict[Blend, Scale]) -> Ranking | None:
        searches, person = self.protocol.searches, self.protocol.person
        if not searches:
            return None
        ranking = Ranking.blank(len(searches.probe))
        for blend, scale in scales.items():
            references, probes = self._sides(blend)
            for fold, gallery in enumerate(searches.galleries):
                if blends[fold] == blend:
                    own = np.flatnonzero(searches.fold == fold)
                    asked = searches.probe[own]
                    found = Ranking.of(
                        probes[asked], person[asked], references[gallery], person[gallery]
                    )
                    found.mate_score[:] = scale(found.mate_score)
                    found.rival_score[:] = scale(found.rival_score)
                    ranking[own] = found
            del references, probes  # before the next blend's are made
        return ranking


def _common_scale(impostors: dict[Blend, Floats], blends: list[Blend]) -> dict[Blend, Scale]:
    """Blends differ in the spread of their cosines, which would spoil any figure that pools folds.

    So each is given the impostor mean and deviation of the commonest. No order in a fold changes.
    """
    usual = statistics.mode(blends)
    scales = dict.fromkeys(impostors, Scale())
    for blend, scores in impostors.items():
        if blend != usual and scores.std() > 0 and impostors[usual].std() > 0:
            gain = float(impostors[usual].std() / scores.std())
            scales[blend] = Scale(gain, float(impostors[usual].mean() - gain * scores.mean()))
    return scales
