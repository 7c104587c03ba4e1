"""What `mlflow.pyfunc.load_model` makes of a registered model."""

import pandas as pd

from stylefnm_core import Normalizer
from stylefnm_core.faces.reading import BadPhoto


class PhotoModel:
    def __init__(self, folder: str) -> None:
        self.normalizer = Normalizer.load(folder)

    def predict(self, photos: pd.DataFrame) -> pd.DataFrame:
        """Files' bytes in; for each, a status, and if that is ok a PNG and its identity score."""
        rows = [
            (face.reason, None, None)
            if isinstance(face, BadPhoto)
            else (face.status, face.png(), face.identity)
            for face in self.normalizer([*map(bytes, photos.iloc[:, 0])])
        ]
        return pd.DataFrame(rows, photos.index, ["status", "image", "identity"])


def _load_pyfunc(folder: str) -> PhotoModel:
    return PhotoModel(folder)
