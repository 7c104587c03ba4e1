"""Figures, intervals and groups, against a bootstrap that really copies the trials."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from stylefnm_core.evaluation import curves
from stylefnm_core.evaluation.columns import score
from stylefnm_core.evaluation.figures import Bootstrap, title
from stylefnm_core.evaluation.groups import Grouping, compare
from tests.evaluation.synthetic import features_of, pair_protocol, search_protocol


def bootstrap(protocol, seed=0, resamples=20, **features):
    return Bootstrap(protocol, score(protocol, features_of(protocol, seed, **features)), resamples)


def near(expected):
    return pytest.approx(expected, abs=1e-3)


def test_a_protocols_figures_are_means_over_its_folds_and_others_are_pooled():
    protocol = pair_protocol()
    drawn, pairs = bootstrap(protocol), protocol.pairs
    result, outcome = drawn.overall(), drawn.outcomes["raw"]
    folds = [pairs.fold == fold for fold in range(4)]
    areas = [100 * roc_auc_score(pairs.same[own], outcome.scores[own]) for own in folds]
    accuracies = [
        100 * np.mean((outcome.scores[own] > cut) == pairs.same[own])
        for own, cut in zip(folds, outcome.thresholds, strict=True)
    ]
    assert result["by_fold"]["raw"]["auc"] == near(areas)
    assert (result["raw"]["auc"], result["std"]["raw"]["auc"]) == near(
        (np.mean(areas), np.std(areas))
    )
    assert result["raw"]["accuracy"] == near(np.mean(accuracies))
    far, tar, _ = roc_curve(pairs.same, outcome.scores, drop_intermediate=False)
    assert result["raw"]["fnmr_at_fmr_0.01"] == near(100 - 100 * tar[far <= 0.01].max())
    assert "fnmr_at_fmr_0.001" not in result["raw"]  # there are only 360 impostor pairs
    for x, y in curves.roc(protocol, outcome):
        assert y == near(100 * tar[100 * far <= x * 1.001].max())


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_intervals_agree_with_copying_each_drawn_persons_trials(seed):
    protocol = search_protocol(strangers=10)
    drawn, pairs, people = (
        bootstrap(protocol, seed, 15, noise=(1.5, 1)),
        protocol.pairs,
        protocol.people,
    )
    result, copies = drawn.overall(), {}
    for column in ("raw", "fused"):
        outcome, copies[column] = drawn.outcomes[column], []
        for counts in drawn.counts[1:].astype(int):
            assert counts.sum() == 22
            a, b = counts[people[pairs.reference]], counts[people[pairs.probe]]
            times = np.where(pairs.same, b, a * b)
            ranks = np.repeat(outcome.ranking.rank, counts[people[protocol.searches.probe]])
            auc = roc_auc_score(np.repeat(pairs.same, times), np.repeat(outcome.scores, times))
            copies[column].append([100 * auc, 100 * np.mean(ranks[~np.isnan(ranks)] == 1)])
    raw, fused = np.array([*copies.values()])
    for n, figure in enumerate(("auc", "rank1")):
        assert result["interval"]["raw"][figure] == near(np.percentile(raw[:, n], (2.5, 97.5)))
        gain = result["gain"]["fused"][figure]
        assert gain["interval"] == near(np.percentile((fused - raw)[:, n], (2.5, 97.5)))
        assert gain["value"] == near(result["fused"][figure] - result["raw"][figure])
    assert curves.cmc(protocol, drawn.outcomes["raw"])[4] == (5, near(result["raw"]["rank5"]))


def test_more_photos_of_the_same_people_do_not_narrow_an_interval_as_more_people_do():
    def width(people, probes):
        protocol = search_protocol(people, probes)
        outcome = score(protocol, features_of(protocol))["raw"]
        outcome.ranking.rank[:] = (
            1 + protocol.people[protocol.searches.probe] % 2
        )  # half always fail
        return np.ptp(
            Bootstrap(protocol, {"raw": outcome}, 300).overall()["interval"]["raw"]["rank1"]
        )

    assert width(20, 16) == pytest.approx(width(20, 1))
    assert width(320, 1) == pytest.approx(width(20, 16) / 4, rel=0.25)


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=15, max_size=15))
def test_groups_agree_with_counting(by_person):
    protocol = search_protocol(strangers=3)
    drawn, pairs = bootstrap(protocol, resamples=5, noise=(1.5, 1)), protocol.pairs
    labels = np.array([by_person[person] or "unknown" for person in protocol.people])
    result = compare(Grouping.of(protocol, [by_person[p] for p in protocol.people]), drawn)
    outcome = drawn.outcomes["normalized"]
    accepted = outcome.scores > np.sort(outcome.scores[~pairs.same])[-6]  # 5 of 504 is 1%

    def mean(values):
        return near(100 * values.mean()) if len(values) else None

    assert result["groups"].keys() == set(labels)
    for name, group in result["groups"].items():
        own, within = labels[pairs.probe] == name, labels[pairs.reference] == name
        ranks = outcome.ranking.rank[labels[protocol.searches.probe] == name]
        figures = group["normalized"]
        assert (group["count"], group["people"]) == (len(ranks), len(ranks) / 3)
        assert figures["rank1"] == mean(ranks[~np.isnan(ranks)] == 1)
        assert figures["fnmr"] == mean(~accepted[own & pairs.same])
        assert figures["fmr"] == mean(accepted[own & ~pairs.same])
        assert figures["fmr_within_group"] == mean(accepted[own & within & ~pairs.same])
        assert group["people"] > 1 or group["interval"]["raw"]["fmr"] is None

    for figure, worst in (("rank1", min), ("fmr", max)):
        values = {name: group["normalized"][figure] for name, group in result["groups"].items()}
        values = {name: v for name, v in values.items() if name != "unknown" and v is not None}
        gap = result["worst_gap"]["normalized"].get(figure)
        assert (gap is None) == (len(values) < 2)
        if gap:
            assert gap["value"] == near(np.ptp([*values.values()]))
            assert values[gap["worst"]] == worst(values.values())


def test_an_empty_group_has_no_figures():
    drawn = bootstrap(search_protocol())
    result, _ = drawn.of_group(drawn.group(np.zeros(48, bool)))
    assert result["count"] == result["people"] == 0
    assert {*result["fused"].values(), *result["interval"]["fused"].values()} == {None}


def test_titles():
    assert title("fnmr_at_fmr_0.00001") == "FNMR at FMR 0.001%"
    assert title("fmr_within_group") == "FMR within the group"
