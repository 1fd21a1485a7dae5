# Linear algebra on small matrices of doubles.

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define SKSSM_FLATTENED_VOID __attribute__((flatten)) void
    #else
    #define SKSSM_FLATTENED_VOID void
    #endif
    """
    # Returned by a function that wants all of its calls inlined.
    ctypedef void flattened_void "SKSSM_FLATTENED_VOID"


ctypedef double real


cdef inline real splat(double value) noexcept nogil:
    return value


include "views.pxi"

cdef enum:
    BLAS_FROM = 100  # multiplications that repay the cost of calling BLAS
    PANEL = 32  # rows that a large triangular solve takes together

# What a caller may know of a product a b. Either spares half of the multiplications.
cdef enum:
    SYMMETRIC = 1  # the result is
    TRIANGULAR = 2  # b is zero above its diagonal


cdef inline void add_identity(Matrix out, Py_ssize_t count) noexcept nogil:
    """Add 1 to the first `count` diagonal entries."""
    cdef Py_ssize_t i
    for i in range(count):
        at(out, i, i)[0] += 1


cdef inline double squared_norm(const double* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(size):
        total += x[i] * x[i]
    return total


cdef inline int leading_dimension(Matrix a) noexcept nogil:
    return <int> (max(a.row_step, a.columns) if a.column_step == 1 else a.column_step)


cdef void blas_product(
    Matrix out, double keep, double scale, Matrix a, Matrix b
) noexcept nogil:
    if out.column_step != 1:
        out, a, b = transposed(out), transposed(b), transposed(a)
    cdef char flip_a = c"N" if a.column_step == 1 else c"T"
    cdef char flip_b = c"N" if b.column_step == 1 else c"T"
    cdef blas_int m = <int> out.columns, n = <int> out.rows, k = <int> a.columns
    cdef blas_int lda = leading_dimension(a), ldb = leading_dimension(b)
    cdef blas_int ldc = leading_dimension(out)
    # BLAS reads by columns, so it is asked for out' = b' a'.
    dgemm(
        &flip_b, &flip_a, &m, &n, &k, &scale, b.data, &ldb, a.data, &lda,
        &keep, out.data, &ldc,
    )


cdef inline void product(
    Matrix out, bint keep, double scale, Matrix a, Matrix b, int form
) noexcept nogil:
    cdef Py_ssize_t i, j, k
    cdef double total
    if out.rows * out.columns * a.columns >= (4 if form else 1) * BLAS_FROM:
        blas_product(out, keep, scale, a, b)
        return
    for i in range(out.rows):
        for j in range(i if form & SYMMETRIC else 0, out.columns):
            total = 0
            for k in range(j if form & TRIANGULAR else 0, a.columns):
                total += at(a, i, k)[0] * at(b, k, j)[0]
            total *= scale
            at(out, i, j)[0] = at(out, i, j)[0] + total if keep else total
            if form & SYMMETRIC:
                at(out, j, i)[0] = at(out, i, j)[0]


cdef inline void set_product(Matrix out, Matrix a, Matrix b) noexcept nogil:
    """out = a b."""
    product(out, False, 1, a, b, 0)


cdef inline void set_product_as(
    int form, Matrix out, Matrix a, Matrix b
) noexcept nogil:
    """out = a b, which is SYMMETRIC, TRIANGULAR or both."""
    product(out, False, 1, a, b, form)


cdef inline void add_product(
    Matrix out, double scale, Matrix a, Matrix b
) noexcept nogil:
    """out += scale a b."""
    product(out, True, scale, a, b, 0)


cdef inline void subtract_solved(
    Matrix triangle, Matrix x, Py_ssize_t i, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Take from row i of x what its `count` solved rows from `start` explain."""
    cdef Matrix weights = columns_of(rows_of(triangle, i, 1), start, count)
    if count:
        add_product(rows_of(x, i, 1), -1, weights, rows_of(x, start, count))


cdef inline void subtract_above(Matrix factor, Matrix x, Py_ssize_t i) noexcept nogil:
    """Take the rows above i from row i of x; going by panels lets BLAS run at speed."""
    cdef Py_ssize_t start = i - i % PANEL
    cdef Matrix panel
    if start == i and i > 0:
        panel = rows_of(x, i, min(<Py_ssize_t> PANEL, x.rows - i))
        factor = columns_of(rows_of(factor, i, panel.rows), 0, i)
        blas_product(panel, 1, -1, factor, rows_of(x, 0, i))
    else:
        subtract_solved(factor, x, i, start, i - start)


cdef inline void cholesky(Matrix a) noexcept nogil:
    """Replace a semi-definite matrix by its lower factor.

    A pivot lost in rounding leaves a zero column, which the solvers skip: they then
    apply a generalised inverse.
    """
    cdef Py_ssize_t i, j, n = a.rows
    cdef double pivot, scale
    for j in range(n):
        subtract_above(a, transposed(rows_of(a, j, n - j)), j)
        pivot = at(a, j, j)[0]
        scale = 0 if pivot <= 1e-14 * squared_norm(at(a, j, 0), j) else 1 / sqrt(pivot)
        for i in range(n):
            at(a, i, j)[0] = at(a, i, j)[0] * scale if i >= j else 0


cdef inline double log_diagonal(Matrix factor) noexcept nogil:
    """Half the log determinant of factor factor'."""
    cdef Py_ssize_t i
    cdef double total = 0, running = 1
    for i in range(factor.rows):
        running *= at(factor, i, i)[0]
        if not 1e-100 < running < 1e100:
            total, running = total + log(running), 1
    return total + log(running)


cdef inline void divide_row(Matrix x, Py_ssize_t i, double pivot) noexcept nogil:
    cdef Py_ssize_t j
    cdef double scale = 1 / pivot if pivot != 0 else 0
    for j in range(x.columns):
        at(x, i, j)[0] *= scale


cdef inline void solve_lower(Matrix factor, Matrix x) noexcept nogil:
    """x = factor^-1 x."""
    cdef Py_ssize_t i
    for i in range(x.rows):
        subtract_above(factor, x, i)
        divide_row(x, i, at(factor, i, i)[0])


cdef inline void solve_upper(Matrix factor, Matrix x) noexcept nogil:
    """x = factor'^-1 x."""
    cdef Py_ssize_t i
    for i in range(x.rows - 1, -1, -1):
        subtract_solved(transposed(factor), x, i, i + 1, x.rows - i - 1)
        divide_row(x, i, at(factor, i, i)[0])


cdef inline void solve(Matrix factor, Matrix x) noexcept nogil:
    """x = (factor factor')^-1 x."""
    solve_lower(factor, x)
    solve_upper(factor, x)
