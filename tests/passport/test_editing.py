"""A made-up generator whose attributes are known functions of w."""

import numpy as np
import pyarrow as pa
import pytest

from stylefnm_core.passport.editing import fit_editor, keeping_skin
from stylefnm_core.passport.scoring import SCORES


def attributes(w):
    return {
        "background": 130 + 30 * w[:, 0],
        "clutter": 20 - 3 * w[:, 1],
        "smile": w[:, 2] + 0.5 * w[:, 0],
        "skin_tone": 15 * w[:, 3] + 8 * w[:, 0] + 1.5 * w[:, 0] ** 2,  # bright rooms light the skin
        "femininity": w[:, 4] + w[:, 2],
    }


@pytest.fixture(scope="module")
def world():
    latents = np.random.default_rng(0).standard_normal((4000, 8), np.float32)
    values = attributes(latents)
    records = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    return latents, fit_editor(pa.Table.from_pylist(records, SCORES), latents.__getitem__, 3)


def test_edits_reach_their_targets_and_hold_the_rest(world):
    latents, editor = world
    before, after = attributes(latents), attributes(editor(latents))
    assert after["background"].mean() > 185 and after["clutter"].mean() < 15
    assert (before["smile"] > 0).mean() > 0.4 and after["smile"].max() < 0
    np.testing.assert_allclose(after["femininity"], before["femininity"], atol=1e-3)
    assert np.abs(editor(latents) - latents)[:, 5:].mean() < 0.1
    np.testing.assert_allclose(editor(editor(latents)), editor(latents), atol=1e-4)


def test_what_a_linear_hold_leaves_of_the_lightening_is_taken_back(world):
    latents, editor = world

    def tone(w):
        return attributes(w)["skin_tone"].mean()

    assert tone(editor(latents)) > tone(latents) + 3
    corrected = keeping_skin(editor, latents[:500], tone)
    assert tone(corrected(latents)) == pytest.approx(tone(latents), abs=1)
