# The probabilities of the regimes, forward and backward.

# Terms lost to underflow cannot matter to a probability above this.
cdef double NEGLIGIBLE = 1e-200


cdef inline double normalise(double* values, Py_ssize_t size) noexcept nogil:
    """Turn log weights into probabilities; return the log of their former total."""
    cdef Py_ssize_t i
    cdef double top = -INFINITY, total = 0
    for i in range(size):
        if not values[i] <= top:
            top = values[i]
    for i in range(size):
        if top == -INFINITY or values[i] - top < -600:  # subnormal numbers are slow
            values[i] = 0
        else:
            values[i] = 1 if values[i] == top else exp(values[i] - top)
        total += values[i]
    if total == 0 or total == 1:
        return top
    for i in range(size):
        values[i] /= total
    return top + log(total)


cdef inline double largest(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef double top = values[0]
    for i in range(1, size):
        top = max(top, values[i])
    return top


@cython.final
cdef class Chain:
    """The regimes of a batch of rows: filtered going forward, smoothed going back."""

    cdef readonly double[:, ::1] proba, counts
    cdef readonly double[::1] log_likelihoods
    cdef const double[:, ::1] transmat, log_transmat
    cdef const double[::1] log_startprob
    cdef double[:, :, ::1] origins  # [t, j, i] = P(i at t - 1 | j at t)
    cdef double[:, ::1] pairs, shares  # [i, j] = P(i, j) and tempered P(j | i)
    cdef double[::1] log_proba, log_joint, weights
    cdef Py_ssize_t size
    cdef bint smoothing, lookahead, logs_are_stale
    cdef double beta, damping

    def __init__(self, startprob, transmat, n_rows, smoothing, lookahead, beta):
        size = len(startprob)
        self.size, self.beta = size, beta
        self.smoothing, self.lookahead = smoothing, lookahead
        self.transmat = transmat
        with np.errstate(divide="ignore"):
            self.log_transmat, self.log_startprob = np.log(transmat), np.log(startprob)
        self.proba = np.zeros((n_rows, size))
        self.log_likelihoods = np.zeros(n_rows)
        self.origins = np.empty((n_rows if smoothing else 1, size, size))
        self.counts, self.pairs, self.shares = np.zeros((3, size, size))
        self.log_proba, self.log_joint, self.weights = np.zeros((3, size))

    cdef inline double log_prior(
        self, Py_ssize_t i, Py_ssize_t j, bint first
    ) noexcept nogil:
        """log P(i, then j | earlier rows). A first row has only the pairs (j, j)."""
        if first:
            return self.log_startprob[j] if i == j else -INFINITY
        return self.log_proba[i] + self.log_transmat[i, j]

    cdef inline double* origin(self, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
        return &self.origins[t if self.smoothing else 0, j, 0]

    cdef inline double predict(
        self, Py_ssize_t t, Py_ssize_t j, bint first
    ) noexcept nogil:
        """Return log P(j at t | earlier rows), and note Kim's origins of j."""
        cdef Py_ssize_t i
        cdef double* origin = self.origin(t, j)
        cdef double total = 0 if first else self.predict_plainly(t, j)
        if total > NEGLIGIBLE:
            return log(total)
        for i in range(self.size):
            origin[i] = self.log_prior(i, j, first)
        return normalise(origin, self.size)

    cdef inline double predict_plainly(self, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
        """Likewise without logarithms; valid if the result is not negligible."""
        cdef Py_ssize_t i
        cdef double scale, total = 0
        cdef double* origin = self.origin(t, j)
        for i in range(self.size):
            origin[i] = self.proba[t - 1, i] * self.transmat[i, j]
            total += origin[i]
        scale = 1 / total
        for i in range(self.size):
            origin[i] *= scale
        return total

    cdef inline bint step_plainly(
        self, Py_ssize_t t, const double* log_densities
    ) noexcept nogil:
        """Filter row t without `log_proba`, or return False if that could underflow."""
        cdef Py_ssize_t j
        cdef double total = 0, top = largest(log_densities, self.size)
        cdef double* proba = &self.proba[t, 0]
        for j in range(self.size):
            proba[j] = self.predict_plainly(t, j) * exp(log_densities[j] - top)
            if not proba[j] > NEGLIGIBLE:
                return False
            total += proba[j]
        for j in range(self.size):
            proba[j] /= total
        self.log_likelihoods[t] = top + log(total)
        self.logs_are_stale = True
        return True

    cdef inline void refresh_logs(self, Py_ssize_t t) noexcept nogil:
        """Bring `log_proba` up to the row before t, after plain steps."""
        cdef Py_ssize_t j
        for j in range(self.size if self.logs_are_stale else 0):
            self.log_proba[j] = log(self.proba[t - 1, j])
        self.logs_are_stale = False

    cdef inline void step(
        self, Py_ssize_t t, bint first, const double* log_densities
    ) noexcept nogil:
        """Filter a row whose density depends on its own regime alone."""
        cdef Py_ssize_t j
        if first or not self.step_plainly(t, log_densities):
            self.refresh_logs(t)
            for j in range(self.size):
                self.log_joint[j] = self.predict(t, j, first) + log_densities[j]
            self.advance(t)

    cdef inline Matrix weigh(
        self, Py_ssize_t t, Py_ssize_t j, bint first
    ) noexcept nogil:
        """Turn `weights` from log P(i, j, row t) into P(i | j, row t); return them."""
        cdef Matrix weights = matrix(&self.weights[0], 1, self.size)
        self.log_joint[j] = normalise(weights.data, self.size)
        if self.smoothing and self.lookahead:
            assign(matrix(self.origin(t, j), 1, self.size), weights)
        elif self.smoothing:
            self.predict(t, j, first)
        return weights

    cdef inline void advance(self, Py_ssize_t t) noexcept nogil:
        """Finish row t, once `log_joint` holds log P(j, row t | earlier rows)."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.proba[t, j] = self.log_joint[j]
        self.log_likelihoods[t] = normalise(&self.proba[t, 0], self.size)
        for j in range(self.size):
            self.log_proba[j] = self.log_joint[j] - self.log_likelihoods[t]

    cdef inline void temper(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double* shares = &self.shares[0, 0]
        for i in range(self.size * self.size):
            shares[i] = self.beta * log(shares[i]) if shares[i] > 0 else -INFINITY
        normalise(shares, self.size * self.size)

    cdef inline void retreat(self, Py_ssize_t t) noexcept nogil:
        """Smooth row t - 1 from row t, and set `pairs`, `shares` and `damping`."""
        cdef Py_ssize_t i, j, size = self.size
        cdef double total
        cdef double* earlier = &self.proba[t - 1, 0]
        cdef double* later = &self.proba[t, 0]
        # Vanishes when the path is certain, where the smoother is exact.
        total = 1 - largest(earlier, size) * largest(later, size)
        self.damping = 0.01 * total if self.lookahead and total > 0 else 0
        for i in range(size):
            for j in range(size):
                self.pairs[i, j] = self.shares[i, j] = self.origins[t, j, i] * later[j]
        if self.beta != 1:
            self.temper()
        for i in range(size):
            total = 0
            for j in range(size):
                total += self.shares[i, j]
                self.counts[i, j] += self.shares[i, j]
            earlier[i] = min(total, 1.0)
            for j in range(size if total > 0 else 0):
                self.shares[i, j] /= total
