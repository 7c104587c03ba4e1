"""PNG files that say that they are synthetic, and nothing else."""

import io

import PIL.Image
from PIL.PngImagePlugin import PngInfo

from stylefnm_core import storage
from stylefnm_core.faces.templates import Image

NOTICE = (
    "Synthetic image: a face reconstructed by a neural network. "
    "Not fit for an identity document or as evidence."
)
# IPTC's term for generated pictures, which photo tools and search engines read.
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/'
    'trainedAlgorithmicMedia"/></rdf:RDF></x:xmpmeta>'
)
MARK = b"tEXtSoftware\0StyleFNM"


def marked_png(image: Image) -> bytes:
    text = PngInfo()
    text.add_text("Software", "StyleFNM")
    text.add_text("Description", NOTICE)
    text.add_itxt("XML:com.adobe.xmp", XMP)
    file = io.BytesIO()
    PIL.Image.fromarray(image).save(file, "PNG", pnginfo=text, compress_level=3)
    return file.getvalue()


def is_marked(address: str) -> bool:
    """Whether `marked_png` wrote this file."""
    with storage.open_file(address) as file:
        return MARK in file.read(64)
