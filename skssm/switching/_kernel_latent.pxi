# Kim's filter and smoother for the two models with a hidden state.

cdef inline void propagate(Matrix out, Matrix coefs, Matrix x) noexcept nogil:
    """out = F x for the companion matrix F, whose other rows only shift the lags."""
    cdef Py_ssize_t dim = coefs.rows, older = coefs.columns - coefs.rows
    set_product(rows_of(out, 0, dim), coefs, x)
    assign(rows_of(out, dim, older), rows_of(x, 0, older))


@cython.final
cdef class LatentPass:
    """One Gaussian per regime over the stacked lags of the hidden processes.

    "dynamics" has one process, whose equation the regime picks. "observations" has
    one per regime, and the regime picks the visible one. `states` receives each
    process's Gaussian for the last rows, as many as it has room for.
    """

    cdef Chain chain
    cdef const Py_ssize_t[::1] bounds
    cdef const double[:, :, ::1] coefs, noises, initial
    cdef double[:, :, :, :, ::1] states
    cdef double[:, :, ::1] previous, current, predicted, parts, scratch
    cdef readonly double[:, :, ::1] sum_next, sum_cross, sum_lag
    cdef Py_ssize_t n_regimes, n_processes, dim, width, size
    cdef double work, row_work

    def __init__(self, chain, bounds, coefs, noises, initial, states):
        self.chain, self.bounds, self.states = chain, bounds, states
        self.coefs, self.noises, self.initial = coefs, noises, initial
        self.n_regimes, self.dim, self.width = coefs.shape
        self.n_processes = states.shape[2]
        self.size = self.n_processes * self.width
        shape = (self.size + 1, self.size)
        self.previous, self.current, self.predicted, self.parts = np.zeros(
            (4, self.n_regimes, *shape)
        )
        self.scratch = np.zeros((4, *shape))
        self.sum_next = np.zeros((self.n_regimes, self.dim, self.dim))
        self.sum_cross = np.zeros((self.n_regimes, self.dim, self.width))
        self.sum_lag = np.zeros((self.n_regimes, self.width, self.width))
        self.row_work = len(coefs) ** 2 * (200 + shape[1] ** 2 * coefs.shape[2])

    cdef inline Gaussian stored(
        self, Py_ssize_t t, Py_ssize_t j, Py_ssize_t process
    ) noexcept nogil:
        return gaussian(&self.states[t, j, process, 0, 0], self.width)

    cdef inline Matrix equation(self, Py_ssize_t j) noexcept nogil:
        return matrix(&self.coefs[j, 0, 0], self.dim, self.width)

    cdef inline Matrix predict(
        self, Gaussian out, Gaussian state, Py_ssize_t first
    ) noexcept nogil:
        """Step the processes in `state` by the equations from `first` on.

        Returns the covariance of the new state with the old.
        """
        cdef Py_ssize_t j, start, width = self.width, size = state.mean.columns
        cdef Matrix noise, cross = matrix(&self.scratch[0, 0, 0], size, size)
        for j in range(first, first + (1 if size == width else self.n_processes)):
            start = (j - first) * width
            propagate(
                rows_of(cross, start, width),
                self.equation(j),
                rows_of(state.covariance, start, width),
            )
            propagate(
                transposed(columns_of(out.mean, start, width)),
                self.equation(j),
                transposed(columns_of(state.mean, start, width)),
            )
        for j in range(first, first + (1 if size == width else self.n_processes)):
            start = (j - first) * width
            propagate(
                rows_of(out.covariance, start, width),
                self.equation(j),
                transposed(columns_of(cross, start, width)),
            )
            noise = marginal(out, start, self.dim).covariance
            set_sum(noise, noise, 1, matrix(&self.noises[j, 0, 0], self.dim, self.dim))
        return cross

    cdef inline double observe(
        self, Gaussian out, Gaussian prior, Py_ssize_t start, Matrix root, Matrix score
    ) noexcept nogil:
        """Condition on score = root' x + N(0, I), where x begins at `start`.

        Returns the log density of the score, without the powers of 2 pi.
        """
        cdef Py_ssize_t dim = self.dim, size = self.size
        cdef Matrix factor = matrix(&self.scratch[0, 0, 0], dim, dim)
        # The last column holds the error, so that one solve whitens both.
        cdef Matrix both = matrix(&self.scratch[1, 0, 0], dim, size + 1)
        cdef Matrix gain = columns_of(both, 0, size), error = columns_of(both, size, 1)
        cdef double distance = 0
        set_product(gain, transposed(root), rows_of(prior.covariance, start, dim))
        set_product(factor, columns_of(gain, start, dim), root)
        add_identity(factor, dim)
        assign(error, score)
        add_product(transposed(error), -1, columns_of(prior.mean, start, dim), root)
        cholesky(factor)
        solve_lower(factor, both)
        copy(out, prior)
        add_product(out.mean, 1, transposed(error), gain)
        add_product(out.covariance, -1, transposed(gain), gain)
        add_product(matrix(&distance, 1, 1), 1, transposed(error), error)
        return -0.5 * distance - log_diagonal(factor)

    cdef void filter_regime(
        self, Py_ssize_t t, Py_ssize_t j, bint first, Matrix root, Matrix score,
        double offset,
    ) noexcept nogil:
        cdef Py_ssize_t i, size = self.size
        cdef Py_ssize_t start = j * self.width if self.n_processes > 1 else 0
        cdef Gaussian prior
        cdef double weight
        for i in range(self.n_regimes):
            weight = self.chain.log_prior(i, j, first) + offset
            prior = gaussian(&self.predicted[i, 0, 0], size)
            if first:
                prior = gaussian(&self.initial[j, 0, 0], size)
            elif self.n_processes == 1 or j == 0:  # all processes step alike for any j
                self.predict(prior, gaussian(&self.previous[i, 0, 0], size), j)
            if weight > -INFINITY:
                weight += self.observe(
                    gaussian(&self.parts[i, 0, 0], size), prior, start, root, score
                )
            self.chain.weights[i] = weight
        collapse(
            gaussian(&self.current[j, 0, 0], size),
            gaussian(&self.parts[0, 0, 0], size),
            size * (size + 1),
            self.chain.weigh(t, j, first),
        )

    cdef void finish_row(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t j, process, width = self.width
        cdef Py_ssize_t slot = t + self.states.shape[0] - self.chain.proba.shape[0]
        cdef Gaussian state
        self.chain.advance(t)
        for j in range(self.n_regimes):
            state = gaussian(&self.current[j, 0, 0], self.size)
            copy(gaussian(&self.previous[j, 0, 0], self.size), state)
            if slot >= 0:
                for process in range(self.n_processes):
                    copy(
                        self.stored(slot, j, process),
                        marginal(state, process * width, width),
                    )

    def forward(
        self,
        const Py_ssize_t[::1] pattern_of_row,
        const double[:, :, :, ::1] roots,
        const double[:, :, ::1] scores,
        const double[:, ::1] offsets,
    ):
        """Filter the rows that `Channels.reduce` made."""
        cdef Py_ssize_t sequence, t, j, dim = self.dim
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                for t in range(self.bounds[sequence], self.bounds[sequence + 1]):
                    for j in range(self.n_regimes):
                        self.filter_regime(
                            t, j, t == self.bounds[sequence],
                            matrix(&roots[pattern_of_row[t], j, 0, 0], dim, dim),
                            matrix(&scores[t, j, 0], dim, 1),
                            offsets[t, j],
                        )
                    self.finish_row(t)
                    poll(&self.work, self.row_work)

    cdef void smooth_pair(
        self, Gaussian out, Gaussian earlier, Gaussian later, Py_ssize_t j, double weight
    ) noexcept nogil:
        """Smooth one process across a step of equation j, and add to that one's sums."""
        cdef Py_ssize_t dim = self.dim, width = self.width
        cdef Matrix cross = matrix(&self.sum_cross[j, 0, 0], dim, width)
        cdef Link link
        link.predicted = gaussian(&self.predicted[0, 0, 0], width)
        link.cross = self.predict(link.predicted, earlier, j)
        link.gain = matrix(&self.scratch[1, 0, 0], width, width)
        smooth(out, earlier, link, later, self.chain.damping, &self.scratch[2, 0, 0])
        add_moment(matrix(&self.sum_next[j, 0, 0], dim, dim), weight, later)
        add_moment(matrix(&self.sum_lag[j, 0, 0], width, width), weight, out)
        add_product(cross, weight, rows_of(later.covariance, 0, dim), link.gain)
        add_product(cross, weight, transposed(columns_of(later.mean, 0, dim)), out.mean)

    cdef void smooth_dynamics(self, Py_ssize_t t, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t j, size = self.size
        for j in range(self.n_regimes):
            if self.chain.pairs[i, j] != 0:
                self.smooth_pair(
                    gaussian(&self.parts[j, 0, 0], size),
                    self.stored(t - 1, i, 0), self.stored(t, j, 0),
                    j, self.chain.pairs[i, j],
                )
        collapse(
            self.stored(t - 1, i, 0),
            gaussian(&self.parts[0, 0, 0], size),
            size * (size + 1),
            matrix(&self.chain.shares[i, 0], 1, self.n_regimes),
        )

    cdef void smooth_observations(self, Py_ssize_t t, Py_ssize_t i) noexcept nogil:
        """The gain ignores the later regime, so that regime is collapsed first."""
        cdef Py_ssize_t process, width = self.width
        cdef Gaussian later = gaussian(&self.current[0, 0, 0], width)
        cdef Gaussian out = gaussian(&self.parts[0, 0, 0], width)
        for process in range(self.n_processes):
            collapse(
                later,
                self.stored(t, 0, process),
                self.size * (width + 1),
                matrix(&self.chain.shares[i, 0], 1, self.n_regimes),
            )
            self.smooth_pair(
                out, self.stored(t - 1, i, process), later,
                process, self.chain.proba[t - 1, i],
            )
            copy(self.stored(t - 1, i, process), out)

    def backward(self):
        """Replace the filtered states of all rows by smoothed ones; form the sums."""
        cdef Py_ssize_t sequence, t, i
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                for t in range(self.bounds[sequence + 1] - 1, self.bounds[sequence], -1):
                    self.chain.retreat(t)
                    for i in range(self.n_regimes):
                        if self.n_processes > 1:
                            self.smooth_observations(t, i)
                        else:
                            self.smooth_dynamics(t, i)
                    poll(&self.work, self.row_work)
