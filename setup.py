"""Builds the C++ kernels. Everything else about the package is in pyproject.toml."""

from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

ParallelCompile().install()

setup(
    ext_modules=[
        Pybind11Extension(
            "marc_kernels._cpu",
            sorted(glob("csrc/*.cpp")),
            depends=sorted(glob("csrc/**/*.h", recursive=True)),
            cxx_std=17,
            # No -march: each csrc/isa_*.cpp names its own target, and one is chosen at run time.
            extra_compile_args=["-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"],
        )
    ]
)
