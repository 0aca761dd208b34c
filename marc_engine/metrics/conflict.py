"""How far findings disagree, by their embeddings."""

from typing import Any

import numpy as np

from marc_engine.errors import InputError
from marc_engine.metrics.inputs import on_gpu, on_host
from marc_kernels import scores as kernels


def conflict_matrix(embeddings: Any) -> Any:
    """(1 - cosine) / 2 for each pair of a case's k embeddings: [..., k, width] to float32 [..., k, k].

    A row's sum over k - 1 is that specialist's conflict in HetMedAgent's Eq. 5.

    >>> conflict_matrix([[1, 0], [0, 2], [-1, 0]])[0].tolist()
    [0.0, 0.5, 1.0]
    """
    if on_gpu(embeddings):
        vectors = embeddings.detach().float().contiguous()
    else:
        vectors = np.ascontiguousarray(on_host(embeddings), np.float32)
    if vectors.ndim < 2 or 0 in vectors.shape:
        raise InputError(f"embeddings need the shape [..., k, width], not {tuple(vectors.shape)}")
    *cases, k, width = vectors.shape
    matrix: Any = kernels.conflict(vectors.reshape(-1, k, width))
    if not matrix.min() >= 0:
        raise InputError("an embedding is zero or not finite, so it has no cosine")
    return matrix.reshape(*cases, k, k)
