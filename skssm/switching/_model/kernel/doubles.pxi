# Matrices whose entries are doubles. Large products go to BLAS.

from blas_types cimport blas_int
from cython cimport floating
from libc.math cimport sqrt
from scipy.linalg.cython_blas cimport dgemm, dgemv

cdef enum:
    BLAS_FROM = 100  # multiplications that repay the cost of calling BLAS


include "views.pxi"
include "matrix.pxi"


cdef inline double dot(
    const floating* x, const floating* y, Py_ssize_t n
) noexcept nogil:
    """Four running sums let the additions overlap."""
    cdef Py_ssize_t k = 0
    cdef floating a = -0.0, b = -0.0, c = -0.0, d = -0.0  # as in `row_times_column`
    while k + 4 <= n:
        a, b = a + x[k] * y[k], b + x[k + 1] * y[k + 1]
        c, d = c + x[k + 2] * y[k + 2], d + x[k + 3] * y[k + 3]
        k += 4
    while k < n:
        a, k = a + x[k] * y[k], k + 1
    return (a + c) + (b + d)


cdef inline double squared_norm(const double* x, Py_ssize_t n) noexcept nogil:
    return dot(x, x, n)


cdef inline bint is_large_product(Matrix a, Matrix b, int form) noexcept nogil:
    cdef Py_ssize_t work = a.rows * a.columns * b.columns
    return work >= (4 if form & (LOWER | TRIANGULAR) else 1) * BLAS_FROM


cdef inline int leading_dimension(Matrix a) noexcept nogil:
    return <int> (max(a.row_step, a.columns) if a.column_step == 1 else a.column_step)


cdef outlined_void large_product(
    Matrix out, double scale, Matrix a, Matrix b, int form
) noexcept nogil:
    if out.columns == 1 or (out.column_step != 1 and out.rows > 1):
        out, a, b = transposed(out), transposed(b), transposed(a)
    cdef char flip_a = c"N" if a.column_step == 1 else c"T"
    cdef char flip_b = c"N" if b.column_step == 1 else c"T"
    cdef blas_int m = <int> out.columns, n = <int> out.rows, k = <int> a.columns
    cdef blas_int lda = leading_dimension(a), ldb = leading_dimension(b)
    cdef blas_int ldc = leading_dimension(out)
    cdef blas_int x_step = <int> a.column_step, out_step = <int> out.column_step
    cdef double keep = 1 if form & ADDED else 0
    # BLAS reads by columns, so it is asked for out' = b' a'.
    if out.rows == 1:  # dgemm would spend most of its time on copying b
        m, k = (m, k) if b.column_step == 1 else (k, m)
        dgemv(
            &flip_b, &m, &k, &scale, b.data, &ldb, a.data, &x_step, &keep, out.data,
            &out_step,
        )
    else:
        dgemm(
            &flip_b, &flip_a, &m, &n, &k, &scale, b.data, &ldb, a.data, &lda,
            &keep, out.data, &ldc,
        )
