"""Compiles Triton kernels for a card that is not here.

`compile_launches(launch, arch)` calls `launch(arch)` in a child process, where the interpreter is off and
each kernel launch compiles and does not run. `launch` calls the back end's own wrappers on CPU tensors, so
the types, constants, alignments and options are the ones that a GPU would get.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

SHARED_MEMORY = {89: 101_376, 90: 232_448, 120: 101_376}
"""The bytes of shared memory that one block can have, by compute capability."""


@dataclass(frozen=True)
class Compiled:
    name: str
    shared: int  # bytes a block
    stack: int  # bytes a thread; above 0 where registers spill
    ttgir: str
    ptx: str


def compile_launches(launch, arch):
    """One `Compiled` for each distinct kernel that `launch`, a module-level function, launches."""
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", __name__, launch.__module__, launch.__name__, str(arch)]
    root = Path(__file__).parents[3]
    child = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return [Compiled(**fields) for fields in json.loads(child.stdout.splitlines()[-1])]


def _describe(kernel):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    stack = int(re.search(r"STACK:(\d+)", usage)[1])
    return Compiled(kernel.name, kernel.metadata.shared, stack, kernel.asm["ttgir"], kernel.asm["ptx"])


def _compile_here(launch, arch):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, OutOfResources, driver

    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
    )
    driver.set_active(card)
    kernels, run = {}, JITFunction.run

    def compile_only(self, *args, warmup, **options):
        kernel = run(self, *args, warmup=True, **options)
        if kernel.metadata.shared > SHARED_MEMORY[arch]:  # as a launch would
            raise OutOfResources(kernel.metadata.shared, SHARED_MEMORY[arch], "shared memory")
        kernels[kernel.hash] = kernel

    JITFunction.run = compile_only
    launch(arch)
    return [_describe(kernel) for kernel in kernels.values()]


if __name__ == "__main__":
    module, name, arch = sys.argv[1:]
    compiled = _compile_here(getattr(importlib.import_module(module), name), int(arch))
    print(json.dumps([asdict(kernel) for kernel in compiled]))
