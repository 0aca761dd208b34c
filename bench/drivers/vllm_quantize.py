"""Rounds a checkpoint's matrices for vLLM, in compressed-tensors' format: `MODEL BITS OUT`.

8 bits is W8A8, with activations rounded as it runs. 4 bits is W4A16, in groups of 128.
"""

import json
import shutil
import sys
from pathlib import Path

from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from safetensors.torch import load_file, save_file
from torch import Tensor, int8, tensor

GROUP = 128
KEPT = ["lm_head", r"re:.*mlp\.gate$"]
"""The head and an expert router stay as they are, as in published checkpoints."""


def rounded(weight: Tensor, bits: int) -> dict[str, Tensor]:
    groups = weight.float().unflatten(1, (-1, GROUP if bits == 4 else weight.shape[1]))
    most = 2 ** (bits - 1) - 1
    scale = (groups.abs().amax(2, keepdim=True) / (most + 0.5)).clamp(min=1e-9).to(weight.dtype)
    codes = (groups / scale).round().clamp(-most - 1, most).flatten(1).to(int8)
    if bits == 8:
        return {"weight": codes, "weight_scale": scale[..., 0]}
    packed = pack_to_int32(codes, bits).contiguous()
    return {"weight_packed": packed, "weight_scale": scale[..., 0], "weight_shape": tensor(weight.shape)}


def quantize(model: Path, bits: int, out: Path) -> None:
    shutil.copytree(model, out, ignore=shutil.ignore_patterns("*.safetensors*"))
    for file in model.glob("*.safetensors"):
        tensors = load_file(file)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            parts = rounded(tensors.pop(name), bits)
            tensors |= {name.removesuffix("weight") + part: each for part, each in parts.items()}
        save_file(tensors, out / file.name)
    scheme = preset_name_to_scheme("W8A8" if bits == 8 else "W4A16", ["Linear"])
    layout = "int-quantized" if bits == 8 else "pack-quantized"
    described = QuantizationConfig(
        config_groups={"all": scheme}, format=layout, quantization_status="compressed", ignore=KEPT
    )
    config = json.loads((model / "config.json").read_bytes())
    (out / "config.json").write_text(
        json.dumps(config | {"quantization_config": described.model_dump(mode="json")})
    )


if __name__ == "__main__":
    quantize(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
