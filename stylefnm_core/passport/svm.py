"""A linear support vector machine, for directions in W and for attribute probes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MOST_STEPS = 100


@dataclass(frozen=True, eq=False)
class Plane:
    normal: NDArray[np.float64]
    offset: float

    def __call__(self, points: NDArray) -> NDArray[np.float64]:
        """Positive on the side that the normal points to."""
        return np.asarray(points @ self.normal + self.offset)

    def unit(self) -> "Plane":
        """The same plane, scoring by signed distance."""
        length = float(np.linalg.norm(self.normal))
        return Plane(self.normal / length, self.offset / length)


def fit_svm(points: NDArray, positive: NDArray[np.bool_], cost: float = 1.0) -> Plane:
    """Minimize |normal|² / 2 + cost × Σ hinge², by Newton's method, with classes weighed alike.

    The points are first centred and scaled to a mean square length of 1, so one cost suits any.
    """
    centre = points.mean(0, dtype=np.float64)
    scale = np.sqrt(points.var(0, dtype=np.float64).sum()) or 1.0
    signed = np.column_stack([(points - centre) / scale, np.ones(len(points))])
    signed[~positive] *= -1
    costs = cost / 2 / np.where(positive, positive.mean(), 1 - positive.mean())
    ridge = np.append(np.ones(len(centre)), 1e-9)  # the offset is all but free

    def objective(weights: NDArray) -> float:
        return float(ridge @ weights**2 / 2 + costs @ np.maximum(0, 1 - signed @ weights) ** 2)

    weights = np.zeros(len(ridge))
    for _ in range(MOST_STEPS):
        inside = signed @ weights < 1
        weighed = 2 * signed[inside].T * costs[inside]
        step = np.linalg.solve(np.diag(ridge) + weighed @ signed[inside], weighed.sum(1)) - weights
        if np.abs(step).max() < 1e-8:
            break
        weights = min((weights + step / 2**halvings for halvings in range(12)), key=objective)
    normal = weights[:-1] / scale
    return Plane(normal, float(weights[-1] - normal @ centre))
