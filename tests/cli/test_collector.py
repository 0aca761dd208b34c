import subprocess
import sys

import pytest

SCRIPT = """
import gc, weakref
from marc_engine.cli.collector import spare_imports

spare_imports()
import decimal
gc.collect()
assert not any(each is vars(decimal) for each in gc.get_objects())

class Cycle:
    def __init__(self):
        self.itself = self

garbage = weakref.ref(Cycle())
gc.collect()
assert garbage() is None
"""


def test_modules_are_spared_and_later_garbage_is_still_collected():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


@pytest.mark.triton
def test_the_exit_is_silent_with_triton_loaded():
    done = subprocess.run([sys.executable, "-c", f"{SCRIPT}import triton; gc.collect()"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
