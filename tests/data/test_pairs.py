from dataclasses import replace

import numpy as np
import pytest

from cluster.work import build_feed
from stylefnm_core.data.batches import Loader
from stylefnm_core.data.manifest import Manifest, row_crop, row_face, write_shard
from stylefnm_core.errors import UserError
from stylefnm_core.faces.templates import PASSPORT, placed
from stylefnm_core.mapping import in_process
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder

TEMPLATE = PASSPORT.resized(32)


@pytest.fixture
def feed_of(method_configs, tmp_path):
    def make(changes=()):
        plan = Plan.of(method_configs["pim"](changes), RunFolder(str(tmp_path / "run")))
        return build_feed(plan, in_process, print)

    return make


def test_each_pair_is_one_persons_photos_and_two_distinct_frontals(feed_of, paired_heads, capsys):
    rows, block = [*Manifest.open(paired_heads).rows()], Loader(feed_of(), 0).block(range(40))
    known = {
        crop.tobytes(): (row, flip)
        for row in rows
        for flip, crop in enumerate([row_crop(row, TEMPLATE), row_crop(row, TEMPLATE)[:, ::-1]])
    }
    flat = {name: array.reshape(160, *array.shape[2:]) for name, array in block.items()}
    numbers = set()
    for place in range(160):
        names = ("wild", "twin", "normal", "second")
        faces, flips = zip(
            *(known[flat[f"{n}_images"][place].tobytes()] for n in names), strict=True
        )
        wild, _, target, second = faces
        assert len({face["subject"] for face in faces}) == len({*flips}) == 1
        assert wild is not faces[1] and target is not second and wild["split"] == "train"
        assert target["role"] == "normal" and abs(second["yaw"]) <= 10
        points = placed(row_face(wild)[1], TEMPLATE)
        nose = (31 - points[2, 0] if flips[0] else points[2, 0], points[2, 1])
        assert flat["wild_landmarks"][place, 2] == pytest.approx(nose, abs=1e-3)
        assert flat["wild_landmarks"][place, 0, 1] == pytest.approx(points[flips[0], 1], abs=1e-3)
        numbers.add((wild["subject"], flat["wild_people"][place]))
    training = [row for row in rows if row["split"] == "train"]
    able = {row["subject"] for row in training if row["role"] == "wild" and abs(row["yaw"]) <= 10}
    assert numbers == {(name, number) for number, name in enumerate(sorted(able))}
    everybody = len({row["subject"] for row in training})
    assert f"{everybody - len(able)} of {everybody} people lack two" in capsys.readouterr().err


def test_the_workers_pairs_make_up_the_one_workers(feed_of):
    feed = feed_of()
    split = replace(feed, config=replace(feed.config, workers=2))
    shares = [Loader(split, rank)(7) for rank in range(2)]
    for name, expected in Loader(feed, 0)(7).items():
        np.testing.assert_array_equal(np.concatenate([share[name] for share in shares]), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"subject": None}, "names no subjects"), ({"yaw": 45}, "people has two frontals")],
)
def test_a_set_that_cannot_be_paired_is_refused(feed_of, paired_heads, tmp_path, change, cause):
    folder = str(tmp_path / "set")
    rows = [row | change for row in Manifest.open(paired_heads).rows()]
    Manifest(folder, (write_shard(folder, 0, rows),), {}).finish()
    with pytest.raises(UserError, match=cause):
        feed_of({"wild": folder, "normal": folder})
