"""The ready X-ray reader: the language model if it can see, and else TorchXRayVision's classifier.

We have scored neither on real data, so each finding says so.
"""

import asyncio
import threading
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from marc_engine.errors import InputError, MarcError, first_line, needs_extra
from marc_engine.llm import Generator, Message, Sampling, Text
from marc_engine.specialists.inputs.files import reading
from marc_engine.specialists.inputs.xray import View, open_views, sideways
from marc_engine.specialists.interface import Examination, Finding, Placement

WEIGHTS = "densenet121-res224-all"
ASK = "Describe the findings on this chest X-ray in at most three sentences, as a radiologist would."
_LOADING = threading.Lock()


async def read(examination: Examination, placement: Placement, generator: Generator | None) -> Finding:
    views = await asyncio.to_thread(open_views, examination)
    if generator and getattr(generator, "takes_images", False):
        return await _describe(examination, views, generator)
    with reading(examination):
        return await asyncio.to_thread(_classify, views, placement.device)


async def _describe(examination: Examination, views: list[View], generator: Generator) -> Finding:
    message = Message("user", ASK, await asyncio.to_thread(lambda: tuple(map(_png, views))))
    try:
        reply = await generator.chat([message], (Text("finding", 160, ()),), Sampling(temperature=0))
    except InputError as error:
        raise InputError(f"{examination}: {error}") from error
    written = reply.fields["finding"]
    cut = ["the finding was cut at its length limit"] * written.cut
    return Finding(
        written.text,
        confidence=None,
        warnings=(*(each for view in views for each in view.warnings), *cut),
        notes=("read by the language model",),
        unseen="small nodules, a thin pneumothorax, other fine detail",
        ready=True,
    )


def _png(view: View) -> bytes:
    view.image.thumbnail((1024, 1024))
    view.image.save(file := BytesIO(), "PNG")
    return file.getvalue()


def _classify(views: list[View], device: str) -> Finding:
    """It names what scores over 0.5, where the classifier's makers put each finding's operating point."""
    with needs_extra("xray", "with no specialist and no language model that can see, reading an X-ray"):
        import torchxrayvision as xrv
    import torch

    view = min(views, key=lambda each: (each.side == "lateral", each.side is None, sideways(each)))
    if view.side == "lateral":
        raise InputError("the classifier reads a frontal view, and there is none")
    with _LOADING:
        model = _classifier(device)
    pixels = xrv.datasets.XRayCenterCrop()(xrv.utils.normalize(np.asarray(view.image), 255, reshape=True))
    batch = torch.from_numpy(xrv.datasets.XRayResizer(224)(pixels))[None]
    with torch.inference_mode():
        scores = model(batch.to(model.op_threshs.device))[0].tolist()
    ranked = sorted(zip(scores, model.pathologies, strict=True), reverse=True)
    named = [f"Possible {name.replace('_', ' ').lower()} (score {x:.2f})." for x, name in ranked if x > 0.5]
    return Finding(
        " ".join(named) or f"None of the classifier's {len(scores)} findings.",
        confidence=None,
        warnings=view.warnings,
        notes=(f"read by TorchXRayVision's {WEIGHTS}, whose scores are not probabilities",),
        left_out=tuple(each.file.name for each in views if each is not view),
        unseen="side, size, lines and tubes, free air, the aorta",
        ready=True,
    )


@cache
def _classifier(device: str) -> Any:
    """The library would print its download, and doubts about the pixels' range, among our results."""
    import torch
    import torchxrayvision as xrv

    from marc_engine.llm.device import resolve

    url = xrv.models.model_urls[WEIGHTS]["weights_url"]
    if not (file := Path(xrv.utils.get_cache_dir(), Path(url).name)).is_file():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(file), progress=False)
        except OSError as error:
            raise MarcError(
                f"the classifier did not download ({first_line(error)}): save {url} as {file}"
            ) from None
    model = xrv.models.DenseNet(weights=WEIGHTS)
    del model.input_resolution
    return model.to(resolve(device)[0])
