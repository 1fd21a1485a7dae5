# Linear algebra on several small matrices at once, one in each lane of a vector.

cdef extern from *:
    """
    #if defined(__GNUC__) && (defined(__x86_64__) || defined(__aarch64__))
    /* Every such processor has vectors of two doubles, and malloc aligns them. */
    #define SKSSM_LANES 2
    typedef double skssm_real __attribute__((vector_size(16)));
    #define skssm_splat(x) ((skssm_real) {x, x})
    #define skssm_total(x) ((x)[0] + (x)[1])
    #define skssm_where_above(a, b, x) \\
        ((skssm_real) ((__typeof__((a) > (b))) (x) & ((a) > (b))))
    #define SKSSM_INLINING_VOID __attribute__((flatten, noinline)) void
    #define SKSSM_OUTLINED_VOID __attribute__((noinline)) void
    #else
    #define SKSSM_LANES 1
    typedef double skssm_real;
    #define skssm_splat(x) (x)
    #define skssm_total(x) (x)
    #define skssm_where_above(a, b, x) ((a) > (b) ? (x) : 0.0)
    #define SKSSM_INLINING_VOID void
    #define SKSSM_OUTLINED_VOID void
    #endif
    """
    enum: LANES "SKSSM_LANES"
    ctypedef double real "skssm_real"
    # Returned by a function that wants all of its calls inlined, or to be spared that.
    ctypedef void inlining_void "SKSSM_INLINING_VOID"
    ctypedef void outlined_void "SKSSM_OUTLINED_VOID"
    real splat "skssm_splat"(double value) nogil
    double total "skssm_total"(real x) nogil  # over the lanes
    real where_above "skssm_where_above"(real a, real b, real x) nogil  # else 0


include "views.pxi"


cdef inline double* lane(const real* x, Py_ssize_t index) noexcept nogil:
    return <double*> x + index


cdef inline void spread(
    real* out, const double* x, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Copy `count` numbers that lie `step` apart, each into all lanes."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = splat(x[i * step])


cdef inline real dot(Matrix a, Py_ssize_t i, Matrix b, Py_ssize_t j) noexcept nogil:
    """Row i of a times column j of b."""
    cdef Py_ssize_t k
    cdef real result = at(a, i, 0)[0] * at(b, 0, j)[0]
    for k in range(1, a.columns):
        result = result + at(a, i, k)[0] * at(b, k, j)[0]
    return result


cdef inline real inner(Matrix a, Matrix b) noexcept nogil:
    """The sum of the entries' products."""
    cdef Py_ssize_t i
    cdef real result = splat(0)
    for i in range(a.rows):
        result = result + dot(a, i, transposed(b), i)
    return result


cdef outlined_void add_tiled_product(
    Matrix out, real scale, Matrix a, Matrix b, bint lower
) noexcept nogil:
    """out += scale a b, in tiles of 3 by 3 whose sums stay in registers.

    With `lower`, tiles above the diagonal are left out.
    """
    cdef Py_ssize_t i = 0, j, k, row, column
    cdef real sums[3][3]
    cdef real* left[3]
    cdef real* right[3]
    while i < out.rows:
        j = 0
        while j < (i + 1 if lower else out.columns):
            for row in range(3):  # a tile at the edge repeats its last row or column
                left[row] = at(a, min(i + row, out.rows - 1), 0)
                right[row] = at(b, 0, min(j + row, out.columns - 1))
                for column in range(3):
                    sums[row][column] = splat(0)
            for k in range(a.columns):
                for row in range(3):
                    for column in range(3):
                        sums[row][column] += (
                            left[row][k * a.column_step] * right[column][k * b.row_step]
                        )
            for row in range(3):
                for column in range(3):
                    if i + row < out.rows and j + column < out.columns:
                        at(out, i + row, j + column)[0] += scale * sums[row][column]
            j += 3
        i += 3


cdef inline bint repays_tiles(Matrix a, Matrix b) noexcept nogil:
    return a.columns > 6 and a.rows > 2 and b.columns > 2


cdef inline void set_product(Matrix out, Matrix a, Matrix b) noexcept nogil:
    """out = a b."""
    cdef Py_ssize_t i, j
    if repays_tiles(a, b):
        clear(out)
        add_tiled_product(out, splat(1), a, b, False)
        return
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] = dot(a, i, b, j)


cdef inline void add_product(Matrix out, real scale, Matrix a, Matrix b) noexcept nogil:
    """out += scale a b."""
    add_part_of_product(out, scale, a, b, False)


cdef inline void add_part_of_product(
    Matrix out, real scale, Matrix a, Matrix b, bint lower
) noexcept nogil:
    """Likewise. With `lower`, what lies above the diagonal is spoiled."""
    cdef Py_ssize_t i, j
    if repays_tiles(a, b):
        add_tiled_product(out, scale, a, b, lower)
        return
    for i in range(out.rows):
        for j in range(i + 1 if lower else out.columns):
            at(out, i, j)[0] += scale * dot(a, i, b, j)


cdef inline void add_scaled(Matrix out, real scale, Matrix a) noexcept nogil:
    """out += scale a."""
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(out.columns):
            at(out, i, j)[0] += scale * at(a, i, j)[0]


cdef inline void mirror(Matrix out) noexcept nogil:
    """Copy the lower half to the upper."""
    cdef Py_ssize_t i, j
    for i in range(out.rows):
        for j in range(i):
            at(out, j, i)[0] = at(out, i, j)[0]


cdef inline void factorize(Matrix a) noexcept nogil:
    """Write a = L D L': the unit L below the diagonal, and on it the inverse of D.

    A pivot lost in rounding gets an inverse of zero, which makes `solve` apply a
    generalized inverse.
    """
    cdef Py_ssize_t i, j, k
    cdef real entry
    for i in range(a.rows):
        for j in range(i + 1):
            entry = at(a, i, j)[0]
            for k in range(j):
                entry = entry - at(a, k, i)[0] * at(a, j, k)[0]
            if j < i:  # D L' is kept above the diagonal
                at(a, j, i)[0] = entry
                at(a, i, j)[0] = entry * at(a, j, j)[0]
            else:
                at(a, i, i)[0] = where_above(
                    entry, splat(1e-14) * at(a, i, i)[0], splat(1) / entry
                )


cdef inline void solve_lower(Matrix factor, Matrix x) noexcept nogil:
    """x = L^-1 x."""
    cdef Py_ssize_t i, j, k
    cdef real entry
    for i in range(1, x.rows):
        for j in range(x.columns):
            entry = at(x, i, j)[0]
            for k in range(i):
                entry = entry - at(factor, i, k)[0] * at(x, k, j)[0]
            at(x, i, j)[0] = entry


cdef inline void solve(Matrix factor, Matrix x) noexcept nogil:
    """x = (L D L')^-1 x."""
    cdef Py_ssize_t i, j, k
    cdef real entry
    solve_lower(factor, x)
    for i in range(x.rows - 1, -1, -1):
        for j in range(x.columns):
            entry = at(x, i, j)[0] * at(factor, i, i)[0]
            for k in range(i + 1, x.rows):
                entry = entry - at(factor, k, i)[0] * at(x, k, j)[0]
            at(x, i, j)[0] = entry


cdef inline double log_determinant(Matrix factor, Py_ssize_t index) noexcept nogil:
    """That of one lane's L D L', whose pivots are at least 1."""
    cdef Py_ssize_t i
    cdef double result = 0, running = 1
    for i in range(factor.rows):
        running *= lane(at(factor, i, i), index)[0]
        if running < 1e-100:
            result, running = result - log(running), 1
    return result - log(running)
