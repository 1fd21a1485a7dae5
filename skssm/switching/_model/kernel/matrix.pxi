# Products, Cholesky factors and solves, for doubles and for lanes alike. The includer
# defines `large_product`, and when that is faster than the plain loops.

from libc.math cimport log

# The forms of a product a b. The first two each spare half of the multiplications.
cdef enum:
    LOWER = 1  # only the result's lower triangle is wanted; the rest is spoiled
    TRIANGULAR = 2  # b is zero above its diagonal
    ADDED = 4  # it is added to `out`


cdef inline real row_times_column(
    Matrix a, Py_ssize_t i, Matrix b, Py_ssize_t j, Py_ssize_t start
) noexcept nogil:
    """Entry (i, j) of a b, without its first `start` terms."""
    cdef Py_ssize_t k
    cdef real result = splat(-0.0)  # the compiler may drop an addition to -0, not to 0
    for k in range(start, a.columns):
        result = result + at(a, i, k)[0] * at(b, k, j)[0]
    return result


cdef inline real inner(Matrix a, Matrix b) noexcept nogil:
    """The sum of the entries' products."""
    cdef Py_ssize_t i
    cdef real result = splat(-0.0)
    for i in range(a.rows):
        result = result + row_times_column(a, i, transposed(b), i, 0)
    return result


cdef inline void product(
    Matrix out, real scale, Matrix a, Matrix b, int form
) noexcept nogil:
    """out = scale a b, as `form` qualifies it."""
    cdef Py_ssize_t i, j
    cdef real entry
    if is_large_product(a, b, form):
        large_product(out, scale, a, b, form)
        return
    for i in range(out.rows):
        for j in range(i + 1 if form & LOWER else out.columns):
            entry = scale * row_times_column(a, i, b, j, j if form & TRIANGULAR else 0)
            at(out, i, j)[0] = at(out, i, j)[0] + entry if form & ADDED else entry


cdef inline void set_product(Matrix out, Matrix a, Matrix b) noexcept nogil:
    """out = a b."""
    product(out, splat(1), a, b, 0)


cdef inline void add_product(Matrix out, real scale, Matrix a, Matrix b) noexcept nogil:
    """out += scale a b."""
    product(out, scale, a, b, ADDED)


cdef inline void eliminate(
    Matrix triangle, Matrix x, Py_ssize_t i, Py_ssize_t start, Py_ssize_t count,
    real scale,
) noexcept nogil:
    """Take from row i of x what `count` solved rows from `start` explain; scale it."""
    cdef Py_ssize_t j
    cdef Matrix row = rows_of(x, i, 1), solved = rows_of(x, start, count)
    cdef Matrix weights = columns_of(rows_of(triangle, i, 1), start, count)
    if is_large_product(weights, solved, 0):
        large_product(row, splat(-1), weights, solved, ADDED)
        weights.columns = 0
    for j in range(x.columns):
        at(row, 0, j)[0] = scale * (
            at(row, 0, j)[0] - row_times_column(weights, 0, solved, j, 0)
        )


cdef inline void cholesky(Matrix a) noexcept nogil:
    """Replace a semi-definite matrix, given by its lower triangle, by its lower factor.

    A pivot lost in rounding leaves a zero column, which the solvers skip: they then
    apply a generalized inverse. Any rows x below the square become x factor'^-1.
    """
    cdef Py_ssize_t i, j, n = a.rows
    cdef Matrix done
    cdef real pivot, scale
    for j in range(a.columns):
        eliminate(a, transposed(rows_of(a, j, n - j)), j, 0, j, splat(1))
        pivot, done = at(a, j, j)[0], columns_of(rows_of(a, j, 1), 0, j)
        scale = square_root(pivot) * (splat(1) / pivot)  # these two run side by side
        scale = where_above(pivot, splat(1e-14) * inner(done, done), scale)
        for i in range(j):
            at(a, i, j)[0] = splat(0)
        for i in range(j, n):
            at(a, i, j)[0] *= scale


cdef inline real inverse_pivot(Matrix factor, Py_ssize_t i) noexcept nogil:
    cdef real pivot = at(factor, i, i)[0]
    return where_above(pivot, splat(0), splat(1) / pivot)


cdef inline void solve_lower(Matrix factor, Matrix x) noexcept nogil:
    """x = factor^-1 x."""
    cdef Py_ssize_t i
    for i in range(x.rows):
        eliminate(factor, x, i, 0, i, inverse_pivot(factor, i))


cdef inline void solve_upper(Matrix factor, Matrix x) noexcept nogil:
    """x = factor'^-1 x."""
    cdef Py_ssize_t i, n = x.rows
    for i in range(n - 1, -1, -1):
        eliminate(transposed(factor), x, i, i + 1, n - i - 1, inverse_pivot(factor, i))


cdef inline double log_diagonal(Matrix factor, Py_ssize_t index) noexcept nogil:
    """Half the log determinant of factor factor', in one lane."""
    cdef Py_ssize_t i
    cdef double result = 0, running = 1
    for i in range(factor.rows):
        running *= lane(at(factor, i, i), index)[0]
        if not 1e-100 < running < 1e100:
            result, running = result + log(running), 1
    return result + log(running)
