"""Compile every Cython kernel. The rest of the build is in pyproject.toml."""

import os
import sys
from importlib.resources import files
from pathlib import Path

from Cython.Build import cythonize
from numpy import get_include
from setuptools import Extension, setup

GENERATED = Path("build", "generated")


def declare_blas_int():
    """Give the kernels BLAS's integer type, which SciPy names from 1.18 on."""
    if "blas_int" in files("scipy").joinpath("linalg", "cython_blas.pxd").read_text():
        line = "from scipy.linalg.cython_blas cimport blas_int\n"
    else:
        line = "ctypedef int blas_int\n"
    path = GENERATED / "blas_types.pxd"
    if not path.exists() or path.read_text() != line:  # a new date forces a rebuild
        GENERATED.mkdir(parents=True, exist_ok=True)
        path.write_text(line)


def extension(source):
    # Debug information doubles the time to compile. A square root that must set
    # errno cannot be vectorized.
    flags = [] if sys.platform == "win32" else ["-O3", "-g0", "-fno-math-errno"]
    name = ".".join(source.with_suffix("").parts)
    # Left to itself, NumPy 2.0 to 2.2 targets an API without memory handlers.
    macros = [("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
    return Extension(
        name, [source.as_posix()], [get_include()], macros, extra_compile_args=flags
    )


declare_blas_int()
setup(
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("skssm").rglob("*.pyx"))],
        build_dir=str(GENERATED),
        include_path=[".", str(GENERATED)],
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
