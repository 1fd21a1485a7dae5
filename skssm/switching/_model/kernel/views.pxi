# Small dense matrices and Gaussians, as views on the caller's memory. An entry,
# `real`, has one double in each of its lanes; only `lanes.pxi` asks for several.
# A Gaussian of size n is stored as n + 1 rows: the covariance, then the mean.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define SKSSM_INLINING_VOID __attribute__((flatten, noinline)) void
    #define SKSSM_OUTLINED_VOID __attribute__((noinline)) void
    #else
    #define SKSSM_INLINING_VOID void
    #define SKSSM_OUTLINED_VOID void
    #endif

    #if defined(SKSSM_VECTORS) && defined(__GNUC__) && (__x86_64__ || __aarch64__)
    /* Every such processor has vectors of two doubles, and malloc aligns them. */
    #define SKSSM_LANES 2
    typedef double skssm_real __attribute__((vector_size(16)));
    #define skssm_splat(x) ((skssm_real) {x, x})
    #define skssm_lane_sum(x) ((x)[0] + (x)[1])
    #define skssm_square_root(x) ((skssm_real) {sqrt((x)[0]), sqrt((x)[1])})
    #define skssm_where_above(a, b, x) \\
        ((skssm_real) ((__typeof__((a) > (b))) (x) & ((a) > (b))))
    #else
    #define SKSSM_LANES 1
    typedef double skssm_real;
    #define skssm_splat(x) (x)
    #define skssm_lane_sum(x) (x)
    #define skssm_square_root(x) sqrt(x)
    #define skssm_where_above(a, b, x) ((a) > (b) ? (x) : 0.0)
    #endif
    """
    enum: LANES "SKSSM_LANES"
    ctypedef double real "skssm_real"
    real splat "skssm_splat"(double value) nogil
    double lane_sum "skssm_lane_sum"(real x) nogil
    real square_root "skssm_square_root"(real x) nogil
    real where_above "skssm_where_above"(real a, real b, real x) nogil  # else 0
    # Returned by a function that wants all of its calls inlined, or to be spared that.
    ctypedef void inlining_void "SKSSM_INLINING_VOID"
    ctypedef void outlined_void "SKSSM_OUTLINED_VOID"

cdef enum:
    WORK_PER_POLL = 20000000  # multiplications between looks for Ctrl-C


cdef real* reserve(list owner, Py_ssize_t count) except NULL:
    """Room for `count` entries, all zero, that lasts as long as its `owner`."""
    cdef cnp.npy_intp size = count * sizeof(real) // sizeof(double) + 1
    cdef cnp.ndarray block = cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, False)
    owner.append(block)
    return <real*> cnp.PyArray_DATA(block)


ctypedef struct Matrix:
    real* data
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t row_step
    Py_ssize_t column_step


cdef inline Matrix matrix(
    const real* data, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    return Matrix(<real*> data, rows, columns, columns, 1)


cdef inline Matrix new_matrix(list owner, Py_ssize_t rows, Py_ssize_t columns):
    return matrix(reserve(owner, rows * columns), rows, columns)


cdef inline real* at(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return a.data + i * a.row_step + j * a.column_step


cdef inline double* lane(const real* x, Py_ssize_t index) noexcept nogil:
    return <double*> x + index


cdef inline Matrix after(Matrix a, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """The matrix that follows a in memory."""
    return matrix(a.data + a.rows * a.columns, rows, columns)


cdef inline Matrix transposed(Matrix a) noexcept nogil:
    return Matrix(a.data, a.columns, a.rows, a.column_step, a.row_step)


cdef inline Matrix rows_of(Matrix a, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    return Matrix(at(a, start, 0), count, a.columns, a.row_step, a.column_step)


cdef inline Matrix columns_of(
    Matrix a, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    return Matrix(at(a, 0, start), a.rows, count, a.row_step, a.column_step)


cdef inline void clear(Matrix out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] = splat(0)


cdef inline void assign(Matrix out, Matrix a) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] = at(a, i, j)[0]


cdef inline void set_difference(Matrix out, Matrix a, Matrix b) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] = at(a, i, j)[0] - at(b, i, j)[0]


cdef inline void add(Matrix out, real scale, Matrix a) noexcept nogil:
    """out += scale a."""
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] += scale * at(a, i, j)[0]


cdef inline void add_identity(Matrix out, Py_ssize_t count) noexcept nogil:
    """Add 1 to the first `count` diagonal entries."""
    cdef Py_ssize_t i
    for i in range(count):
        at(out, i, i)[0] += splat(1)


cdef inline void mirror(Matrix out) noexcept nogil:
    """Copy the lower triangle to the upper."""
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(i):
            at(out, j, i)[0] = at(out, i, j)[0]


ctypedef struct Gaussian:
    Matrix covariance
    Matrix mean


cdef inline Gaussian gaussian(const real* data, Py_ssize_t size) noexcept nogil:
    return Gaussian(matrix(data, size, size), matrix(data + size * size, 1, size))


cdef inline Gaussian marginal(
    Gaussian g, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    g.covariance = columns_of(rows_of(g.covariance, start, size), start, size)
    g.mean = columns_of(g.mean, start, size)
    return g


cdef inline void copy(Gaussian out, Gaussian g) noexcept nogil:
    assign(out.covariance, g.covariance)
    assign(out.mean, g.mean)


cdef inline int poll(double* work, double more) except -1 nogil:
    """Count work, and let Python raise KeyboardInterrupt after enough of it."""
    work[0] += more
    if work[0] > WORK_PER_POLL:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0
