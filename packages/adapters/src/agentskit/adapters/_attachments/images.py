"""Resizes and converts images with Pillow."""

from contextlib import suppress
from io import BytesIO

import PIL.Image
import PIL.ImageOps

from agentskit.core import Image

from .._profiles import ModelProfile
from . import UnsupportedAttachmentError

# Pillow's other decoders are rarely needed, and the one for EPS starts Ghostscript.
_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "ICO"]
_PHOTO_MEDIA_TYPES = {"image/jpeg", "image/heic", "image/heif", "image/avif"}
_JPEG_QUALITY = 85
_SHRINK_FACTOR = 0.7

with suppress(ModuleNotFoundError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")


def convert_image(image: Image, profile: ModelProfile) -> Image:
    """`image` itself if `profile` accepts it, and otherwise a PNG or JPEG within its limits."""
    is_accepted = (
        profile.accepts_media_type(image.media_type) and len(image.data) <= profile.max_image_bytes
    )
    try:
        with PIL.Image.open(BytesIO(image.data), formats=_FORMATS) as bitmap:
            # OpenAI refuses an animation, and the other providers read only its first frame.
            is_animated = bitmap.format == "GIF" and getattr(bitmap, "is_animated", False)
            if is_accepted and max(bitmap.size) <= profile.max_image_pixels and not is_animated:
                _verify_image(bitmap)
                return image
            return _encode_within_limits(bitmap, image.media_type in _PHOTO_MEDIA_TYPES, profile)
    except PIL.Image.DecompressionBombError:
        raise UnsupportedAttachmentError("it has too many pixels to decode") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        if is_accepted and isinstance(error, PIL.UnidentifiedImageError):
            return image  # Its format is unknown, and the provider's decoder may read it.
        if image.media_type in {"image/heic", "image/heif"} and "HEIF" not in _FORMATS:
            reason = "converting HEIC needs the `heif` extra of agentskit-adapters"
            raise UnsupportedAttachmentError(reason) from None
        raise UnsupportedAttachmentError("it is damaged or in an unknown format") from None


def _verify_image(bitmap: PIL.Image.Image) -> None:
    """Raise if the data is truncated or corrupt, with as little decoding as the format allows."""
    if bitmap.format == "PNG":
        bitmap.verify()  # Compares each chunk's checksum.
    else:
        bitmap.draft("L", (1, 1))  # Decodes a JPEG at its smallest scale.
        bitmap.load()


def _encode_within_limits(bitmap: PIL.Image.Image, is_photo: bool, profile: ModelProfile) -> Image:
    max_pixels = min(profile.max_image_pixels, max(bitmap.size))
    bitmap.draft(None, (max_pixels, max_pixels))  # Decodes a large JPEG at a reduced scale.
    bitmap = _convert_to_rgb(PIL.ImageOps.exif_transpose(bitmap))
    formats = ["jpeg", "png"] if is_photo else ["png", "jpeg"]  # PNG keeps text sharp.
    formats = [name for name in formats if profile.accepts_media_type(f"image/{name}")] or formats
    while True:
        if (scale := max_pixels / max(bitmap.size)) < 1:
            # `thumbnail` reduces the short side of a very thin image to zero pixels.
            width, height = (max(1, round(side * scale)) for side in bitmap.size)
            bitmap = bitmap.resize((width, height), PIL.Image.Resampling.LANCZOS, reducing_gap=2)
        for name in formats:
            output = BytesIO()
            bitmap.save(output, name, quality=_JPEG_QUALITY)
            if output.tell() <= profile.max_image_bytes or max_pixels == 1:
                return Image(output.getvalue(), f"image/{name}")
        max_pixels = max(1, int(max_pixels * _SHRINK_FACTOR))


def _convert_to_rgb(bitmap: PIL.Image.Image) -> PIL.Image.Image:
    if bitmap.mode.startswith("I;16"):  # A plain conversion would clip every value above 255.
        bitmap = bitmap.convert("I").point(lambda value: value / 257)
    if not bitmap.has_transparency_data:
        return bitmap.convert("RGB")
    background = PIL.Image.new("RGBA", bitmap.size, "white")
    return PIL.Image.alpha_composite(background, bitmap.convert("RGBA")).convert("RGB")
