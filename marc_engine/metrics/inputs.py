"""Input is checked here, once, and put in the form that the kernels take."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from marc_engine.errors import InputError


def on_gpu(values: object) -> bool:
    return getattr(values, "is_cuda", False)


def on_host(values: Any) -> NDArray[Any]:
    """An array from a sequence, or from a tensor wherever it is."""
    return values.detach().cpu().double().numpy() if hasattr(values, "detach") else np.asarray(values)


def checked(confidence: ArrayLike, correct: ArrayLike, *, missing: bool = False) -> tuple[Any, Any]:
    """Float64 confidences and bool outcomes. With `missing`, a confidence may be NaN or None."""
    values, hits = _column("confidence", confidence), _column("correct", correct)
    if on_gpu(values) != on_gpu(hits):
        raise InputError("confidence and correct must be on one device")
    if len(values) != len(hits):
        raise InputError(f"confidence has {len(values)} rows, but correct has {len(hits)}")
    if not len(values):
        raise InputError("there are no rows to score")
    if not (values.min() >= 0 and values.max() <= 1):
        bad = (values < 0) | (values > 1)
        _refuse(bad if missing else bad | (values != values), values, "confidence", "a number from 0 to 1")
    if hits.dtype != np.bool_:
        _refuse((hits != 0) & (hits != 1), hits, "correct", "0 or 1")
        hits = hits == 1
    if on_gpu(values):
        return values.detach().double().contiguous(), hits.contiguous()
    return np.ascontiguousarray(values, np.float64), np.ascontiguousarray(hits)


def whole(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _column(name: str, values: Any) -> Any:
    if not on_gpu(values):
        try:
            values = on_host(values)
            values = values if values.dtype.kind in "biuf" else values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers: {error}") from None
    if values.ndim != 1:
        raise InputError(f"{name} must hold one value a row, but its shape is {tuple(values.shape)}")
    return values


def _refuse(bad: Any, values: Any, name: str, wanted: str) -> None:
    if bad.any():
        index = int((bad * 1).argmax())
        raise InputError(
            f"row {index + 1} (index {index}): {name} must be {wanted}, not {float(values[index])}"
        )
