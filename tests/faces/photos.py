import io

import PIL.Image
import pillow_heif

pillow_heif.register_heif_opener()


def saved(image, kind="PNG", **settings):
    picture = image if isinstance(image, PIL.Image.Image) else PIL.Image.fromarray(image)
    file = io.BytesIO()
    picture.save(file, kind, **settings)
    return file.getvalue()


def orientation(value):
    exif = PIL.Image.Exif()
    exif[0x0112] = value
    return exif.tobytes()
