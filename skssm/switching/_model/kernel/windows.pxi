# The windows of an autoregression, and sums over them.

# A smaller probability is lost in rounding when added to those of the other rows.
cdef double NEGLIGIBLE = 1e-16

cdef enum:
    BLOCK_ENTRIES = 8192  # a block of windows and their products stay in the cache
    NARROW = 6  # entries up to which one product serves all states best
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

    cdef inline void load(self, Py_ssize_t t, Matrix out) noexcept nogil:
        """After `seek`, copy the windows from row t on, with NaN in their gaps.

        One that reaches back before its sequence must be loaded alone.
        """
        cdef Py_ssize_t k, lag, n = self.n_channels, start = self.n_inputs
        cdef Py_ssize_t before = max(self.bounds[self.sequence] + self.order - t, 0)
        cdef Matrix rows = matrix(&self.inputs[t, 0], out.rows, start)
        copy_long_side(columns_of(out, 0, start), rows)
        for lag in range(self.order - before, self.order):
            for k in range(n):
                out.data[start + k] = self.lags[self.sequence, lag, k]
            start += n
        rows = matrix(&self.values[t - self.order + before, 0], out.rows, n)
        rows.columns = self.width - start  # the windows overlap
        copy_long_side(columns_of(out, start, rows.columns), rows)

    cdef Matrix load_block(
        self, Py_ssize_t start, Py_ssize_t size, double* out
    ) noexcept nogil:
        """Up to `size` windows from `start`, with zeros for gaps and for no window."""
        cdef Py_ssize_t t = start, stop = min(start + size, self.n_rows)
        cdef Py_ssize_t span = self.width - self.n_inputs
        cdef Matrix block = matrix(out, stop - start, self.width), run
        cdef bint is_inside
        while t < stop:
            run = rows_of(block, t - start, 1)
            if t < self.seek(t):
                clear(run)
                self.sizes[t] = -1
            else:
                is_inside = t >= self.bounds[self.sequence] + self.order
                if is_inside:
                    run.rows = min(stop, self.bounds[self.sequence + 1]) - t
                self.load(t, run)
                if not (is_inside and self.is_complete):
                    self.clear_gaps(t, columns_of(run, self.n_inputs, span))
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

    def moments(
        self, const double[:, ::1] weights, bint is_diagonal, bint is_rounded=False
    ):
        """For each column of `weights`, the weighted sum of window window'.

        If the noise `is_diagonal`, products that no fit reads may be left at zero. If
        it `is_rounded`, each block of rows may be summed in single precision.
        """
        cdef Py_ssize_t j, start = 0, width = self.width, n_sums = weights.shape[1]
        cdef Py_ssize_t size = self.block_size(2 * width), n_pairs = 0
        is_diagonal &= not self.order
        cdef Py_ssize_t n_full = self.n_inputs if is_diagonal else width
        cdef double[:, :, ::1] out = np.zeros((n_sums, width, width))
        if n_full < width or width <= NARROW:
            n_pairs = (n_full + 1) * width
        cdef double[::1] scratch = np.empty(
            (2 * size + width) * width + n_pairs * (size + n_sums)
        )
        cdef double* rest = &scratch[size * width]
        cdef Matrix block, shares, column
        cdef double work = 0
        with nogil:
            while start < self.n_rows:
                block = self.load_block(start, size, &scratch[0])
                shares = matrix(&weights[start, 0], block.rows, n_sums)
                if n_pairs:
                    add_few_products(&out[0, 0, 0], block, shares, n_full, rest)
                for j in range(0 if n_pairs else n_sums):
                    column = columns_of(shares, j, 1)
                    if is_rounded:
                        add_products(&out[j, 0, 0], block, column, 1, <float*> rest)
                    else:
                        add_products(&out[j, 0, 0], block, column, 1, rest)
                start += size
                poll(&work, <double> size * n_sums * width * n_full)
            for j in range(n_sums):
                mirror(matrix(&out[j, 0, 0], width, width))
        return np.asarray(out)


cdef inline void copy_long_side(Matrix out, Matrix a) noexcept nogil:
    """`assign`, by columns if the rows are too short to be worth a loop each."""
    cdef Py_ssize_t t
    if a.columns < 8:
        assign(transposed(out), transposed(a))
    else:
        for t in range(a.rows):
            memcpy(at(out, t, 0), at(a, t, 0), a.columns * sizeof(double))


cdef void add_few_products(
    double* out, Matrix rows, Matrix weights, Py_ssize_t n_full, double* scratch
) noexcept nogil:
    """Sum the lower triangles' diagonals and first `n_full` columns, all at once."""
    cdef Py_ssize_t a, b, t, j, width = rows.columns
    cdef Matrix products = matrix(scratch, 0, rows.rows), sums
    for a in range(width):
        for b in range(a + 1):
            if b < n_full or b == a:
                for t in range(rows.rows):
                    scratch[t] = at(rows, t, a)[0] * at(rows, t, b)[0]
                products.rows, scratch = products.rows + 1, scratch + rows.rows
    sums = after(products, products.rows, weights.columns)
    set_product(sums, products, weights)
    for a in range(width):
        for b in range(a + 1):
            if b < n_full or b == a:
                for j in range(weights.columns):
                    out[(j * width + a) * width + b] += sums.data[j]
                sums.data += weights.columns


cdef void add_products(
    double* out, Matrix rows, Matrix weights, double sign, floating* sums
) noexcept nogil:
    """Add weights[t] rows[t]' rows[t] to the lower triangle, one sign at a time.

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
        add_products(out, rows, weights, -1, sums)
