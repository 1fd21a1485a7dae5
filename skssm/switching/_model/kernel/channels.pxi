# From the channels to the state and back, one pattern of gaps at a time.

@cython.final
cdef class Channels:
    """The observation equation y = C x + c + N(0, R), for rows with gaps.

    With K = R^-1, and zeros in the missing cells m, leaving those cells out takes
    (K .)_m' K_mm^-1 (K .)_m from each quadratic form. So a pattern costs the cube of
    its number of gaps, not of its number of channels.
    """

    cdef const Py_ssize_t[::1] rows, row_starts, channels, channel_starts
    cdef const double[:, ::1] precision, weighted_rows  # K, and K y by row
    cdef const double[:, :, ::1] weighted_design  # K [C, c] by regime
    cdef double[:, ::1] scratch, effects, fills
    cdef const Py_ssize_t* missing
    cdef Matrix factor
    cdef Py_ssize_t n_regimes, n_channels, dim, n_missing
    cdef double work

    def __init__(self, patterns, precision, weighted_design, weighted_rows):
        self.rows, self.row_starts = patterns.rows, patterns.row_starts
        self.channels = np.append(patterns.channels, 0)  # an address even if empty
        self.channel_starts = patterns.channel_starts
        self.precision, self.weighted_rows = precision, weighted_rows
        self.weighted_design = weighted_design
        self.n_regimes, self.n_channels, width = weighted_design.shape
        self.dim = width - 1
        most = np.diff(patterns.channel_starts).max() + 1
        self.scratch = np.zeros((3, most * max(most, width)))
        self.effects = np.zeros((self.n_regimes, most * width))
        self.fills = np.zeros((self.n_regimes + 2, most))

    cdef inline Matrix effect(self, Py_ssize_t j) noexcept nogil:
        return matrix(&self.effects[j, 0], self.n_missing, self.dim + 1)

    cdef inline Matrix fill(self, Py_ssize_t j) noexcept nogil:
        return matrix(&self.fills[j, 0], self.n_missing, 1)

    cdef int select(self, Py_ssize_t pattern) except -1 nogil:
        """Factorise K_mm, and gather each regime's (K [C, c])_m into `effect`."""
        cdef Py_ssize_t a, b, j, start = self.channel_starts[pattern]
        cdef Py_ssize_t count = self.channel_starts[pattern + 1] - start
        cdef const double* source
        self.missing, self.n_missing = &self.channels[start], count
        self.factor = matrix(&self.scratch[0, 0], count, count)
        for a in range(count):
            for b in range(count):
                at(self.factor, a, b)[0] = self.precision[
                    self.missing[a], self.missing[b]
                ]
            for j in range(self.n_regimes):
                source = &self.weighted_design[j, self.missing[a], 0]
                assign(rows_of(self.effect(j), a, 1), matrix(source, 1, self.dim + 1))
        cholesky(self.factor)
        return poll(&self.work, <double> count * count * count)

    cdef inline Matrix gather(self, Py_ssize_t t) noexcept nogil:
        """Return (K y)_m for row t."""
        cdef Py_ssize_t a
        cdef Matrix out = self.fill(self.n_regimes)
        for a in range(self.n_missing):
            out.data[a] = self.weighted_rows[t, self.missing[a]]
        return out

    def reduce(
        self,
        double[:, :, :, ::1] roots,
        double[:, :, ::1] scores,
        double[:, ::1] offsets,
    ):
        """Reduce each row to z = L' x + N(0, I), and a term free of the state.

        On entry `roots` holds C' K C for each pattern, and `scores` and `offsets`
        hold C' K e and -(e' K e + log det R) / 2, with e = y - c. They become L, z
        and that term.
        """
        cdef Py_ssize_t pattern, index, t, first, end
        cdef double constant
        with nogil:
            for pattern in range(roots.shape[0]):
                self.select(pattern)
                constant = self.reduce_pattern(&roots[pattern, 0, 0, 0])
                first, end = self.row_starts[pattern], self.row_starts[pattern + 1]
                for index in range(first, end):
                    t = self.rows[index]
                    self.reduce_row(
                        t, &roots[pattern, 0, 0, 0], &scores[t, 0, 0], &offsets[t, 0],
                        constant,
                    )
                    poll(&self.work, 50.0 + self.n_missing * self.n_missing)

    cdef double reduce_pattern(self, double* roots) noexcept nogil:
        cdef Py_ssize_t j, dim = self.dim
        cdef Matrix root, loadings
        for j in range(self.n_regimes):
            root = matrix(roots + j * dim * dim, dim, dim)
            loadings = columns_of(self.effect(j), 0, dim)
            solve_lower(self.factor, self.effect(j))
            add_product(root, -1, transposed(loadings), loadings)
            if self.n_missing == self.n_channels:
                clear(root)
            cholesky(root)
        return (
            -0.5 * (self.n_channels - self.n_missing) * LOG_2PI
            - log_diagonal(self.factor)
        )

    cdef void reduce_row(
        self, Py_ssize_t t, double* roots, double* scores, double* offsets,
        double constant,
    ) noexcept nogil:
        cdef Py_ssize_t j, dim = self.dim
        cdef Matrix score, row = self.gather(t), lost = self.fill(0)
        solve_lower(self.factor, row)
        for j in range(self.n_regimes):
            score = matrix(scores + j * dim, dim, 1)
            if self.n_missing:
                set_sum(lost, row, -1, columns_of(self.effect(j), dim, 1))
                add_product(
                    score, -1, transposed(columns_of(self.effect(j), 0, dim)), lost
                )
            solve_lower(matrix(roots + j * dim * dim, dim, dim), score)
            offsets[j] += constant + 0.5 * (
                squared_norm(lost.data, self.n_missing) + squared_norm(score.data, dim)
            )
            if self.n_missing == self.n_channels:
                offsets[j] = 0

    def complete(
        self,
        const double[:, ::1] proba,
        const double[:, :, :, ::1] states,
        double[:, ::1] values,
        double[:, :, ::1] cross,
        double[:, ::1] spread,
    ):
        """Add each missing cell's expectation to `values`, which holds the centre.

        Each regime's `cross` gains the missing cells' part of E[y (x, 1)'], and
        `spread` their covariance.
        """
        cdef Py_ssize_t pattern, index, t, first, end
        with nogil:
            for pattern in range(self.row_starts.shape[0] - 1):
                self.select(pattern)
                if self.n_missing == 0:
                    continue
                first, end = self.row_starts[pattern], self.row_starts[pattern + 1]
                self.begin_completion(end - first)
                for index in range(first, end):
                    t = self.rows[index]
                    self.complete_row(
                        t, &proba[t, 0], &states[t, 0, 0, 0], &values[t, 0],
                        &cross[0, 0, 0],
                    )
                    poll(&self.work, 200.0 + 10.0 * self.n_missing * self.n_missing)
                self.end_completion(&spread[0, 0])

    cdef inline Matrix covariance(self) noexcept nogil:
        return matrix(&self.scratch[1, 0], self.n_missing, self.n_missing)

    cdef void begin_completion(self, Py_ssize_t n_rows) noexcept nogil:
        """Given x, y_m = K_mm^-1 (K (C x + c - y))_m + N(0, K_mm^-1)."""
        cdef Py_ssize_t a, j
        clear(self.covariance())
        for a in range(self.n_missing):
            at(self.covariance(), a, a)[0] = n_rows
        solve(self.factor, self.covariance())
        for j in range(self.n_regimes):
            solve(self.factor, self.effect(j))

    cdef void end_completion(self, double* spread) noexcept nogil:
        cdef Py_ssize_t a, b
        cdef double* row
        for a in range(self.n_missing):
            row = spread + self.missing[a] * self.n_channels
            for b in range(self.n_missing):
                row[self.missing[b]] += at(self.covariance(), a, b)[0]

    cdef void complete_row(
        self, Py_ssize_t t, const double* proba, const double* states, double* values,
        double* cross,
    ) noexcept nogil:
        cdef Py_ssize_t a, j, dim = self.dim, n = self.n_channels
        cdef Matrix fill, base = self.gather(t), mean = self.fill(self.n_regimes + 1)
        solve(self.factor, base)
        for a in range(self.n_missing):
            base.data[a] -= values[self.missing[a]]
        clear(mean)
        for j in range(self.n_regimes):
            set_sum(self.fill(j), columns_of(self.effect(j), dim, 1), -1, base)
            self.complete_regime(
                j, proba[j], gaussian(states + j * dim * (dim + 1), dim),
                matrix(cross + j * n * (dim + 1), n, dim + 1),
            )
            add(mean, proba[j], self.fill(j))
        for j in range(self.n_regimes):
            fill = self.fill(j)
            add(fill, -1, mean)
            add_product(self.covariance(), proba[j], fill, transposed(fill))
        for a in range(self.n_missing):
            values[self.missing[a]] = mean.data[a]

    cdef void complete_regime(
        self, Py_ssize_t j, double weight, Gaussian state, Matrix cross
    ) noexcept nogil:
        """Add the state's part to regime j's fill, and their moments to the sums."""
        cdef Py_ssize_t a, b, dim = self.dim
        cdef Matrix fill = self.fill(j), slopes = columns_of(self.effect(j), 0, dim)
        cdef Matrix shared = matrix(&self.scratch[2, 0], self.n_missing, dim)
        add_product(fill, 1, slopes, transposed(state.mean))
        set_product(shared, slopes, state.covariance)
        add_product(self.covariance(), weight, shared, transposed(slopes))
        add_product(shared, 1, fill, state.mean)
        for a in range(self.n_missing):
            for b in range(dim):
                at(cross, self.missing[a], b)[0] += weight * at(shared, a, b)[0]
            at(cross, self.missing[a], dim)[0] += weight * fill.data[a]
