import numpy as np

from stylefnm_core.faces.reading import read_photo
from stylefnm_core.sheets import sheet


def test_each_image_has_its_cell_and_labels_have_room():
    red, blue = (np.full((50, 70, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    png = sheet([[red, blue], [red]], cell=20, row_labels=["in", "out"], column_labels=["a", "b"])
    page = read_photo(png).image
    reds, blues = (np.argwhere((page == image[0, 0]).all(axis=2)) for image in (red, blue))
    assert (len(reds), len(blues)) == (800, 400)
    top, left = reds.min(axis=0)
    assert blues.min(axis=0).tolist() == [top, left + 22]
    assert page[:top].min() < 128
    assert page[:, :left].min() < 128
