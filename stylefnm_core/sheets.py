"""Grids of faces, to look at."""

import io
from collections.abc import Sequence

import PIL.Image
from PIL import ImageDraw, ImageFont

from stylefnm_core.faces.templates import Image

GAP = 2
LETTER = 12  # height of a label's text


def sheet(
    rows: Sequence[Sequence[Image]],
    *,
    cell: int = 128,
    row_labels: Sequence[str] | None = None,
    column_labels: Sequence[str] | None = None,
) -> bytes:
    """A PNG of the images, each resized to `cell` pixels square. Rows may differ in length."""
    font = ImageFont.load_default(LETTER)
    step = cell + GAP
    left = max((int(font.getlength(label)) + LETTER for label in row_labels or ()), default=GAP)
    top = 2 * LETTER if column_labels else GAP
    columns = max(map(len, rows), default=0)
    page = PIL.Image.new("RGB", (left + columns * step, top + len(rows) * step), "white")
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            tile = PIL.Image.fromarray(image).resize((cell, cell))
            page.paste(tile, (left + x * step, top + y * step))

    pen = ImageDraw.Draw(page)
    for y, label in enumerate(row_labels or ()):
        pen.text((left - LETTER / 2, top + y * step + cell / 2), label, "black", font, "rm")
    for x, label in enumerate(column_labels or ()):
        pen.text((left + x * step + cell / 2, top / 2), label, "black", font, "mm")
    png = io.BytesIO()
    page.save(png, "PNG", compress_level=3)
    return png.getvalue()
