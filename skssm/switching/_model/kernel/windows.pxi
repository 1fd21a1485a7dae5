# The windows of an autoregression, and sums over them.

# A smaller probability is lost in rounding when added to those of the other rows.
cdef double NEGLIGIBLE = 1e-16

cdef enum:
    BLOCK_ENTRIES = 8192  # a block of windows and their products stay in the cache
    MIN_BLOCK = 256  # rows, below which BLAS does not reach its speed


@cython.final
cdef class Windows:
    """Each row's window: its inputs, the `order` rows before it, and itself.

    ``lags[k]`` holds the rows before sequence k. Without `lags`, a sequence's first
    `order` rows have no window. If `values` `is_complete`, only `lags` may have gaps.
    `load_block` puts each window's number of gaps in `sizes`, or -1 for no window.
    """

    cdef const double[:, ::1] values, inputs
    cdef const double[:, :, :] lags
    cdef const Py_ssize_t[::1] bounds
    cdef Py_ssize_t[::1] sizes
    cdef Py_ssize_t order, n_rows, n_channels, n_inputs, width, sequence
    cdef readonly Py_ssize_t max_gaps
    cdef bint is_complete

    def __init__(self, values, inputs, bounds, order, lags=None, is_complete=True):
        self.values, self.inputs, self.bounds, self.lags = values, inputs, bounds, lags
        self.order, self.is_complete = order, is_complete
        (self.n_rows, self.n_channels), self.n_inputs = values.shape, inputs.shape[1]
        self.width = self.n_inputs + (self.order + 1) * self.n_channels
        self.sizes = np.zeros(self.n_rows, np.intp)

    cdef inline Py_ssize_t seek(self, Py_ssize_t t) noexcept nogil:
        """Move to row t's `sequence`, and return its first row with a window."""
        while t >= self.bounds[self.sequence + 1]:
            self.sequence += 1
        while t < self.bounds[self.sequence]:
            self.sequence -= 1
        return self.bounds[self.sequence] + (self.order if self.lags is None else 0)

    cdef inline void load(self, Py_ssize_t t, double* out) noexcept nogil:
        """After `seek`, copy a window as it is, with NaN in its gaps."""
        cdef Py_ssize_t k, lag, n = self.n_channels
        cdef Py_ssize_t before = max(self.bounds[self.sequence] + self.order - t, 0)
        cdef const double* rows = &self.values[t - self.order + before, 0]
        for k in range(self.n_inputs):
            out[k] = self.inputs[t, k]
        out += self.n_inputs
        for lag in range(self.order - before, self.order):
            for k in range(n):
                out[k] = self.lags[self.sequence, lag, k]
            out += n
        for k in range((self.order + 1 - before) * n):
            out[k] = rows[k]

    cdef Matrix load_block(
        self, Py_ssize_t start, Py_ssize_t size, double* out
    ) noexcept nogil:
        """Up to `size` windows from `start`, with zeros for gaps and for no window."""
        cdef Py_ssize_t t = start, stop = min(start + size, self.n_rows), count
        cdef Py_ssize_t span = self.width - self.n_inputs
        cdef Matrix block = matrix(out, stop - start, self.width), run, rows
        while t < stop:
            run = rows_of(block, t - start, 1)
            if t < self.seek(t):
                clear(run)
                self.sizes[t] = -1
            elif t < self.bounds[self.sequence] + self.order:
                self.load(t, run.data)
                self.clear_gaps(t, run)
            else:
                run.rows = count = min(stop, self.bounds[self.sequence + 1]) - t
                rows = matrix(&self.values[t - self.order, 0], count, span)
                rows.row_step = self.n_channels  # the windows overlap
                copy_long_side(columns_of(run, self.n_inputs, span), rows)
                rows = matrix(&self.inputs[t, 0], count, self.n_inputs)
                copy_long_side(columns_of(run, 0, self.n_inputs), rows)
                if not self.is_complete:
                    self.clear_gaps(t, run)
            t += run.rows
        return block

    cdef inline void clear_gaps(self, Py_ssize_t start, Matrix run) noexcept nogil:
        cdef Py_ssize_t t, k, count
        cdef double* window
        for t in range(run.rows):
            count, window = 0, at(run, t, 0)
            for k in range(run.columns):
                count += window[k] != window[k]
            for k in range(run.columns):
                window[k] = window[k] if window[k] == window[k] else 0
            self.sizes[start + t], self.max_gaps = count, max(self.max_gaps, count)

    cdef inline Py_ssize_t block_size(self, Py_ssize_t entries) noexcept:
        """How many rows of this many entries to take at a time."""
        return min(max(BLOCK_ENTRIES // entries, <Py_ssize_t> MIN_BLOCK), self.n_rows)

    def to_array(self):
        """All windows, with zeros for gaps and for no window."""
        cdef double[:, ::1] out = np.empty((self.n_rows, self.width))
        self.load_block(0, self.n_rows, &out[0, 0])
        return np.asarray(out)

    def moments(self, const double[:, ::1] weights, bint is_rounded=False):
        """For each column of `weights`, the weighted sum of window window'.

        If it `is_rounded`, each block of rows is summed in single precision.
        """
        cdef Py_ssize_t j, start = 0, width = self.width, n_sums = weights.shape[1]
        cdef Py_ssize_t size = self.block_size(2 * width)
        cdef double[:, :, ::1] out = np.zeros((n_sums, width, width))
        cdef double[:, ::1] scratch = np.empty((2 * size + width, width))
        cdef Matrix block, shares
        cdef double work = 0
        with nogil:
            while start < self.n_rows:
                block = self.load_block(start, size, &scratch[0, 0])
                shares = matrix(&weights[start, 0], block.rows, n_sums)
                for j in range(n_sums):
                    add_outer_products(
                        &out[j, 0, 0], block, columns_of(shares, j, 1),
                        &scratch[size, 0], is_rounded,
                    )
                start += size
                poll(&work, <double> size * n_sums * width * width)
            for j in range(n_sums):
                mirror(matrix(&out[j, 0, 0], width, width))
        return np.asarray(out)


cdef inline void copy_long_side(Matrix out, Matrix a) noexcept nogil:
    """`assign`, by columns if the rows are too short to be worth a loop each."""
    if a.columns < 8:
        assign(transposed(out), transposed(a))
    else:
        assign(out, a)


cdef void add_outer_products(
    double* out, Matrix rows, Matrix weights, double* scratch, bint is_rounded
) noexcept nogil:
    """To the lower triangle of `out`, add weights[t] rows[t]' rows[t]."""
    # As constants, the smallest widths keep the sums in registers.
    if rows.columns == 2:
        add_narrow_products(out, rows.data, 2, weights)
    elif rows.columns == 3:
        add_narrow_products(out, rows.data, 3, weights)
    elif rows.columns == 4:
        add_narrow_products(out, rows.data, 4, weights)
    elif rows.columns == 5:
        add_narrow_products(out, rows.data, 5, weights)
    elif rows.columns == 6:
        add_narrow_products(out, rows.data, 6, weights)
    elif is_rounded:
        add_wide_products(out, rows, weights, 1, <float*> scratch)
    else:
        add_wide_products(out, rows, weights, 1, scratch)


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


cdef void add_wide_products(
    double* out, Matrix rows, Matrix weights, double sign, floating* sums
) noexcept nogil:
    """Add the rows whose weights have this sign, and then any that have the other.

    Most rows belong clearly to one regime, and the others skip them.
    """
    cdef Py_ssize_t t, k
    cdef blas_int count = 0, width = <int> rows.columns
    cdef floating* scaled = sums + width * width
    cdef floating scale = <floating> sign, zero = 0
    cdef double weight
    cdef bint has_others = False
    for t in range(rows.rows):
        weight = sign * at(weights, t, 0)[0]
        has_others |= weight < -NEGLIGIBLE
        if not weight <= NEGLIGIBLE:
            weight = sqrt(weight)
            for k in range(width):
                scaled[count * width + k] = weight * rows.data[t * width + k]
            count += 1
    if floating is float:
        syrk = ssyrk
    else:
        syrk = dsyrk
    if count:
        syrk("U", "N", &width, &count, &scale, scaled, &width, &zero, sums, &width)
        for t in range(width):
            for k in range(t + 1):
                out[t * width + k] += sums[t * width + k]
    if has_others and sign > 0:
        add_wide_products(out, rows, weights, -1, sums)
