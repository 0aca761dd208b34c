"""How far findings disagree, by their embeddings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marc_engine.errors import InputError
from marc_engine.metrics.inputs import on_gpu, on_host
from marc_kernels import scores as kernels

CONVERTED_VALUES = 1 << 18


def conflict_matrix(embeddings: Any) -> Any:
    """(1 - cosine) / 2 for each pair of a case's k embeddings, as float32 [..., k, k].

    A row's sum over k - 1 is that specialist's conflict in HetMedAgent's Eq. 5.

    Args:
        embeddings: An array or a tensor of the shape [..., k, width]. A tensor on a GPU is scored there.

    >>> conflict_matrix([[1, 0], [0, 2], [-1, 0]])[0].tolist()
    [0.0, 0.5, 1.0]
    """
    vectors = embeddings.detach().float().contiguous() if on_gpu(embeddings) else on_host(embeddings)
    if vectors.ndim < 2 or 0 in vectors.shape:
        raise InputError(f"embeddings need the shape [..., k, width], not {tuple(vectors.shape)}")
    *cases, k, width = vectors.shape
    stacked = vectors.reshape(-1, k, width)
    matrix: Any = kernels.conflict(stacked) if on_gpu(stacked) else _on_host(stacked)
    if not matrix.min() >= 0:
        raise InputError("an embedding is zero or not finite, so it has no cosine")
    return matrix.reshape(*cases, k, k)


def _on_host(vectors: NDArray[Any]) -> Any:
    """Other types are converted in parts that stay in the cache: a whole copy costs more than the sums."""
    if vectors.dtype == np.float32:
        return kernels.conflict(np.ascontiguousarray(vectors))
    parts = np.array_split(vectors, min(len(vectors), 1 + vectors.size // CONVERTED_VALUES))
    return np.concatenate([kernels.conflict(np.ascontiguousarray(part, np.float32)) for part in parts])
