"""Figures in percent, with intervals from a bootstrap over people that all columns share."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stylefnm_core.evaluation.columns import Outcome
from stylefnm_core.evaluation.metrics import (
    BLOCK,
    Curve,
    Flags,
    Floats,
    Ints,
    Ranking,
    share,
    threshold_at,
)
from stylefnm_core.evaluation.protocols.protocol import Protocol

FMRS = (0.01, 0.001, 0.0001, 0.00001)
FPIRS = (0.1, 0.01, 0.001)
SHARED_FMR = 0.01  # of the one threshold at which groups are compared
FEWEST_ERRORS = 3  # a rate is given only if the trials allow so many errors at it
FEWEST_RESAMPLES, MOST_RESAMPLES, RESAMPLED_TRIALS = 200, 1000, 30_000_000

TITLES = {
    "accuracy": "Accuracy",
    "eer": "EER",
    "auc": "AUC",
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "tar_at_far": "TAR at FAR",
    "fnmr_at_fmr": "FNMR at FMR",
    "tpir_at_fpir": "TPIR at FPIR",
    "fmr": "FMR at the shared threshold",
    "fmr_within_group": "FMR within the group",
    "fnmr": "FNMR at the shared threshold",
}

Draws = dict[str, dict[str, Floats]]  # by column and figure: the figure, then its resamples


def parts(figure: str) -> tuple[str, float]:
    """A figure's kind, and the rate that it is read at, if any."""
    kind, _, rate = figure.rpartition("_")
    return (figure, 0.0) if figure in TITLES else (kind, float(rate))


def title(figure: str) -> str:
    kind, rate = parts(figure)
    return f"{TITLES[kind]} {100 * rate:g}%" if rate else TITLES[kind]


def is_error(figure: str) -> bool:
    return figure.startswith(("eer", "fmr", "fnmr"))


def is_of_searches(figure: str) -> bool:
    return figure.startswith(("rank", "tpir"))


@dataclass(frozen=True)
class Part:
    """Some of a protocol's trials."""

    pairs: Ints
    searches: Ints
    within: Flags | None = None  # for each of `pairs`: the reference is in the probe's group


class Bootstrap:
    def __init__(
        self, protocol: Protocol, outcomes: Mapping[str, Outcome], resamples: int | None = None
    ) -> None:
        self.protocol, self.outcomes = protocol, outcomes
        pairs, people = protocol.pairs, int(protocol.people.max()) + 1
        if resamples is None:
            affordable = RESAMPLED_TRIALS // len(pairs.same)
            resamples = min(max(affordable, FEWEST_RESAMPLES), MOST_RESAMPLES)
        # How often each person is drawn. The first row is the people as they are.
        self.counts = np.ones((1 + resamples, people), np.uint8)
        random = np.random.default_rng(0)
        for row in self.counts[1:]:
            row[:] = np.bincount(random.integers(people, size=people), minlength=people)
        self.thresholds = {
            column: threshold_at(outcome.scores[~pairs.same], SHARED_FMR)
            for column, outcome in outcomes.items()
        }
        searches = protocol.searches
        self.asked = searches.probe if searches else np.empty(0, int)
        self.strangers = ~protocol.mated if searches else np.empty(0, bool)
        if not self.strangers.any():  # then each probe is searched for again without its mate
            self.strangers = ~self.strangers
        self.whole = Part(np.arange(len(pairs.same)), np.arange(len(self.asked)))

    def group(self, members: Flags) -> Part:
        """The trials whose probe is one of these templates."""
        pairs = np.flatnonzero(members[self.protocol.pairs.probe])
        within = members[self.protocol.pairs.reference[pairs]]
        return Part(pairs, np.flatnonzero(members[self.asked]), within)

    def overall(self) -> dict[str, Any]:
        """The protocol's own figures are means over its folds, if it has any. Others are pooled."""
        protocol, own = self.protocol, self.protocol.figures
        names = self._allowed(self.whole)
        pooled = [name for name in names if not (protocol.folds and name in own)]
        draws = self._draw(self.whole, pooled)
        result: dict[str, Any] = {}
        if protocol.folds:
            searched = protocol.searches.fold if protocol.searches else self.asked
            folds = [
                self._draw(
                    Part(np.flatnonzero(protocol.pairs.fold == n), np.flatnonzero(searched == n)),
                    [*own],
                )
                for n in range(len(protocol.folds))
            ]
            result = {"std": defaultdict(dict), "by_fold": defaultdict(dict)}
            for column in draws:
                for name in own:
                    values = np.array([fold[column][name] for fold in folds])
                    with warnings.catch_warnings(action="ignore"):  # about folds that give none
                        draws[column][name] = np.nanmean(values, axis=0)
                        result["std"][column][name] = number(float(np.nanstd(values[:, 0])))
                    result["by_fold"][column][name] = [*map(number, values[:, 0])]
        ordered = {column: {name: draws[column][name] for name in names} for column in draws}
        return self._summary(self.whole, ordered) | result

    def of_group(self, part: Part) -> tuple[dict[str, Any], Draws]:
        draws = self._draw(part, [*self._allowed(part), "fmr", "fmr_within_group", "fnmr"])
        return self._summary(part, draws), draws

    def mean(self, values: Floats, people: Ints) -> Floats:
        """The mean of `values`, one for each of `people`, and its resamples."""
        return np.concatenate([share(values, c[:, people]) for c in self._blocks(len(people))])

    def _allowed(self, part: Part) -> list[str]:
        impostors = np.count_nonzero(~self.protocol.pairs.same[part.pairs])
        strangers = np.count_nonzero(self.strangers[part.searches])
        rated = [
            f"{kind}_{np.format_float_positional(rate)}"
            for kind, rates, count in (
                ("fnmr_at_fmr", FMRS, impostors),
                ("tpir_at_fpir", FPIRS, strangers),
            )
            for rate in rates
            if count * rate >= FEWEST_ERRORS
        ]
        return [*dict.fromkeys([*self.protocol.figures, *rated])]

    def _blocks(self, trials: int) -> Iterator[Floats]:
        step = max(1, BLOCK // 8 // max(trials, self.counts.shape[1]))
        for start in range(0, len(self.counts), step):
            yield self.counts[start : start + step].astype(np.float64)

    def _draw(self, part: Part, names: list[str]) -> Draws:
        """A pair of two people is drawn as often as both are: the product of their counts."""
        pairs, person = self.protocol.pairs, self.protocol.person
        first, second = person[pairs.reference[part.pairs]], person[pairs.probe[part.pairs]]
        first = np.where(first == second, self.counts.shape[1], first)  # a column of ones
        scopes = {column: _Scope(self, column, part) for column in self.outcomes}
        blocks: dict[str, list[dict[str, Floats]]] = {column: [] for column in scopes}
        for counts in self._blocks(len(part.pairs)):
            counts = np.hstack([counts, np.ones((len(counts), 1))])
            of_pairs = counts.take(first, axis=1) * counts.take(second, axis=1)
            of_searches = counts.take(person[self.asked[part.searches]], axis=1)
            for column, scope in scopes.items():
                blocks[column].append(scope.figures(names, of_pairs, of_searches))
        return {
            column: {name: 100 * np.concatenate([block[name] for block in own]) for name in names}
            for column, own in blocks.items()
        }

    def _summary(self, part: Part, draws: Draws) -> dict[str, Any]:
        protocol = self.protocol
        probes = np.concatenate([protocol.pairs.probe[part.pairs], self.asked[part.searches]])
        people = len(np.unique(protocol.person[probes]))
        genuine = int(np.count_nonzero(protocol.pairs.same[part.pairs]))
        return {
            "count": len(part.searches if protocol.pairs_are_sampled else part.pairs),
            "people": people,
            "genuine_pairs": genuine,
            "impostor_pairs": len(part.pairs) - genuine,
            "searches": len(part.searches),
            **{
                column: {name: number(values[0]) for name, values in own.items()}
                for column, own in draws.items()
            },
            "interval": {
                column: {name: interval(values, people) for name, values in own.items()}
                for column, own in draws.items()
            },
            "gain": {
                column: {
                    name: estimate(values - draws["raw"][name], people)
                    for name, values in own.items()
                }
                for column, own in draws.items()
                if column != "raw"
            },
        }


class _Scope:
    """One column's results on a part of the trials, sorted once for all resamples."""

    def __init__(self, bootstrap: Bootstrap, column: str, part: Part) -> None:
        outcome = bootstrap.outcomes[column]
        scores, same = outcome.scores[part.pairs], bootstrap.protocol.pairs.same[part.pairs]
        self.curve = Curve(scores, same)
        accepted = scores > bootstrap.thresholds[column]
        within = ~same if part.within is None else ~same & part.within
        self.shares = {
            "accuracy": outcome.correct[part.pairs],
            "fmr": np.where(~same, accepted, np.nan),
            "fmr_within_group": np.where(within, accepted, np.nan),
            "fnmr": np.where(same, ~accepted, np.nan),
        }
        self.ranking = outcome.ranking[part.searches] if outcome.ranking else Ranking.blank(0)
        self.open_set = self.ranking.open_set(bootstrap.strangers[part.searches])

    def figures(self, names: list[str], of_pairs: Floats, of_searches: Floats) -> dict[str, Floats]:
        roc, open_set = self.curve.roc(of_pairs), self.open_set.roc(of_searches)

        def figure(kind: str, rate: float) -> Floats:
            match kind:
                case "eer":
                    return roc.eer()
                case "auc":
                    return roc.auc()
                case "tar_at_far":
                    return roc.tar_at(rate)
                case "fnmr_at_fmr":
                    return 1 - roc.tar_at(rate)
                case "tpir_at_fpir":
                    return open_set.tar_at(rate)
                case "rank1" | "rank5":
                    return self.ranking.within(int(kind.removeprefix("rank")), of_searches)
            return share(self.shares[kind], of_pairs)

        return {name: figure(*parts(name)) for name in names}


def number(value: float) -> float | None:
    """As JSON takes it."""
    return round(float(value), 4) + 0.0 if np.isfinite(value) else None


def interval(draws: Floats, people: int) -> list[float | None] | None:
    """The middle 95% of the resamples. One person resampled says nothing about others."""
    resamples = draws[1:][~np.isnan(draws[1:])]
    if people < 2 or not len(resamples):
        return None
    return [*map(number, np.percentile(resamples, (2.5, 97.5)))]


def estimate(draws: Floats, people: int) -> dict[str, Any]:
    return {"value": number(draws[0]), "interval": interval(draws, people)}
