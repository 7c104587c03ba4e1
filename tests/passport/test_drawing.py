import cv2
import numpy as np

from stylefnm_core.config.fields import DecoderConfig
from stylefnm_core.data.manifest import decode_crop
from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.templates import LOOSE
from stylefnm_core.models.decoder import Decoder
from stylefnm_core.passport.drawing import Painter


def decoder(levels):
    return Decoder(DecoderConfig((2,) * levels, latent=4, mapping_layers=1), 4)


def test_a_foreign_generators_face_is_found_and_aligned_with_no_black_border(shared):
    photo = cv2.imread(str(shared / "faces/london/neutral_front/003_03.jpg"), cv2.IMREAD_COLOR_RGB)
    picture = photo[60:440:2, 90:470:2] / 127.5 - 1
    network, detector = decoder(4), Detector.load()
    network.synthesize = lambda ws, noise: ws[0].new_tensor(
        np.stack([picture, np.zeros_like(picture)]).transpose(0, 3, 1, 2)
    )
    face, blank = Painter(network, detector, 0, 1).rows(np.zeros((2, 4), "f4"), [0, 1])
    assert (face["status"], blank["status"]) == ("ok", "no_face")
    crop = decode_crop(face["crop"])
    assert np.abs(detector.main_face(crop).landmarks - LOOSE.points).mean() < 6
    assert crop[:, 0].min() > 150


def test_a_face_depends_on_its_number_and_not_on_its_batch():
    network = decoder(8)  # 512 px, which is reduced
    for conv in network.convs:
        conv.noise_strength.data.fill_(1)
    painter, w = Painter(network, None, 0, 1), np.ones((3, 4), "f4")
    first, second, again = (row["crop"] for row in painter.rows(w, [7, 8, 7]))
    assert first == again != second and decode_crop(first).shape == (256, 256, 3)


def test_truncation_narrows_the_latents_about_their_mean():
    network = decoder(1)
    wide, narrow = (Painter(network, None, 0, psi).latents(0, 2000) for psi in (1, 0.5))
    np.testing.assert_allclose(narrow.std(0), wide.std(0) / 2, rtol=1e-3)
    np.testing.assert_allclose(narrow.mean(0), wide.mean(0), atol=0.08)
