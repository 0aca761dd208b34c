"""Images in a chat: from a file's bytes to a vision-language model's tokens and inputs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from marc_engine.errors import InputError, first_line

if TYPE_CHECKING:
    from marc_engine.llm.source import Source
    from marc_engine.llm.tokenizer import Tokenizer

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
MAX_IMAGES, MAX_PIXELS = 8, 50_000_000
KEPT_PREFIXES = 16


@dataclass(frozen=True, eq=False)
class ImagePrefix:
    """A prompt up to its last image's end. It goes through the model in one pass, since it may look ahead."""

    tokens: list[int]
    inputs: dict[str, Any]
    """The pixels, and what else the processor says of the images."""
    token_kinds: dict[str, dict[int, int]]
    """For each input that has a value for each token: that value by token id, where it is not 0."""


class ImagePrompt(list[int]):
    """Token ids that start with `prefix`."""

    def __init__(self, prefix: ImagePrefix, rest: Sequence[int]) -> None:
        super().__init__([*prefix.tokens, *rest])
        self.prefix = prefix


def read_image(data: bytes) -> Image.Image:
    """As a viewer shows it: upright, on white, and with a deep image's range spread over 8 bits."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
            if file.format != "MPO" and getattr(file, "is_animated", False):  # MPO is a camera's JPEG
                raise ValueError("it has several frames")
            image = ImageOps.exif_transpose(file)
    except Image.UnidentifiedImageError:
        raise InputError(f"an image must be a file in one of {', '.join(FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read an image: {first_line(error)}") from None
    if image.mode[0] in "IF":  # Pillow would clip it to white.
        values = np.asarray(image, np.float32)
        if not np.isfinite(values).all():
            raise InputError("cannot read an image: it has pixels that are not finite")
        spread = (values - values.min()) * (255 / (np.ptp(values) or 1))
        image = Image.fromarray(spread.round().astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


class ImagePrompts:
    """The model's own processor. Calls with the same images after the same text get one `ImagePrefix`."""

    def __init__(self, source: "Source", tokenizer: "Tokenizer") -> None:
        self._source, self._tokenizer, self._lock = source, tokenizer, Lock()
        self._prefix = lru_cache(KEPT_PREFIXES)(self._prefix_uncached)

    def encode(self, text: str, images: tuple[bytes, ...]) -> ImagePrompt:
        """`text` is a rendered chat, with the template's placeholder for each image."""
        if len(images) > MAX_IMAGES:
            raise InputError(f"a chat can hold {MAX_IMAGES} images, and this one has {len(images)}")
        with self._lock:
            marks = (str(getattr(self._processor, name, "")) for name in ("image_token", "boi_token"))
            mark = next((each for each in marks if each in self._tokenizer.controls and each in text), None)
            if mark is None or text.count(mark) != len(images):
                raise InputError(f"the chat template of {self._source.name} has no place for these images")
            end = text.rindex(mark) + len(mark)
            prefix, trailing = self._prefix(text[:end], images)
        if not (rest := self._tokenizer.encode_rendered(trailing + text[end:])):
            raise InputError("a prompt cannot end with an image: add some text")
        return ImagePrompt(prefix, rest)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        try:
            return AutoProcessor.from_pretrained(self._source.folder, trust_remote_code=False)
        except Exception as error:  # transformers raises many types
            raise InputError(
                f"cannot load the processor of {self._source.name}: {first_line(error)}"
            ) from error

    def _prefix_uncached(self, text: str, images: tuple[bytes, ...]) -> tuple[ImagePrefix, str]:
        """With any plain text that the processor puts after the last image, which joins the text after it."""
        pictures, tokenizer = list(map(read_image, images)), self._tokenizer
        try:
            inputs = dict(
                self._processor(text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt")
            )
        except Exception as error:
            raise InputError(f"the model's processor refuses these images: {first_line(error)}") from None
        if "cross_attention_mask" in inputs:
            raise InputError(f"{self._source.name} reads images by cross-attention, which is unsupported")
        tokens = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        kinds = {
            name: {
                token: kind for token, kind in zip(tokens, inputs.pop(name)[0].tolist(), strict=True) if kind
            }
            for name in list(inputs)
            if name.endswith("token_type_ids")
        }
        if tokenizer.has_escapes(text):
            tokens = tokenizer.encode_rendered(tokenizer.decode(tokens, special=True))
        controls = set(tokenizer.controls.values())
        end = max(index for index, token in enumerate(tokens) if token in controls) + 1
        return ImagePrefix(tokens[:end], inputs, kinds), tokenizer.decode(tokens[end:])
