import numpy as np

from stylefnm_core.inference.fusion import fuse


def test_the_weight_moves_from_raw_to_normalized_at_unit_length():
    raw, normalized = np.float32([[1, 0]] * 3), np.float32([[0, 1]] * 3)
    fused = fuse(raw, normalized, [0, 0.25, 1])
    np.testing.assert_allclose(fused, [[1, 0], np.array([3, 1]) / 10**0.5, [0, 1]], atol=1e-6)
    np.testing.assert_allclose(fuse(raw[0], normalized[0]), [0.5**0.5] * 2, atol=1e-6)
    assert fused.dtype == np.float32
