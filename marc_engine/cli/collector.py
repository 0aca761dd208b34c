"""Keeps the garbage collector off what is imported, which lives as long as the process.

It would walk torch and transformers several times as they load, and again at the exit.
"""

import atexit
import gc
import sys


def spare_imports() -> None:
    modules = 0

    def before_collecting(*_: object) -> None:
        nonlocal modules
        if modules != len(sys.modules):
            modules = len(sys.modules)
            gc.freeze()

    def before_exit() -> None:
        gc.callbacks.remove(before_collecting)
        if "triton" in sys.modules:  # It would print each of its objects that is left, as a leak.
            gc.unfreeze()
        else:
            gc.freeze()

    gc.callbacks.append(before_collecting)
    atexit.register(before_exit)
