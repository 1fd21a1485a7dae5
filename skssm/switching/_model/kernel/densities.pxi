# The law of an autoregression's residuals, and the densities of complete windows.

cdef enum:
    DIAGONAL_FROM = 4  # with fewer channels, BLAS is faster in spite of the zeros
    TRIANGULAR_FROM = 32  # channels that repay a triangular product for each state


@cython.final
cdef class Densities:
    """In state j, a row is ``coefs[j]`` times the rest of its window, plus noise.

    `noises` has each regime's covariance. ``whiteners[j] @ window`` is a standard
    residual: Student's t, or normal if `df` is infinite. ``peaks[n]`` is its log
    density at zero in n dimensions.

    Under Student's t, `weigh` sums each window's `weights` in the moments, the states'
    `occupancy`, and the derivative by `df` of all in the log densities but the peaks.
    """

    cdef Chain chain
    cdef Windows windows
    cdef readonly double[:, :, ::1] whiteners
    cdef const float[:, :, ::1] rounded
    cdef double[:, ::1] weights
    cdef double[::1] occupancy
    cdef readonly double df_gradient
    cdef double[:, ::1] distances  # the squared residuals, until they are weighed
    cdef list memory
    cdef Matrix stacked  # the whiteners, one below the other
    cdef double* peaks
    cdef double* log_scales
    cdef double* levels  # a diagonal whitener without lags and inputs is just these two
    cdef double* scales
    cdef double* scratch
    cdef Py_ssize_t n, block_size
    cdef bint is_heavy, is_diagonal
    cdef double df

    def __init__(self, Chain chain, Windows windows, coefs, noises, double df):
        cdef Py_ssize_t k, size = chain.size
        cdef Py_ssize_t n = windows.n_channels, width = windows.width
        self.chain, self.windows, self.n = chain, windows, n
        self.df, self.is_heavy = df, df < INFINITY
        self.block_size = windows.block_size(size + width + size * n)
        self.memory = memory = []
        self.log_scales, self.peaks = reserve(memory, size), reserve(memory, n + 1)
        for k in range(n + 1):
            self.peaks[k] = -0.5 * k * log(M_PI * (df if self.is_heavy else 2))
            if self.is_heavy:
                self.peaks[k] += lgamma((df + k) / 2) - lgamma(df / 2)
        self.levels, self.scales = reserve(memory, size * n), reserve(memory, size * n)
        self.scratch = reserve(memory, self.block_size * (2 * width + size * n))
        self.whiteners = np.zeros((size, n, width))
        self.stacked = matrix(&self.whiteners[0, 0, 0], size * n, width)
        self.whiten(coefs, noises)
        self.occupancy = None
        if self.is_heavy and chain.sums_only:
            self.weights, self.distances = np.zeros((2, windows.n_rows, size))
            self.occupancy = np.zeros(size)

    cdef void whiten(self, const double[:, :, :] coefs, const double[:, :, :] noises):
        cdef Py_ssize_t j, a, b, start = coefs.shape[2]
        cdef blas_int n = <int> self.n, width = <int> self.windows.width, failed = 0
        cdef double one = 1
        cdef Matrix factor = matrix(reserve(self.memory, n * n), n, n), out
        self.is_diagonal = start == 1 and n >= DIAGONAL_FROM
        for j in range(self.chain.size):
            out = rows_of(self.stacked, j * n, n)
            for a in range(n):
                for b in range(a + 1):
                    at(factor, a, b)[0] = noises[self.chain.regimes[j], a, b]
                    self.is_diagonal &= a == b or at(factor, a, b)[0] == 0
                for b in range(start):
                    at(out, a, b)[0] = -coefs[j, a, b]
                at(out, a, start + a)[0] = 1
            # LAPACK reads by columns, and so has the transposes of these matrices.
            dpotrf("U", &n, factor.data, &n, &failed)
            dtrsm(
                "R", "U", "N", "N", &width, &n, &one, factor.data, &n, out.data, &width
            )
            self.log_scales[j] = NAN if failed else -log_diagonal(factor, 0)
            for a in range(n):
                self.levels[j * n + a] = at(out, a, 0)[0]
                self.scales[j * n + a] = at(out, a, start + a)[0]

    def compute(self, rounded=None):
        """Put the log densities in the chain, by any `rounded` copy of the whiteners.

        A row without a window gets zeros, and one with gaps only `log_scales`.
        """
        cdef Py_ssize_t t, first, start = 0
        cdef Matrix block, out
        cdef double work = 0
        self.rounded = rounded
        with nogil:
            while start < self.windows.n_rows:
                block = self.windows.load_block(start, self.block_size, self.scratch)
                out = matrix(&self.chain.proba[start, 0], block.rows, self.chain.size)
                first = 0
                for t in range(0 if self.windows.is_complete else block.rows):
                    if self.windows.sizes[start + t] > 0:
                        self.measure(out, block, first, t - first)
                        first = t + 1
                self.measure(out, block, first, block.rows - first)
                self.set_densities(out, start)
                start += block.rows
                poll(&work, <double> block.rows * self.stacked.rows * block.columns)

    cdef void measure(
        self, Matrix out, Matrix block, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        """Set the squared lengths of the standard residuals, for some of the rows."""
        cdef Py_ssize_t k, size = count * block.columns
        cdef double* rest = at(block, block.rows, 0)
        cdef float* singles = <float*> rest
        if not count:
            return
        out, block = rows_of(out, first, count), rows_of(block, first, count)
        if self.is_diagonal:
            self.set_diagonal_norms(out, block)
        elif self.rounded is not None:
            for k in range(size):
                singles[k] = <float> block.data[k]
            set_triangular_norms(out, self.rounded, singles, singles + size)
        elif self.n >= TRIANGULAR_FROM and self.windows.is_complete:
            set_triangular_norms[double](out, self.whiteners, block.data, rest)
        else:
            residuals = matrix(rest, count, self.stacked.rows)
            set_product(residuals, block, transposed(self.stacked))
            set_norms(out, rest, self.n)

    cdef void set_diagonal_norms(self, Matrix out, Matrix block) noexcept nogil:
        """Running sums let the additions overlap, as in `dot`."""
        cdef Py_ssize_t t, j, a, k, n = self.n
        cdef double[4] sums
        cdef const double* levels
        cdef const double* scales
        cdef const double* row
        for t in range(out.rows):
            for j in range(out.columns):
                levels, scales = self.levels + j * n, self.scales + j * n
                row, sums, k = at(block, t, 1), [0, 0, 0, 0], 0
                while k + 4 <= n:
                    for a in range(4):
                        sums[a] += (levels[k + a] + scales[k + a] * row[k + a]) ** 2
                    k += 4
                for a in range(k, n):
                    sums[0] += (levels[a] + scales[a] * row[a]) ** 2
                at(out, t, j)[0] = (sums[0] + sums[2]) + (sums[1] + sums[3])

    cdef void set_densities(self, Matrix out, Py_ssize_t start) noexcept nogil:
        """Turn the squared lengths of the residuals into log densities."""
        cdef Py_ssize_t t, j, size
        cdef double peak
        if self.occupancy is not None:
            assign(matrix(&self.distances[start, 0], out.rows, out.columns), out)
        for j in range(out.columns):
            peak = self.peaks[self.n] + self.log_scales[j]
            for t in range(out.rows):
                at(out, t, j)[0] = peak - 0.5 * self.penalty(at(out, t, j)[0], self.n)
        for t in range(out.rows):
            size = self.windows.sizes[start + t]
            for j in range(out.columns if size else 0):
                at(out, t, j)[0] = self.log_scales[j] if size > 0 else 0

    cdef inline double penalty(self, double distance, Py_ssize_t n) noexcept nogil:
        """Twice the fall of the log density, at this squared distance."""
        if self.is_heavy:
            return (self.df + n) * log1p(distance / self.df)
        return distance

    cdef inline double inflation(self, double distance, Py_ssize_t n) noexcept nogil:
        """The variance over the squared scale of unseen entries, given n seen ones."""
        return (self.df + distance) / max(self.df + n - 2, 0)

    cdef inline double weigh(
        self, Py_ssize_t t, Py_ssize_t j, double proba, double distance, Py_ssize_t n
    ) noexcept nogil:
        """`proba` times the derivative of `penalty`, which is small for an outlier."""
        if self.occupancy is None:
            return proba
        cdef double weight = proba * (self.df + n) / (self.df + distance)
        if self.chain.differentiates:
            distance /= self.df
            self.df_gradient += 0.5 * (weight * distance - proba * log1p(distance))
        self.weights[t, j] += weight
        self.occupancy[j] += proba
        return weight

    def weigh_complete(self):
        """After going back, `weigh` the windows without gaps; return the two sums."""
        cdef Py_ssize_t t, j, n = self.n
        with nogil:
            for t in range(self.windows.n_rows):
                for j in range(0 if self.windows.sizes[t] else self.chain.size):
                    self.weigh(t, j, self.chain.proba[t, j], self.distances[t, j], n)
        return np.asarray(self.weights), np.asarray(self.occupancy)


cdef inline void set_norms(Matrix out, const floating* x, Py_ssize_t n) noexcept nogil:
    """The squared lengths of consecutive vectors."""
    cdef Py_ssize_t j
    if n == 1:  # as a constant, this lets the compiler vectorize the outer loop
        for j in range(out.rows * out.columns):
            out.data[j] = x[j] * x[j]
    else:
        for j in range(out.rows * out.columns):
            out.data[j] = dot(x + j * n, x + j * n, n)


cdef void set_triangular_norms(
    Matrix out, const floating[:, :, ::1] whiteners, floating* windows,
    floating* residuals,
) noexcept nogil:
    """Whiten by a triangular product for the row, and a full one for the rest."""
    cdef Py_ssize_t t, j
    cdef blas_int n = <int> whiteners.shape[1], width = <int> whiteners.shape[2]
    cdef blas_int outputs = <int> whiteners.shape[0] * n, rest = width - n
    cdef blas_int count = <int> out.rows
    cdef floating one = 1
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
    set_norms(out, residuals, n)
