"""Coverage-guided fuzzing of one parser: `python -m tests.fuzz questions|replies|cases FOLDER`.

Needs `pip install atheris`. FOLDER keeps the corpus for the next run, and the files of each distinct failure.
"""

import argparse
import importlib
import os
import random
import resource
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzz.inputs import Dice

SLOW_SECONDS = 1.5
"""Of CPU, for one input. The largest take a fraction of that, unless their time is quadratic."""
GROWTH_KIB = 100_000


class Slow(BaseException):
    """Not an `Exception`, which a reader would turn into its message."""


def interrupt(*_):
    raise Slow


def peak_kib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["questions", "replies", "cases"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU")
    args = parser.parse_args()
    with atheris.instrument_imports(include=["marc_engine"]):
        target = importlib.import_module(f"tests.fuzz.{args.target}")
    corpus, scratch = args.folder / "corpus", args.folder / "scratch"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in range(50):
        (corpus / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(400))
    signal.signal(signal.SIGPROF, interrupt)
    failures, inputs = set(), 0

    def attempt(data):
        nonlocal inputs
        if time.process_time() > args.seconds:
            print(f"{args.target}: {inputs:,} inputs, {len(failures)} distinct failures", flush=True)
            os._exit(bool(failures))
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        inputs, before = inputs + 1, peak_kib()
        try:
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            target.check(Dice(data), scratch)
            signal.setitimer(signal.ITIMER_PROF, 0)
            assert peak_kib() - before < GROWTH_KIB, "took too much memory"
        except (Exception, Slow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name != "interrupt"]
            kind = f"{type(error).__name__}-{Path(frames[-1].filename).stem}-{frames[-1].lineno}"
            if kind not in failures:
                failures.add(kind)
                kept = shutil.copytree(scratch, args.folder / kind, dirs_exist_ok=True)
                (kept / "dice").write_bytes(data)
                (kept / "traceback").write_text(traceback.format_exc(), errors="replace")

    flags = ["-max_len=600", "-len_control=0", "-timeout=3600", f"-artifact_prefix={args.folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt)
    atheris.Fuzz()


main()
