import subprocess
import sys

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
