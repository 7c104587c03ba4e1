import numpy as np
import pytest
from sklearn.svm import LinearSVC

from stylefnm_core.passport.svm import fit_svm


@pytest.mark.parametrize(("count", "size", "cost"), [(300, 8, 1.0), (60, 128, 10.0)])
def test_it_finds_the_plane_of_scikit_learn(count, size, cost):
    random = np.random.default_rng(0)
    points = random.normal(3, 5, (count, size))
    positive = points[:, :3].sum(1) + random.normal(0, 4, count) > 14
    unit = (points - points.mean(0)) / np.sqrt(points.var(0).sum())
    theirs = LinearSVC(
        C=cost, class_weight="balanced", intercept_scaling=1e3, tol=1e-12, dual=False
    )
    expected = theirs.fit(unit, positive).decision_function(unit)
    plane = fit_svm(points, positive, cost)
    np.testing.assert_allclose(plane(points), expected, atol=1e-3)
    moved = points + 2 * plane.unit().normal
    np.testing.assert_allclose(plane.unit()(moved) - plane.unit()(points), 2)
