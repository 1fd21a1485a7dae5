# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The filter, smoother and gradient of switching autoregressions, without the GIL.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, fabs, isnan, lgamma, log1p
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


def lyapunov(transitions, noises):
    """Solve V = F V F' + W for stable F, where W is `noises` padded with zeros.

    Each step doubles the number of terms of W + F W F' + ..., so that 40 steps reach
    any spectral radius below 1 - 1e-10, and a semi-definite W stays so.
    """
    cdef Py_ssize_t j, _step, size = transitions.shape[1], dim = noises.shape[1]
    solutions = np.zeros(transitions.shape)
    solutions[:, :dim, :dim] = noises
    cdef double[:, :, ::1] sums = solutions, powers = transitions.copy()
    cdef list memory = []
    cdef Matrix power, total, half = new_matrix(memory, size, size)
    for j in range(sums.shape[0]):
        power = matrix(&powers[j, 0, 0], size, size)
        total = matrix(&sums[j, 0, 0], size, size)
        for _step in range(40):
            set_product(half, power, total)
            add_product(total, 1, half, transposed(power))
            set_product(half, power, power)
            assign(power, half)
            if squared_norm(power.data, size * size) < 1e-20:
                break
        mirror(total)
    return solutions
