import shutil

import numpy as np
import pytest

from cluster.work import build_feed
from stylefnm_core.data.batches import Loader
from stylefnm_core.data.manifest import Manifest
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.data.sources import training_sources
from stylefnm_core.errors import UserError
from stylefnm_core.inference.redraw import embed_outputs, embed_rows
from stylefnm_core.mapping import in_process
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder


@pytest.fixture
def feed_of(tiny_config, tmp_path):
    def make(changes=(), progress=lambda *_: None):
        plan = Plan.of(tiny_config(changes), RunFolder(str(tmp_path / "run")))
        return plan, build_feed(plan, in_process, progress)

    return make


def people(folder, split):
    return {row["subject"] for row in Manifest.open(folder).rows() if row["split"] == split}


@pytest.mark.parametrize("role", ["wild", "normal"])
def test_batches_hold_all_training_rows_of_the_role_and_no_others(feed_of, heads, role):
    plan, feed = feed_of()
    rows, load = list(Manifest.open(heads).rows()), Loader(feed, 0)
    drawn = np.concatenate([load(step)[f"{role}_features"] for step in range(60)])
    distances = np.linalg.norm(drawn[:, None] - embed_rows(plan.experts, rows), axis=2)
    seen = set(np.flatnonzero(distances.min(0) < 1e-5))
    assert seen == {
        i for i, row in enumerate(rows) if (row["role"], row["split"]) == (role, "train")
    }


def test_cached_features_belong_to_the_image_beside_them(feed_of):
    plan, feed = feed_of({"decoder.widths": [4] * 6, "batch.normal": 12})
    share = Loader(feed, 0)(0)
    fresh = embed_outputs(plan.experts, share["normal_images"])
    nearest = np.linalg.norm(fresh[:, None] - share["normal_features"], axis=2).argmin(1)
    assert nearest.tolist() == list(range(12))


def test_the_workers_shares_make_up_the_one_workers_batch(feed_of):
    whole, split = feed_of()[1], feed_of({"workers": 4})[1]
    for step in (0, 3, 1000):  # step 3 crosses an epoch's end
        shares = [Loader(split, rank)(step) for rank in range(4)]
        for name, expected in Loader(whole, 0)(step).items():
            np.testing.assert_array_equal(np.concatenate([s[name] for s in shares]), expected)


def test_features_are_computed_once_for_each_expert(feed_of, heads, recognizers, tmp_path):
    copy = shutil.copytree(heads, tmp_path / "copy", ignore=shutil.ignore_patterns("features"))
    shards = len(Manifest.open(heads).shards)
    for experts, expected in [(["expert"], shards), (["expert"], 0), (["expert", "judge"], shards)]:
        done = []
        changes = {
            "wild": str(copy),
            "normal": str(copy),
            "experts": [*map(recognizers.get, experts)],
        }
        feed_of(changes, lambda *news: done.append(news))  # noqa: B023
        assert len(done) == expected


def test_somebody_held_out_in_one_set_is_trained_on_in_none(heads, tmp_path):
    everybody = str(tmp_path / "all")
    prepare("heads", "20", everybody, PrepareOptions(photos=1, test_people=0, validation=0))
    assert len(people(everybody, "train")) == 20
    sources, trained = training_sources({"wild": [f"{everybody}:2.5"], "normal": [heads]})
    assert trained == people(heads, "train")
    assert sum(map(len, sources["wild"][0].rows)) == len(trained) < 17
    assert sources["wild"][0].weight == 2.5


def test_a_set_opens_the_same_without_its_labels_and_not_without_a_shard(heads, tmp_path):
    copy = str(shutil.copytree(heads, tmp_path / "copy", ignore=shutil.ignore_patterns("labels*")))
    ours, theirs = (training_sources({"wild": [folder]}) for folder in (copy, heads))
    np.testing.assert_equal(ours[0]["wild"][0].rows, theirs[0]["wild"][0].rows)
    assert ours[1] == theirs[1]
    next(tmp_path.glob("copy/shards/*")).unlink()
    with pytest.raises(UserError, match="is missing"):
        training_sources({"wild": [copy]})
