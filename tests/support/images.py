"""Real image files for tests."""

from io import BytesIO

import PIL.Image


def encode_image(image_format, size=(64, 48), color="red", mode="RGB", **options):
    output = BytesIO()
    PIL.Image.new(mode, size, color).save(output, image_format, **options)
    return output.getvalue()
