"""Where training data comes from: a table, a published folder, or a generator."""

from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

from marc_engine.errors import InputError
from marc_engine.specialists.datasets import synthetic_echo
from marc_engine.specialists.datasets.published import LAYOUTS
from marc_engine.specialists.datasets.splits import assign_splits
from marc_engine.specialists.datasets.study import Dataset
from marc_engine.specialists.datasets.table import read_user_table


def read_studies(modality: str, data: str | PathLike[str]) -> Dataset:
    """The studies, each in a split. No examination is opened."""
    if modality not in LAYOUTS:
        raise InputError(f"the specialists that train are {', '.join(LAYOUTS)}, not {modality!r}")
    dataset = _read(modality, fspath(data))
    return replace(dataset, studies=assign_splits(dataset.studies))


def _read(modality: str, data: str) -> Dataset:
    path, layouts = Path(data).expanduser(), LAYOUTS[modality]
    if (modality, data) == ("echo", "synthetic"):
        return synthetic_echo.generate()
    if data == "synthetic" and not path.exists():
        raise InputError(
            f"only echo has synthetic data: for {modality}, name a table or a published set's folder"
        )
    if not path.is_dir():
        # Any table may be called metadata.csv, but the other names say what their folder is.
        published = path.name in layouts and path.name != "metadata.csv"
        return layouts[path.name](path.parent) if published else read_user_table(path, modality)
    for name, read in layouts.items():
        if (path / name).exists():
            return read(path)
    raise InputError(f"{path} has no {' or '.join(layouts)}: name a table of patient, file and report")
