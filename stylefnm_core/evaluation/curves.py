"""ROC and CMC curves, thinned to what a chart can show."""

import numpy as np

from stylefnm_core.evaluation.columns import Outcome
from stylefnm_core.evaluation.figures import number
from stylefnm_core.evaluation.metrics import Curve
from stylefnm_core.evaluation.protocols.protocol import Protocol

POINTS = 80
MOST_RANKS = 20

Points = list[tuple[float | None, float | None]]


def roc(protocol: Protocol, outcome: Outcome) -> Points:
    """FAR and TAR in percent, over all folds, from a single false match on."""
    same = protocol.pairs.same
    curve = Curve(outcome.scores, same).roc(np.ones((1, len(same))))
    impostors = np.count_nonzero(~same)
    rates = np.unique(np.geomspace(1, impostors, POINTS).round()) / impostors
    return [(float(f"{100 * far:.4g}"), number(100 * curve.tar_at(far)[0])) for far in rates]


def cmc(protocol: Protocol, outcome: Outcome) -> Points:
    """Each rank, and the percentage of probes whose person is within it."""
    if not (outcome.ranking and protocol.searches):
        return []
    people = max(len(np.unique(protocol.person[g])) for g in protocol.searches.galleries)
    ones = np.ones((1, len(outcome.ranking.rank)))
    return [
        (rank, number(100 * outcome.ranking.within(rank, ones)[0]))
        for rank in range(1, min(people, MOST_RANKS) + 1)
    ]
