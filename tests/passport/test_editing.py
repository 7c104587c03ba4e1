"""A made-up generator whose attributes are known functions of w."""

import numpy as np
import pyarrow as pa
import pytest

from stylefnm_core.passport.editing import fit_editor, keeping_skin
from stylefnm_core.passport.scoring import SCORES


def attributes(w):
    return {
        "background": 130 + 30 * w[:, 0],
        "clutter": 12 - 3 * w[:, 1],
        "smile": w[:, 2] + 0.5 * w[:, 0],
        "skin_tone": 15 * w[:, 3] + 8 * w[:, 0] + 1.5 * w[:, 0] ** 2,  # bright rooms light the skin
        "side_light": w[:, 5] + 0.3 * w[:, 0] + 0.5,
        "femininity": w[:, 4] + w[:, 2],
    }


def pictures(w):
    """The background is tinted by one number, and the eyes drawn by another and by the room."""
    canvas = np.zeros((len(w), 32, 32, 3)) + attributes(w)["background"][:, None, None, None]
    canvas[..., 0] += 20 * w[:, 6, None, None]
    canvas[:, :4] += np.outer(attributes(w)["clutter"], [1, 1, -1, -1])[..., None, None]
    canvas[:, 2:, 5:27] = 120
    canvas[:, 14:16, 11:21] += 15 * (w[:, 7] + 0.5 * w[:, 0])[:, None, None, None]
    return canvas.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def world():
    latents = np.random.default_rng(0).standard_normal((4000, 8), np.float32)
    values = attributes(latents)
    records = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    return latents, fit_editor(
        pa.Table.from_pylist(records, SCORES), latents.__getitem__, pictures(latents[:500]), 3
    )


def test_edits_reach_their_targets_and_hold_the_rest(world):
    latents, editor = world
    before, after = attributes(latents), attributes(editor(latents))
    assert after["background"].mean() > 185 and after["clutter"].mean() < 9
    assert (before["smile"] > 0).mean() > 0.4 and after["smile"].max() < 0
    assert np.abs(after["side_light"]).mean() < np.abs(before["side_light"]).mean() / 5
    np.testing.assert_allclose(after["femininity"], before["femininity"], atol=1e-3)
    old, new = (pictures(w).astype(float) for w in (latents, editor(latents)))
    assert np.abs(new - old)[:, 14:16, 11:21].mean() < 3  # 20, if the room alone had changed
    assert np.ptp(new[:, 0, 0], axis=1).mean() < np.ptp(old[:, 0, 0], axis=1).mean() / 5


def test_what_a_linear_hold_leaves_of_the_lightening_is_taken_back(world):
    latents, editor = world

    def tone(w):
        return attributes(w)["skin_tone"].mean()

    assert tone(editor(latents)) > tone(latents) + 3
    corrected = keeping_skin(editor, latents[:500], tone)
    assert tone(corrected(latents)) == pytest.approx(tone(latents), abs=1)


@pytest.mark.parametrize("effect", [0.3, 2.5])
def test_it_is_taken_back_where_tanning_is_weaker_or_stronger_than_fitted(world, effect):
    latents, editor = world

    def tone(w):
        return effect * attributes(w)["skin_tone"].mean() + 5 * w[:, 0].mean()

    assert tone(editor(latents)) > tone(latents) + 10
    corrected = keeping_skin(editor, latents, tone)
    assert tone(corrected(latents)) == pytest.approx(tone(latents), abs=0.5)
