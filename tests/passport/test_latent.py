"""The paper's method from end to end: train the unconditional preset on heads, then edit it."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import torch.nn.functional as F

from cluster.training_job import training_job
from stylefnm_core.config import override, preset
from stylefnm_core.data.manifest import Manifest, row_crop
from stylefnm_core.data.prepare import PrepareOptions, prepare
from stylefnm_core.errors import UserError
from stylefnm_core.faces import measures
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.bundle import Bundle
from stylefnm_core.models.pixels import from_pixels
from stylefnm_core.passport.build import build_passport_set
from stylefnm_core.passport.options import PassportOptions
from stylefnm_core.training.plan import Plan
from stylefnm_core.training.run_folder import RunFolder
from tests.runs import ROOT

pytestmark = pytest.mark.slow

LATENT = 16
# No limits: so short a training draws only rough heads.
LOOSE = {"min_background": 0, "min_evenness": 0, "max_clutter": 255, "max_smile": 99}
OPTIONS = PassportOptions(count=60, samples=600, judge="none", **LOOSE)


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    home = tmp_path_factory.mktemp("generator")
    prepare("heads", "60", str(home / "heads"), PrepareOptions(photos=4, test_people=0))
    sizes = {"decoder.widths": [32, 32, 16, 12], "decoder.latent": LATENT, "decoder.canvas": 32}
    fields = {"wild": str(home / "heads"), "backend": "torch", "steps": 10, "decoder.spread": 0.1}
    config = override(preset("generator"), sizes | fields | {"max_yaw": 45})
    model = training_job(config, str(home / "run"), str(home), lambda *_: None).run.model
    bundle, rows = Bundle.open(model, generator=True), Manifest.open(str(home / "heads")).rows()
    fit(bundle.decoder, [row_crop(row, bundle.template) for row in rows if abs(row["yaw"]) < 45])
    bundle.save(str(home / "fitted"))
    return str(home / "fitted")


def fit(decoder, pictures):
    """Teaches it heads from their principal components in seconds; the contest takes minutes."""
    torch.manual_seed(0)
    images = from_pixels(torch.tensor(np.array(pictures)))
    centred = (images - images.mean(0)).flatten(1)
    codes = torch.linalg.svd(centred, full_matrices=False).U[:, :LATENT]
    adam = torch.optim.Adam(decoder.requires_grad_().parameters(), 0.02)
    for batch in torch.randint(len(images), (300, 8)):
        adam.zero_grad()
        F.mse_loss(decoder(codes[batch]), images[batch]).backward()
        adam.step()


@pytest.fixture(scope="module")
def made(generator, tmp_path_factory):
    out = tmp_path_factory.mktemp("latent")
    build_passport_set("latent", generator, str(out), OPTIONS)
    return out


def test_editing_whitens_the_background(made):
    samples, edits = (pq.read_table(made / stage).to_pydict() for stage in ("samples", "edits"))
    assert np.mean(edits["background"]) > np.mean(samples["background"]) + 20


def test_editing_does_not_lighten_the_set(made):
    samples, edits = (pq.read_table(made / stage).to_pydict() for stage in ("samples", "edits"))
    assert np.mean(edits["skin_tone"]) < np.mean(samples["skin_tone"]) + 1
    assert "crop" not in edits and np.shape(edits["w"]) == (600, LATENT)


def test_groups_are_equal_by_the_tone_of_the_stored_pictures(made):
    pictures = [row_crop(row, PASSPORT) for row in Manifest.open(str(made)).rows()]
    bands = Counter(measures.skin_band(measures.skin_tone(picture)) for picture in pictures)
    assert bands == {"light": 20, "medium": 20, "dark": 20}
    means = json.loads((made / "report.json").read_text())["means"]
    asymmetry = np.mean([*map(measures.asymmetry, pictures)])
    assert asymmetry == pytest.approx(means["kept"]["asymmetry"], abs=0.01)
    assert asymmetry < means["samples"]["asymmetry"]


def test_a_stopped_run_does_only_what_is_left_and_ends_the_same(generator, made, tmp_path):
    done = []

    def stopping(work, items):
        for item in items:
            if len(done) == 4:  # two chunks of samples, the directions, and one of edits
                done.append("stop")
                raise KeyboardInterrupt
            done.append(work(item))
            yield done[-1]

    with pytest.raises(KeyboardInterrupt):
        build_passport_set("latent", generator, str(tmp_path), OPTIONS, stopping)
    with pytest.raises(UserError, match="seed 0, not 1"):
        build_passport_set("latent", generator, str(tmp_path), replace(OPTIONS, seed=1))
    build_passport_set("latent", generator, str(tmp_path), OPTIONS, stopping)
    assert len(done) == 5 + 3  # a chunk of edits, a shard and the report's originals
    assert Manifest.open(str(tmp_path)).fingerprint == Manifest.open(str(made)).fingerprint


def test_the_generators_people_reach_a_model_that_trains_on_its_faces(
    generator, made, tiny_config, tmp_path
):
    others = str(tmp_path / "others")
    prepare("heads", "4", others, PrepareOptions(seed=1, photos=1, test_people=0))
    plan = Plan.of(tiny_config({"wild": others, "normal": str(made)}), RunFolder(str(tmp_path)))
    people = Bundle.open(generator, generator=True).lineage.people
    assert len(people) > 40 and set(people) < set(plan.lineage.people)
    with pytest.raises(UserError, match="is an unconditional generator"):
        Bundle.open(generator)


def test_each_task_gets_a_gpu_where_ray_has_one():
    code = """
import os
from cluster.mapping import LazyRayOnGpus
with LazyRayOnGpus() as mapper:
    print(*set(mapper(lambda _: (os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()), range(8))))
"""
    declared = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    declared.pop("CUDA_VISIBLE_DEVICES", None)
    seen = subprocess.check_output([sys.executable, "-c", code], env=declared, cwd=ROOT, text=True)
    assert seen.startswith("('0', ") and seen.count("(") <= 2  # and no new process for each
