"""Checkpoints that hold all of a layer's experts in one tensor, read as a matrix for each expert."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from marc_engine.errors import ModelError
from marc_engine.llm.checkpoints.packed import nibbles
from marc_engine.llm.checkpoints.safetensor_files import FLOATS, SavedTensor
from marc_engine.llm.checkpoints.saved import SavedWeight
from marc_engine.llm.config import ModelConfig
from marc_engine.llm.families.experts import PROJECTIONS, ExpertsSpec
from marc_kernels.quantized import GROUP, Coding, HostMatrix, Quantized

SUFFIXES = ("", "_blocks", "_scales", "_bias")


def take_fused_experts(
    misfit: str, tensors: dict[str, SavedTensor], config: ModelConfig
) -> dict[str, SavedWeight]:
    """Takes them out of `tensors`, and names them as `ModelConfig.shapes` does. `misfit` starts an error."""
    saved: dict[str, SavedWeight] = {}
    for index, spec in config.expert_layers.items():
        prefix, inner = f"model.layers.{index}.{spec.experts}", spec.mixture.width
        gate, up = (np.s_[::2], np.s_[1::2]) if spec.interleaved else (np.s_[:inner], np.s_[inner:])
        gate_up = _Fused(misfit, tensors, f"{prefix}.gate_up_proj", spec, 2 * inner, config.width)
        down = _Fused(misfit, tensors, f"{prefix}.down_proj", spec, config.width, inner)
        views = gate_up.views(gate), gate_up.views(up), down.views(np.s_[:])
        for name, found in zip(PROJECTIONS, views, strict=True):
            saved |= {f"{prefix}.{n}.{name}.{part}": weight for n, part, weight in found}
    return saved


class _Fused:
    """[experts, outputs, inputs] in floats, or MXFP4's `_blocks` and `_scales`; and perhaps a `_bias`."""

    def __init__(
        self,
        misfit: str,
        tensors: dict[str, SavedTensor],
        name: str,
        spec: ExpertsSpec,
        outputs: int,
        inputs: int,
    ) -> None:
        self._spec, self._outputs, self._inputs, count = spec, outputs, inputs, spec.mixture.experts
        self._parts = {key: tensors.pop(name + key) for key in SUFFIXES if name + key in tensors}
        wanted: dict[str, tuple[tuple[int, ...], tuple[str, ...]]] = {}
        if "_blocks" in self._parts:
            if inputs % GROUP:
                raise ModelError(f"{misfit}: {name} cannot hold {inputs} inputs in blocks of {GROUP}")
            groups = count, outputs, inputs // GROUP
            wanted = {"_blocks": ((*groups, GROUP // 2), ("U8",)), "_scales": (groups, ("U8",))}
        elif self._parts:
            wanted = {
                "": ((count, inputs, outputs) if spec.interleaved else (count, outputs, inputs), FLOATS)
            }
        if wanted and spec.bias:
            wanted["_bias"] = (count, outputs), FLOATS
        for key, (shape, types) in wanted.items():
            found = self._parts.get(key)
            if not found or found.shape != shape or found.dtype not in types:
                shown = f"{found.dtype} {found.shape}" if found else "missing"
                raise ModelError(f"{misfit}: {name}{key} is {shown}, not {types[0]} {shape}")

    def views(self, rows: slice) -> Iterator[tuple[int, str, SavedWeight]]:
        """These outputs of each expert's weight and bias."""
        outputs = len(range(self._outputs)[rows])
        coding: Coding | None = "mxfp4" if "_blocks" in self._parts else None
        for n in range(self._spec.mixture.experts if self._parts else 0):
            yield n, "weight", SavedWeight((outputs, self._inputs), coding, partial(self._matrix, n, rows))
            if self._spec.bias:
                yield n, "bias", SavedWeight((outputs,), None, partial(self._bias, n, rows))

    def _bias(self, n: int, rows: slice) -> HostMatrix:
        return self._parts["_bias"].read()[n, rows].contiguous()

    def _matrix(self, n: int, rows: slice) -> HostMatrix:
        if "_blocks" not in self._parts:
            matrix = self._parts[""].read()[n]
            return (matrix.T if self._spec.interleaved else matrix)[rows].contiguous()
        blocks, exponents = (self._parts[key].read()[n, rows] for key in ("_blocks", "_scales"))
        return Quantized("mxfp4", nibbles(blocks).flatten(1), (exponents.float() - 127).exp2())
