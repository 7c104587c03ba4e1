"""Directions in W that whiten the background and remove a smile (section III-D, Fig. 3)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stylefnm_core.passport.scoring import column
from stylefnm_core.passport.svm import Plane, fit_svm

EXTREMES, MOST_EXTREMES = 0.1, 10_000  # each of an SVM's two sets: a share of the samples, a cap
FEWEST_SMILES = 20
SKIN_TOLERANCE, SKIN_TRIALS = 0.5, 4  # degrees of typology angle

Latents = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Editor:
    """Moves each w to a target distance from each plane, unless it is past it already."""

    normals: NDArray[np.float64]  # edits x latent
    targets: NDArray[np.float64]  # for normal · w
    steps: NDArray[np.float64]  # each moves w one unit along its own normal, and along no other
    tan: NDArray[np.float64]  # moves nothing but the skin tone, by one degree
    drift: float = 0.0  # degrees that a unit of whitening lightens the skin all the same

    def shortfall(self, latents: Latents) -> NDArray[np.float64]:
        return np.asarray(np.maximum(0, self.targets - latents @ self.normals.T))

    def __call__(self, latents: Latents) -> Latents:
        moves = self.shortfall(latents)
        edits = moves @ self.steps - self.drift * moves[:, :1] * self.tan
        return np.asarray(latents + edits, np.float32)


def fit_editor(
    scores: pa.Table, latents_of: Callable[[NDArray], Latents], strength: float
) -> Editor:
    """`latents_of(indices)` fetches the ws of those rows of `scores`."""
    sample = np.arange(min(len(scores), 2 * MOST_EXTREMES))
    latents = latents_of(sample).astype(np.float64)

    def plane(merit: NDArray) -> Plane:
        count = min(round(EXTREMES * len(merit)), MOST_EXTREMES)
        order = np.argsort(merit, stable=True)
        extremes = np.concatenate([order[:count], order[-count:]])
        return fit_svm(latents_of(extremes), np.arange(2 * count) >= count).unit()

    def slope(name: str) -> NDArray[np.float64]:
        values = column(scores, name)[sample]
        known = np.isfinite(values)
        centred = latents[known] - latents[known].mean(0)
        return np.asarray(np.linalg.lstsq(centred, values[known], rcond=1e-3)[0])

    level, clutter = (_standard(column(scores, name)) for name in ("background", "clutter"))
    normals = [plane(level - clutter).normal]
    whiteness = latents @ normals[0]
    targets = [whiteness.mean() + strength * whiteness.std()]
    smile = column(scores, "smile")
    if min((smile[sample] > 0).sum(), (smile[sample] <= 0).sum()) >= FEWEST_SMILES:
        normals.append(plane(-smile).normal)
        targets.append(np.quantile(latents[smile[sample] <= 0] @ normals[1], 0.75))
    held = [slope("skin_tone")]
    if scores["femininity"].null_count < len(scores):
        held.append(slope("femininity"))
    # The shortest such steps by W's own spread, so that edits stay among faces that it can draw.
    watched = np.array([*normals, *held])
    leanings = watched @ np.cov(latents.T)
    steps = np.linalg.pinv(leanings @ watched.T) @ leanings
    return Editor(np.array(normals), np.array(targets), steps[: len(normals)], steps[len(normals)])


def keeping_skin(editor: Editor, latents: Latents, tone: Callable[[Latents], float]) -> Editor:
    """The generator is not linear, so try the edit, and take back what it does to the mean tone."""
    before, reach = tone(latents), editor.shortfall(latents)[:, 0].mean()
    tried = []
    for _ in range(SKIN_TRIALS):
        shift = tone(editor(latents)) - before
        tried.append((abs(shift), editor))
        if abs(shift) < SKIN_TOLERANCE or not reach:
            break
        editor = replace(editor, drift=editor.drift + shift / reach)
    return min(tried, key=lambda trial: trial[0])[1]


def _standard(values: NDArray) -> NDArray:
    return np.asarray((values - values.mean()) / (values.std() or 1))
