# The filter and smoother of the switching vector autoregression.

@cython.final
cdef class VarPass:
    """A hidden Markov model whose only hidden state is the missing cells.

    A row's window is that row and the `order` before it. A window without gaps takes
    the exact step. Any other has one Gaussian per regime over its missing cells, in
    the order of `cells`; `states` keeps them from `state_starts[t]`, if there is room.
    """

    cdef Chain chain
    cdef const Py_ssize_t[::1] bounds, cells, cell_starts, state_starts
    cdef const double[:, ::1] values, initial_means, initial_variances
    cdef const double[:, :, ::1] whiteners  # [window, 1] whitener = standard residual
    cdef double[::1] states
    cdef double[:, ::1] previous, current, parts, scratch, design
    cdef readonly double[:, :, ::1] corrections
    cdef Py_ssize_t n_regimes, n_channels, order, step
    cdef Py_ssize_t first_cell, n_cells, n_old, origin  # of the selected window
    cdef double work

    def __init__(self, chain, rows, windows, whiteners, means, variances, states):
        self.chain, self.whiteners, self.states = chain, whiteners, states
        self.values, self.bounds, self.cells = rows.zero_filled, rows.bounds, rows.cells
        self.cell_starts, self.state_starts = windows.cell_starts, windows.state_starts
        self.initial_means, self.initial_variances = means, variances
        self.n_regimes, width, self.n_channels = whiteners.shape
        self.order = windows.order
        most = windows.sizes.max() + 1
        self.step = most * most
        self.previous, self.current = np.zeros((2, self.n_regimes, self.step))
        self.parts = np.zeros((self.n_regimes * self.n_regimes, self.step))
        self.scratch = np.zeros((7, self.step))
        self.design = np.zeros((4, most * self.n_channels))
        self.corrections = np.zeros((self.n_regimes, width, width))

    cdef inline int select(self, Py_ssize_t t) except -1 nogil:
        self.first_cell = self.cell_starts[t - self.order]
        self.n_cells = self.cell_starts[t + 1] - self.first_cell
        self.n_old = self.cell_starts[t] - self.first_cell
        self.origin = (t - self.order) * self.n_channels
        cdef double size = self.n_cells
        size *= self.n_channels * (self.n_channels + size) + size * size
        return poll(&self.work, self.n_regimes * self.n_regimes * (10 + size))

    cdef inline Py_ssize_t position(self, Py_ssize_t cell) noexcept nogil:
        """Where the window's missing cell lies in the window."""
        return self.cells[self.first_cell + cell] - self.origin

    cdef inline Matrix window(self) noexcept nogil:
        return matrix(&self.values[0, 0] + self.origin, 1, self.whiteners.shape[1] - 1)

    cdef inline Py_ssize_t previous_size(self, Py_ssize_t t) noexcept nogil:
        return self.cell_starts[t] - self.cell_starts[t - 1 - self.order]

    cdef inline Gaussian stored(
        self, Py_ssize_t t, Py_ssize_t j, Py_ssize_t size
    ) noexcept nogil:
        cdef Py_ssize_t start = self.state_starts[t] + j * size * (size + 1)
        return gaussian(&self.states[start], size)

    cdef Gaussian lags(
        self, Py_ssize_t t, Py_ssize_t i, bint first, bint from_store
    ) noexcept nogil:
        """The filtered law of the missing cells before row t, after regime i."""
        cdef Py_ssize_t cell, channel, size
        cdef Gaussian law = gaussian(&self.scratch[0, 0], self.n_old)
        if first or self.n_old == 0:
            clear(law.covariance)
            for cell in range(self.n_old):
                channel = self.position(cell) % self.n_channels
                law.mean.data[cell] = self.initial_means[i, channel]
                at(law.covariance, cell, cell)[0] = self.initial_variances[i, channel]
            return law
        size = self.previous_size(t)
        if from_store:
            law = self.stored(t - 1, i, size)
        else:
            law = gaussian(&self.previous[i, 0], size)
        return marginal(law, size - self.n_old, self.n_old)

    cdef void load(self, Py_ssize_t j) noexcept nogil:
        """Put regime j's residual, and its slopes in the gaps, in `design`."""
        cdef Py_ssize_t cell, n = self.n_channels, width = self.window().columns
        cdef Matrix whitener = matrix(&self.whiteners[j, 0, 0], width + 1, n)
        cdef Matrix residual = matrix(&self.design[0, 0], 1, n)
        assign(residual, rows_of(whitener, width, 1))
        add_product(residual, 1, self.window(), rows_of(whitener, 0, width))
        for cell in range(self.n_cells):
            assign(
                matrix(&self.design[1, cell * n], 1, n),
                rows_of(whitener, self.position(cell), 1),
            )

    cdef double observe(self, Gaussian out, Gaussian lags) noexcept nogil:
        """Condition the missing cells on the loaded row; return its log density.

        The old cells are their mean plus a root of their covariance times standard
        normals, and the new ones are unconstrained: a least-squares problem that
        needs no inverse of that covariance. The regime's constant is left out.
        """
        cdef Py_ssize_t n = self.n_channels, size = self.n_cells, old = self.n_old
        cdef Matrix slopes = matrix(&self.design[1, 0], size, n)
        cdef Matrix design = matrix(&self.design[2, 0], size, n)
        cdef Matrix residual = matrix(&self.design[3, 0], 1, n)
        cdef Gaussian root = gaussian(&self.scratch[1, 0], size)
        cdef Gaussian fit = gaussian(&self.scratch[2, 0], size)
        clear(root.covariance)
        clear(root.mean)
        add_identity(root.covariance, size)
        copy(marginal(root, 0, old), lags)
        cholesky(marginal(root, 0, old).covariance)
        assign(residual, matrix(&self.design[0, 0], 1, n))
        add_product(residual, 1, root.mean, slopes)
        set_product(design, transposed(root.covariance), slopes)
        set_product(fit.covariance, design, transposed(design))
        add_identity(fit.covariance, old)
        cholesky(fit.covariance)
        set_product(fit.mean, residual, transposed(design))
        solve(fit.covariance, transposed(fit.mean))
        add_product(residual, -1, fit.mean, design)
        assign(out.mean, root.mean)
        add_product(out.mean, -1, fit.mean, transposed(root.covariance))
        solve_lower(fit.covariance, transposed(root.covariance))
        set_product(out.covariance, root.covariance, transposed(root.covariance))
        return -log_diagonal(fit.covariance) + 0.5 * (
            (size - old) * LOG_2PI
            - squared_norm(residual.data, n)
            - squared_norm(fit.mean.data, old)
        )

    cdef void filter_regime(
        self, Py_ssize_t t, Py_ssize_t j, bint first, double constant
    ) noexcept nogil:
        cdef Py_ssize_t i, size = self.n_cells
        cdef double weight
        self.load(j)
        for i in range(self.n_regimes):
            weight = self.chain.log_prior(i, j, first) + constant
            if weight > -INFINITY:
                weight += self.observe(
                    gaussian(&self.parts[i, 0], size), self.lags(t, i, first, False)
                )
            self.chain.weights[i] = weight
        collapse(
            gaussian(&self.current[j, 0], size),
            gaussian(&self.parts[0, 0], size),
            self.step,
            self.chain.weigh(t, j, first),
        )

    cdef void filter_gaps(
        self, Py_ssize_t t, bint first, const double* constants
    ) noexcept nogil:
        cdef Py_ssize_t j, size = self.n_cells
        cdef Gaussian state
        self.chain.refresh_logs(t)
        for j in range(self.n_regimes):
            self.filter_regime(t, j, first, constants[j])
        self.chain.advance(t)
        for j in range(self.n_regimes):
            state = gaussian(&self.current[j, 0], size)
            copy(gaussian(&self.previous[j, 0], size), state)
            if self.state_starts[t + 1] > self.state_starts[t]:
                copy(self.stored(t, j, size), state)

    def forward(self, const double[:, ::1] log_densities):
        """Filter. Where a window has gaps, `log_densities` holds only the constants."""
        cdef Py_ssize_t sequence, first, t
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                first = self.bounds[sequence] + self.order
                for t in range(first, self.bounds[sequence + 1]):
                    self.select(t)
                    if self.n_cells:
                        self.filter_gaps(t, t == first, &log_densities[t, 0])
                    else:
                        self.chain.step(t, t == first, &log_densities[t, 0])

    cdef void smooth_pair(
        self, Gaussian out, Gaussian lags, Py_ssize_t j, Py_ssize_t n_later
    ) noexcept nogil:
        """Condition on the row, then on the last `n_later` cells' smoothed law."""
        cdef Py_ssize_t size = self.n_cells
        cdef Gaussian filtered = gaussian(&self.scratch[3, 0], size)
        cdef Link link
        self.observe(filtered, lags)
        link.predicted = marginal(filtered, size - n_later, n_later)
        link.cross = rows_of(filtered.covariance, size - n_later, n_later)
        link.gain = matrix(&self.scratch[4, 0], n_later, size)
        smooth(
            out, filtered, link, gaussian(&self.previous[j, 0], n_later),
            self.chain.damping, &self.scratch[5, 0],
        )

    cdef void smooth_gaps(self, Py_ssize_t t, bint first, bint last) noexcept nogil:
        """Smooth row t's window, and pass its old cells on in `previous`."""
        cdef Py_ssize_t i, j, size = self.n_cells, count = self.n_regimes
        cdef Py_ssize_t n_later = 0
        if not last:
            n_later = self.cell_starts[t + 1] - self.cell_starts[t + 1 - self.order]
        for j in range(count):
            self.load(j)
            for i in range(count):
                if self.chain.origins[t, j, i] != 0 and self.chain.proba[t, j] != 0:
                    self.smooth_pair(
                        gaussian(&self.parts[j * count + i, 0], size),
                        self.lags(t, i, first, True), j, n_later,
                    )
            if self.chain.proba[t, j] != 0:
                collapse(
                    self.stored(t, j, size),
                    gaussian(&self.parts[j * count, 0], size),
                    self.step,
                    matrix(&self.chain.origins[t, j, 0], 1, count),
                )
                self.correct(j, self.chain.proba[t, j], self.stored(t, j, size))
        for i in range(0 if first else count):
            collapse(
                gaussian(&self.previous[i, 0], self.n_old),
                gaussian(&self.parts[i, 0], size),
                count * self.step,
                matrix(&self.chain.shares[i, 0], 1, count),
            )

    cdef void correct(self, Py_ssize_t j, double weight, Gaussian law) noexcept nogil:
        """Add half of what the missing cells give to E[(window, 1) (window, 1)']."""
        cdef Py_ssize_t a, b
        cdef Matrix row, window = self.window()
        cdef double mean
        for a in range(self.n_cells):
            row = matrix(&self.corrections[j, self.position(a), 0], 1, window.columns)
            mean = law.mean.data[a]
            add(row, weight * mean, window)
            row.data[window.columns] += weight * mean
            for b in range(self.n_cells):
                row.data[self.position(b)] += 0.5 * weight * (
                    at(law.covariance, a, b)[0] + mean * law.mean.data[b]
                )

    def backward(self):
        """Smooth. `corrections` and its transpose complete the windows' moments."""
        cdef Py_ssize_t sequence, first, last, t
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                first = self.bounds[sequence] + self.order
                last = self.bounds[sequence + 1] - 1
                for t in range(last, first - 1, -1):
                    self.select(t)
                    if t > first:
                        self.chain.retreat(t)
                    if self.n_cells:
                        self.smooth_gaps(t, t == first, t == last)
