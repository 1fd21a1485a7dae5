# The missing entries of an autoregression, which are its only hidden state.

@cython.final
cdef class Gaps:
    """One Gaussian per state over the missing entries of a window, in their order.

    The old entries are those of the lags. In a sequence's first window, source i gives
    them the law ``initial[sequence, i]`` if they precede the sequence. Otherwise they
    are independent, with the `means` and `variances` of their channels. The Gaussians
    of the last `n_kept` rows are stored, and `final` receives those that would
    continue each sequence. Under Student's t they hold squared scales, which
    `inflations` turn into covariances.
    """

    cdef Chain chain
    cdef Windows windows
    cdef ResidualLaw noise
    cdef const double[:, :, ::1] whiteners
    cdef const double[:, :, :, :] initial
    cdef const double[:, ::1] means, variances
    cdef double[:, :, :, ::1] final
    cdef readonly double[:, :, ::1] corrections  # with its transpose, to the moments
    cdef double[:, ::1] weights, inflations, previous, roots, parts, scratch, slopes
    cdef double[::1] states, window, pairs, distances, by_weight, residual
    cdef Py_ssize_t[::1] positions, channels, state_starts
    cdef Py_ssize_t n, count, step, n_kept
    cdef Py_ssize_t sequence, t, size, n_old, n_later  # of the selected window
    cdef bint is_first
    cdef double work

    def __init__(
        self, Chain chain, Windows windows, ResidualLaw noise, whiteners, initial,
        means, variances, final, Py_ssize_t n_kept,
    ):
        self.chain, self.windows, self.noise = chain, windows, noise
        self.whiteners, self.initial, self.final = whiteners, initial, final
        self.means, self.variances = means, variances
        self.n, self.count, self.n_kept = windows.n_channels, chain.n_regimes, n_kept
        cdef Py_ssize_t t, size, n_rows = windows.values.shape[0]
        cdef Py_ssize_t most = windows.max_gaps, n_pairs = chain.size * self.count
        self.step = most * (most + 1)
        self.previous, self.roots = np.zeros((2, chain.size, self.step))
        self.parts = np.zeros((n_pairs, self.step))
        self.scratch = np.zeros((9, self.step))
        self.slopes = np.zeros((most + 1, self.n))
        self.window, self.residual = np.zeros((2, windows.width))
        self.pairs, self.distances, self.by_weight = np.zeros((3, n_pairs))
        self.positions = np.zeros(most + 1, np.intp)
        self.channels = (np.arange(windows.width) - windows.n_inputs) % self.n
        self.state_starts = np.zeros(n_rows + 1, np.intp)
        for t in range(n_rows - n_kept, n_rows):
            size = chain.size * windows.sizes[t] * (windows.sizes[t] + 1)
            self.state_starts[t + 1] = self.state_starts[t] + size
        self.states = np.empty(self.state_starts[n_rows] + 1)
        self.inflations = np.zeros((n_rows * noise.is_heavy, chain.size))
        if chain.smoothing:
            self.corrections = np.zeros((chain.size, windows.width, windows.width))
            self.weights = np.empty((n_rows, chain.size))

    cdef int select(self, Py_ssize_t sequence, Py_ssize_t t) except -1 nogil:
        """Load row t's window with zeros in its gaps, and note where those are."""
        cdef Py_ssize_t k, width = self.windows.width
        self.windows.load(sequence, t, &self.window[0])
        self.sequence, self.t = sequence, t
        self.is_first = t == self.windows.first_scored(sequence)
        cdef Py_ssize_t count = 0, start = self.windows.n_inputs
        for k in range(start, width):  # gaps fall at random, so a branch would be slow
            self.positions[count] = k
            count += isnan(self.window[k]) != 0
        self.size, self.n_old, self.n_later = count, 0, 0
        for k in range(count):
            self.window[self.positions[k]] = 0
            self.n_old += self.positions[k] < width - self.n
            self.n_later += self.positions[k] >= start + self.n
        cdef double size = self.size
        size *= self.n * size + size * size
        return poll(&self.work, self.chain.size * self.count * (50 + size))

    cdef inline Py_ssize_t channel(self, Py_ssize_t entry) noexcept nogil:
        return self.channels[self.positions[entry]]

    cdef inline bint is_fresh(self) noexcept nogil:
        """Whether no state of the chain comes before the selected row."""
        return not self.chain.continues and self.t == self.chain.firsts[self.sequence]

    cdef inline Gaussian stored(self, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t size = self.windows.sizes[t]
        cdef Py_ssize_t start = self.state_starts[t] + j * size * (size + 1)
        return gaussian(&self.states[start], size)

    cdef inline Gaussian part(
        self, Py_ssize_t pair, Py_ssize_t size
    ) noexcept nogil:
        return gaussian(&self.parts[pair, 0], size)

    cdef inline Gaussian spare(self, Py_ssize_t k, Py_ssize_t size) noexcept nogil:
        return gaussian(&self.scratch[k, 0], size)

    cdef void load_lags(
        self, Gaussian out, Py_ssize_t i, bint from_store
    ) noexcept nogil:
        """The filtered law of the old entries, after state i."""
        cdef Py_ssize_t a, b, size, old = self.n_old
        cdef Gaussian law
        if old and not self.is_first:
            size = self.windows.sizes[self.t - 1]
            law = gaussian(&self.previous[i, 0], size)
            law = self.stored(self.t - 1, i) if from_store else law
            copy(out, marginal(law, size - old, old))
        elif self.windows.lags.shape[0]:
            size = self.initial.shape[3]
            for a in range(old):
                out.mean.data[a] = self.initial[self.sequence, i, size, a]
                for b in range(old):
                    at(out.covariance, a, b)[0] = self.initial[self.sequence, i, a, b]
        else:
            clear(out.covariance)
            i = self.chain.regimes[i]
            for a in range(old):
                out.mean.data[a] = self.means[i, self.channel(a)]
                at(out.covariance, a, a)[0] = self.variances[i, self.channel(a)]

    cdef inline void load_roots(self, Py_ssize_t size, bint from_store) noexcept nogil:
        """Write the entries as mean + root z: z is standard if old, and free if new."""
        cdef Py_ssize_t i, a
        cdef Gaussian root
        for i in range(self.chain.size):
            root = gaussian(&self.roots[i, 0], size)
            for a in range(size * (size + 1)):
                root.covariance.data[a] = 0
            add_identity(root.covariance, size)
            if self.n_old:
                self.load_lags(marginal(root, 0, self.n_old), i, from_store)
                cholesky(marginal(root, 0, self.n_old).covariance)

    cdef inline void load_state(
        self, Py_ssize_t size, Py_ssize_t j, const double* residual
    ) noexcept nogil:
        """Gather the residual's slopes S in the gaps, itself, S S' and S residual."""
        cdef Py_ssize_t a, k, n = self.n, width = self.windows.width
        cdef Gaussian gram = self.spare(0, size)
        cdef Matrix slopes = matrix(&self.slopes[0, 0], size, n)
        cdef const double* whitener = &self.whiteners[j, 0, 0]
        for k in range(n):
            for a in range(size):
                slopes.data[a * n + k] = whitener[self.positions[a]]
            slopes.data[size * n + k] = (
                residual[k] if residual else dot(whitener, &self.window[0], width)
            )
            whitener += width
        if size > SMALL:
            set_product(gram.covariance, slopes, transposed(slopes))
        for a in range(size):
            gram.mean.data[a] = dot(at(slopes, a, 0), at(slopes, size, 0), n)
            for k in range(0 if size > SMALL else a + 1):
                at(gram.covariance, a, k)[0] = dot(
                    at(slopes, a, 0), at(slopes, k, 0), n
                )
        mirror(gram.covariance)

    cdef inline double set_residual(self, Matrix entries) noexcept nogil:
        """Set `residual` for these values of the gaps; return its squared length."""
        cdef Py_ssize_t a, k, n = self.n
        cdef const double* slopes = &self.slopes[0, 0]
        cdef double total
        for k in range(n):
            total = slopes[entries.columns * n + k]
            for a in range(entries.columns):
                total += entries.data[a] * slopes[a * n + k]
            self.residual[k] = total
        return dot(&self.residual[0], &self.residual[0], n)

    cdef inline double observe(
        self, Py_ssize_t size, Py_ssize_t pair, Py_ssize_t source
    ) noexcept nogil:
        """Condition the entries on the loaded row, into `part`; return its log density.

        This is least squares for z, which needs no inverse of the lags' covariance.
        The state's scale is left out. Student's t takes the Gaussian gain.
        """
        cdef Gaussian out = self.part(pair, size), gram = self.spare(0, size)
        cdef Gaussian root = gaussian(&self.roots[source, 0], size)
        cdef Gaussian fit = self.spare(1, size), half = gaussian(fit.mean.data, size)
        cdef Py_ssize_t n_seen = self.n - size + self.n_old
        product(half.covariance, 1, gram.covariance, root.covariance, TRIANGULAR)
        product(
            fit.covariance, 1, transposed(half.covariance), root.covariance,
            LOWER | TRIANGULAR,
        )
        add_identity(fit.covariance, self.n_old)
        product(half.mean, 1, gram.mean, root.covariance, TRIANGULAR)
        add_product(half.mean, 1, root.mean, half.covariance)
        # Below the factor come the new root and, in the last row, the whitened step.
        assign(half.covariance, root.covariance)
        cholesky(rows_of(fit.covariance, 0, 2 * size + 1))
        product(out.covariance, 1, half.covariance, transposed(half.covariance), LOWER)
        mirror(out.covariance)
        assign(out.mean, root.mean)
        add_product(out.mean, -1, half.mean, transposed(half.covariance))
        solve_upper(fit.covariance, transposed(half.mean))
        self.distances[pair] = self.set_residual(out.mean) + squared_norm(
            half.mean.data, self.n_old
        )
        return (
            self.noise.constants[n_seen]
            - log_diagonal(fit.covariance, 0)
            - 0.5 * self.noise.penalty(self.distances[pair], n_seen)
        )

    cdef inline void observe_pairs(
        self, Py_ssize_t size, const double* residuals, bint skips
    ) noexcept nogil:
        """`observe` for each state and source, unless skipped for a zero in `pairs`."""
        cdef Py_ssize_t i, j, pair, source, count = self.count
        # One source stands for all if the lags are known, or in a chain's first row.
        cdef bint is_alike = not skips and (self.is_fresh() or not self.n_old)
        cdef bint is_loaded
        cdef double density
        self.load_roots(size, skips)
        for j in range(self.chain.size):
            is_loaded = False
            for i in range(count):
                pair = j * count + i
                if skips and self.pairs[pair] == 0:
                    continue
                if not is_loaded:
                    self.load_state(
                        size, j, residuals + j * self.n if residuals else NULL
                    )
                if is_loaded and is_alike:
                    copy(self.part(pair, size), self.part(pair - 1, size))
                    self.pairs[pair] = self.pairs[pair - 1]
                    self.distances[pair] = self.distances[pair - 1]
                else:
                    source = self.chain.regimes[j] if is_alike else i
                    density = self.observe(size, pair, self.chain.sources[j] + source)
                    self.pairs[pair] = self.pairs[pair] if skips else density
                is_loaded = True

    cdef int filter(
        self, Py_ssize_t sequence, Py_ssize_t t, const double* log_scales,
        const double* residuals,
    ) except -1 nogil:
        """Filter row t, given NULL or its states' residuals with zeros in the gaps."""
        cdef Py_ssize_t j, count = self.count
        cdef Gaussian state
        self.select(sequence, t)
        observe_unrolled(self, residuals, False)
        for j in range(self.chain.size * count):
            self.pairs[j] += log_scales[j // count]
        self.chain.step_pairs(t, self.is_fresh(), &self.pairs[0])
        for j in range(self.chain.size):
            state = gaussian(&self.previous[j, 0], self.size)
            collapse(
                state, self.part(j * count, self.size), self.step,
                matrix(&self.pairs[j * count], 1, count),
            )
            if self.state_starts[t + 1] > self.state_starts[t]:
                copy(self.stored(t, j), state)
        for j in range(self.chain.size * count if self.noise.is_heavy else 0):
            if self.pairs[j] > 0:
                self.inflations[t, j // count] += self.pairs[j] * self.noise.inflation(
                    self.distances[j], self.n - self.size + self.n_old
                )
        return 0

    cdef void keep_last(self, Py_ssize_t sequence) noexcept nogil:
        """After a sequence's last row, put the entries of its last lags in `final`."""
        cdef Py_ssize_t j, size = self.final.shape[3]
        cdef Gaussian state
        if size and self.size and self.t == self.chain.ends[sequence] - 1:
            for j in range(self.chain.size):
                state = gaussian(&self.final[sequence, j, 0, 0], size)
                copy(
                    marginal(state, 0, self.n_later),
                    self.later_entries(gaussian(&self.previous[j, 0], self.size)),
                )

    cdef inline Gaussian later_entries(self, Gaussian law) noexcept nogil:
        """The part of a window's law that the next row has as its old entries."""
        return marginal(law, self.size - self.n_later, self.n_later)

    cdef inline bint has_later(self) noexcept nogil:
        return self.n_later and self.t + 1 < self.chain.ends[self.sequence]

    cdef void observe_again(self, double cutoff, bint is_adjoint) noexcept nogil:
        """Recompute the parts that matter by more than `cutoff`.

        `pairs` gets their shares of their states, and zero for the others.
        """
        cdef Py_ssize_t i, j, later = is_adjoint * self.has_later() * self.n_later
        cdef double origin, weight
        for j in range(self.chain.size):
            weight = fabs(self.chain.proba[self.t, j])
            for i in range(later * (later + 1)):
                weight += fabs(self.previous[j, i])
            for i in range(self.count):
                origin = self.chain.origins[self.t, j, i]
                if origin * weight <= cutoff:
                    origin = 0
                self.pairs[j * self.count + i] = origin
        observe_unrolled(self, NULL, True)

    cdef int smooth(self, Py_ssize_t sequence, Py_ssize_t t) except -1 nogil:
        """Smooth row t's window, and pass its old entries on in `previous`."""
        cdef Py_ssize_t i, j, count = self.count, span = self.chain.size // self.count
        self.select(sequence, t)
        if t > self.chain.firsts[sequence]:
            self.chain.retreat(t)
        # Tempering can raise a negligible probability.
        self.observe_again(NEGLIGIBLE if self.chain.beta == 1 else 0, False)
        for j in range(self.chain.size):
            self.smooth_state(j)
        for i in range(0 if self.is_first else self.chain.size):
            collapse(
                gaussian(&self.previous[i, 0], self.n_old),
                self.part(i, self.size),  # state i's successors lie evenly from here
                span * count * self.step,
                matrix(&self.chain.shares[i, 0], 1, count),
            )
        return 0

    cdef void smooth_state(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t pair, size = self.size, first = j * self.count
        cdef Py_ssize_t n_seen = self.n - size + self.n_old
        cdef Gaussian part, filtered = self.spare(3, size)
        cdef Gaussian state = self.stored(self.t, j)
        cdef double weight = 0, total = 0, proba = self.chain.proba[self.t, j]
        for pair in range(first, first + self.count):
            part = self.part(pair, size)
            if self.pairs[pair] == 0:
                copy(part, state)
                continue
            total += self.pairs[pair]
            weight += self.noise.weigh(
                self.pairs[pair] * proba, self.distances[pair], n_seen
            )
            if self.has_later():
                copy(filtered, part)
                smooth_window(
                    part, filtered, gaussian(&self.previous[j, 0], self.n_later),
                    self.chain.damping, &self.scratch[4, 0],
                )
        self.weights[self.t, j] = weight
        if total > 0:
            for pair in range(first, first + self.count):
                self.pairs[pair] /= total
            collapse(
                state, self.part(first, size), self.step,
                matrix(&self.pairs[first], 1, self.count),
            )
            clear(filtered.covariance)
            add(filtered.covariance, proba, state.covariance)
            add_product(filtered.covariance, weight, transposed(state.mean), state.mean)
            clear(filtered.mean)
            add(filtered.mean, weight, state.mean)
            self.correct(j, filtered)

    cdef void correct(self, Py_ssize_t j, Gaussian sums) noexcept nogil:
        """Add half of what the gaps give to window window', from their raw moments."""
        cdef Py_ssize_t a, b
        cdef double* row
        cdef const double* window = &self.window[0]
        cdef double first
        for a in range(self.size):
            row, first = &self.corrections[j, self.positions[a], 0], sums.mean.data[a]
            for b in range(self.windows.width):
                row[b] += first * window[b]
            for b in range(self.size):
                row[self.positions[b]] += 0.5 * at(sums.covariance, a, b)[0]

    cdef int reverse(self, Py_ssize_t sequence, Py_ssize_t t) except -1 nogil:
        """The adjoint of `filter`.

        `previous` holds the derivatives by each state's later entries on entry, and by
        the old entries on return, laid out as Gaussians.
        """
        cdef Py_ssize_t i, j, pair, count = self.count
        cdef Gaussian part, state
        cdef Matrix shift
        cdef bint is_loaded
        self.select(sequence, t)
        self.observe_again(NEGLIGIBLE, True)
        shift = self.spare(3, self.size).mean
        for j in range(self.chain.size):
            # The roots have served, and give way to the derivatives by each state.
            state = gaussian(&self.roots[j, 0], self.size)
            clear(state.mean)
            clear(state.covariance)
            if self.has_later():
                part = gaussian(&self.previous[j, 0], self.n_later)
                copy(self.later_entries(state), part)
            for pair in range(j * count, (j + 1) * count):
                self.by_weight[pair] = 0
                if self.pairs[pair] != 0:
                    part = self.part(pair, self.size)
                    set_sum(shift, part.mean, -1, self.stored(t, j).mean)
                    self.by_weight[pair] = by_weight_of(state, shift, part.covariance)
        self.chain.reverse(t, t == self.chain.firsts[sequence], &self.by_weight[0])
        for i in range(self.chain.size):
            clear(matrix(&self.previous[i, 0], self.n_old + 1, self.n_old))
        for j in range(self.chain.size):
            self.weights[t, j], is_loaded = 0, False
            for i in range(count):
                if self.pairs[j * count + i] != 0:
                    if not is_loaded:
                        self.load_state(self.size, j, NULL)
                    is_loaded = True
                    self.reverse_pair(j, i)
        return 0

    cdef void reverse_pair(self, Py_ssize_t j, Py_ssize_t i) noexcept nogil:
        """The adjoint of `observe`, whose result N(m, V) has the derivatives a and B.

        With g the derivative by the log density, the parameters get their gradient
        from the sums of EM, in which the entries have the signed moments g, V a and
        g V + 2 V B V about m. With H = S S', h = -S residual(m) and G = I - H V, the
        lags' mean gets g h + G a, and their covariance G B G' plus half of
        G a h' + h a' G' + g (h h' - G H). Student's t reweights the terms in h and m.
        """
        cdef Py_ssize_t size = self.size, old = self.n_old, pair = j * self.count + i
        cdef Py_ssize_t source = self.chain.sources[j] + i
        cdef Gaussian part = self.part(pair, size), total = gaussian(
            &self.roots[j, 0], size
        )
        cdef Gaussian lags = gaussian(&self.previous[source, 0], old)
        cdef Gaussian one = self.spare(1, size), two = self.spare(2, size)
        cdef Matrix gram = self.spare(0, size).covariance, a = self.spare(3, size).mean
        cdef Matrix half = self.spare(3, size).covariance, keep, h, kept
        cdef double origin = self.chain.origins[self.t, j, i]
        cdef double g = self.chain.pairs[source, self.chain.regimes[j]]
        cdef double weight = self.noise.weigh(
            g, self.distances[pair], self.n - size + old
        )
        self.weights[self.t, j] += weight
        set_sum(one.mean, part.mean, -1, self.stored(self.t, j).mean)
        assign(a, total.mean)
        add_product(a, 2, one.mean, total.covariance)  # a and B still lack `origin`

        clear(one.mean)
        add_product(one.mean, origin, a, part.covariance)
        clear(one.covariance)
        add(one.covariance, g, part.covariance)
        set_product(half, total.covariance, part.covariance)
        add_product(one.covariance, 2 * origin, part.covariance, half)
        add_product(one.covariance, 2, transposed(one.mean), part.mean)
        add_product(one.covariance, weight, transposed(part.mean), part.mean)
        add(one.mean, weight, part.mean)
        self.correct(j, one)
        if self.is_first or not old:
            return

        keep, half = rows_of(two.covariance, 0, old), rows_of(half, 0, old)
        h, kept = columns_of(one.mean, 0, old), columns_of(two.mean, 0, old)
        clear(keep)
        add_identity(keep, old)
        add_product(keep, -1, rows_of(gram, 0, old), part.covariance)
        set_product(kept, a, transposed(keep))
        self.set_residual(part.mean)
        for i in range(old):
            h.data[i] = -dot(&self.slopes[i, 0], &self.residual[0], self.n)
        add(lags.mean, weight, h)
        add(lags.mean, origin, kept)
        set_product(half, keep, total.covariance)
        add_product(lags.covariance, origin, half, transposed(keep))
        add_product(lags.covariance, origin / 2, transposed(kept), h)
        add_product(lags.covariance, origin / 2, transposed(h), kept)
        add_product(lags.covariance, weight / 2, transposed(h), h)
        add_product(lags.covariance, -g / 2, keep, columns_of(gram, 0, old))

    cdef Py_ssize_t locate(
        self, Py_ssize_t sequence, Py_ssize_t t, bint is_smoothed
    ) except -2 nogil:
        """Select the window that knows row t's gaps; return how many come before them.

        Only the first window after it knows a row that is conditioned on, and only
        once smoothed. If none does, the result is -1.
        """
        cdef Py_ssize_t entry = 0, home = max(t, self.windows.first_scored(sequence))
        if home >= self.chain.ends[sequence] or (home > t and not is_smoothed):
            return -1
        self.select(sequence, home)
        cdef Py_ssize_t start = self.windows.width - (home - t + 1) * self.n
        while entry < self.size and self.positions[entry] < start:
            entry += 1
        return entry

    def fill(
        self,
        const Py_ssize_t[::1] rows,
        const Py_ssize_t[::1] gap_counts,
        const double[:, :, :] weights,
        double[:, :, ::1] means,
        double[:, :, :, ::1] covariances,
        bint is_smoothed,
    ):
        """Write the moments of some rows' gaps, mixed over the states in several ways.

        Row ``rows[k]`` has the weights ``weights[k, m]``, and its results go to
        ``[k, m]``. Cells that no window knows are left alone, as are `covariances` if
        it is empty.
        """
        cdef Py_ssize_t k, m, j, a, b, entry, size, sequence = 0
        cdef Gaussian mixed, part
        cdef double excess
        with nogil:
            for k in range(rows.shape[0]):
                while self.chain.ends[sequence] <= rows[k]:
                    sequence += 1
                size = gap_counts[rows[k]]
                entry = self.locate(sequence, rows[k], is_smoothed) if size else -1
                for m in range(weights.shape[1] if entry >= 0 else 0):
                    for j in range(self.chain.size):
                        self.pairs[j] = weights[k, m, j]
                    mixed = self.spare(0, size)
                    collapse(
                        mixed, marginal(self.stored(self.t, 0), entry, size),
                        self.size * (self.size + 1),
                        matrix(&self.pairs[0], 1, self.chain.size),
                    )
                    for j in range(self.chain.size if self.noise.is_heavy else 0):
                        if self.pairs[j] != 0:
                            excess = self.pairs[j] * (self.inflations[self.t, j] - 1)
                            part = marginal(self.stored(self.t, j), entry, size)
                            add(mixed.covariance, excess, part.covariance)
                    for a in range(size):
                        j = self.channel(entry + a)
                        means[k, m, j] = mixed.mean.data[a]
                        for b in range(size if covariances.shape[0] else 0):
                            covariances[k, m, j, self.channel(entry + b)] = at(
                                mixed.covariance, a, b
                            )[0]

    def predict(
        self,
        const double[:, :, ::1] coefs,
        const double[:, :, ::1] priors,
        double[:, :, :, ::1] means,
        double[:, :, :, ::1] variances,
        double[:, :, ::1] covariances,
    ):
        """Add the missing lags' part to the predictions ``coefs[j] @ window``.

        `priors`, `means` and `variances` are indexed by row, state and source, and
        `covariances` sums over the last two.
        """
        cdef Py_ssize_t sequence, first, t, j
        cdef double[:, ::1] half = np.empty_like(self.slopes)
        for sequence in range(self.chain.ends.shape[0]):
            first = self.windows.first_scored(sequence)
            for t in range(first, self.chain.ends[sequence]):
                self.select(sequence, t)
                for j in range(self.chain.size if self.n_old else 0):
                    self.predict_state(
                        j, &coefs[j, 0, 0], &priors[t, j, 0], &means[t, j, 0, 0],
                        &variances[t, j, 0, 0], &covariances[t, 0, 0], &half[0, 0],
                    )

    cdef void predict_state(
        self, Py_ssize_t j, const double* coefs, const double* priors, double* means,
        double* variances, double* covariance, double* scratch,
    ) noexcept nogil:
        cdef Py_ssize_t i, a, k, n = self.n, old = self.n_old
        cdef Gaussian lags = self.spare(0, old)
        cdef Matrix slopes = matrix(&self.slopes[0, 0], old, n)
        cdef Matrix half = matrix(scratch, old, n)
        for k in range(n):
            for a in range(old):
                self.slopes[a, k] = coefs[self.positions[a]]
            coefs += self.windows.width - n
        for i in range(self.count):
            self.load_lags(lags, self.chain.sources[j] + i, True)
            add_product(matrix(means + i * n, 1, n), 1, lags.mean, slopes)
            set_product(half, lags.covariance, slopes)
            add_product(matrix(covariance, n, n), priors[i], transposed(slopes), half)
            for a in range(old):
                for k in range(n):
                    variances[i * n + k] += self.slopes[a, k] * scratch[a * n + k]


cdef inline bint substitute(
    Gaussian law, Gaussian later, double* scratch
) noexcept nogil:
    """Give the last entries their `later` law; return False if theirs is singular.

    This is `revise` without damping, at less cost: the last entries' gain is the
    identity, and only the first ones need a regression.
    """
    cdef Py_ssize_t i, size = later.mean.columns, count = law.mean.columns - size
    cdef Gaussian first = marginal(law, 0, count), last = marginal(law, count, size)
    cdef Matrix below = columns_of(rows_of(law.covariance, count, size), 0, count)
    cdef Matrix above = columns_of(rows_of(law.covariance, 0, count), count, size)
    cdef Matrix factor = matrix(scratch, size, size)
    cdef Matrix gain = matrix(scratch + size * size, size, count)
    assign(factor, last.covariance)
    cholesky(factor)
    for i in range(size):
        if at(factor, i, i)[0] == 0:
            return False
    if count:
        assign(gain, below)
        solve(factor, gain)
        add(last.mean, -1, later.mean)
        add_product(first.mean, -1, last.mean, gain)
        set_product(below, later.covariance, gain)
        add(above, -1, transposed(below))
        add_product(first.covariance, -1, above, gain)
        assign(above, transposed(below))
    copy(last, later)
    return True


cdef inline void smooth_window(
    Gaussian out, Gaussian earlier, Gaussian later, double damping, double* scratch
) noexcept nogil:
    """Revise `out`, a copy of `earlier`, by the smoothed law of its last entries."""
    cdef Py_ssize_t size = later.mean.columns, start = out.mean.columns - size
    if not substitute(out, later, scratch) or widened(out, earlier, damping) != 0:
        revise(
            out, earlier, marginal(earlier, start, size),
            rows_of(earlier.covariance, start, size), later, damping, scratch,
        )


cdef enum:
    SMALL = 6  # up to this many gaps reach the compiler as a constant


cdef inlining_void observe_unrolled(
    Gaps gaps, const double* residuals, bint skips
) noexcept nogil:
    if gaps.size == 1:
        gaps.observe_pairs(1, residuals, skips)
    elif gaps.size == 2:
        gaps.observe_pairs(2, residuals, skips)
    elif gaps.size == 3:
        gaps.observe_pairs(3, residuals, skips)
    elif gaps.size == 4:
        gaps.observe_pairs(4, residuals, skips)
    elif gaps.size == 5:
        gaps.observe_pairs(5, residuals, skips)
    elif gaps.size == SMALL:
        gaps.observe_pairs(SMALL, residuals, skips)
    else:
        gaps.observe_pairs(gaps.size, residuals, skips)
