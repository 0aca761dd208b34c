"""A quantized matrix in safetensors, from its codes, scales and zero points.

In every layout, weight = (code - zero point) * scale. Codes are packed in int32 words, lowest bits first.
"""

import math
from collections.abc import Callable, Mapping
from typing import NoReturn

import torch
from torch import Tensor

from marc_engine.errors import ModelError
from marc_engine.llm.checkpoints.safetensor_files import FLOATS, SavedTensor
from marc_engine.llm.checkpoints.saved import SavedWeight, in_eight_bits
from marc_engine.llm.checkpoints.schemes import Scheme
from marc_kernels.quantized import GROUP, Coding, HostMatrix, Quantized

AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
"""Where in a word each of eight outputs lies."""
UNUSED = {"bias", "weight_shape", "input_scale", "input_zero_point", "activation_scale", "output_scale"}
"""These are read elsewhere, or are for rounding activations."""
SCALES = (*FLOATS, "F8_E8M0")


def nibbles(packed: Tensor) -> Tensor:
    """Two codes for each byte of the last axis, the low half first."""
    pairs = packed.contiguous().view(torch.uint8).to(torch.int16)
    return pairs.bitwise_or_(pairs << 4).bitwise_and_(0x0F0F).view(torch.uint8)


class PackedMatrix:
    """Checks the shapes and types of a matrix's tensors, and reads them only when it is asked to.

    Args:
        name: The model and the matrix, for messages.
        parts: Its tensors, by the last word of their names.
        shape: The (outputs, inputs) that the model's config gives it.
    """

    def __init__(
        self, name: str, parts: Mapping[str, SavedTensor], shape: tuple[int, ...], scheme: Scheme
    ) -> None:
        self._name, self._parts, self._scheme = name, parts, scheme
        self._outputs, self._inputs = shape
        self._unread = parts.keys() - UNUSED

    def saved(self) -> SavedWeight:
        layouts = {"awq": self._awq, "gptq": self._gptq, "gptq_v2": self._gptq, "scaled": self._scaled}
        saved = layouts[self._scheme.layout]()
        if self._unread:
            self._refuse(f"has a {min(self._unread)}, which its quantization_config does not explain")
        return saved

    def _awq(self) -> SavedWeight:
        words = self._outputs // 8
        codes = self._take("qweight", ("I32",), (self._inputs, words))
        scales, block = self._scales("scales", transposed=True)
        zeros = self._take("qzeros", ("I32",), (scales.shape[0], words))

        def by_output(packed: SavedTensor) -> Tensor:
            rows = packed.read().T.contiguous()
            unpacked = torch.empty(words, 8, rows.shape[1], dtype=torch.uint8)
            for output, place in enumerate(AWQ_PLACES):
                unpacked[:, output] = (rows >> 4 * place).bitwise_and_(15)
            return unpacked.flatten(0, 1)

        return self._weight("int4", block, lambda: (by_output(codes), scales.read().T, by_output(zeros)))

    def _gptq(self) -> SavedWeight:
        coding = self._scheme.widest
        bits = 4 if coding == "int4" else 8
        codes = self._take("qweight", ("I32",), (self._inputs * bits // 32, self._outputs))
        scales, block = self._scales("scales", transposed=True)
        zeros = self._take("qzeros", ("I32",), (scales.shape[0], self._outputs * bits // 32))

        def read() -> tuple[Tensor, Tensor, Tensor]:
            points = _unsigned(zeros.read(), bits).T
            if self._scheme.layout == "gptq":  # which stores each zero point less one
                points = (points + 1) & (2**bits - 1)
            return _centred(_unsigned(codes.read().T, bits), bits), scales.read().T, _centred(points, bits)

        return self._weight(coding, block, read, order="g_idx")

    def _scaled(self) -> SavedWeight:
        """compressed-tensors and FP8. The integers are signed, and are packed with half their range added."""
        scales, block = self._scales(
            "weight_scale_inv" if "weight_scale_inv" in self._parts else "weight_scale"
        )
        coding: Coding
        if is_packed := "weight_packed" in self._parts:
            widths = {4 if each == "int4" else 8 for each in self._scheme.codings - {"fp8"}}
            shapes: dict[tuple[int, ...], int] = {
                (self._outputs, -(-self._inputs * bits // 32)): bits for bits in widths
            }
            codes = self._take("weight_packed", ("I32",), *shapes)
            bits = shapes[codes.shape]
            coding = "int4" if bits == 4 else "int8"
        else:
            types = tuple("F8_E4M3" if each == "fp8" else "I8" for each in self._scheme.codings)
            codes = self._take("weight", types, (self._outputs, self._inputs))
            bits, coding = 8, "int8" if codes.dtype == "I8" else "fp8"
        zeros = None
        if "weight_zero_point" in self._parts and coding != "fp8":
            if is_packed and self._parts["weight_zero_point"].dtype == "I32":
                zeros = self._take(
                    "weight_zero_point", ("I32",), (-(-self._outputs * bits // 32), *scales.shape[1:])
                )
            else:
                zeros = self._take("weight_zero_point", ("I8",), scales.shape)

        def read() -> tuple[Tensor, Tensor, Tensor]:
            values, shift = codes.read(), 8 if coding == "int4" else 0
            if is_packed:
                values = _centred(_unsigned(values, bits)[:, : self._inputs], bits)
            if zeros is None:
                points = torch.full(scales.shape, shift)
            elif zeros.dtype == "I32":
                points = _centred(_unsigned(zeros.read().T, bits).T[: self._outputs], bits)
            else:
                points = zeros.read() + shift
            return values, scales.read(), points

        return self._weight(coding, block, read, order="weight_g_idx")

    def _weight(
        self,
        coding: Coding,
        block: tuple[int, int],
        read: Callable[[], tuple[Tensor, Tensor, Tensor]],
        order: str = "",
    ) -> SavedWeight:
        """`read` gives the codes, and each block's scale and zero point. `order` names each input's group."""
        outputs, inputs = self._outputs, self._inputs
        groups = -(-inputs // block[1])
        group_of = in_order = torch.arange(inputs) // block[1]
        if order in self._parts:
            group_of = self._take(order, ("I32", "I64"), (inputs,)).read().long()
            if not 0 <= group_of.min() <= group_of.max() < groups:
                self._refuse(f"has a {order} that is not within its {groups} groups")
        # Act-order scatters a group's inputs over the row.
        is_exact = torch.equal(group_of, in_order) and not inputs % GROUP
        step = math.gcd(block[1], inputs) if is_exact else 1
        columns = group_of[::step].clone() if is_exact else group_of.int()

        def converted() -> HostMatrix:
            codes, scales, zeros = read()
            rows = torch.arange(outputs) // block[0]
            scales, zeros = (each.float().reshape(-1, groups)[rows] for each in (scales, zeros))
            if not scales.isfinite().all():
                self._refuse("has a scale that is not a finite number")
            offsets = (-zeros * scales)[:, columns] if coding == "int4" or zeros.any() else None
            weight = Quantized(coding, codes, scales[:, columns], offsets)
            return weight if is_exact else in_eight_bits(weight.dequantized())

        return SavedWeight(
            (outputs, inputs), coding if is_exact else None if inputs % GROUP else "int8", converted
        )

    def _scales(self, part: str, transposed: bool = False) -> tuple[SavedTensor, tuple[int, int]]:
        """With the (outputs, inputs) that share each."""
        outputs, inputs = self._outputs, self._inputs
        blocks: dict[tuple[int, ...], tuple[int, int]] = {}
        for height, width in (*sorted(self._scheme.blocks), (1, inputs)):
            counts = -(-outputs // height), -(-inputs // width)
            blocks[counts[::-1] if transposed else counts] = height, width
        if not transposed:
            blocks |= {(outputs,): (1, inputs)} | dict.fromkeys([(), (1,), (1, 1)], (outputs, inputs))
        scales = self._take(part, SCALES, *blocks)
        return scales, blocks[scales.shape]

    def _take(self, part: str, types: tuple[str, ...], *shapes: tuple[int, ...]) -> SavedTensor:
        if (tensor := self._parts.get(part)) is None:
            self._refuse(f"has no {part}")
        if tensor.dtype not in types:
            self._refuse(f"has its {part} in {tensor.dtype}")
        if tensor.shape not in shapes:
            self._refuse(
                f"has a {part} of shape {tensor.shape}, not {' or '.join(map(str, shapes[:2])) or 'none'}"
            )
        self._unread.discard(part)
        return tensor

    def _refuse(self, cause: str) -> NoReturn:
        raise ModelError(f"{self._name} {cause}")


def _unsigned(words: Tensor, bits: int) -> Tensor:
    return nibbles(words) if bits == 4 else words.contiguous().view(torch.uint8)


def _centred(codes: Tensor, bits: int) -> Tensor:
    """As a `Quantized` has them: 8-bit codes are signed."""
    return codes if bits == 4 else (codes ^ 128).view(torch.int8)
