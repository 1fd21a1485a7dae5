# Kim's filter and smoother for the two models with a hidden state.

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define SKSSM_INLINING_VOID __attribute__((flatten)) void
    #else
    #define SKSSM_INLINING_VOID void
    #endif
    """
    # Returned by a function that wants all of its calls inlined.
    ctypedef void inlining_void "SKSSM_INLINING_VOID"


ctypedef struct Shape:
    Py_ssize_t dim  # of one process
    Py_ssize_t width  # of its stacked lags
    Py_ssize_t n_processes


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
    cdef const Py_ssize_t[::1] bounds, pattern_of_row
    cdef const double[:, ::1] offsets
    cdef const double[:, :, ::1] coefs, noises, initial, scores
    cdef const double[:, :, :, ::1] roots
    cdef double[:, :, :, :, ::1] states
    cdef double[:, ::1] previous, current, predicted, parts, scratch, weights
    cdef readonly double[:, :, ::1] sum_next, sum_cross, sum_lag
    cdef Py_ssize_t n_regimes
    cdef Shape shape
    cdef double work, row_work

    def __init__(self, chain, bounds, coefs, noises, initial, states):
        self.chain, self.bounds, self.states = chain, bounds, states
        self.coefs, self.noises, self.initial = coefs, noises, initial
        n_regimes, dim, width = coefs.shape
        self.n_regimes, self.shape = n_regimes, Shape(dim, width, states.shape[2])
        room = initial[0].size
        self.previous, self.current = np.zeros((2, n_regimes, room))
        self.predicted, self.parts = np.zeros((2, n_regimes**2, room))
        self.weights = np.zeros((n_regimes, n_regimes))
        self.scratch = np.zeros((4, room))
        self.sum_next = np.zeros((n_regimes, dim, dim))
        self.sum_cross = np.zeros((n_regimes, dim, width))
        self.sum_lag = np.zeros((n_regimes, width, width))
        self.row_work = n_regimes**2 * (200 + room * width)

    def forward(self, pattern_of_row, roots, scores, offsets):
        """Filter the rows that `Channels.reduce` made."""
        cdef Py_ssize_t sequence, first, t
        self.pattern_of_row, self.roots = pattern_of_row, roots
        self.scores, self.offsets = scores, offsets
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                first = self.bounds[sequence]
                self.chain.begin(sequence)
                for t in range(first, self.bounds[sequence + 1]):
                    filter_unrolled(self, t, t == first)
                    poll(&self.work, self.row_work)
                self.chain.end(sequence)
        self.scores, self.offsets = None, None

    def backward(self):
        """Replace the filtered states of all rows by smoothed ones; form the sums."""
        cdef Py_ssize_t sequence, first, t
        with nogil:
            for sequence in range(self.bounds.shape[0] - 1):
                first = self.bounds[sequence]
                for t in range(self.bounds[sequence + 1] - 1, first, -1):
                    self.chain.retreat(t)
                    smooth_unrolled(self, t)
                    poll(&self.work, self.row_work)

    cdef inline Gaussian stored(
        self, Shape s, Py_ssize_t t, Py_ssize_t j, Py_ssize_t process
    ) noexcept nogil:
        return gaussian(&self.states[t, j, process, 0, 0], s.width)

    cdef inline Matrix predict(
        self, Shape s, Gaussian out, Gaussian state, Py_ssize_t first
    ) noexcept nogil:
        """Step the processes in `state` by the equations from `first` on.

        Returns the covariance of the new state with the old.
        """
        cdef Py_ssize_t k, width = s.width, size = s.n_processes * s.width
        cdef Matrix coefs, noise, cross = matrix(&self.scratch[0, 0], size, size)
        for k in range(s.n_processes):
            coefs = matrix(&self.coefs[first + k, 0, 0], s.dim, width)
            propagate(
                rows_of(cross, k * width, width),
                coefs,
                rows_of(state.covariance, k * width, width),
            )
            propagate(
                transposed(columns_of(out.mean, k * width, width)),
                coefs,
                transposed(columns_of(state.mean, k * width, width)),
            )
        for k in range(s.n_processes):
            propagate(
                rows_of(out.covariance, k * width, width),
                matrix(&self.coefs[first + k, 0, 0], s.dim, width),
                transposed(columns_of(cross, k * width, width)),
            )
            noise = marginal(out, k * width, s.dim).covariance
            add(noise, 1, matrix(&self.noises[first + k, 0, 0], s.dim, s.dim))
        return cross

    cdef inline double observe(
        self, Shape s, Gaussian out, Gaussian prior, Py_ssize_t t, Py_ssize_t j
    ) noexcept nogil:
        """Condition on score = root' x + N(0, I), for regime j's visible x.

        Returns the log density of the score, without the powers of 2 pi.
        """
        cdef Py_ssize_t dim = s.dim, size = s.n_processes * s.width
        cdef Py_ssize_t start = j * s.width if s.n_processes > 1 else 0
        cdef Py_ssize_t pattern = self.pattern_of_row[t]
        cdef Matrix root = matrix(&self.roots[pattern, j, 0, 0], dim, dim)
        cdef Matrix factor = matrix(&self.scratch[0, 0], dim, dim)
        # The last column holds the error, so that one solve whitens both.
        cdef Matrix both = matrix(&self.scratch[1, 0], dim, size + 1)
        cdef Matrix gain = columns_of(both, 0, size), error = columns_of(both, size, 1)
        cdef double distance = 0
        set_product(gain, transposed(root), rows_of(prior.covariance, start, dim))
        set_product(factor, columns_of(gain, start, dim), root)
        add_identity(factor, dim)
        assign(error, matrix(&self.scores[t, j, 0], dim, 1))
        add_product(transposed(error), -1, columns_of(prior.mean, start, dim), root)
        cholesky(factor)
        solve_lower(factor, both)
        copy(out, prior)
        add_product(out.mean, 1, transposed(error), gain)
        add_product(out.covariance, -1, transposed(gain), gain)
        add_product(matrix(&distance, 1, 1), 1, transposed(error), error)
        return -0.5 * distance - log_diagonal(factor)

    cdef inline void filter_regime(
        self, Shape s, Py_ssize_t t, Py_ssize_t j, bint first
    ) noexcept nogil:
        cdef Py_ssize_t i, size = s.n_processes * s.width
        cdef Gaussian prior, part
        cdef double weight
        for i in range(self.n_regimes):
            weight = self.offsets[t, j]
            prior = gaussian(&self.predicted[i, 0], size)
            if first:
                prior = gaussian(&self.initial[j, 0, 0], size)
            elif s.n_processes == 1 or j == 0:  # several processes step alike for any j
                self.predict(s, prior, gaussian(&self.previous[i, 0], size), j)
            part = gaussian(&self.parts[j * self.n_regimes + i, 0], size)
            self.weights[j, i] = weight + self.observe(s, part, prior, t, j)

    cdef inline void filter_row(self, Shape s, Py_ssize_t t, bint first) noexcept nogil:
        cdef Py_ssize_t j, k, size = s.n_processes * s.width
        cdef Py_ssize_t slot = t + self.states.shape[0] - self.scores.shape[0]
        cdef Gaussian state
        for j in range(self.n_regimes):
            self.filter_regime(s, t, j, first)
        self.chain.step_pairs(t, first, &self.weights[0, 0])
        for j in range(self.n_regimes):
            state = gaussian(&self.previous[j, 0], size)
            collapse(
                state, gaussian(&self.parts[j * self.n_regimes, 0], size),
                size * (size + 1), matrix(&self.weights[j, 0], 1, self.n_regimes),
            )
            for k in range(s.n_processes if slot >= 0 else 0):
                copy(self.stored(s, slot, j, k), marginal(state, k * s.width, s.width))

    cdef inline void smooth_pair(
        self, Shape s, Gaussian out, Gaussian earlier, Gaussian later, Py_ssize_t j,
        double weight,
    ) noexcept nogil:
        """Smooth one process across a step of equation j; add to that one's sums."""
        cdef Py_ssize_t dim = s.dim, width = s.width
        cdef Matrix cross = matrix(&self.sum_cross[j, 0, 0], dim, width)
        cdef Link link
        link.predicted = gaussian(&self.predicted[0, 0], width)
        link.cross = self.predict(Shape(dim, width, 1), link.predicted, earlier, j)
        link.gain = matrix(&self.scratch[1, 0], width, width)
        smooth(out, earlier, link, later, self.chain.damping, &self.scratch[2, 0])
        add_moment(matrix(&self.sum_next[j, 0, 0], dim, dim), weight, later)
        add_moment(matrix(&self.sum_lag[j, 0, 0], width, width), weight, out)
        add_product(cross, weight, rows_of(later.covariance, 0, dim), link.gain)
        add_product(cross, weight, transposed(columns_of(later.mean, 0, dim)), out.mean)

    cdef inline void smooth_regime(
        self, Shape s, Py_ssize_t t, Py_ssize_t i
    ) noexcept nogil:
        """Smooth row t - 1 given regime i, across each equation j in turn.

        A single process is collapsed over the later regime j afterwards. With
        several, j is the process, whose gain ignores the later regime: that is
        collapsed beforehand.
        """
        cdef Py_ssize_t j, width = s.width, room = s.width * (s.width + 1)
        cdef bint is_single = s.n_processes == 1
        cdef Matrix shares = matrix(&self.chain.shares[i, 0], 1, self.n_regimes)
        cdef Gaussian earlier, later, out
        cdef double weight
        for j in range(self.n_regimes):
            weight = self.chain.pairs[i, j] if is_single else self.chain.proba[t - 1, i]
            if weight == 0:
                continue
            earlier = self.stored(s, t - 1, i, 0 if is_single else j)
            out = gaussian(&self.parts[j, 0], width)
            if is_single:
                later = self.stored(s, t, j, 0)
            else:
                later = gaussian(&self.current[0, 0], width)
                collapse(later, self.stored(s, t, 0, j), s.n_processes * room, shares)
            self.smooth_pair(s, out, earlier, later, j, weight)
            if not is_single:
                copy(earlier, out)
        if is_single:
            out = gaussian(&self.parts[0, 0], width)
            collapse(self.stored(s, t - 1, i, 0), out, room, shares)

    cdef inline void smooth_row(self, Shape s, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_regimes):
            self.smooth_regime(s, t, i)


# The usual small shapes reach the compiler as constants, and it unrolls their loops.

cdef inlining_void filter_unrolled(
    LatentPass p, Py_ssize_t t, bint first
) noexcept nogil:
    cdef Shape s = p.shape
    if s.dim == 2 and s.width == 2 and s.n_processes == 1:
        p.filter_row(Shape(2, 2, 1), t, first)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 2:
        p.filter_row(Shape(2, 2, 2), t, first)
    elif s.dim == 2 and s.width == 4 and s.n_processes == 1:
        p.filter_row(Shape(2, 4, 1), t, first)
    elif s.dim == 2:
        p.filter_row(Shape(2, s.width, s.n_processes), t, first)
    elif s.dim == 4 and s.width == 4 and s.n_processes == 1:
        p.filter_row(Shape(4, 4, 1), t, first)
    else:
        p.filter_row(s, t, first)


cdef inlining_void smooth_unrolled(LatentPass p, Py_ssize_t t) noexcept nogil:
    cdef Shape s = p.shape
    if s.width == 1:
        p.smooth_row(Shape(1, 1, s.n_processes), t)
    elif s.dim == 2 and s.width == 2:
        p.smooth_row(Shape(2, 2, s.n_processes), t)
    elif s.width == 4:
        p.smooth_row(Shape(s.dim, 4, s.n_processes), t)
    else:
        p.smooth_row(s, t)
