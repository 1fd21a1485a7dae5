# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The loops over rows that the closed-form likelihoods need, run without the GIL.

Arrays are C-ordered float64 or intp, and their shapes are the caller's duty.
"""

from blas_types cimport blas_int
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dgemv

import numpy as np

include "log_cdf.pxi"

cdef enum:
    # Firms at a time, so that their terms stay in the cache. At a power of two, the
    # terms would all compete for the same few cache lines.
    BLOCK = 504
    TILE = 4  # BLAS is quicker on a matrix padded to a multiple of this


def fill_log_cdf(const double[::1] z, double[:, ::1] out):
    """Write log cdf(z), its derivative and minus the next one in the rows of `out`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(z.shape[0]):
            log_cdf(z[i], &out[0, i], &out[1, i], &out[2, i])


def fill_cumulants(const double[::1] z, double[:, ::1] out):
    """Write log(cdf(z) / pdf(z)) and its two derivatives in the rows of `out`."""
    cdef Py_ssize_t i
    cdef double value, ratio, curvature
    with nogil:
        for i in range(z.shape[0]):
            if z[i] < <double>TAIL:
                tail_cumulants(z[i], &out[0, i], &out[1, i], &out[2, i])
            else:
                log_cdf(z[i], &value, &ratio, &curvature)
                out[0, i] = value + z[i] * z[i] / 2 + LOG_ROOT_TWO_PI
                out[1, i] = z[i] + ratio
                out[2, i] = 1 - curvature


def sum_firms(
    const double[:, ::1] terms,
    const double[::1] weights,
    const Py_ssize_t[::1] ends,
    const double[:, ::1] residuals,
    const Py_ssize_t[::1] models,
    const Py_ssize_t[:, ::1] subsets,
    const double[:, ::1] theta,
    const double[:, :, :, ::1] coefficients,
):
    """Sum ``f(m) = linear m + quadratic m^2 + log cdf(slope m + offset)`` over firms.

    Parameters
    ----------
    terms : (all terms, firms)
    weights : (firms,)
    ends : (cohorts,)
        Where each run of firms with the same coefficients ends.
    residuals : (any number, firms)
    models : (models,)
        Each model's row of `residuals`.
    subsets : (models, k)
    theta : (models, k + variables)
        ``m = residuals - theta[:k] @ terms[subset]``.
    coefficients : (models, cohorts, 1 + variables, 4)
        linear, quadratic, slope and offset, and their derivatives in each variable.

    Returns
    -------
    sums : (8, models, cohorts)
        Of m, m^2, log cdf, r m, r, b m^2, b m and b, where r is the derivative of
        log cdf, and b minus its second derivative.
    gradient, hessian : (models, k + variables), (models, k + variables, k + variables)
        In theta, but for the parts that concern the variables alone, which are zero.
    """
    cdef blas_int k = subsets.shape[1], n_parts = coefficients.shape[2]
    cdef blas_int width = padded(k), height = padded(k + n_parts)
    cdef blas_int count, block = BLOCK, unit = 1
    cdef Py_ssize_t n = models.shape[0], d = theta.shape[1]
    results = np.zeros((8, n, len(ends))), np.zeros((n, d)), np.zeros((n, d, d))
    cdef double[:, :, ::1] sums = results[0], hessian = results[2]
    cdef double[:, ::1] gradient = results[1], products = np.zeros((height, width))
    # The block's terms, what multiplies them, and then its values of m, r, b, f''.
    cdef double[:, ::1] work = np.zeros((width + height + 4, BLOCK))
    cdef double* x = &work[0, 0]
    cdef double* factors = &work[width, 0]
    cdef double* m = &work[width + height, 0]
    cdef double* ratio = m + <int>BLOCK
    cdef double* curvature = ratio + <int>BLOCK
    cdef double* second = curvature + <int>BLOCK
    cdef double one = 1, minus_one = -1, kept
    cdef double[8] totals
    cdef size_t n_bytes
    cdef Py_ssize_t model, cohort, start, first, last, i, j

    with nogil:
        for model in range(n):
            cohort = start = 0
            while start < terms.shape[1]:
                count = min(block, terms.shape[1] - start)
                n_bytes = count * sizeof(double)
                for j in range(k):
                    memcpy(x + j * block, &terms[subsets[model, j], start], n_bytes)
                memcpy(m, &residuals[models[model], start], n_bytes)
                if k:
                    dgemv("N", &count, &k, &minus_one, x, &block,
                          <double*>&theta[model, 0], &unit, &one, m, &unit)
                first = 0
                while first < count:
                    last = min(count, ends[cohort] - start)
                    sum_cohort(
                        last - first, &coefficients[model, cohort, 0, 0], n_parts,
                        &weights[start + first], m + first, ratio + first,
                        curvature + first, second + first, factors + k * block + first,
                        totals,
                    )
                    for i in range(8):
                        sums[i, model, cohort] += totals[i]
                    cohort += start + last == ends[cohort]
                    first = last
                for j in range(k):
                    for i in range(count):
                        factors[j * block + i] = x[j * block + i] * second[i]
                if k:
                    kept = start > 0
                    dgemm("T", "N", &width, &height, &count, &one, x, &block, factors,
                          &block, &kept, &products[0, 0], &width)
                start += count
            for j in range(k):
                memcpy(&hessian[model, j, 0], &products[j, 0], k * sizeof(double))
                gradient[model, j] = products[k, j]
                for i in range(k, d):
                    hessian[model, i, j] = hessian[model, j, i] = products[i + 1, j]
    return results


cdef inline blas_int padded(blas_int size) noexcept nogil:
    return (size + <int>TILE - 1) // <int>TILE * <int>TILE


cdef void sum_cohort(
    Py_ssize_t count, const double* coefficients, Py_ssize_t n_parts, const double* w,
    const double* m, double* ratio, double* curvature, double* second,
    double* gradients, double* totals,
) noexcept nogil:
    """Fill the sums, f'', and `gradients` (-f' and its derivatives), all weighted."""
    cdef double quadratic = coefficients[1], slope = coefficients[2]
    cdef double offset = coefficients[3]
    cdef double s_m = 0, s_mm = 0, s_value = 0, s_rm = 0, s_r = 0
    cdef double s_bmm = 0, s_bm = 0, s_b = 0
    cdef double value, wm, wr, wb, of_one, of_m, of_ratio, of_curvature, of_curvature_m
    cdef Py_ssize_t i, part
    for i in range(count):
        log_cdf(slope * m[i] + offset, &value, &ratio[i], &curvature[i])
        s_value += w[i] * value
    for i in range(count):
        wm, wr, wb = w[i] * m[i], w[i] * ratio[i], w[i] * curvature[i]
        s_m += wm
        s_mm += wm * m[i]
        s_r += wr
        s_rm += wr * m[i]
        s_b += wb
        s_bm += wb * m[i]
        s_bmm += wb * m[i] * m[i]
        second[i] = 2 * quadratic * w[i] - slope * slope * wb
    totals[0], totals[1], totals[2], totals[3] = s_m, s_mm, s_value, s_rm
    totals[4], totals[5], totals[6], totals[7] = s_r, s_bmm, s_bm, s_b

    for part in range(n_parts):
        of_one, of_m = coefficients[4 * part], 2 * coefficients[4 * part + 1]
        of_ratio = coefficients[4 * part + 2]
        # A variable also moves the argument of log cdf.
        of_curvature_m = slope * of_ratio if part else 0
        of_curvature = slope * coefficients[4 * part + 3] if part else 0
        for i in range(count):
            gradients[part * <int>BLOCK + i] = w[i] * (
                (of_curvature_m * m[i] + of_curvature) * curvature[i]
                - (of_one + of_m * m[i] + of_ratio * ratio[i])
            )
