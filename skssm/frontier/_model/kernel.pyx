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
    BLOCK = 336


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
    table : (models, cohorts, 1 + variables, 5)
        The coefficients of f, and their derivatives in each variable.

    Returns
    -------
    sums : (9, models, cohorts)
        Of the `DensityStatistics`.
    gradient, hessian : (models, k + variables), (models, k + variables, k + variables)
        In theta, but for the parts that concern the variables alone, which are zero.
    """
    cdef Py_ssize_t n = models.shape[0], d = theta.shape[1], n_parts = table.shape[2]
    results = np.zeros((9, n, len(ends))), np.zeros((n, d)), np.zeros((n, d, d))
    cdef double[:, :, ::1] sums = results[0], hessian = results[2]
    cdef double[:, ::1] gradient = results[1]
    # For a block of firms: their terms, m, f'', and -f' with its derivatives.
    cdef double[:, ::1] work = np.zeros((d + 6, BLOCK))
    cdef blas_int k = subsets.shape[1], count, block = BLOCK, unit = 1
    cdef double* x = &work[0, 0]
    cdef double* m = &work[k, 0]
    cdef double* second = &work[k + 3, 0]
    cdef double* slopes = &work[k + 4, 0]
    cdef double one = 1, minus_one = -1
    cdef Py_ssize_t model, cohort, start, first, last, i, j
    with nogil:
        for model in range(n):
            cohort = start = 0
            while start < terms.shape[1]:
                count = min(block, terms.shape[1] - start)
                for j in range(k):
                    memcpy(&work[j, 0], &terms[subsets[model, j], start], 8 * count)
                memcpy(m, &residuals[models[model], start], 8 * count)
                dgemv("N", &count, &k, &minus_one, x, &block, <double*>&theta[model, 0],
                      &unit, &one, m, &unit)
                first = 0
                while first < count:
                    last = min(count, ends[cohort] - start)
                    sum_cohort(
                        <const Factor*>&table[model, cohort, 0, 0], n_parts,
                        &weights[start + first], m + first, last - first,
                        &sums[0, model, cohort], n * ends.shape[0],
                    )
                    cohort += start + last == ends[cohort]
                    first = last
                add_products(x, k, slopes, count, &gradient[model, 0])
                for j in range(k, d):
                    add_products(x, k, &work[j + 5, 0], count, &hessian[model, j, 0])
                # Row by row, the triangle takes half the time of one matrix product.
                for j in range(k):
                    for i in range(count):
                        m[i] = x[j * block + i] * second[i]
                    add_products(x, j + 1, m, count, &hessian[model, j, 0])
                start += count
            for j in range(d):
                for i in range(j):
                    hessian[model, i, j] = hessian[model, j, i]
    return results


cdef inline void add_products(
    double* x, blas_int k, double* values, blas_int count, double* out
) noexcept nogil:
    """Add the products of a block's first k terms with these values."""
    cdef blas_int block = BLOCK, unit = 1
    cdef double one = 1
    dgemv("T", &count, &k, &one, x, &block, values, &unit, &one, out, &unit)


cdef void sum_cohort(
    const Factor* table, Py_ssize_t n_parts, const double* w, double* m,
    Py_ssize_t count, double* sums, Py_ssize_t stride,
) noexcept nogil:
    """Add to the sums, and fill the rows of the work array after m, all weighted."""
    cdef double* ratio = m + <int>BLOCK
    cdef double* curvature = ratio + <int>BLOCK
    cdef double* out = curvature + <int>BLOCK
    cdef double[9] totals = [0, 0, 0, 0, 0, 0, 0, 0, 0]
    cdef double value, wm, wr, wb, moves_z
    cdef Factor f = table[0], change
    cdef Py_ssize_t i, part
    for i in range(count):
        value, ratio[i], curvature[i] = log_cut(f, m[i])
        totals[7] += w[i] * value
    for i in range(count):
        wm, wr, wb = w[i] * m[i], w[i] * ratio[i], w[i] * curvature[i]
        totals[0] += wm
        totals[1] += wm * m[i]
        totals[2] += wr
        totals[3] += wr * m[i]
        totals[4] += wb
        totals[5] += wb * m[i]
        totals[6] += wb * m[i] * m[i]
        totals[8] += w[i]
        out[i] = 2 * f.quadratic * w[i] - f.slope * f.slope * wb
    for i in range(9):
        sums[i * stride] += totals[i]
    for part in range(n_parts):
        change, out = table[part], out + <int>BLOCK
        moves_z = f.slope if part else 0  # as a variable does
        for i in range(count):
            out[i] = w[i] * (
                moves_z * (change.slope * m[i] + change.offset) * curvature[i]
                - change.linear - 2 * change.quadratic * m[i] - change.slope * ratio[i]
            )
