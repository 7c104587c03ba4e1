import numpy as np
import pytest

from stylefnm_core.faces.detection import Detector
from stylefnm_core.faces.reading import read_photo


@pytest.fixture(scope="session")
def detector(shared):
    return Detector.load()


@pytest.fixture(scope="session")
def portrait(shared):
    """A 512 px frontal of one of London's training people."""
    return read_photo((shared / "faces/london/neutral_front/003_03.jpg").read_bytes()).image


@pytest.fixture(scope="session")
def true_landmarks(shared):
    """That portrait's five points, from the data set's own template."""
    dense = np.loadtxt(shared / "faces/london/neutral_front/003_03.tem", skiprows=1, max_rows=189)
    return np.array([dense[0], dense[1], (dense[54] + dense[60]) / 2, dense[87], dense[93]])
