"""An image file as 8-bit pixels, whatever its format and depth."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from marc_engine.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

SIDE = 224
"""Of every picture that a model sees."""
MIN_SIDE, MAX_PIXELS = 32, 50_000_000

Pixels = NDArray[np.uint8]


def open_image(path: Path) -> Image.Image:
    """Upright, in the mode L or RGB."""
    try:
        image = Image.open(path, formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP"))
    except UnidentifiedImageError:
        raise InputError("neither DICOM nor a PNG, JPEG, TIFF, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise InputError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None
    with image:
        _check_area(*image.size)
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return Image.fromarray(stretched(np.asarray(upright)))
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    return upright if upright.mode == "L" else upright.convert("RGB")


def dicom_image(dataset: "Dataset") -> Image.Image:
    from pydicom.pixels import apply_color_lut, get_decoder

    _check_area(dataset.Columns, dataset.Rows)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"a series of {dataset.NumberOfFrames} frames, not one image")
    if (syntax := dataset.file_meta.get("TransferSyntaxUID")) and not get_decoder(syntax).is_available:
        raise InputError(f"no decoder is installed for its compression, {syntax.name}")
    pixels, photometry = dataset.pixel_array, dataset.PhotometricInterpretation
    if photometry == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3]
    elif pixels.ndim == 2:
        pixels = _brightness(pixels, dataset)
    return Image.fromarray(stretched(pixels))


def _brightness(stored: NDArray[Any], dataset: "Dataset") -> NDArray[Any]:
    """Padding is no part of the image, so it is made black and leaves the range of values alone."""
    from pydicom.pixels import apply_modality_lut

    values = apply_modality_lut(stored, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        values = -values if values.dtype.kind == "f" else ~values
    if (first := dataset.get("PixelPaddingValue")) is None:
        return values
    last = dataset.get("PixelPaddingRangeLimit")
    low, high = sorted((first, first if last is None else last))
    is_image = (stored < low) | (stored > high)
    return np.where(is_image, values, values.min(where=is_image, initial=values.max()))


def stretched(values: NDArray[Any]) -> Pixels:
    """From 0 at the least value to 255 at the greatest, which is the same for one image at any bit depth."""
    low, high = float(values.min()), float(values.max())
    if not low < high:
        raise InputError("the image is blank")
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled *= 255
    scaled /= high - low
    return scaled.round(out=scaled).astype(np.uint8)


def square(grey: Image.Image) -> Pixels:
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2))


def paper_share(pixels: Pixels) -> float:
    """How much of a picture is nearly as bright as its brightest parts: most of a page, less of an X-ray."""
    sample = pixels[::4, ::4]
    return float((sample >= 0.75 * np.sort(sample, axis=None)[int(0.9 * sample.size)]).mean())


def colourfulness(image: Image.Image) -> float:
    """How far the colours are from one tint, so that a photograph of a bluish film still counts as grey."""
    if image.mode == "L":
        return 0.0
    colours = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST), float).reshape(-1, 3)
    return float(np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(colours.T))[:2].sum())) / 255)


def _check_area(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"the image is {width:,} x {height:,}, over the limit of {MAX_PIXELS:,} pixels")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"the image is {width} x {height} pixels: too small to read")
