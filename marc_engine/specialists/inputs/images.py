"""An image file's brightness, whatever its format, depth and polarity.

`version` is that of the preprocessing. Version 1 spans an image's least and greatest value, and knows
neither DICOM's window nor what Pillow leaves out of a deep image.
"""

import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from marc_engine.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

SIDE = 224
"""Of every picture that a model sees."""
MIN_SIDE, MAX_PIXELS = 32, 50_000_000
OUTLIERS = 0.005
"""The share of the pixels, at each end, that may be dead or saturated and not change an image's range."""

Pixels = NDArray[np.uint8]
Brightness = NDArray[Any]
"""Upright, and greater where it is brighter: [rows, columns] of any type, or [rows, columns, 3] in 8 bits."""
Range = tuple[float, float]


def open_image(path: Path, version: int) -> Brightness:
    with _opened(path) as image:
        _check_area(*image.size)
        tags, layout = dict(getattr(image, "tag_v2", {})), _layout(image)
        upright = ImageOps.exif_transpose(image)
        if version > 1:
            _check_single(image)
    if upright.mode.startswith(("I", "F")) or (version > 1 and tags.get(Tag.SampleFormat) == (2,)):
        return stretched(np.asarray(upright)) if version == 1 else _deep_grey(np.asarray(upright), tags)
    if version > 1 and re.fullmatch("(LA|RGB[AX]?);16[BLN]", layout):
        return _colour(_deep_channels(path, layout, np.asarray(upright)))
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    return np.asarray(upright if upright.mode == "L" else upright.convert("RGB"))


def _opened(path: Path) -> ImageFile:
    try:
        return Image.open(path, formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP"))
    except UnidentifiedImageError:
        raise InputError("neither DICOM nor a PNG, JPEG, TIFF, BMP or WebP image") from None
    except Image.DecompressionBombError:
        raise InputError(f"the image is over the limit of {MAX_PIXELS:,} pixels") from None


def _layout(image: ImageFile) -> str:
    """Pillow's name for how the file stores a pixel: its raw mode."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _check_single(image: ImageFile) -> None:
    """A smaller second frame is a preview, and a phone's JPEG has a depth or gain map there."""
    if image.format != "MPO" and getattr(image, "is_animated", False):
        width = image.width
        image.seek(1)
        if 2 * image.width > width:
            raise InputError("a file of several pages or frames, not one image")


def _deep_grey(values: NDArray[Any], tags: dict[int, Any]) -> Brightness:
    """Pillow passes over a TIFF's sign at 8 and 32 bits, and its polarity at more than 8."""
    if values.dtype.kind == "f":
        known = np.isfinite(values)
        least, most = values.min(where=known, initial=np.inf), values.max(where=known, initial=-np.inf)
        values = np.nan_to_num(values, nan=least, neginf=least, posinf=most)
    elif tags.get(Tag.BitsPerSample) in ((8,), (32,)):
        values = values.view(f"{'i' if tags.get(Tag.SampleFormat) == (2,) else 'u'}{values.itemsize}")
    return inverted(values) if tags.get(Tag.PhotometricInterpretation) == 0 else values


def _deep_channels(path: Path, layout: str, high: Pixels) -> NDArray[np.uint16]:
    """Of 16-bit channels Pillow keeps the high bytes, which leaves a 12-bit image 16 shades.

    Told that the byte order is the other one, it gives the low bytes.
    """
    is_little = layout[-1] == "L" or (layout[-1] == "N" and sys.byteorder == "little")
    other = "RGBA" if layout.startswith("LA") else layout[:-1] + ("B" if is_little else "L")
    with _opened(path) as image:
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        low = np.asarray(ImageOps.exif_transpose(image))
    values = high[..., :3].astype(np.uint16) << 8 | (low[..., 1:2] if other == "RGBA" else low[..., :3])
    if high.shape[2] == 4 and high[..., 3].min() < 255:  # On white, as at 8 bits.
        values += ((values.max() - values) * (1 - high[..., 3:] / np.float32(255))).astype(np.uint16)
    return values


def _colour(values: NDArray[Any]) -> Brightness:
    if values.dtype == np.uint8:
        return values
    return values[..., 0] if (values == values[..., :1]).all() else stretched(values, page_range(values))


def dicom_image(dataset: "Dataset", version: int) -> Brightness:
    from pydicom.pixels import apply_color_lut, apply_modality_lut, get_decoder

    _check_area(dataset.Columns, dataset.Rows)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise InputError(f"a series of {dataset.NumberOfFrames} frames, not one image")
    if (syntax := dataset.file_meta.get("TransferSyntaxUID")) and not get_decoder(syntax).is_available:
        raise InputError(f"no decoder is installed for its compression, {syntax.name}")
    stored, photometry = dataset.pixel_array, dataset.PhotometricInterpretation
    if photometry == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)[..., :3]
    if stored.ndim == 3:
        return stretched(stored) if version == 1 else _colour(stored)
    if version == 1:
        values = apply_modality_lut(stored, dataset)
        is_negative = photometry == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"
        return stretched(_unpadded(inverted(values) if is_negative else values, stored, dataset))
    least, most = int(stored.min()), int(stored.max())
    if most - least < 2**16:  # Once for each value is quicker than once for each pixel.
        table = _displayed(np.arange(least, most + 1), dataset)
        values = table[(stored - least).view(f"u{stored.itemsize}")]
    else:
        values = _displayed(stored, dataset)
    if least < most and values.min() == values.max():
        raise InputError("the image is blank under the window or lookup table that the file states")
    return _unpadded(values, stored, dataset)


def _displayed(stored: NDArray[Any], dataset: "Dataset") -> NDArray[np.float32]:
    """DICOM's grey pipeline: the modality, VOI and presentation transforms. It removes what it has used."""
    from pydicom.pixels import apply_modality_lut, apply_presentation_lut, apply_voi_lut

    def remove(*keywords: str) -> None:
        for keyword in keywords:
            dataset.pop(keyword, None)

    optional = "RescaleSlope RescaleIntercept WindowCenter WindowWidth VOILUTFunction PresentationLUTShape"
    remove(
        *(
            each
            for each in (*optional.split(), "PresentationLUTSequence")
            if dataset.get(each) in (None, "", [])
        )
    )
    values = apply_modality_lut(stored, dataset)
    remove("RescaleSlope")  # With a negative one, pydicom's window would turn the image over.
    if np.ravel(dataset.get("WindowWidth", 1))[0] <= 0:  # Some devices write 0 for no window.
        remove("WindowWidth")
    for table in dataset.get("VOILUTSequence") or ():
        if table.get("LUTDescriptor"):  # At 8 bits an entry, pydicom reaches only the first 256.
            table.LUTDescriptor = [*table.LUTDescriptor[:2], 16]
    values = apply_presentation_lut(apply_voi_lut(values, dataset).astype(np.float32), dataset)
    is_turned = "PresentationLUTSequence" in dataset or dataset.get("PresentationLUTShape") == "INVERSE"
    sign = -1 if dataset.PhotometricInterpretation == "MONOCHROME1" and not is_turned else 1
    return sign * values.astype(np.float32)


def _unpadded(values: NDArray[Any], stored: NDArray[Any], dataset: "Dataset") -> NDArray[Any]:
    """Padding is no part of the image, so it is made black and leaves the range of values alone."""
    if (first := dataset.get("PixelPaddingValue")) is None:
        return values
    last = dataset.get("PixelPaddingRangeLimit")
    low, high = sorted((first, first if last is None else last))
    is_image = (stored < low) | (stored > high)
    return np.where(is_image, values, values.min(where=is_image, initial=values.max()))


def inverted(values: NDArray[Any]) -> NDArray[Any]:
    return -values if values.dtype.kind == "f" else ~values


def _sorted_sample(values: NDArray[Any]) -> NDArray[Any]:
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1]) / 512)
    return np.sort(values[step // 2 :: step, step // 2 :: step], axis=None, stable=values.itemsize == 1)


def _trimmed(ordered: NDArray[Any], darkest: float, brightest: float) -> Range:
    """By rank, with no interpolation, so that it picks the same pixels at any depth and polarity."""
    return float(ordered[int(darkest * len(ordered))]), float(ordered[-1 - int(brightest * len(ordered))])


def tissue_range(values: Brightness) -> Range:
    """Without the outliers, and without a flat border or burnt-in label at either end, however large."""
    ordered = _sorted_sample(values)
    low, high = _trimmed(ordered, OUTLIERS, OUTLIERS)
    inner = ordered[(ordered > low) & (ordered < high)]
    if 10 * len(inner) > len(ordered) and (found := _trimmed(inner, 0.001, 0.001))[0] < found[1]:
        return found
    return low, high


def page_range(values: Brightness) -> Range:
    """A trace may be rarer than `OUTLIERS`, so less is left out at the dark end."""
    return _trimmed(_sorted_sample(values), OUTLIERS / 10, OUTLIERS)


def stretched(values: NDArray[Any], limits: Range | None = None) -> Pixels:
    """From 0 to 255 between `limits`, or else between the least value and the greatest."""
    low, high = limits or (float(values.min()), float(values.max()))
    if not low < high:
        raise InputError("the image is blank")
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled *= 255
    scaled /= high - low
    return scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)


def square(grey: Image.Image) -> Pixels:
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2))


def paper_share(pixels: Pixels) -> float:
    """How much of a picture is nearly as bright as its brightest parts: most of a page, less of an X-ray."""
    sample = pixels[::4, ::4]
    return float((sample >= 0.75 * np.sort(sample, axis=None)[int(0.9 * sample.size)]).mean())


def colourfulness(image: Image.Image) -> float:
    """How far an RGB image is from one tint, so that a photograph of a bluish film still counts as grey."""
    colours = np.asarray(image.resize((64, 64), Image.Resampling.NEAREST), float).reshape(-1, 3)
    return float(np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(colours.T))[:2].sum())) / 255)


def _check_area(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"the image is {width:,} x {height:,}, over the limit of {MAX_PIXELS:,} pixels")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"the image is {width} x {height} pixels: too small to read")
