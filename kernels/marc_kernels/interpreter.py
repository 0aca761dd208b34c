"""Importing this lets the interpreter of Triton 3.6, which GPU images hold, run under NumPy 2.5.

It keeps a scalar as an array of one value, and takes a loop's bounds with `int`, which NumPy now refuses.
"""

from typing import Any

import triton

if triton.knobs.runtime.interpret and triton.__version__.startswith("3.6."):
    from triton.runtime import interpreter

    _patch = interpreter._patch_lang_tensor

    def _patch_with_index(tensor: Any, scope: Any) -> None:
        _patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = _patch_with_index
