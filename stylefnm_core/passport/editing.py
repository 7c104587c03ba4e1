"""Directions in W that whiten the background, even the light and remove a smile (section III-D)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stylefnm_core.passport.scoring import column
from stylefnm_core.passport.svm import Plane, fit_svm

EXTREMES, MOST_EXTREMES = 0.1, 10_000  # each of an SVM's two sets: a share of the samples, a cap
CLUTTER_WEIGHT = 0.25  # with more, a plain dark wall would be as far past the plane as a white one
FEWEST_SMILES = 20
SKIN_TOLERANCE, SKIN_TRIALS = 0.5, 6  # degrees of typology angle
WEAKEST_EFFECT = 0.2  # keeps a noisy secant from throwing faces out of W
THUMBNAIL = 32
HEAD, CORNERS = np.s_[2:30, 5:27], np.s_[:, :4, [0, 1, 2, 3, -4, -3, -2, -1]]
BACKDROP = 0.5  # the corners explain more than this share of its variance
# What a usual difference in each costs, beside a step of one deviation in W. Set on rendered heads.
FACE_COST, CORNER_COST = 20_000.0, 700.0
# What the corners' mean level and tint count for, beside their pattern. If the tint counted no
# more than the level, an edit would colour the background to make it lighter.
LEVEL_SHARE, TINT_SHARE = 0.1, 0.4

Latents = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Editor:
    """Moves each w into a target range of distances from each plane, unless it is there."""

    normals: NDArray[np.float64]  # edits x latent
    targets: NDArray[np.float64]  # edits x (least, most), for normal · w
    steps: NDArray[np.float64]  # each moves w one unit along its own normal, and along no other
    flatten: NDArray[np.float64]  # (w, 1) times this evens out the corners, along no normal
    tan: NDArray[np.float64]  # moves nothing but the skin tone, by one degree
    drift: float = 0.0  # degrees that a unit of whitening lightens the skin all the same

    def shortfall(self, latents: Latents) -> NDArray[np.float64]:
        distances = latents @ self.normals.T
        return np.asarray(distances.clip(*self.targets.T) - distances)

    def __call__(self, latents: Latents) -> Latents:
        moves = self.shortfall(latents)
        edits = moves @ self.steps - self.drift * moves[:, :1] * self.tan
        edits += latents @ self.flatten[:-1] + self.flatten[-1]
        return np.asarray(latents + edits, np.float32)


def fit_editor(
    scores: pa.Table, latents_of: Callable[[NDArray], Latents], thumbnails: NDArray, strength: float
) -> Editor:
    """`latents_of(indices)` fetches the ws of those rows of `scores`. `thumbnails` are the first
    rows' passport crops, at THUMBNAIL pixels."""
    sample = np.arange(min(len(scores), max(len(thumbnails), 2 * MOST_EXTREMES)))
    latents = latents_of(sample).astype(np.float64)

    # W's own axes, each a deviation long: short steps along them stay among faces it can draw.
    centre = latents.mean(0)
    variances, axes = np.linalg.eigh(np.cov(latents.T))
    alive = variances > 1e-8 * variances.max()
    to_axes, from_axes = (axes[:, alive] * variances[alive] ** power for power in (-0.5, 0.5))

    def plane(merit: NDArray) -> Plane:
        count = min(round(EXTREMES * len(merit)), MOST_EXTREMES)
        order = np.argsort(merit, stable=True)
        extremes = np.concatenate([order[:count], order[-count:]])
        # On W's own scale the widest axes would win, and drag the person along with the edit.
        fitted = fit_svm(latents_of(extremes) @ to_axes, np.arange(2 * count) >= count)
        return Plane(to_axes @ fitted.normal, fitted.offset).unit()

    def slopes(values: NDArray) -> NDArray[np.float64]:
        """What a step along each axis adds to the first rows' values, by least squares."""
        known = np.isfinite(values.reshape(len(values), -1)).all(1)
        places = latents[: len(values)][known] @ to_axes
        return np.asarray(np.linalg.lstsq(places - places.mean(0), values[known])[0])

    level, clutter = (_standard(column(scores, name)) for name in ("background", "clutter"))
    side = column(scores, "side_light")
    normals = [plane(level - CLUTTER_WEIGHT * clutter).normal, plane(side).normal]
    whiteness, sideways = np.array(normals) @ latents.T
    even = np.median(sideways[np.argsort(np.abs(side[sample]))[: round(EXTREMES * len(sample))]])
    targets = [(whiteness.mean() + strength * whiteness.std(), np.inf), (even, even)]
    smile = column(scores, "smile")
    if min((smile[sample] > 0).sum(), (smile[sample] <= 0).sum()) >= FEWEST_SMILES:
        normals.append(plane(-smile).normal)
        targets.append((np.median(latents[smile[sample] <= 0] @ normals[-1]), np.inf))
    held = [name for name in ("skin_tone", "femininity") if scores[name].null_count < len(scores)]
    watched = np.array([*(normals @ from_axes), *(slopes(column(scores, n)[sample]) for n in held)])

    # Of all the steps that reach the targets, take the one that least changes the head's
    # features, and leaves the corners nearest to one plain grey, as light as the target.
    patches = thumbnails[CORNERS].astype(np.float64)
    face = slopes(_without_backdrop(np.array([*map(_features, thumbnails)]), patches))
    patches -= patches.mean() + strength * patches.mean((1, 2, 3)).std()
    colour = patches.mean((1, 2), keepdims=True)
    grey = colour.mean(3, keepdims=True)
    patches += LEVEL_SHARE * grey + TINT_SHARE * (colour - grey) - colour
    corners = patches.reshape(len(patches), -1)
    pattern = slopes(corners)
    face_cost, corner_cost = FACE_COST / (face**2).sum(), CORNER_COST / (pattern**2).sum()
    costs = np.eye(len(face)) + face_cost * face @ face.T + corner_cost * pattern @ pattern.T
    leanings = np.linalg.solve(costs, watched.T).T
    steps = np.linalg.pinv(leanings @ watched.T) @ leanings
    predicted = np.vstack([to_axes @ pattern, corners.mean(0) - centre @ to_axes @ pattern])
    flatten = -corner_cost * predicted @ np.linalg.solve(costs, pattern).T
    flatten -= flatten @ watched.T @ steps
    steps, flatten, count = steps @ from_axes.T, flatten @ from_axes.T, len(normals)
    return Editor(np.array(normals), np.array(targets), steps[:count], flatten, steps[count])


def keeping_skin(editor: Editor, latents: Latents, tone: Callable[[Latents], float]) -> Editor:
    """The generator is not linear, so try the edit, and take back what it does to the mean tone."""
    before, reach = tone(latents), editor.shortfall(latents)[:, 0].mean()
    tried: list[tuple[float, Editor]] = []
    effect = 1.0  # the degrees that `tan` really moves, by the secant of the last two trials
    for _ in range(SKIN_TRIALS):
        shift = tone(editor(latents)) - before
        if tried:
            effect = max(effect * (1 - shift / tried[-1][0]), WEAKEST_EFFECT)
        tried.append((shift, editor))
        if abs(shift) < SKIN_TOLERANCE or not reach or not np.isfinite(shift):
            break
        editor = replace(editor, drift=editor.drift + shift / (effect * reach))
    return min(tried, key=lambda trial: abs(trial[0]))[1]


def _features(thumbnail: NDArray) -> NDArray:
    """The head with its hair: its edges and half of its broad colour, but not the light's side."""
    levels = np.log(thumbnail.astype(np.float32) + thumbnail[:, ::-1] + 20)
    return np.asarray((levels - cv2.GaussianBlur(levels, (0, 0), 1.5) / 2)[HEAD].ravel())


def _without_backdrop(features: NDArray, corners: NDArray) -> NDArray:
    """Some of what lies around a head is backdrop, and holding that would forbid the edit."""
    colours = np.log(corners.mean((1, 2)) + 10)
    colours, spread = colours - colours.mean(0), features - features.mean(0)
    explained = colours @ np.linalg.lstsq(colours, spread)[0]
    return features[:, explained.var(0) <= BACKDROP * spread.var(0)]


def _standard(values: NDArray) -> NDArray:
    return np.asarray((values - values.mean()) / (values.std() or 1))
