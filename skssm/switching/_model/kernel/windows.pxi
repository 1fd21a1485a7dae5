# The windows of an autoregression, the law of its residuals, and sums over windows.

# A smaller probability is lost in rounding when added to those of the other rows.
cdef double NEGLIGIBLE = 1e-16

cdef enum:
    BLOCK_ENTRIES = 8192  # a block of windows and their products stay in the cache
    MIN_BLOCK = 256  # rows, below which BLAS does not reach its speed


@cython.final
cdef class Windows:
    """Each row's window: its inputs, the `order` rows before it, and itself.

    ``lags[k]`` holds the rows before sequence k. If `lags` is empty, a sequence's
    first `order` rows have no window. `gap_counts` is empty if no entry is missing.
    """

    cdef const double[:, ::1] values, inputs
    cdef const double[:, :, :] lags
    cdef const Py_ssize_t[::1] bounds
    cdef Py_ssize_t[::1] sizes  # the number of missing entries in each window
    cdef Py_ssize_t order, n_channels, n_inputs, width, max_gaps
    cdef readonly bint has_gaps
    cdef bint is_complete  # whether `values` has no gaps; `lags` may have some

    def __init__(self, values, inputs, bounds, Py_ssize_t order, lags, gap_counts):
        self.values, self.inputs, self.bounds, self.lags = values, inputs, bounds, lags
        self.order, self.n_channels = order, self.values.shape[1]
        self.n_inputs = self.inputs.shape[1]
        self.width = self.n_inputs + (order + 1) * self.n_channels
        self.is_complete = not (len(gap_counts) and gap_counts.any())
        if len(gap_counts):
            self.count_gaps(gap_counts)

    cdef void count_gaps(self, const Py_ssize_t[::1] gap_counts):
        cdef Py_ssize_t sequence, first, t, lag, size
        self.sizes = np.zeros(self.values.shape[0], np.intp)
        for sequence in range(self.bounds.shape[0] - 1):
            first = self.bounds[sequence]
            for t in range(self.first_scored(sequence), self.bounds[sequence + 1]):
                size = 0
                for lag in range(t - self.order, t + 1):
                    if lag >= first:
                        size += gap_counts[lag]
                    else:
                        size += self.gaps_before(sequence, lag - first + self.order)
                self.sizes[t], self.max_gaps = size, max(self.max_gaps, size)
        self.has_gaps = self.max_gaps > 0

    cdef Py_ssize_t gaps_before(self, Py_ssize_t sequence, Py_ssize_t row) noexcept:
        cdef Py_ssize_t channel, count = 0
        for channel in range(self.n_channels):
            count += isnan(self.lags[sequence, row, channel]) != 0
        return count

    cdef inline Py_ssize_t first_scored(self, Py_ssize_t sequence) noexcept nogil:
        return self.bounds[sequence] + (0 if self.lags.shape[0] else self.order)

    cdef inline Py_ssize_t n_gaps(self, Py_ssize_t t) noexcept nogil:
        return self.sizes[t] if self.has_gaps else 0

    cdef inline Py_ssize_t next_gap(self, Py_ssize_t t, Py_ssize_t stop) noexcept nogil:
        while self.has_gaps and t < stop and not self.sizes[t]:
            t += 1
        return t if self.has_gaps else stop

    cdef inline void load(
        self, Py_ssize_t sequence, Py_ssize_t t, double* out
    ) noexcept nogil:
        """Copy a window as it is, with NaN in its gaps."""
        cdef Py_ssize_t k, lag, n = self.n_channels
        cdef Py_ssize_t before = max(self.bounds[sequence] + self.order - t, 0)
        cdef const double* rows = &self.values[t - self.order + before, 0]
        for k in range(self.n_inputs):
            out[k] = self.inputs[t, k]
        out += self.n_inputs
        for lag in range(self.order - before, self.order):
            for k in range(n):
                out[k] = self.lags[sequence, lag, k]
            out += n
        for k in range((self.order + 1 - before) * n):
            out[k] = rows[k]

    cdef void load_rows(
        self, Py_ssize_t sequence, Py_ssize_t start, Py_ssize_t stop, double* out
    ) noexcept nogil:
        """Copy consecutive rows' windows, with zeros for gaps and for no window."""
        cdef Py_ssize_t t = start, k, end, width = self.width
        cdef double* first = out
        while t < stop:
            while t >= self.bounds[sequence + 1]:
                sequence += 1
            end = t + 1
            if t < self.first_scored(sequence):
                clear(matrix(out, 1, width))
            elif t < self.bounds[sequence] + self.order:
                self.load(sequence, t, out)
            else:
                end = min(stop, self.bounds[sequence + 1])
                self.load_inside(t, end - t, out)
            t, out = end, out + (end - t) * width
        for t in range(start, stop if self.has_gaps else start):
            for k in range(width if self.sizes[t] else 0):
                first[k] = 0 if isnan(first[k]) else first[k]
            first += width

    cdef inline void load_inside(
        self, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil:
        """Copy the windows of rows whose lags are all in their own sequence."""
        cdef Matrix windows = matrix(out, count, self.width)
        cdef Py_ssize_t span = self.width - self.n_inputs
        cdef Matrix rows = matrix(&self.values[start - self.order, 0], count, span)
        rows.row_step = self.n_channels  # the windows overlap
        copy_long_side(columns_of(windows, self.n_inputs, span), rows)
        rows = matrix(&self.inputs[start, 0], count, self.n_inputs)
        copy_long_side(columns_of(windows, 0, self.n_inputs), rows)

    cdef inline Py_ssize_t block_size(self, Py_ssize_t entries) noexcept:
        """How many rows of this many entries to take at a time."""
        cdef Py_ssize_t size = max(BLOCK_ENTRIES // entries, <Py_ssize_t> MIN_BLOCK)
        return min(size, self.values.shape[0])

    def to_array(self):
        """All windows, with zeros for gaps and for no window."""
        cdef double[:, ::1] out = np.empty((self.values.shape[0], self.width))
        self.load_rows(0, 0, out.shape[0], &out[0, 0])
        return np.asarray(out)

    def moments(self, const double[:, ::1] weights):
        """For each column of `weights`, the weighted sum of window window'."""
        cdef Py_ssize_t j, count, start = 0, sequence = 0, width = self.width
        cdef Py_ssize_t n_sums = weights.shape[1]
        cdef Py_ssize_t size = self.block_size(2 * width)
        sums = np.zeros((n_sums, width, width))
        cdef double[:, :, ::1] out = sums
        cdef double[:, ::1] blocks = np.empty((2, size * width))
        cdef double work = 0
        with nogil:
            while start < weights.shape[0]:
                count = min(size, weights.shape[0] - start)
                while start >= self.bounds[sequence + 1]:
                    sequence += 1
                self.load_rows(sequence, start, start + count, &blocks[0, 0])
                add_outer_products(
                    &out[0, 0, 0],
                    matrix(&blocks[0, 0], count, width),
                    matrix(&weights[start, 0], count, n_sums),
                    &blocks[1, 0],
                )
                start += count
                poll(&work, <double> count * n_sums * width * width)
            for j in range(n_sums):
                mirror(matrix(&out[j, 0, 0], width, width))
        return sums


@cython.final
cdef class ResidualLaw:
    """The law of a standard residual: Student's t, or normal if `df` is infinite.

    ``constants[n]`` is its log density at zero in n dimensions. `df_gradient` sums the
    derivatives by `df` of the rest of the log densities that were weighed.
    """

    cdef const double[::1] constants
    cdef double df
    cdef bint is_heavy
    cdef readonly double df_gradient

    def __init__(self, double df, constants):
        self.df, self.is_heavy, self.constants = df, df < INFINITY, constants

    cdef inline double penalty(self, double distance, Py_ssize_t n) noexcept nogil:
        """Twice the fall of the log density, at this squared distance."""
        if self.is_heavy:
            return (self.df + n) * log1p(distance / self.df)
        return distance

    cdef inline double inflation(self, double distance, Py_ssize_t n) noexcept nogil:
        """The variance over the squared scale of unseen entries, given n seen ones."""
        return (self.df + distance) / max(self.df + n - 2, 0)

    cdef inline double weigh(
        self, double proba, double distance, Py_ssize_t n
    ) noexcept nogil:
        """`proba` times the derivative of `penalty`, which is small for an outlier."""
        if not self.is_heavy:
            return proba
        cdef double weight = (self.df + n) / (self.df + distance)
        distance /= self.df
        self.df_gradient += 0.5 * proba * (weight * distance - log1p(distance))
        return proba * weight


cdef inline void copy_long_side(Matrix out, Matrix a) noexcept nogil:
    """`assign`, by columns if the rows are too short to be worth a loop each."""
    if a.columns < 8:
        assign(transposed(out), transposed(a))
    else:
        assign(out, a)


cdef void add_outer_products(
    double* sums, Matrix rows, Matrix weights, double* scratch
) noexcept nogil:
    """To the lower triangle of ``sums[j]``, add weights[t, j] rows[t]' rows[t]."""
    cdef Py_ssize_t j, width = rows.columns
    cdef Matrix column
    for j in range(weights.columns):
        column = columns_of(weights, j, 1)
        # As constants, the smallest widths keep the sums in registers.
        if width == 2:
            add_narrow_products(sums, rows.data, 2, column)
        elif width == 3:
            add_narrow_products(sums, rows.data, 3, column)
        elif width == 4:
            add_narrow_products(sums, rows.data, 4, column)
        elif width == 5:
            add_narrow_products(sums, rows.data, 5, column)
        elif width == 6:
            add_narrow_products(sums, rows.data, 6, column)
        elif add_wide_products(sums, rows, column, 1, scratch):
            add_wide_products(sums, rows, column, -1, scratch)
        sums += width * width


cdef inline void add_narrow_products(
    double* out, const double* row, Py_ssize_t width, Matrix weights
) noexcept nogil:
    cdef Py_ssize_t t, a, b
    cdef double scaled
    cdef double[36] sums
    for a in range(width * width):
        sums[a] = 0
    for t in range(weights.rows):
        for a in range(width):
            scaled = at(weights, t, 0)[0] * row[a]
            for b in range(a + 1):
                sums[a * width + b] += scaled * row[b]
        row += width
    for a in range(width * width):
        out[a] += sums[a]


cdef bint add_wide_products(
    double* out, Matrix rows, Matrix weights, double sign, double* scratch
) noexcept nogil:
    """Add the rows whose weights have this sign; return whether some have the other.

    Most rows belong clearly to one regime, and the others skip them.
    """
    cdef Py_ssize_t t, k
    cdef blas_int count = 0, width = <int> rows.columns
    cdef double weight, one = 1
    cdef bint has_others = False
    for t in range(rows.rows):
        weight = sign * at(weights, t, 0)[0]
        has_others |= weight < -NEGLIGIBLE
        if not weight <= NEGLIGIBLE:
            weight = sqrt(weight)
            for k in range(width):
                scratch[count * width + k] = weight * rows.data[t * width + k]
            count += 1
    if count:
        dsyrk("U", "N", &width, &count, &sign, scratch, &width, &one, out, &width)
    return has_others
