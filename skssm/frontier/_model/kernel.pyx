# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The loops over rows that the closed-form likelihoods need, run without the GIL.

Arrays are C-ordered float64 or intp, and their shapes are the caller's duty.
"""

cimport cython
from blas_types cimport blas_int
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemv

import numpy as np

include "log_cdf.pxi"

cdef enum:
    # Firms at a time, so that their terms stay in the cache. At a power of two, the
    # terms would all compete for the same few cache lines.
    BLOCK = 1016


@cython.ufunc
cdef (double, double, double) log_cdf(double z) noexcept nogil:
    """Return log cdf(z), its derivative, and minus its second derivative."""
    return log_cdf_at(z)


@cython.ufunc
cdef (double, double, double) cumulants(double z) noexcept nogil:
    """Return log(cdf(z) / pdf(z)), and the mean and variance of N(z, 1) cut at 0."""
    if z < <double>TAIL:
        return tail_cumulants(z)
    value, ratio, curvature = log_cdf_at(z)
    return value + z * z / 2 + LOG_ROOT_TWO_PI, z + ratio, 1 - curvature


def sum_firms(
    const double[:, ::1] terms,
    const double[::1] weights,
    const Py_ssize_t[::1] ends,
    const double[:, ::1] residuals,
    const Py_ssize_t[::1] models,
    const Py_ssize_t[:, ::1] subsets,
    const double[:, ::1] theta,
    const double[:, :, :, ::1] table,
):
    """Sum a log `Density` f(m) over firms, with its derivatives in theta.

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
    table : (models, cohorts, entries, 6)
        The coefficients of f, their derivatives in each variable, and then their second
        derivatives, row by row of the lower triangle.
    """
    cdef Py_ssize_t n = models.shape[0], d = theta.shape[1]
    cdef double[:, ::1] sums = np.zeros((n, table.shape[2]))
    cdef double[:, ::1] gradient = np.zeros((n, d))
    cdef double[:, :, ::1] hessian = np.zeros((n, d, d))
    # For a block of firms: their terms, m, the ratio, the curvature, f'', and then -f'
    # with its derivatives.
    cdef double[:, ::1] work = np.zeros((d + 6, BLOCK))
    cdef blas_int k = subsets.shape[1], count, block = BLOCK, unit = 1
    cdef double* x = &work[0, 0]
    cdef double* m = &work[k, 0]
    cdef double* second = &work[k + 3, 0]
    cdef double* scores = &work[k + 4, 0]
    cdef double one = 1, minus_one = -1
    cdef Py_ssize_t model, cohort, start, first, last, entry, i, j
    with nogil:
        for model in range(n):
            cohort = start = 0
            while start < terms.shape[1]:
                count = min(block, terms.shape[1] - start)
                n_bytes = count * sizeof(double)
                for j in range(k):
                    memcpy(&work[j, 0], &terms[subsets[model, j], start], n_bytes)
                memcpy(m, &residuals[models[model], start], n_bytes)
                dgemv("N", &count, &k, &minus_one, x, &block, <double*>&theta[model, 0],
                      &unit, &one, m, &unit)
                first = 0
                while first < count:
                    last = min(count, ends[cohort] - start)
                    sum_cohort(<const Factor*>&table[model, cohort, 0, 0], d - k,
                               &weights[start + first], m + first, last - first,
                               &sums[model, 0])
                    cohort += start + last == ends[cohort]
                    first = last
                add_products(x, k, scores, count, &gradient[model, 0])
                for j in range(k, d):
                    add_products(x, k, &work[j + 5, 0], count, &hessian[model, j, 0])
                # Row by row, the triangle takes half the time of one matrix product.
                for j in range(k):
                    for i in range(count):
                        m[i] = x[j * block + i] * second[i]
                    add_products(x, j + 1, m, count, &hessian[model, j, 0])
                start += count
            entry = 1 + d - k
            for j in range(k, d):
                gradient[model, j] = sums[model, 1 + j - k]
                for i in range(k, j + 1):
                    hessian[model, j, i], entry = sums[model, entry], entry + 1
            for j in range(d):
                for i in range(j):
                    hessian[model, i, j] = hessian[model, j, i]
    return sums.base[:, 0], gradient.base, hessian.base


cdef inline void add_products(
    double* x, blas_int k, double* values, blas_int count, double* out
) noexcept nogil:
    """Add the products of a block's first k terms with these values."""
    cdef blas_int block = BLOCK, unit = 1
    cdef double one = 1
    dgemv("T", &count, &k, &one, x, &block, values, &unit, &one, out, &unit)


cdef void sum_cohort(
    const Factor* table, Py_ssize_t n_variables, const double* w, double* m,
    Py_ssize_t count, double* sums,
) noexcept nogil:
    """Add to the sum for each entry, and fill the work rows after m, all weighted."""
    cdef double* ratio = m + <int>BLOCK
    cdef double* curvature = ratio + <int>BLOCK
    cdef double* out = curvature + <int>BLOCK
    cdef double[2 * BLOCK] pairs
    # Sums of 1, m, log cdf, its derivative r, minus its second b, and their products.
    cdef double s_1 = 0, s_m = 0, s_mm = 0, s_value = 0, s_r = 0, s_rm = 0
    cdef double s_b = 0, s_bm = 0, s_bmm = 0
    cdef Factor f = table[0], a, b
    cdef Py_ssize_t i, j, entry = 1 + n_variables
    for i in range(count):
        sum_series(f.slope * m[i] + f.offset, pairs + 2 * i)
    for i in range(count):
        z = f.slope * m[i] + f.offset
        value, ratio[i], curvature[i] = completed(z, pairs + 2 * i)
        s_value += w[i] * value
    for i in range(count):
        wm, wr, wb = w[i] * m[i], w[i] * ratio[i], w[i] * curvature[i]
        s_1, s_m, s_mm = s_1 + w[i], s_m + wm, s_mm + wm * m[i]
        s_r, s_rm = s_r + wr, s_rm + wr * m[i]
        s_b, s_bm, s_bmm = s_b + wb, s_bm + wb * m[i], s_bmm + wb * m[i] * m[i]
        out[i] = 2 * f.quadratic * w[i] - f.slope * f.slope * wb
    for j in range(1 + n_variables):
        a, out = table[j], out + <int>BLOCK
        moves_z = f.slope if j else 0  # as a variable does
        for i in range(count):
            out[i] = w[i] * (
                moves_z * (a.slope * m[i] + a.offset) * curvature[i]
                - a.linear - 2 * a.quadratic * m[i] - a.slope * ratio[i]
            )
        for b in table[1:j + 1]:
            sums[entry] -= a.slope * (b.slope * s_bmm + b.offset * s_bm)
            sums[entry] -= a.offset * (b.slope * s_bm + b.offset * s_b)
            entry += 1
    for j in range(entry):
        a = table[j]
        sums[j] += a.constant * s_1 + a.linear * s_m + a.quadratic * s_mm
        sums[j] += a.slope * s_rm + a.offset * s_r if j else s_value
