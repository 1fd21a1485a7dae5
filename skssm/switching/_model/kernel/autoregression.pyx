# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The filter, smoother and gradient of switching autoregressions, without the GIL.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport INFINITY, NAN, fabs, isnan, log1p
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dsyrk, dtrmm, dtrsm, sgemm, ssyrk, strmm
from scipy.linalg.cython_lapack cimport dpotrf

from skssm.switching._model.kernel.chain cimport Chain

import numpy as np

include "doubles.pxi"
include "gaussian.pxi"
include "windows.pxi"
include "densities.pxi"
include "gaps.pxi"


def autoregress(
    const double[:, :, ::1] coefs, const Py_ssize_t[::1] regimes, double[:, ::1] series
):
    """Add to each later row its regime's `coefs` times the lags, oldest first."""
    cdef Py_ssize_t t, dim = coefs.shape[1], width = coefs.shape[2]
    cdef Py_ssize_t order = series.shape[0] - regimes.shape[0]
    cdef double work = 0
    with nogil:
        for t in range(regimes.shape[0] if order else 0):
            add_product(
                matrix(&series[t + order, 0], dim, 1),
                1,
                matrix(&coefs[regimes[t], 0, 0], dim, width),
                matrix(&series[t, 0], width, 1),
            )
            poll(&work, 10.0 + dim * width)
