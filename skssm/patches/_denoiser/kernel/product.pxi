from blas_types cimport blas_int
from cython cimport floating
from scipy.linalg.cython_blas cimport dgemm, sgemm

import numpy as np


cdef inline void product(
    const char* transposes,
    blas_int rows,
    blas_int columns,
    blas_int inner,
    const floating* left,
    blas_int left_step,
    const floating* right,
    blas_int right_step,
    floating* out,
    blas_int out_step,
) noexcept nogil:
    """Set out = left @ right, for C-ordered rows that lie a step apart.

    `transposes` has "N" or "T" for each factor.
    """
    cdef floating one = 1, zero = 0
    cdef char* flags = <char*> transposes
    if floating is float:
        gemm = sgemm
    else:
        gemm = dgemm
    gemm(
        flags + 1, flags, &columns, &rows, &inner, &one, <floating*> right, &right_step,
        <floating*> left, &left_step, &zero, out, &out_step,
    )
