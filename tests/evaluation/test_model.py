"""What an evaluation says of a model: leaks, skin tone and the pictures."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from stylefnm_core.data.manifest import Manifest, row_crop
from stylefnm_core.evaluation.demo_result import demo_result
from stylefnm_core.evaluation.evaluate import Inputs, evaluate
from stylefnm_core.evaluation.held_out import Validator
from stylefnm_core.evaluation.report.page import page
from stylefnm_core.evaluation.settings import Settings
from stylefnm_core.experts import load_expert
from stylefnm_core.faces import measures
from stylefnm_core.faces.templates import PASSPORT
from stylefnm_core.models.bundle import Bundle

PALE = (240, 200, 180)


class Whitewash(torch.nn.Module):
    """A decoder that paints everybody one pale colour."""

    def __init__(self):
        super().__init__()
        self.constant = torch.nn.Parameter(torch.tensor(PALE).view(1, 3, 1, 1) / 127.5 - 1, False)

    def forward(self, features):
        return self.constant.expand(len(features), 3, 32, 32)


def test_a_model_that_lightens_dark_skin_shows_up(heads, recognizers, run, tmp_path):
    settings = Settings("prepared", heads, (recognizers["judge"],), str(run), people="all")
    inputs = Inputs.of(replace(settings, cache=str(tmp_path)))
    result = evaluate(replace(inputs, model=replace(inputs.model, decoder=Whitewash()))).result

    rows = [row for row in Manifest.open(heads).rows() if row["attributes"]["skin_tone"] == "dark"]
    real = {
        r["subject"]: measures.skin_tone(row_crop(r, PASSPORT))
        for r in rows
        if r["role"] == "normal"
    }
    pale = measures.skin_tone(np.full((32, 32, 3), PALE, np.uint8))
    expected = [pale - real[row["subject"]] for row in rows if row["role"] == "wild"]
    shift = result["skin_tone_shift"]["groups"]["skin_tone"]["dark"]
    assert (shift["count"], shift["people"]) == (len(expected), len(real))
    assert shift["value"] == pytest.approx(np.mean(expected), abs=0.01)
    assert 30 < shift["interval"][0] < shift["value"] < shift["interval"][1]
    assert any(
        "lightens" in line["claim"] and "dark" in line["claim"] for line in result["verdict"]
    )

    outputs, real = result["quality"]["outputs"], result["quality"]["real"]
    assert (outputs["asymmetry"], outputs["sharpness"], outputs["background_deviation"]) == (
        0,
        0,
        0,
    )
    assert outputs["background"] == pytest.approx(np.dot(PALE, (0.299, 0.587, 0.114)), abs=0.5)
    assert outputs["detected"] in (0, None) and real["count"] == 20 and real["sharpness"] > 10
    distances = result["judges"]["judge.onnx"]["kernel_distance"]
    assert distances["outputs"] > distances["inputs"]
    assert result["normalized"]["rank1"] < result["raw"]["rank1"]


def test_leaks_are_stated_first(heads, recognizers, run, evaluated):
    judges = (recognizers["judge"], recognizers["expert"])
    fair = evaluated("prepared", heads, judges[:1], model=str(run)).result
    assert fair["judges_trained_against"] == fair["people_trained_on"] == []
    assert not any("trained" in line for line in fair["warnings"])

    evaluation = evaluated("prepared", heads, judges, model=str(run / "model"), people="all")
    result = evaluation.result
    trained = {row["subject"] for row in Manifest.open(heads).rows() if row["split"] == "train"}
    assert result["judges_trained_against"] == ["expert.onnx"]
    assert result["people_trained_on"] == sorted(trained)
    html = page(evaluation, with_faces=False).decode()
    assert (
        html.index("trained against expert.onnx")
        < html.index(f"trained on {len(trained)} of the 20 people")
        < html.index("no fair test")
        < html.index("<section")
    )
    assert "<img" not in html and "base64" not in html


def test_the_result_records_which_side_was_normalized(heads, run, evaluated):
    probe, both = (
        evaluated("prepared", heads, model=str(run), normalize=side, passports=heads).result
        for side in ("probe", "both")
    )
    assert (probe["normalize"], both["normalize"]) == ("probe", "both")
    assert probe["raw"] == both["raw"] and probe["normalized"] != both["normalized"]
    assert probe["quality"] == both["quality"] and probe["quality"]["real"]["count"] == 20


def test_validation_in_training_gives_what_evaluate_gives(heads, recognizers, run, evaluated):
    bundle = Bundle.open(str(run / "model"))
    validate = Validator(
        bundle.config, [Manifest.open(heads)], bundle.experts, load_expert(recognizers["judge"])
    )
    scores, picture = validate(bundle.decoder)
    result = evaluated("prepared", heads, model=str(run), people="validation").result
    assert scores.pop("expert_cosine") <= 1 and picture.startswith(b"\x89PNG")
    assert scores == {
        f"{figure}_{column}": result[column][figure]
        for figure in ("rank1", "auc")
        for column in ("raw", "normalized", "fused")
    }


def test_the_demo_ends_with_what_evaluate_gives(heads, recognizers, run, evaluated):
    bundle, judge = Bundle.open(str(run / "model")), load_expert(recognizers["judge"])
    demo, picture = demo_result(bundle, Manifest.open(heads), judge)
    result = evaluated("prepared", heads, model=str(run)).result
    poses = result["judges"]["judge.onnx"]["conditions"]["yaw"]["groups"]
    assert (demo["people"], demo["count"]) == (3, 21) and picture.startswith(b"\x89PNG")
    assert demo["rank1"] == {
        column: {yaw: poses[f"±{yaw}°"][column]["rank1"] for yaw in ("0", "30", "60", "90")}
        for column in ("raw", "normalized")
    }
