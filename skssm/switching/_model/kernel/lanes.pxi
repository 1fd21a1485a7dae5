# Several small matrices at once, one in each lane of a vector.

cdef extern from *:
    "#define SKSSM_VECTORS"

include "views.pxi"
include "matrix.pxi"


cdef inline void spread(
    real* out, const double* x, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Copy `count` numbers that lie `step` apart, each into all lanes."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = splat(x[i * step])


cdef inline bint is_large_product(Matrix a, Matrix b, int _form) noexcept nogil:
    return a.columns > 6 and a.rows > 2 and b.columns > 2


cdef outlined_void large_product(
    Matrix out, real scale, Matrix a, Matrix b, int form
) noexcept nogil:
    """`product` in tiles of 3 by 3, whose sums stay in registers."""
    cdef Py_ssize_t i = 0, j, k, row, column
    cdef real sums[3][3]
    cdef real* left[3]
    cdef real* right[3]
    if not form & ADDED:
        clear(out)
    while i < out.rows:
        j = 0
        while j < (i + 1 if form & LOWER else out.columns):
            for row in range(3):  # a tile at the edge repeats its last row or column
                left[row] = at(a, min(i + row, out.rows - 1), 0)
                right[row] = at(b, 0, min(j + row, out.columns - 1))
                for column in range(3):
                    sums[row][column] = splat(0)
            for k in range(j if form & TRIANGULAR else 0, a.columns):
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
