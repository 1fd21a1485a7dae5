# The missing entries of an autoregression, which are its only hidden state.

@cython.final
cdef class Gaps:
    """One Gaussian per state over the missing entries of a window, in their order.

    The old entries are those of the lags. In a sequence's first window, source i gives
    them the law ``initial[sequence, i]`` if they precede the sequence. Otherwise they
    are independent, with the `means` and `variances` of their channels. The Gaussians
    of the last `n_kept` rows are stored, and those of each sequence's last row. Under
    Student's t they hold squared scales, which `inflations` turn into covariances.
    """

    cdef Chain chain
    cdef Windows windows
    cdef Densities law
    cdef const double[:, :, :, ::1] initial
    cdef const double[:, :] means, variances
    cdef readonly double[:, :, ::1] corrections  # with its transpose, to the moments
    cdef double[:, ::1] inflations
    cdef Py_ssize_t[::1] starts  # of each row's Gaussians in `states`
    cdef list memory
    cdef Matrix messages, roots, parts, scratch  # each of their rows holds a Gaussian
    cdef Matrix window, residuals  # both with zeros in the gaps
    cdef double* states
    cdef double* slopes
    cdef double* residual
    cdef double* pairs
    cdef double* distances
    cdef Py_ssize_t* positions
    cdef Py_ssize_t n, count
    cdef Py_ssize_t t, size, n_old, n_later, n_seen  # of the selected window
    cdef bint is_first
    cdef double work

    def __init__(self, Densities law, initial, means, variances, Py_ssize_t n_kept):
        self.law, self.chain, self.windows = law, law.chain, law.windows
        self.initial, self.means, self.variances = initial, means, variances
        self.n, self.count = law.n, law.chain.n_regimes
        cdef Py_ssize_t t, size, end, n_rows = law.windows.n_rows
        cdef Py_ssize_t n_states = law.chain.size, width = law.windows.width
        cdef Py_ssize_t most = law.windows.max_gaps, room = most * (most + 1)
        cdef Py_ssize_t total = 2 * n_states * room  # for the other rows, in turn
        self.starts = np.empty(n_rows, np.intp)
        for t in range(n_rows):
            if (size := law.windows.sizes[t]) > 0:
                law.windows.seek(t)
                end = law.chain.ends[law.windows.sequence]
                self.starts[t] = t % 2 * n_states * room
                if t >= n_rows - n_kept or t == end - 1:
                    self.starts[t], total = total, total + n_states * size * (size + 1)
        self.memory = memory = []
        self.states = reserve(memory, total)
        self.messages = new_matrix(memory, n_states, room)
        self.roots = new_matrix(memory, n_states, room)
        self.parts = new_matrix(memory, n_states * self.count, room)
        self.scratch = new_matrix(memory, 4, room)
        self.window = new_matrix(memory, 1, width)
        self.residuals = new_matrix(memory, 1, n_states * self.n)
        self.residual = reserve(memory, self.n)
        self.slopes = reserve(memory, 2 * (most + 1) * self.n)
        self.pairs = reserve(memory, n_states * self.count)
        self.distances = reserve(memory, 2 * n_states * self.count)
        self.positions = <Py_ssize_t*> reserve(memory, most + 1)
        if law.is_heavy:
            self.inflations = np.zeros((n_rows, n_states))
        if law.chain.sums_only:
            self.corrections = np.zeros((n_states, width, width))

    def forward(self):
        """Like `Chain.forward`, which it lets filter the windows without gaps."""
        cdef Py_ssize_t sequence, t, start
        with nogil:
            for sequence in range(self.chain.ends.shape[0]):
                self.chain.begin(sequence)
                start = self.chain.first
                for t in range(self.chain.first, self.chain.ends[sequence]):
                    if self.windows.sizes[t] > 0:
                        self.chain.filter_rows(start, t)
                        self.select(t)
                        step_unrolled(self, True)
                        start = t + 1
                self.chain.filter_rows(start, self.chain.ends[sequence])
                self.chain.end(sequence)

    def backward(self):
        """Smooth or, if the chain `differentiates`, take the derivatives back.

        The two differ only where a mixture over missing entries was collapsed.
        """
        cdef Py_ssize_t sequence, first, t, stop
        with nogil:
            for sequence in range(self.chain.ends.shape[0]):
                first, stop = self.chain.firsts[sequence], self.chain.ends[sequence]
                for t in range(stop - 1, first - 1, -1):
                    if self.windows.sizes[t] > 0:
                        self.chain.smooth_rows(t + 1, stop)
                        self.select(t)
                        if t + 1 == self.chain.ends[sequence]:  # no row follows
                            self.n_later = 0
                        step_unrolled(self, False)
                        stop = t
                self.chain.smooth_rows(first + 1, stop)

    cdef int select(self, Py_ssize_t t) except -1 nogil:
        """Load row t's window. The next row has its later entries as the old ones."""
        cdef Py_ssize_t k, count = 0, width = self.windows.width
        self.t, self.is_first = t, t == self.windows.seek(t)
        self.size, self.n_old, self.n_later = max(self.windows.sizes[t], 0), 0, 0
        if not self.size:
            return 0
        self.windows.load(t, self.window)
        for k in range(self.windows.n_inputs, width):  # gaps are random, a branch slow
            self.positions[count] = k
            count += isnan(self.window.data[k]) != 0
        for k in range(count):
            self.window.data[self.positions[k]] = 0
            self.n_old += self.positions[k] < width - self.n
            self.n_later += self.positions[k] >= self.windows.n_inputs + self.n
        self.n_seen = self.n - self.size + self.n_old
        cdef double size = self.size
        size *= self.n * size + size * size
        return poll(&self.work, self.chain.size * self.count * (50 + size))

    cdef inline Gaussian stored(
        self, Py_ssize_t t, Py_ssize_t j, Py_ssize_t size
    ) noexcept nogil:
        return gaussian(self.states + self.starts[t] + j * size * (size + 1), size)

    cdef void load_lags(self, Gaussian out, Py_ssize_t i) noexcept nogil:
        """The filtered law of the old entries, after state i."""
        cdef Py_ssize_t a, channel, old = self.n_old
        cdef Gaussian law
        if not self.is_first:
            a = self.windows.sizes[self.t - 1]
            copy(out, marginal(self.stored(self.t - 1, i, a), a - old, old))
        elif self.initial is not None:
            a = self.windows.sequence % self.initial.shape[0]  # one may serve them all
            law = gaussian(&self.initial[a, i, 0, 0], self.initial.shape[3])
            copy(out, marginal(law, 0, old))
        else:
            clear(out.covariance)
            i = self.chain.regimes[i]
            for a in range(old):
                channel = (self.positions[a] - self.windows.n_inputs) % self.n
                out.mean.data[a] = self.means[i, channel]
                at(out.covariance, a, a)[0] = self.variances[i, channel]

    cdef inline void load_roots(self, Py_ssize_t size) noexcept nogil:
        """Write the entries as mean + root z: z is standard if old, and free if new."""
        cdef Py_ssize_t i
        cdef Gaussian root
        for i in range(self.chain.size):
            root = held(self.roots, i, size)
            clear(rows_of(root.covariance, 0, size + 1))
            add_identity(root.covariance, size)
            if self.n_old:
                self.load_lags(marginal(root, 0, self.n_old), i)
                cholesky(root.covariance)

    cdef inline void load_state(self, Py_ssize_t size, Py_ssize_t j) noexcept nogil:
        """Gather the residual's slopes S in the gaps, itself, S S' and S residual."""
        cdef Py_ssize_t a, k, n = self.n
        cdef Matrix slopes = matrix(self.slopes, size + 1, n)
        cdef Matrix gram = matrix(self.scratch.data, size + 1, size)
        cdef Matrix whitener = rows_of(self.law.stacked, j * n, n)
        for k in range(n):
            for a in range(size):
                at(slopes, a, k)[0] = at(whitener, k, self.positions[a])[0]
            at(slopes, size, k)[0] = self.residuals.data[j * n + k]
        if size > SMALL:
            set_product(gram, slopes, transposed(rows_of(slopes, 0, size)))
            return
        for a in range(size + 1):
            for k in range(min(a + 1, size)):
                at(gram, a, k)[0] = dot(at(slopes, a, 0), at(slopes, k, 0), n)
        mirror(rows_of(gram, 0, size))

    cdef inline double set_residual(self, Matrix entries) noexcept nogil:
        """Set `residual` for these values of the gaps; return its squared length."""
        cdef Py_ssize_t a, k, n = self.n
        cdef double total, distance = 0
        for k in range(n):
            total = self.slopes[entries.columns * n + k]
            for a in range(entries.columns):
                total += entries.data[a] * self.slopes[a * n + k]
            self.residual[k], distance = total, distance + total * total
        return distance

    cdef inline double observe(
        self, Py_ssize_t size, Py_ssize_t pair, Py_ssize_t source
    ) noexcept nogil:
        """Condition the entries on the loaded row, in `parts`; return its log density.

        This is least squares for z, which needs no inverse of the lags' covariance.
        The state's scale is left out. Student's t takes the Gaussian gain.
        """
        cdef Gaussian out = held(self.parts, pair, size)
        cdef Gaussian root = held(self.roots, source, size)
        cdef Gaussian gram = held(self.scratch, 0, size)
        cdef Gaussian fit = held(self.scratch, 1, size)
        cdef Gaussian half = gaussian(fit.mean.data, size)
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
        definite_cholesky(rows_of(fit.covariance, 0, 2 * size + 1))
        product(out.covariance, 1, half.covariance, transposed(half.covariance), LOWER)
        mirror(out.covariance)
        assign(out.mean, root.mean)
        add_product(out.mean, -1, half.mean, transposed(half.covariance))
        solve_upper(fit.covariance, transposed(half.mean))
        self.distances[pair] = self.set_residual(out.mean) + squared_norm(
            half.mean.data, self.n_old
        )
        cdef double peak = self.law.peaks[self.n_seen] - log_diagonal(fit.covariance, 0)
        return peak - self.law.penalty(self.distances[pair], self.n_seen) / 2

    cdef inline void step(self, Py_ssize_t size, bint is_forward) noexcept nogil:
        """Take the selected window, which has `size` gaps, forward or back."""
        cdef bint is_start = self.t == self.chain.firsts[self.windows.sequence]
        if not is_forward:
            if not self.chain.differentiates:
                self.chain.retreat(self.t, is_start)
            self.choose_pairs()
        self.observe_pairs(size, not is_forward)
        if is_forward:
            self.filter(size)
        elif self.chain.differentiates:
            self.reverse(size, is_start)
        else:
            self.smooth(size)

    cdef inline void observe_pairs(self, Py_ssize_t size, bint skips) noexcept nogil:
        """`observe` for each state and source, unless skipped for a zero in `pairs`."""
        cdef Py_ssize_t i, j, pair, source, count = self.count
        # One source stands for all if the lags are known, or in a chain's first row.
        cdef bint is_loaded, is_fresh = self.chain.is_fresh(self.t)
        cdef bint is_alike = not skips and (is_fresh or not self.n_old)
        cdef double density
        self.load_roots(size)
        set_product(self.residuals, self.window, transposed(self.law.stacked))
        for j in range(self.chain.size):
            is_loaded = False
            for i in range(count):
                pair = j * count + i
                if skips and self.pairs[pair] == 0:
                    continue
                if not is_loaded:
                    self.load_state(size, j)
                if is_loaded and is_alike:
                    copy(held(self.parts, pair, size), held(self.parts, pair - 1, size))
                    self.distances[pair] = self.distances[pair - 1]
                else:
                    source = self.chain.regimes[j] if is_alike else i
                    density = self.observe(size, pair, self.chain.sources[j] + source)
                if not skips:
                    self.pairs[pair] = density + self.chain.proba[self.t, j]
                is_loaded = True

    cdef inline void collapse_state(self, Py_ssize_t size, Py_ssize_t j) noexcept nogil:
        """Store the mixture of state j's `parts`, with the weights in `pairs`."""
        collapse(
            self.stored(self.t, j, size), held(self.parts, j * self.count, size),
            self.parts.columns, matrix(self.pairs + j * self.count, 1, self.count),
        )

    cdef inline void filter(self, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t j, t = self.t, count = self.count
        self.chain.step_pairs(t, self.pairs)
        for j in range(self.chain.size):
            self.collapse_state(size, j)
        for j in range(self.chain.size * count if self.law.is_heavy else 0):
            if self.pairs[j] > 0:
                self.inflations[t, j // count] += self.pairs[j] * self.law.inflation(
                    self.distances[j], self.n_seen
                )

    cdef void choose_pairs(self) noexcept nogil:
        """Give `pairs` their shares of their states, or zero if they cannot matter."""
        cdef Py_ssize_t i, j, later = self.chain.differentiates * self.n_later
        # Tempering can raise a negligible probability.
        cdef double origin, weight, cutoff = NEGLIGIBLE if self.chain.beta == 1 else 0
        for j in range(self.chain.size):
            weight = fabs(self.chain.proba[self.t, j])
            for i in range(later * (later + 1)):
                weight += fabs(at(self.messages, j, i)[0])
            for i in range(self.count):
                origin = self.chain.origins[self.t, j, i]
                self.pairs[j * self.count + i] = origin * (origin * weight > cutoff)

    cdef inline void smooth(self, Py_ssize_t size) noexcept nogil:
        """Smooth the window, and pass its old entries on in `messages`."""
        cdef Py_ssize_t i, j, count = self.count
        for j in range(self.chain.size):
            self.smooth_state(size, j)
        for i in range(0 if self.is_first else self.chain.size):
            collapse(  # state i's successors lie evenly from part i on
                held(self.messages, i, self.n_old), held(self.parts, i, size),
                self.chain.size * self.parts.columns,
                matrix(self.chain.shares + i * count, 1, count),
            )

    cdef inline void smooth_state(self, Py_ssize_t size, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t pair, first = j * self.count, later = self.n_later
        cdef Gaussian part, state = self.stored(self.t, j, size)
        cdef Gaussian filtered = held(self.scratch, 0, size)
        cdef double weight = 0, total = 0, proba = self.chain.proba[self.t, j]
        for pair in range(first, first + self.count):
            part = held(self.parts, pair, size)
            if self.pairs[pair] == 0:
                copy(part, state)
                continue
            total += self.pairs[pair]
            weight += self.law.weigh(
                self.t, j, self.pairs[pair] * proba, self.distances[pair], self.n_seen
            )
            if later == size and not widened(held(self.messages, j, size), part, 1):
                copy(part, held(self.messages, j, size))  # the gain is the identity
            elif later:
                copy(filtered, part)
                revise(
                    part, filtered, marginal(filtered, size - later, later),
                    rows_of(filtered.covariance, size - later, later),
                    held(self.messages, j, later), self.chain.damping,
                    at(self.scratch, 1, 0),
                )
        if total > 0:
            for pair in range(first, first + self.count):
                self.pairs[pair] /= total
            self.collapse_state(size, j)
            if self.chain.sums_only:
                self.correct(j, state, proba, weight)

    cdef inline void correct(
        self, Py_ssize_t j, Gaussian gaps, double mass, double weight,
        const double* shift=NULL,
    ) noexcept nogil:
        """Add half of what the gaps give to window window'.

        About their mean, they have the moments `weight`, `shift` (if any) and `mass`
        times their covariance.
        """
        cdef Py_ssize_t a, b
        cdef const double* mean = gaps.mean.data
        cdef double* row
        cdef double first
        for a in range(gaps.mean.columns):
            row = &self.corrections[j, self.positions[a], 0]
            first = weight * mean[a] + (shift[a] if shift else 0)
            for b in range(self.windows.width):
                row[b] += first * self.window.data[b]
            first -= weight / 2 * mean[a]
            for b in range(gaps.mean.columns):
                row[self.positions[b]] += (
                    first * mean[b] + mass / 2 * at(gaps.covariance, a, b)[0]
                )

    cdef inline void reverse(self, Py_ssize_t size, bint is_start) noexcept nogil:
        """The adjoint of `filter`.

        `messages` holds the derivatives by each state's later entries on entry, and by
        the old entries on return, laid out as Gaussians.
        """
        cdef Py_ssize_t j, pair, count = self.count, later = self.n_later, loaded = -1
        cdef Gaussian part, total, state
        cdef Matrix deviation = held(self.scratch, 3, size).mean
        cdef double* by_weight = self.distances + self.chain.size * count
        for j in range(self.chain.size):
            # The roots have served, and give way to the derivatives by each state.
            total, state = held(self.roots, j, size), self.stored(self.t, j, size)
            clear(rows_of(total.covariance, 0, size + 1))
            copy(marginal(total, size - later, later), held(self.messages, j, later))
            clear(matrix(at(self.messages, j, 0), self.n_old + 1, self.n_old))
            for pair in range(j * count, (j + 1) * count):
                by_weight[pair], part = 0, held(self.parts, pair, size)
                if self.pairs[pair] != 0:
                    set_difference(deviation, part.mean, state.mean)
                    by_weight[pair] = by_weight_of(total, deviation, part.covariance)
        self.chain.retreat(self.t, is_start, by_weight)
        for pair in range(self.chain.size * count):
            if self.pairs[pair] != 0:
                if pair // count != loaded:
                    loaded = pair // count
                    self.load_state(size, loaded)
                self.reverse_pair(size, loaded, pair - loaded * count)

    cdef inline void reverse_pair(
        self, Py_ssize_t size, Py_ssize_t j, Py_ssize_t i
    ) noexcept nogil:
        """The adjoint of `observe`, whose result N(m, V) has the derivatives a and B.

        With g the derivative by the log density, the parameters get their gradient
        from the sums of EM, in which the entries have the signed moments g, V a and
        g V + 2 V B V about m. With H = S S', h = -S residual(m) and G = I - H V, the
        lags' mean gets g h + G a, and their covariance G B G' plus half of
        G a h' + h a' G' + g (h h' - G H). Student's t reweights the terms in h and m.
        """
        cdef Py_ssize_t old = self.n_old, pair = j * self.count + i
        cdef Py_ssize_t source = self.chain.sources[j] + i
        cdef Gaussian part = held(self.parts, pair, size)
        cdef Gaussian total = held(self.roots, j, size)
        cdef Gaussian one = held(self.scratch, 1, size)
        cdef Matrix a = matrix(at(self.scratch, 2, 0), 1, size)
        cdef Matrix half = after(a, size, size)
        cdef double origin = self.pairs[pair]
        cdef double g = self.chain.pairs[source * self.count + self.chain.regimes[j]]
        weight = self.law.weigh(self.t, j, g, self.distances[pair], self.n_seen)
        set_difference(one.mean, part.mean, self.stored(self.t, j, size).mean)
        assign(a, total.mean)
        add_product(a, 2, one.mean, total.covariance)  # a and B still lack `origin`
        product(half, 2 * origin, total.covariance, part.covariance, 0)
        set_product(one.covariance, part.covariance, half)
        add(one.covariance, g, part.covariance)
        product(one.mean, origin, a, part.covariance, 0)
        self.correct(j, Gaussian(one.covariance, part.mean), 1, weight, one.mean.data)
        if self.is_first or not old:
            return

        cdef Gaussian lags = held(self.messages, source, old)
        cdef Matrix gram = matrix(self.scratch.data, old, size)
        cdef Matrix keep = rows_of(one.covariance, 0, old)
        cdef Matrix h = columns_of(one.mean, 0, old)
        cdef Matrix kept = held(self.scratch, 3, old).mean
        product(keep, -1, gram, part.covariance, 0)
        add_identity(keep, old)
        self.set_residual(part.mean)
        for i in range(old):
            h.data[i] = -dot(self.slopes + i * self.n, self.residual, self.n)
        product(kept, origin, a, transposed(keep), 0)
        add(kept, weight / 2, h)
        add(lags.mean, 1, kept)
        add(lags.mean, weight / 2, h)
        add_product(lags.covariance, 0.5, transposed(kept), h)
        add_product(lags.covariance, 0.5, transposed(h), kept)
        half = rows_of(half, 0, old)
        product(half, origin, keep, total.covariance, 0)
        add(half, -g / 2, gram)
        add_product(lags.covariance, 1, half, transposed(keep))

    def last_states(self, double[:, :, :, ::1] out):
        """Write each sequence's Gaussians over the gaps in its last `order` rows."""
        cdef Py_ssize_t sequence, j, size, later
        for sequence in range(out.shape[0]):
            self.select(self.chain.ends[sequence] - 1)
            size, later = self.size, self.n_later
            for j in range(self.chain.size if later else 0):
                copy(
                    marginal(gaussian(&out[sequence, j, 0, 0], out.shape[3]), 0, later),
                    marginal(self.stored(self.t, j, size), size - later, later),
                )

    def fill(
        self, const Py_ssize_t[::1] rows, const double[:, :, ::1] weights,
        double[:, :, ::1] means, double[:, :, :, ::1] covariances,
    ):
        """Write the moments of some rows' gaps, mixed over the states in several ways.

        Row ``rows[k]`` has the weights ``weights[k, m]``, and its results go to
        ``[k, m]``; `covariances` may be None. Only the first window after it knows a
        row that is conditioned on, and only once smoothed. Other cells are left alone.
        """
        cdef Py_ssize_t k, m, i, j, a, b, home, end, start, entry, size, step
        cdef Gaussian mixed, part
        cdef double excess
        with nogil:
            for k in range(rows.shape[0]):
                home = max(rows[k], self.windows.seek(rows[k]))
                end = self.chain.ends[self.windows.sequence]
                if home >= end or (home > rows[k] and not self.chain.smoothing):
                    continue
                self.select(home)
                start = self.windows.width - (home - rows[k] + 1) * self.n
                entry, size, step = 0, 0, self.size * (self.size + 1)
                for a in range(self.size):
                    entry += self.positions[a] < start
                    size += start <= self.positions[a] < start + self.n
                for m in range(weights.shape[1] if size else 0):
                    mixed = held(self.scratch, 0, size)
                    part = marginal(self.stored(home, 0, self.size), entry, size)
                    shares = matrix(&weights[k, m, 0], 1, self.chain.size)
                    collapse(mixed, part, step, shares)
                    for j in range(self.chain.size if self.law.is_heavy else 0):
                        if weights[k, m, j] != 0:
                            excess = weights[k, m, j] * (self.inflations[home, j] - 1)
                            add(mixed.covariance, excess, part.covariance)
                        part.covariance.data += step
                    for a in range(size):
                        j = self.positions[entry + a] - start
                        means[k, m, j] = mixed.mean.data[a]
                        for b in range(0 if covariances is None else size):
                            i = self.positions[entry + b] - start
                            covariances[k, m, j, i] = at(mixed.covariance, a, b)[0]

    def predict(
        self, const double[:, :, ::1] coefs, const double[:, ::1] priors,
        double[:, :, ::1] means, double[:, :, ::1] variances,
    ):
        """Add the missing lags' part to the predictions ``coefs[j] @ window``.

        `priors`, `means` and `variances` are indexed by row and pair. Returns that
        part's covariances, summed over the pairs.
        """
        cdef Py_ssize_t t, i, j, a, k, pair, n = self.n
        cdef Gaussian lags
        cdef Matrix slopes, half, spread
        cdef double[:, :, ::1] covariances = np.zeros((self.windows.n_rows, n, n))
        for t in range(self.windows.n_rows):
            self.select(t)
            lags = held(self.scratch, 0, self.n_old)
            slopes = matrix(self.slopes, self.n_old, n)
            half = after(slopes, self.n_old, n)
            spread = matrix(&covariances[t, 0, 0], n, n)
            for j in range(self.chain.size if self.n_old else 0):
                for k in range(n):
                    for a in range(self.n_old):
                        at(slopes, a, k)[0] = coefs[j, k, self.positions[a]]
                for i in range(self.count):
                    pair = j * self.count + i
                    self.load_lags(lags, self.chain.sources[j] + i)
                    add_product(matrix(&means[t, pair, 0], 1, n), 1, lags.mean, slopes)
                    set_product(half, lags.covariance, slopes)
                    add_product(spread, priors[t, pair], transposed(slopes), half)
                    for k in range(n):
                        variances[t, pair, k] += row_times_column(
                            transposed(slopes), k, half, k, 0
                        )
        return np.asarray(covariances)


cdef inline Gaussian held(Matrix stack, Py_ssize_t k, Py_ssize_t size) noexcept nogil:
    """The Gaussian in a row of `stack`."""
    return gaussian(at(stack, k, 0), size)


cdef enum:
    SMALL = 6  # up to this many gaps reach the compiler as a constant
    LARGE = 24  # more repay the cost of calling LAPACK


cdef inline void definite_cholesky(Matrix a) noexcept nogil:
    """`cholesky` of a definite matrix, which may leave the upper triangle as it is."""
    cdef blas_int n = <int> a.columns, below = <int> a.rows - n, failed = 0
    cdef double one = 1
    if a.columns <= LARGE:
        cholesky(a)
        return
    dpotrf("U", &n, a.data, &n, &failed)  # LAPACK reads by columns
    dtrsm("L", "U", "T", "N", &n, &below, &one, a.data, &n, at(a, n, 0), &n)
    if failed:  # as `cholesky` marks a pivot that is lost
        a.data[0] = 0


cdef inlining_void step_unrolled(Gaps gaps, bint is_forward) noexcept nogil:
    if gaps.size == 1:
        gaps.step(1, is_forward)
    elif gaps.size == 2:
        gaps.step(2, is_forward)
    elif gaps.size == 3:
        gaps.step(3, is_forward)
    elif gaps.size == 4:
        gaps.step(4, is_forward)
    elif gaps.size == 5:
        gaps.step(5, is_forward)
    elif gaps.size == SMALL:
        gaps.step(SMALL, is_forward)
    else:
        gaps.step(gaps.size, is_forward)
