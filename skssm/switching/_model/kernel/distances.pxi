# The squared lengths of an autoregression's standard residuals, for a block of rows.

cdef enum:
    DIAGONAL_FROM = 4  # with fewer channels, BLAS is faster in spite of the zeros
    TRIANGULAR_FROM = 32  # channels that repay a triangular product for each state


cdef inline void set_norms(
    double* out, const floating* x, Py_ssize_t count, Py_ssize_t n
) noexcept nogil:
    """The squared lengths of `count` consecutive vectors."""
    cdef Py_ssize_t j
    if n == 1:  # as a constant, this lets the compiler vectorize the outer loop
        for j in range(count):
            out[j] = x[j] * x[j]
    else:
        for j in range(count):
            out[j] = dot(x + j * n, x + j * n, n)


cdef inline double diagonal_norm(
    const double* rest, const double* scales, const double* row, Py_ssize_t n
) noexcept nogil:
    """The squared length of rest + scales * row, in running sums like `dot`."""
    cdef Py_ssize_t a, k = 0
    cdef double[4] sums = [0, 0, 0, 0]
    cdef double entry
    while k + 4 <= n:
        for a in range(4):
            entry = rest[k + a] + scales[k + a] * row[k + a]
            sums[a] += entry * entry
        k += 4
    for a in range(k, n):
        entry = rest[a] + scales[a] * row[a]
        sums[0] += entry * entry
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


cdef void set_triangular_norms(
    double* out, const floating[:, :, ::1] whiteners, floating* windows,
    blas_int count,
) noexcept nogil:
    """Whiten by a triangular product for the row, and a full one for the rest.

    The residuals are written after the `count` windows.
    """
    cdef Py_ssize_t t, j
    cdef blas_int n = <int> whiteners.shape[1], width = <int> whiteners.shape[2]
    cdef blas_int outputs = <int> whiteners.shape[0] * n, rest = width - n
    cdef floating one = 1
    cdef floating* residuals = windows + count * width
    if floating is float:
        trmm, gemm = strmm, sgemm
    else:
        trmm, gemm = dtrmm, dgemm
    for j in range(whiteners.shape[0]):
        for t in range(count):
            memcpy(
                residuals + t * outputs + j * n, windows + t * width + rest,
                n * sizeof(floating),
            )
        # BLAS reads by columns, and so has the transposes of these matrices.
        trmm(
            "L", "U", "T", "N", &n, &count, &one, <floating*> &whiteners[j, 0, rest],
            &width, residuals + j * n, &outputs,
        )
    gemm(
        "T", "N", &outputs, &count, &rest, &one, <floating*> &whiteners[0, 0, 0],
        &width, windows, &width, &one, residuals, &outputs,
    )
    set_norms(out, residuals, count * whiteners.shape[0], n)
