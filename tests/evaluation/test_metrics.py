"""Every measure against scikit-learn or brute force. Scores come from few levels, so they tie."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.metrics.pairwise import polynomial_kernel

from stylefnm_core.evaluation import metrics
from stylefnm_core.evaluation.metrics import Curve, Ranking

many = settings(max_examples=150)
levels = st.integers(-4, 4).map(lambda n: n / 4)
rates = st.sampled_from([0, 0.001, 0.01, 0.1, 0.2, 0.25, 1 / 3, 0.5, 0.99])
trials = st.lists(st.tuples(levels, st.booleans(), st.integers(0, 3)), max_size=30).map(
    lambda rows: tuple(
        np.array([r[n] for r in rows], t) for n, t in enumerate((float, bool, float))
    )
)


def crossing(far, tar):
    """The equal error rate, by bisection along the polyline."""
    steps, low, high = np.arange(len(far)), 0, len(far) - 1
    for _ in range(60):
        middle = (low + high) / 2
        below = np.interp(middle, steps, far) < 1 - np.interp(middle, steps, tar)
        low, high = (middle, high) if below else (low, middle)
    return np.interp(low, steps, far)


@many
@given(trials, rates)
def test_roc_figures_agree_with_scikit_learn(trials, rate):
    scores, same, weights = trials
    roc = Curve(scores, same).roc(np.array([weights, np.ones(len(same))]))
    for row, own in enumerate((weights, np.ones(len(same)))):
        ours = [roc.auc()[row], roc.eer()[row], roc.tar_at(rate)[row]]
        if not (own[same].sum() and own[~same].sum()):
            assert np.isnan(ours).all()
            continue
        far, tar, _ = sk.roc_curve(same, scores, sample_weight=own, drop_intermediate=False)
        auc = sk.roc_auc_score(same, scores, sample_weight=own)
        assert ours == pytest.approx([auc, crossing(far, tar), tar[far <= rate].max()], abs=1e-9)


@many
@given(trials)
def test_no_threshold_is_more_accurate_than_the_best(trials):
    scores, same, _ = trials
    best = metrics.best_threshold(scores, same)
    if len(set(same)) < 2:
        assert np.isnan(best)
        return
    accuracies = [sk.accuracy_score(same, scores > cut) for cut in (-np.inf, *scores)]
    assert sk.accuracy_score(same, scores > best) == max(accuracies)
    assert best not in scores


@many
@given(st.lists(levels, max_size=30).map(np.array), rates)
def test_the_threshold_at_a_rate_is_the_lowest_that_keeps_within_it(scores, rate):
    fit = [cut for cut in scores if np.mean(scores > cut) <= rate]
    np.testing.assert_equal(metrics.threshold_at(scores, rate), min(fit, default=np.nan))


@given(trials)
def test_a_share_leaves_out_what_is_unknown(trials):
    values, known, weights = trials
    (ours,) = metrics.share(np.where(known, values, np.nan), weights[None])
    expected = np.average(values[known], weights=weights[known]) if weights[known].sum() else np.nan
    np.testing.assert_allclose(ours, expected, atol=1e-12)


def faces(people, least=0):
    rows = st.tuples(st.tuples(levels, levels, levels), st.integers(0, people - 1))
    return st.lists(rows, min_size=least, max_size=12).map(
        lambda rows: (
            np.float32([r[0] for r in rows]).reshape(-1, 3),
            np.int64([r[1] for r in rows]),
        )
    )


galleries = faces(5, 2).filter(lambda gallery: len(set(gallery[1])) > 1)


def searched(probes, gallery):
    """For each probe: its own person's best score or None, and every other person's."""
    for probe, person in zip(*probes, strict=True):
        best = {p: max(gallery[0][gallery[1] == p] @ probe) for p in set(gallery[1])}
        yield best.pop(person, None), best


@many
@given(faces(7), galleries, st.sampled_from([1, 20, metrics.BLOCK]))
def test_ranks_agree_with_sorting_in_blocks_of_any_size(probes, gallery, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "BLOCK", block)
        found = Ranking.of(*probes, *gallery)
    ranks = []
    for n, (own, others) in enumerate(searched(probes, gallery)):
        assert found.rival_score[n] == others[found.rival[n]] == max(others.values())
        if own is None:
            assert np.isnan([found.rank[n], found.mate_score[n]]).all()
            continue
        line = sorted([(-own, "own")] + [(-score, "other") for score in others.values()])
        ranks.append(1 + line.index((-own, "own")))
        assert (found.rank[n], found.mate_score[n]) == (ranks[-1], own)
    for k in (1, 2, 5):
        expected = np.mean(np.array(ranks) <= k) if ranks else np.nan
        np.testing.assert_allclose(found.within(k, np.ones((1, len(found.rank)))), expected)


def test_ranks_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    gallery, people = random.normal(size=(30, 8)), random.integers(30, size=200)
    probes = gallery[people] + random.normal(size=(200, 8))
    found = Ranking.of(probes, people, gallery, np.arange(30))
    for k in (1, 5):
        expected = sk.top_k_accuracy_score(people, probes @ gallery.T, k=k, labels=range(30))
        assert found.within(k, np.ones((1, 200))) == pytest.approx(expected)


@many
@given(faces(7), galleries, rates, st.booleans())
def test_open_set_rates_agree_with_trying_every_threshold(probes, gallery, rate, everybody):
    results = [(own, max(others.values())) for own, others in searched(probes, gallery)]
    strangers = np.array([everybody or own is None for own, _ in results], bool)
    alarms = [rival for (_, rival), stranger in zip(results, strangers, strict=True) if stranger]
    mated = [(own, rival) for own, rival in results if own is not None]
    expected = np.nan
    if alarms and mated:
        expected = max(
            np.mean([own > max(rival, cut) for own, rival in mated])
            for cut in alarms
            if np.mean(np.array(alarms) > cut) <= rate
        )
    curve = Ranking.of(*probes, *gallery).open_set(strangers)
    np.testing.assert_allclose(curve.roc(np.ones((1, len(results)))).tar_at(rate), expected)


@given(faces(4), faces(4))
def test_the_kernel_distance_is_the_unbiased_estimate_over_people(first, second):
    def mean(one, other):
        values = [
            polynomial_kernel([x], [y], degree=3, gamma=1, coef0=1).item()
            for (x, p), (y, q) in itertools.product(
                zip(*one, strict=True), zip(*other, strict=True)
            )
            if p != q
        ]
        return np.mean(values) if values else np.nan

    expected = mean(first, first) + mean(second, second) - 2 * mean(first, second)
    np.testing.assert_allclose(metrics.kernel_distance(*first, *second), expected, atol=1e-4)
