"""An examination between its files and a model."""

from dataclasses import dataclass
from typing import Any, Literal

PREPROCESSING = 2
"""It goes up with any change to what a model is shown of a file. A checkpoint keeps its own."""

Kind = Literal["signal", "printout", "radiograph", "text"]


@dataclass(frozen=True)
class Prepared:
    kind: Kind
    data: Any
    """A signal's `Beats`; an image's uint8 pixels, [views, 224, 224]; a text's tokens."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    """The names of the files that the model is not shown."""
