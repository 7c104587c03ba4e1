import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from stylefnm_core.evaluation.columns import WEIGHTS, Blend, score
from stylefnm_core.evaluation.protocols import protocol as protocols
from stylefnm_core.evaluation.protocols.protocol import Templates
from tests.evaluation.synthetic import features_of, pair_protocol, search_protocol, unit
from tests.runs import ROOT

seeds = st.integers(0, 1000)


def cosines(protocol, features, weight, yaw=-1, both_sides=False):
    def blended(face):
        share = weight * (abs(features.yaw[face]) > yaw)
        return unit((1 - share) * features.raw[face] + share * features.normalized[face])

    pairs = zip(protocol.pairs.reference, protocol.pairs.probe, strict=True)
    return np.array(
        [(blended(a) if both_sides else features.raw[a]) @ blended(b) for a, b in pairs]
    )


@pytest.mark.parametrize("both_sides", [False, True])
def test_the_four_columns(both_sides):
    protocol = pair_protocol()
    features = features_of(protocol)
    outcomes = score(protocol, features, both_sides=both_sides, weight=0.4, yaw=35)
    for outcome, blend in zip(
        outcomes.values(), [(0, -1), (1, -1), (0.4, -1), (0.4, 35)], strict=True
    ):
        expected = cosines(protocol, features, *blend, both_sides)
        np.testing.assert_allclose(outcome.scores, expected, atol=1e-6)


def test_the_weight_is_the_best_on_the_other_folds():
    protocol = pair_protocol()
    features, pairs = features_of(protocol, noise=(1.5, 1.2)), protocol.pairs
    by_weight = {weight: cosines(protocol, features, weight) for weight in WEIGHTS}
    for fold, blend in enumerate(score(protocol, features)["fused"].blends):
        others = pairs.fold != fold
        areas = {w: roc_auc_score(pairs.same[others], s[others]) for w, s in by_weight.items()}
        assert areas[blend.weight] == pytest.approx(max(areas.values()))


def test_the_yaw_is_found_where_normalizing_starts_to_help():
    protocol = pair_protocol(people=12)
    good, bad = (features_of(protocol, noise=(noise, noise)) for noise in (0.7, 9))
    turned = abs(good.yaw)[:, None] > 45
    turned[protocol.pairs.reference] = False
    raw = np.where(turned, bad.raw, good.raw)
    normalized = np.where(turned, good.normalized, bad.normalized)
    blends = score(protocol, replace(good, raw=raw, normalized=normalized))[
        "fused_beyond_yaw"
    ].blends
    assert all(blend.yaw == 45 and blend.weight >= 0.7 for blend in blends)


@pytest.mark.parametrize("make", [pair_protocol, search_protocol])
@given(seed=seeds)
def test_nothing_that_a_fold_is_scored_with_depends_on_its_people(make, seed):
    protocol = make()
    features, other = features_of(protocol, seed), features_of(protocol, seed + 1, (0.1, 3))
    own = np.isin(protocol.people, protocol.people[protocol.pairs.probe[protocol.pairs.fold == 1]])
    changed = replace(
        features,
        raw=np.where(own[:, None], other.raw, features.raw),
        normalized=np.where(own[:, None], other.normalized, features.normalized),
    )
    before, after = score(protocol, features), score(protocol, changed)
    for column, outcome in before.items():
        assert outcome.blends[1] == after[column].blends[1]
        if not protocol.searches:
            assert outcome.thresholds[1] == after[column].thresholds[1]


def test_folds_that_share_all_their_people_teach_each_other_nothing():
    protocol = pair_protocol()
    shared = replace(protocol.pairs, fold=protocol.pairs.probe % 2)
    features = features_of(protocol, noise=(5, 0.1))
    assert score(protocol, features)["fused"].blends[0].weight > 0.5
    assert score(replace(protocol, pairs=shared), features)["fused"].blends == [Blend(0.5)] * 2


def test_folds_with_different_weights_are_pooled_on_one_scale():
    protocol = pair_protocol()
    features, pairs = features_of(protocol, noise=(1.5, 1.5)), protocol.pairs
    first = np.isin(np.arange(len(features.raw)), pairs.probe[pairs.fold == 0])
    features.normalized[first] *= -1  # so that the other folds choose a lower weight
    features = replace(features, raw=unit(features.raw + 0.1))  # and weights shift the cosines
    outcome = score(protocol, features, both_sides=True)["fused"]
    assert len(set(outcome.blends)) > 1
    means = []
    for fold, blend in enumerate(outcome.blends):
        own, plain = pairs.fold == fold, cosines(protocol, features, blend.weight, -1, True)
        line = np.polyfit(plain[own], outcome.scores[own], 1)
        np.testing.assert_allclose(np.polyval(line, plain[own]), outcome.scores[own], atol=1e-5)
        means.append(np.polyval(line, plain[~pairs.same]).mean())
    assert np.ptp(means) < 1e-5


media = st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=3), min_size=1, max_size=3)


@given(st.lists(media, min_size=1, max_size=5))
def test_a_template_weighs_each_medium_equally(listed):
    features = unit(np.random.default_rng(0).normal(size=(8, 5)))
    expected = [unit(sum(unit(features[faces].sum(0)) for faces in own)) for own in listed]
    templates = Templates.of(listed)
    np.testing.assert_allclose(templates.pool(features), expected, atol=1e-6)
    assert templates.members([0]).tolist() == sorted(
        {face for faces in listed[0] for face in faces}
    )


def test_a_large_search_is_stood_for_by_every_mate_and_a_sample_of_impostors(monkeypatch):
    monkeypatch.setattr(protocols, "MOST_IMPOSTORS", 300)
    protocol = search_protocol(people=30, probes=2, strangers=5)
    pairs = protocol.pairs
    assert pairs.same.sum() == 60 and 250 < (~pairs.same).sum() <= 300
    assert len({*zip(pairs.reference, pairs.probe, strict=True)}) == len(pairs.same)
    assert (pairs.same == (protocol.people[pairs.reference] == protocol.people[pairs.probe])).all()


SCALE = """
import resource
from stylefnm_core.evaluation.columns import score
from stylefnm_core.evaluation.figures import Bootstrap
from tests.evaluation.synthetic import features_of, search_protocol

protocol = search_protocol(people=10_000, probes=10)
outcomes = score(protocol, features_of(protocol, noise=(0.5, 9), size=128), weight=0.2, yaw=30)
result = Bootstrap(protocol, outcomes, resamples=20).overall()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(result["count"], result["raw"]["rank1"], result["normalized"]["rank1"], peak)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_100_000_probes_are_ranked_against_10_000_within_2_gb():
    printed = subprocess.check_output([sys.executable, "-c", SCALE], cwd=ROOT)
    count, raw, normalized, kilobytes = map(float, printed.split())
    assert count == 100_000 and raw > 99.9 and normalized < 5
    assert kilobytes < 2e6
