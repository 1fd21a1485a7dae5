# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The probabilities of the regimes, forward and backward, run without the GIL.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from blas_types cimport blas_int
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dgemv

import numpy as np

# A row is filtered without logarithms while no state's prior is below MIN_PRIOR.
# Densities under exp(MIN_LOG) times the largest then cannot matter, and count as
# zero, because subnormal numbers are slow.
cdef double MIN_PRIOR = 1e-60
cdef double MIN_LOG = -345

cdef enum:
    BLAS_FROM = 7  # regimes that repay the cost of calling BLAS in every row
    RUN = 64  # rows whose moves are counted together


cdef inline double largest(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef double top = values[0]
    for i in range(1, size):
        top = max(top, values[i])
    return top


cdef inline Py_ssize_t argmax(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, best = 0
    for i in range(1, size):
        if values[i] > values[best]:
            best = i
    return best


cdef void exponentiate(double* values, Py_ssize_t size) noexcept nogil:
    """Take exp of values up to 0, and give 0 below MIN_LOG.

    Unlike the C library's, this has no branches, so the compiler can vectorize it.
    """
    cdef Py_ssize_t i
    cdef double x, rounded, rest, square, total, power, least = MIN_LOG
    cdef uint64_t bits, sign
    for i in range(size):
        x = values[i]
        rounded = x * 1.4426950408889634 + 6755399441055744.0  # 1.5 * 2**52 rounds
        memcpy(&bits, &rounded, 8)
        bits = (bits + 1023) << 52
        memcpy(&power, &bits, 8)
        rounded -= 6755399441055744.0
        # The first part of log(2) has few bits, so its product is exact.
        rest = (x - rounded * 0.693145751953125) - rounded * 1.4286068203094173e-06
        # The (6, 6) Pade approximant is exact to rounding up to log(2) / 2.
        square = rest * rest
        total = 665280 + square * (75600 + square * (840 + square))
        rest *= 332640 + square * (10080 + square * 42)
        total = (total + rest) / (total - rest) * power
        memcpy(&bits, &total, 8)
        rest = x - least
        memcpy(&sign, &rest, 8)
        bits &= (sign >> 63) - 1
        memcpy(&values[i], &bits, 8)


cdef inline double normalize(double* values, Py_ssize_t size) noexcept nogil:
    """Turn log weights into probabilities; return the log of their former total."""
    cdef Py_ssize_t i
    cdef double top = -INFINITY, total = 0
    for i in range(size):
        if not values[i] <= top:
            top = values[i]
    for i in range(size):
        if top == -INFINITY or values[i] - top < -600:
            values[i] = 0
        else:
            values[i] = 1 if values[i] == top else exp(values[i] - top)
        total += values[i]
    if total == 0 or total == 1:
        return top
    for i in range(size):
        values[i] /= total
    return top + log(total)


cdef inline double keep_best(double* values, Py_ssize_t size) noexcept nogil:
    """Give all probability to the largest log weight, and return that."""
    cdef Py_ssize_t i, best = argmax(values, size)
    cdef double top = values[best]
    for i in range(size):
        values[i] = i == best and top > -INFINITY
    return top


@cython.final
cdef class Chain:
    """The states of a batch of rows: filtered going forward, smoothed going back.

    A state is the row's regime, or with `depth` above 0 that regime and as many
    before it, written as the digits of a number with the newest first. Either way
    one state per regime leads to it: its sources.

    Sequence k runs from row ``firsts[k]`` up to ``ends[k]``. `log_starts` holds the
    law of its first state or, if the chain `continues`, of the state before that.
    `transmats` has one matrix, or that of the move into each row; so has `counts`.

    A caller whose densities depend on the state alone uses `filter_rows`, and any
    other `step_pairs`. Under `viterbi` only the best source of each state survives.
    Under `sums_only`, only the sum of `log_likelihoods` is right, which is faster.
    A chain that `differentiates` goes back by `reverse`.

    Densities are raised to the power ``1 / temperature``, so that a switch needs that
    many times the evidence. `log_likelihoods` are multiplied by the temperature
    again, so that their gradient by the densities keeps its size.
    """

    def __init__(
        self,
        firsts,
        ends,
        log_starts,
        const double[:, :, ::1] transmats,
        Py_ssize_t n_rows,
        bint continues=False,
        bint smoothing=False,
        bint lookahead=False,
        double beta=1,
        bint viterbi=False,
        bint sums_only=False,
        bint differentiates=False,
        double temperature=1,
    ):
        self.firsts, self.ends, self.log_starts = firsts, ends, log_starts
        cdef Py_ssize_t j, k, t, size = self.log_starts.shape[1]
        cdef Py_ssize_t count = transmats.shape[1]
        self.size, self.n_regimes, self.beta = size, count, beta
        self.power = 1 / temperature
        self.transmats, self.varies = transmats, transmats.shape[0] > 1
        self.continues, self.viterbi, self.sums_only = continues, viterbi, sums_only
        self.smoothing, self.lookahead = smoothing or viterbi, lookahead or viterbi
        self.differentiates = differentiates
        self.proba = np.empty((n_rows, size))
        self.log_likelihoods = np.empty(n_rows)
        for k in range(self.firsts.shape[0]):  # the rows that the chain leaves out
            for t in range(self.ends[k - 1] if k else 0, self.firsts[k]):
                self.log_likelihoods[t] = 0
                self.proba[t, :] = 0
        self.last_log_proba = np.empty((self.firsts.shape[0], size))
        self.priors = np.empty((n_rows if self.smoothing else 2, size))
        self.origins = np.empty((n_rows if self.smoothing else 1, size, count))
        if self.smoothing:
            self.has_origins = np.zeros(n_rows, np.uint8)
            self.counts = np.zeros((transmats.shape[0], count, count))
            self.pairs, self.shares = np.zeros((size, count)), np.zeros((size, count))
        self.memory = np.zeros(3 * size + (count + RUN) * count)
        self.log_proba, self.log_joint = &self.memory[0], &self.memory[size]
        self.ratios, self.log_transmat = &self.memory[2 * size], &self.memory[3 * size]
        self.run = self.log_transmat + count * count
        self.links = np.empty((2, size), np.intp)
        self.regimes, self.sources = &self.links[0, 0], &self.links[1, 0]
        for j in range(size):
            self.regimes[j] = j * count // size
            self.sources[j] = j * count % size
        self.row = -1

    cdef bint begin(self, Py_ssize_t sequence) noexcept nogil:
        """Start a sequence. Return whether its first row has no state before it."""
        cdef Py_ssize_t j
        for j in range(self.size):
            self.log_proba[j] = self.log_starts[sequence, j]
        self.logs_are_stale = False
        if self.varies or self.continues:  # a stream rewrites its one matrix
            self.row = -1
        return not self.continues

    cdef void end(self, Py_ssize_t sequence) noexcept nogil:
        """Finish a sequence, keeping the logarithms that would continue it."""
        cdef Py_ssize_t j, t
        if self.power != 1:
            for t in range(self.firsts[sequence], self.ends[sequence]):
                self.log_likelihoods[t] /= self.power
        prepare(self, self.ends[sequence])
        for j in range(self.size):
            self.last_log_proba[sequence, j] = self.log_proba[j]

    cdef void step_pairs(self, Py_ssize_t t, bint first, double* pairs) noexcept nogil:
        """Filter a row by the log density ``pairs[j, i]`` of each state and source.

        Each becomes P(source i | j, rows to t). Impossible ones are not read.
        """
        cdef Py_ssize_t j
        temper(self, pairs, self.size * self.n_regimes)
        prepare(self, t)
        if self.n_regimes == 2:
            weigh_sources(self, 2, first, pairs)
        else:
            weigh_sources(self, self.n_regimes, first, pairs)
        if self.smoothing and self.lookahead:
            for j in range(self.size * self.n_regimes):
                (&self.origins[t, 0, 0])[j] = pairs[j]
        elif self.smoothing:
            for j in range(self.size):
                predict_in_logs(self, t, j, first)
        finish(self, t)

    cdef void filter_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, double* log_densities
    ) noexcept nogil:
        """Filter rows of the sequence that begins at `first`; use up the densities."""
        cdef Py_ssize_t j, t = start, size = self.size
        cdef const double* row
        temper(self, log_densities, (stop - start) * size)
        if size == 2 and not self.viterbi:
            scale_densities(self, 2, start, stop, log_densities)
        elif size == 4 and not self.viterbi:
            scale_densities(self, 4, start, stop, log_densities)
        elif not self.viterbi:
            scale_densities(self, size, start, stop, log_densities)
        while t < stop:
            row = log_densities + (t - start) * size
            if t > first and self.viterbi:
                if size == 2:
                    extend_paths(self, 2, 2, t, stop, row)
                elif size == 3:
                    extend_paths(self, 3, 3, t, stop, row)
                else:
                    extend_paths(self, size, self.n_regimes, t, stop, row)
                return
            if t > first:
                # As constants, the usual sizes let the compiler unroll the loops.
                if size == 2:
                    t = filter_plainly(self, 2, 2, t, stop, row)
                elif size == 3:
                    t = filter_plainly(self, 3, 3, t, stop, row)
                elif size == 4 and self.n_regimes == 2:
                    t = filter_plainly(self, 4, 2, t, stop, row)
                elif self.n_regimes == 2:
                    t = filter_plainly(self, size, 2, t, stop, row)
                else:
                    t = filter_plainly(self, size, self.n_regimes, t, stop, row)
                if t == stop:
                    return
                row = log_densities + (t - start) * size
            prepare(self, t)
            for j in range(size):
                self.log_joint[j] = row[j] + predict_in_logs(
                    self, t, j, t == first and not self.continues
                )
            finish(self, t)
            t += 1

    cdef void retreat(self, Py_ssize_t t) noexcept nogil:
        """Smooth row t - 1 from row t, and set `pairs`, `shares` and `damping`."""
        cdef Py_ssize_t i, r, count = self.n_regimes
        cdef double* earlier = &self.proba[t - 1, 0]
        cdef double* shares = &self.shares[0, 0]
        # Vanishes when the path is certain, where the smoother is exact.
        cdef double doubt = 1 - largest(earlier, self.size) * largest(
            &self.proba[t, 0], self.size
        )
        self.damping = 0.01 * doubt if self.lookahead and doubt > 0 else 0
        set_pairs(self, t, NULL)
        for i in range(self.size * count):
            shares[i] = (&self.pairs[0, 0])[i]
        if self.beta != 1:
            for i in range(self.size * count):
                shares[i] = self.beta * log(shares[i]) if shares[i] > 0 else -INFINITY
            normalize(shares, self.size * count)
        count_pairs(self, t, shares)
        for i in range(self.size):
            for r in range(count if earlier[i] > 0 else 0):
                shares[i * count + r] /= earlier[i]
            earlier[i] = min(earlier[i], 1.0)

    cdef void reverse(
        self, Py_ssize_t t, bint first, const double* by_weight
    ) noexcept nogil:
        """Step the log-likelihood's derivatives back over row t, like `retreat`.

        ``by_weight[j, i]`` is the derivative by the weight that `step_pairs` gave
        source i of state j. `pairs` and `proba` become the derivatives by the log
        densities, which are the smoothed probabilities if `by_weight` is all zero.
        """
        set_pairs(self, t, by_weight)
        if not first:
            count_pairs(self, t, &self.pairs[0, 0])

    cdef void smooth_rows(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Like `retreat` from row stop - 1 down to `start`, without the pairs."""
        cdef Py_ssize_t t = stop - 1, size = self.size
        while t >= start:
            if self.has_origins[t] or self.beta != 1:
                self.retreat(t)
            elif size == self.n_regimes >= BLAS_FROM and not self.varies:
                t = smooth_many(self, start, t)
            elif size == 2:
                smooth_plainly(self, 2, 2, t)
            elif size == 3:
                smooth_plainly(self, 3, 3, t)
            elif size == 4 and self.n_regimes == 2:
                smooth_plainly(self, 4, 2, t)
            elif self.n_regimes == 2:
                smooth_plainly(self, size, 2, t)
            else:
                smooth_plainly(self, size, self.n_regimes, t)
            t -= 1

    def filter_all(self, double[:, ::1] log_densities):
        """Filter every sequence by its states' log densities, which are used up."""
        cdef Py_ssize_t sequence, first
        with nogil:
            for sequence in range(self.firsts.shape[0]):
                first = self.firsts[sequence]
                self.begin(sequence)
                self.filter_rows(
                    first, self.ends[sequence], first, &log_densities[first, 0]
                )
                self.end(sequence)

    def smooth_all(self):
        """Smooth every sequence, after `filter_all`."""
        cdef Py_ssize_t sequence
        with nogil:
            for sequence in range(self.firsts.shape[0]):
                self.smooth_rows(self.firsts[sequence] + 1, self.ends[sequence])

    def best_path(self):
        """After a Viterbi filter, each row's regime on the most probable path."""
        regimes = np.zeros(self.priors.shape[0], np.intp)
        cdef Py_ssize_t[::1] out = regimes
        cdef Py_ssize_t sequence, first, t, j
        with nogil:
            for sequence in range(self.firsts.shape[0]):
                t = self.ends[sequence] - 1
                if t < self.firsts[sequence]:
                    continue
                j = argmax(&self.priors[t, 0], self.size)
                first = self.firsts[sequence]
                if self.size == 2 and not self.varies:
                    t = trace_two(self, first, t, &j, &out[0])
                while t > first:
                    out[t] = self.regimes[j]
                    j, t = best_source(self, t, j), t - 1
                out[t] = self.regimes[j]
        return regimes


cdef inline void multiply(
    double* out, const double* transmat, const double* x, blas_int size, char* flip
) noexcept nogil:
    """out = x transmat for "N", as BLAS reads by columns, and transmat x for "T"."""
    cdef double one = 1, zero = 0
    cdef blas_int step = 1
    dgemv(
        flip, &size, &size, &one, <double*> transmat, &size, <double*> x, &step, &zero,
        out, &step,
    )


cdef inline void temper(Chain c, double* log_densities, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t j
    if c.power != 1:
        for j in range(size):
            log_densities[j] *= c.power


cdef inline const double* transmat_of(Chain c, Py_ssize_t t) noexcept nogil:
    return &c.transmats[t if c.varies else 0, 0, 0]


cdef inline double* priors_of(Chain c, Py_ssize_t t) noexcept nogil:
    return &c.priors[t if c.smoothing else t & 1, 0]


cdef inline void prepare(Chain c, Py_ssize_t t) noexcept nogil:
    """Make the logarithms that `log_prior` reads ready for row t."""
    cdef Py_ssize_t j, row = t if c.varies else 0
    for j in range(c.size if c.logs_are_stale else 0):
        c.log_proba[j] = c.log_joint[j] + log(priors_of(c, t - 1)[j])
    c.logs_are_stale = False
    if row != c.row and row < c.transmats.shape[0]:
        c.row = row
        for j in range(c.n_regimes * c.n_regimes):
            c.log_transmat[j] = log(transmat_of(c, t)[j])


cdef inline double log_prior(
    Chain c, Py_ssize_t i, Py_ssize_t j, bint first
) noexcept nogil:
    """log P(source i, then j | earlier rows). A first row has one source for j."""
    if first:
        return c.log_proba[j] if i == c.regimes[j] else -INFINITY
    i += c.sources[j]
    return c.log_proba[i] + c.log_transmat[c.regimes[i] * c.n_regimes + c.regimes[j]]


cdef inline double weigh(Chain c, double* values, Py_ssize_t size) noexcept nogil:
    return keep_best(values, size) if c.viterbi else normalize(values, size)


cdef inline void weigh_sources(
    Chain c, Py_ssize_t count, bint first, double* pairs
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double prior
    for j in range(c.size):
        for i in range(count):
            prior = log_prior(c, i, j, first)
            pairs[i] = prior if prior == -INFINITY else prior + pairs[i]
        c.log_joint[j] = weigh(c, pairs, count)
        pairs += count


cdef double predict_in_logs(
    Chain c, Py_ssize_t t, Py_ssize_t j, bint first
) noexcept nogil:
    """Return log P(j at t | earlier rows), and note Kim's origins of j."""
    cdef Py_ssize_t i
    cdef double* origins = &c.origins[t if c.smoothing else 0, j, 0]
    for i in range(c.n_regimes):
        origins[i] = log_prior(c, i, j, first)
    return weigh(c, origins, c.n_regimes)


cdef inline void finish(Chain c, Py_ssize_t t) noexcept nogil:
    """Finish row t, once `log_joint` holds log P(j, row t | earlier rows).

    Under Viterbi, `priors` keep the log scores of the surviving paths.
    """
    cdef Py_ssize_t j
    cdef double total
    if c.viterbi:
        total = largest(c.log_joint, c.size)
        for j in range(c.size):
            c.proba[t, j] = 0
            c.priors[t, j] = c.log_joint[j] - total
    else:
        for j in range(c.size):
            c.proba[t, j] = c.log_joint[j]
        total = normalize(&c.proba[t, 0], c.size)
    c.log_likelihoods[t] = total
    for j in range(c.size):
        c.log_proba[j] = c.log_joint[j] - total
    if c.smoothing:
        c.has_origins[t] = True


cdef inline void extend_paths(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    const double* log_densities,
) noexcept nogil:
    """Viterbi's steps. `best_path` finds the best sources again, on one path only.

    Each row's densities count from their largest, so that an outlier costs no digits.
    """
    cdef Py_ssize_t t, i, j
    cdef double* best = NULL
    cdef const double* earlier
    cdef const double* moves = c.log_transmat
    cdef double score, top
    for t in range(start, stop):
        earlier, best = &c.priors[t - 1, 0], &c.priors[t, 0]
        if c.varies or t == start:
            prepare(c, t)
        c.log_likelihoods[t] = top = largest(log_densities, size)
        for i in range(count if size == count >= BLAS_FROM else 0):
            score = earlier[i]
            for j in range(size):  # this order of the loops can be vectorized
                best[j] = max(best[j] if i else -INFINITY, score + moves[i * size + j])
        for j in range(size):
            if size > count:
                i = c.sources[j]
                score = moves[c.regimes[i] * count + c.regimes[j]]
                score += largest(earlier + i, count)
            elif size >= BLAS_FROM:
                score = best[j]
            else:
                score = earlier[0] + moves[j]
                for i in range(1, size):
                    score = max(score, earlier[i] + moves[i * size + j])
            best[j] = score + (log_densities[j] - top)
        log_densities += size
    top = largest(best, size)
    c.log_likelihoods[stop - 1] += top
    for j in range(size):
        best[j] -= top
        c.log_proba[j] = best[j]


cdef inline Py_ssize_t best_source(Chain c, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t i, count = c.n_regimes, best = c.sources[j]
    cdef double score, top = -INFINITY
    if c.has_origins[t]:
        return best + argmax(&c.origins[t, j, 0], count)
    if c.varies:
        prepare(c, t)
    cdef const double* earlier = &c.priors[t - 1, 0]
    cdef const double* moves = c.log_transmat + c.regimes[j]
    for i in range(best, best + count):
        score = earlier[i] + moves[c.regimes[i] * count]
        best = i if score > top else best
        top = max(top, score)
    return best


cdef Py_ssize_t trace_two(
    Chain c, Py_ssize_t first, Py_ssize_t t, Py_ssize_t* state, Py_ssize_t* out
) noexcept nogil:
    """`best_source` for two states, back from row t; return the row that it reaches.

    Both states' sources are found, so that no comparison waits for the last one.
    """
    cdef Py_ssize_t sources, j = state[0]
    cdef const double* moves = c.log_transmat
    cdef const double* earlier
    while t > first and not c.has_origins[t]:
        earlier, out[t] = &c.priors[t - 1, 0], j
        sources = earlier[1] + moves[2] > earlier[0] + moves[0]
        sources += 2 * (earlier[1] + moves[3] > earlier[0] + moves[1])
        j, t = (sources >> j) & 1, t - 1
    state[0] = j
    return t


cdef inline void scale_densities(
    Chain c, Py_ssize_t size, Py_ssize_t start, Py_ssize_t stop,
    const double* log_densities,
) noexcept nogil:
    """Put each row's largest in `log_likelihoods`, and the ratios to it in `proba`."""
    cdef Py_ssize_t t, j
    cdef double* out = &c.proba[start, 0]
    cdef double top
    for t in range(stop - start):
        c.log_likelihoods[start + t] = top = largest(log_densities + t * size, size)
        for j in range(t * size, (t + 1) * size):
            out[j] = log_densities[j] - top
    exponentiate(out, (stop - start) * size)


cdef inline Py_ssize_t filter_plainly(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    const double* log_densities,
) noexcept nogil:
    """Filter scaled densities; return the first row that could underflow."""
    cdef Py_ssize_t i, j, t = start
    cdef double mass, total = 1, product = 1
    cdef double least = 1e-200 if c.sums_only else INFINITY
    cdef const double* earlier
    cdef const double* transmat
    cdef const Py_ssize_t* sources = c.sources
    cdef const Py_ssize_t* regimes = c.regimes
    cdef double* priors
    cdef double* proba
    while t < stop:
        earlier, proba = &c.proba[t - 1, 0], &c.proba[t, 0]
        transmat, priors = transmat_of(c, t), priors_of(c, t)
        if size == count >= BLAS_FROM:
            multiply(priors, transmat, earlier, size, "N")
        elif size == count:
            for j in range(size):
                priors[j] = earlier[0] * transmat[j]
            for i in range(1, size):
                mass = earlier[i]
                for j in range(size):
                    priors[j] += mass * transmat[i * size + j]
        else:  # all sources of a state are in one regime
            for j in range(size):
                mass = 0
                for i in range(count):
                    mass += earlier[sources[j] + i]
                priors[j] = mass * transmat[regimes[sources[j]] * count + regimes[j]]
        i = 0
        for j in range(size):
            i += priors[j] > MIN_PRIOR
        if i < size:
            break
        total = 0
        for j in range(size):
            proba[j] *= priors[j]
            total += proba[j]
        for j in range(size):
            proba[j] /= total
        product *= total
        if product < least:
            c.log_likelihoods[t] += log(product)
            product = 1
        t += 1
    if t > start:  # `prepare` recovers the last row's logarithms from these
        c.logs_are_stale = True
        c.log_likelihoods[t - 1] += log(product)
        log_densities += (t - 1 - start) * size
        mass, total = largest(log_densities, size), log(total)
        for j in range(size):
            c.log_joint[j] = log_densities[j] - mass - total
    return t


cdef inline void smooth_plainly(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t t
) noexcept nogil:
    cdef Py_ssize_t i, j, r, span = size // count
    cdef double pair, total, filtered
    cdef double* earlier = &c.proba[t - 1, 0]
    cdef double[4] few
    cdef double* ratios = &few[0] if size <= 4 else c.ratios  # these stay in registers
    cdef double* counts = &c.counts[t if c.varies else 0, 0, 0]
    cdef const double* transmat = transmat_of(c, t)
    for j in range(size):
        ratios[j] = c.proba[t, j] * (1 / c.priors[t, j])  # need not wait for row t
    for i in range(size):
        filtered, total = earlier[i], 0
        if size == count:
            for r in range(count):
                pair = filtered * transmat[i * count + r] * ratios[r]
                counts[i * count + r] += pair
                total += pair
        else:
            j = c.regimes[i] * count
            for r in range(count):
                pair = filtered * transmat[j + r] * ratios[r * span + i // count]
                counts[j + r] += pair
                total += pair
        earlier[i] = min(total, 1.0)


cdef Py_ssize_t smooth_many(Chain c, Py_ssize_t start, Py_ssize_t last) noexcept nogil:
    """Like `smooth_plainly` on a run of rows down from `last`; return where it ends.

    One product counts the moves of all these rows. Their `priors` are used up.
    """
    cdef Py_ssize_t t = last, j
    cdef blas_int size = <int> c.size, n_rows
    cdef double one = 1, zero = 0
    cdef double* filtered
    while t >= max(start, last - RUN + 1) and not c.has_origins[t]:
        for j in range(size):
            c.priors[t, j] = c.proba[t, j] / c.priors[t, j]
        multiply(c.ratios, transmat_of(c, t), &c.priors[t, 0], size, "T")
        filtered = c.run + (RUN - 1 - last + t) * size
        for j in range(size):
            filtered[j] = c.proba[t - 1, j]
            c.proba[t - 1, j] = min(filtered[j] * c.ratios[j], 1.0)
        t -= 1
    n_rows = <int> (last - t)
    dgemm(
        "N", "T", &size, &size, &n_rows, &one, &c.priors[t + 1, 0], &size,
        c.run + (RUN - n_rows) * size, &size, &zero, &c.pairs[0, 0], &size,
    )
    for j in range(size * size):
        (&c.counts[0, 0, 0])[j] += (&c.pairs[0, 0])[j] * transmat_of(c, t)[j]
    return t + 1


cdef void set_pairs(Chain c, Py_ssize_t t, const double* by_weight) noexcept nogil:
    cdef Py_ssize_t i, j, source, count = c.n_regimes
    cdef double mean, excess
    cdef double* origins
    for j in range(c.size):
        origins, mean = &c.origins[t, j, 0], 0
        for i in range(0 if c.has_origins[t] else count):
            source = c.sources[j] + i
            origins[i] = c.proba[t - 1, source] / c.priors[t, j] * transmat_of(c, t)[
                c.regimes[source] * count + c.regimes[j]
            ]
        for i in range(count if by_weight else 0):
            mean += origins[i] * by_weight[j * count + i]
        for i in range(count):
            excess = c.power * (by_weight[j * count + i] - mean) if by_weight else 0
            c.pairs[c.sources[j] + i, c.regimes[j]] = origins[i] * (
                c.proba[t, j] + excess
            )


cdef inline void count_pairs(Chain c, Py_ssize_t t, const double* pairs) noexcept nogil:
    """Add the pairs to `counts`, and make their margins row t - 1's probabilities."""
    cdef Py_ssize_t i, r, count = c.n_regimes
    cdef double total
    for i in range(c.size):
        total = 0
        for r in range(count):
            total += pairs[i * count + r]
            c.counts[t if c.varies else 0, c.regimes[i], r] += pairs[i * count + r]
        c.proba[t - 1, i] = total


def logistic_transmats(
    const double[:, :] transmat,
    const double[:, :, :] slopes,
    const double[:, :] covariates,
):
    """Each row's matrix, proportional to transmat * exp(slopes @ covariates)."""
    cdef Py_ssize_t t, i, j, k, size = transmat.shape[0]
    transmats = np.empty((covariates.shape[0], size, size))
    cdef double[:, :, ::1] out = transmats
    cdef double top, total
    cdef double* row
    with nogil:
        for t in range(covariates.shape[0]):
            for i in range(size):
                row, top, total = &out[t, i, 0], -INFINITY, 0
                for j in range(size):
                    row[j] = 0
                    for k in range(covariates.shape[1]):
                        row[j] += slopes[i, j, k] * covariates[t, k]
                    if transmat[i, j] > 0:
                        top = max(top, row[j])
                for j in range(size):  # no covariate makes an allowed move impossible
                    row[j] = transmat[i, j] * (
                        1 if row[j] >= top else exp(max(row[j] - top, MIN_LOG))
                    )
                    total += row[j]
                for j in range(size):
                    row[j] /= total
    return transmats


def stationary_distributions(const double[:, :, :] transmats):
    """The stationary law of each irreducible matrix.

    State reduction (Grassmann, Taksar and Heyman) never subtracts, so it stays
    accurate when switches are very rare.
    """
    cdef Py_ssize_t k, i, j, last, size = transmats.shape[1]
    distributions = np.zeros((transmats.shape[0], size))
    cdef double[:, ::1] out = distributions, reduced = np.empty((size, size))
    cdef double total
    for k in range(transmats.shape[0]):
        for i in range(size):
            for j in range(size):
                reduced[i, j] = transmats[k, i, j]
        for last in range(size - 1, 0, -1):
            total = 0
            for j in range(last):
                total += reduced[last, j]
            for i in range(last):
                reduced[i, last] /= total
                for j in range(last):
                    reduced[i, j] += reduced[i, last] * reduced[last, j]
        out[k, 0] = total = 1
        for j in range(1, size):
            for i in range(j):
                out[k, j] += out[k, i] * reduced[i, j]
            total += out[k, j]
        for j in range(size):
            out[k, j] /= total
    return distributions


def walk_chain(
    const double[:, :, ::1] transmats,
    const double[::1] startprob,
    const double[::1] uniforms,
):
    """Draw a regime for each uniform number."""
    regimes = np.empty(uniforms.shape[0], dtype=np.intp)
    cdef Py_ssize_t[::1] out = regimes
    cdef Py_ssize_t t, j, size = startprob.shape[0]
    cdef const double* proba = &startprob[0]
    cdef double rest
    with nogil:
        for t in range(uniforms.shape[0]):
            if t:
                proba = &transmats[t if transmats.shape[0] > 1 else 0, out[t - 1], 0]
            rest, out[t] = uniforms[t], 0
            for j in range(size):
                if proba[j] > 0 and rest >= 0:
                    rest, out[t] = rest - proba[j], j
    return regimes
