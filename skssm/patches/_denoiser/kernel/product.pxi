from blas_types cimport blas_int
from cython cimport floating
from scipy.linalg.cython_blas cimport dgemm, sgemm

import numpy as np

cdef enum:
    # Multiplications in one call. BLAS shares larger products among its threads, which
    # costs more than it saves here, and makes the rounding depend on their number.
    LARGEST_PRODUCT = 262144


cdef inline void product(
    const char* transposes,
    blas_int rows,
    blas_int columns,
    blas_int inner,
    const floating* left,
    blas_int left_step,
    const floating* right,
    blas_int right_step,
    floating keep,
    floating* out,
    blas_int out_step,
) noexcept nogil:
    """Set out = left @ right + keep * out, for C-ordered rows that lie a step apart.

    `transposes` has "N" or "T" for each factor.
    """
    cdef floating one = 1
    cdef char* flags = <char*> transposes
    cdef blas_int size = max(LARGEST_PRODUCT // max(columns * inner, 1) // 4 * 4, 1)
    while rows > 0:
        size = min(size, rows)
        if floating is float:
            sgemm(
                flags + 1, flags, &columns, &size, &inner, &one, <float*> right,
                &right_step, <float*> left, &left_step, &keep, out, &out_step,
            )
        else:
            dgemm(
                flags + 1, flags, &columns, &size, &inner, &one, <double*> right,
                &right_step, <double*> left, &left_step, &keep, out, &out_step,
            )
        left += size * (left_step if flags[0] == b"N" else 1)
        out += size * out_step
        rows -= size
