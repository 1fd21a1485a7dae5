# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The probabilities of the regimes, forward and backward, run without the GIL.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

import numpy as np

include "doubles.pxi"

# A row is filtered without logarithms while no state's prior is below MIN_PRIOR.
# Densities under exp(MIN_LOG) times the largest then cannot matter, and count as
# zero, because subnormal numbers are slow.
cdef double MIN_PRIOR = 1e-60
cdef double MIN_LOG = -345
cdef double MIN_MASS = 1e-30  # times those two, it is still far from subnormal

cdef enum:
    BLOCK_ENTRIES = 2048  # densities that are scaled together, and stay in the cache


cdef inline double largest(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef double top = values[0]
    for i in range(1, size):
        top = max(top, values[i])
    return top


cdef inline Py_ssize_t argmax(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, best = 0
    cdef double top = values[0]
    for i in range(1, size):
        if values[i] > top:
            best, top = i, values[i]
    return best


cdef void exponentiate(double* out, const double* x, Py_ssize_t size) noexcept nogil:
    """Take exp of values up to 0, and give 0 below MIN_LOG.

    Unlike the C library's, this has no branches, so the compiler can vectorize it.
    """
    cdef Py_ssize_t i
    cdef double rounded, rest, square, total, power, least = MIN_LOG
    cdef uint64_t bits, sign
    for i in range(size):
        rounded = x[i] * 1.4426950408889634 + 6755399441055744.0  # 1.5 * 2**52 rounds
        memcpy(&bits, &rounded, 8)
        bits = (bits + 1023) << 52
        memcpy(&power, &bits, 8)
        rounded -= 6755399441055744.0
        # The first part of log(2) has few bits, so its product is exact.
        rest = (x[i] - rounded * 0.693145751953125) - rounded * 1.4286068203094173e-06
        # The (6, 6) Pade approximant is exact to rounding up to log(2) / 2.
        square = rest * rest
        total = 665280 + square * (75600 + square * (840 + square))
        rest *= 332640 + square * (10080 + square * 42)
        total = (total + rest) / (total - rest) * power
        memcpy(&bits, &total, 8)
        rest = x[i] - least
        memcpy(&sign, &rest, 8)
        bits &= (sign >> 63) - 1
        memcpy(&out[i], &bits, 8)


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

    A state is the row's regime or, in an expanded chain, that regime and some before
    it, written as the digits of a number with the newest first. Either way one state
    per regime leads to it: its sources.

    Sequence k runs from row ``firsts[k]`` up to ``ends[k]``. `log_starts` holds the
    law of its first state or, if the chain `continues`, of the state before that.
    `transmats` has one matrix, or that of the move into each row; so has `counts`.

    Densities that depend on the state alone are put in `proba`, as logarithms, and
    filtered there. Any others go to `step_pairs`. The `task` is one of:

    - "filter", which keeps nothing for going back, and "smooth", which does.
    - "decode", in which only the best source of each state survives (Viterbi).
    - "expect", which also counts the moves. Only the sum of `log_likelihoods` is
      right, which is faster.
    - "differentiate", like "expect", but `retreat` takes derivatives back.

    Densities are raised to the power ``1 / temperature``, so that a switch needs that
    many times the evidence. `log_likelihoods` are multiplied by the temperature
    again, so that their gradient by the densities keeps its size.
    """

    def __init__(
        self, firsts, ends, log_starts, transmats, bint continues, double temperature,
        str task, bint lookahead, double beta,
    ):
        self.firsts, self.ends, self.log_starts = firsts, ends, log_starts
        self.transmats, self.varies = transmats, len(transmats) > 1
        self.continues, self.power = continues, 1 / temperature
        self.lookahead, self.beta = lookahead, beta
        self.smoothing, self.viterbi = task != "filter", task == "decode"
        self.differentiates = task == "differentiate"
        self.sums_only = self.differentiates or task == "expect"
        # Rounding must not lift a probability above 1, but a derivative may be.
        self.ceiling = INFINITY if self.differentiates else 1
        cdef Py_ssize_t j, n_rows = ends[len(ends) - 1], size = self.log_starts.shape[1]
        cdef Py_ssize_t count = self.transmats.shape[1]
        self.size, self.n_regimes, self.row = size, count, -1
        self.block = min(BLOCK_ENTRIES // size + 1, n_rows)
        self.proba, self.log_likelihoods = np.empty((n_rows, size)), np.zeros(n_rows)
        self.last_log_proba = np.empty((len(ends), size))
        self.priors = np.empty((n_rows if self.smoothing else 1, size))
        self.origins = np.empty((n_rows if self.smoothing else 1, size, count))
        if self.smoothing:
            self.has_origins = np.zeros(n_rows, np.uint8)
            self.counts = np.zeros((len(transmats), count, count))
        self.memory = memory = []
        self.pairs = reserve(memory, size * count)
        self.shares = reserve(memory, size * count)
        self.log_transmat = reserve(memory, count * count)
        self.log_proba = reserve(memory, size)
        self.log_ratios = reserve(memory, self.block * size)
        self.regimes = <Py_ssize_t*> reserve(memory, 2 * size)
        self.sources = self.regimes + size
        for j in range(size):
            self.regimes[j], self.sources[j] = j * count // size, j * count % size

    cdef void begin(self, Py_ssize_t sequence) noexcept nogil:
        cdef Py_ssize_t j
        self.first = self.firsts[sequence]
        for j in range(self.size):
            self.log_proba[j] = self.log_starts[sequence, j]
        if self.continues:  # a stream rewrites its one matrix
            self.row = -1

    cdef void end(self, Py_ssize_t sequence) noexcept nogil:
        """Finish a sequence, keeping the logarithms that would continue it."""
        cdef Py_ssize_t j, t
        if self.power != 1:
            for t in range(self.first, self.ends[sequence]):
                self.log_likelihoods[t] /= self.power
        for j in range(self.size):
            self.last_log_proba[sequence, j] = self.log_proba[j]

    cdef bint is_fresh(self, Py_ssize_t t) noexcept nogil:
        """Whether no state comes before row t of the sequence that was begun."""
        return t == self.first and not self.continues

    cdef void step_pairs(self, Py_ssize_t t, double* pairs) noexcept nogil:
        """Filter a row by the log density ``pairs[j, i]`` of each state and source.

        Each becomes P(source i | j, rows to t). Impossible ones are not read.
        """
        cdef Py_ssize_t j, count = self.n_regimes
        for j in range(self.size):
            self.proba[t, j] = weigh_sources(self, t, j, pairs + j * count, True)
        if self.smoothing and self.lookahead:
            memcpy(&self.origins[t, 0, 0], pairs, self.size * count * sizeof(double))
        elif self.smoothing:
            for j in range(self.size):
                weigh_sources(self, t, j, &self.origins[t, j, 0], False)
        self.log_likelihoods[t] = finish(self, t)

    cdef int filter_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Filter the rows whose log densities are in `proba`."""
        while start < stop:
            sweep_unrolled(self, start, min(start + self.block, stop), True)
            poll(&self.work, min(self.block, stop - start) * self.size * self.n_regimes)
            start += self.block
        return 0

    cdef int smooth_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Like `retreat` from row stop - 1 down to `start`, without the pairs."""
        while start < stop:
            sweep_unrolled(self, max(start, stop - self.block), stop, False)
            poll(&self.work, min(self.block, stop - start) * self.size * self.n_regimes)
            stop -= self.block
        return 0

    cdef void retreat(
        self, Py_ssize_t t, bint first=False, const double* by_weight=NULL
    ) noexcept nogil:
        """Set row t's `pairs`. Unless it is the `first`, smooth row t - 1 from them.

        ``by_weight[j, i]`` is the derivative by the weight that `step_pairs` gave
        source i of state j. `pairs` and `proba` then become the derivatives by the log
        densities, which are the smoothed probabilities if `by_weight` is all zero.
        """
        cdef Py_ssize_t i, r, size = self.size, count = self.n_regimes
        cdef double* shares = self.shares
        cdef double total, doubt
        set_pairs(self, t, by_weight)
        if first:
            return
        cdef double* earlier = &self.proba[t - 1, 0]
        # Vanishes when the path is certain, where the smoother is exact.
        doubt = 1 - largest(earlier, size) * largest(earlier + size, size)
        self.damping = 0.01 * doubt if self.lookahead and doubt > 0 else 0
        memcpy(shares, self.pairs, self.size * count * sizeof(double))
        if self.beta != 1:
            for i in range(self.size * count):
                shares[i] = self.beta * log(shares[i]) if shares[i] > 0 else -INFINITY
            normalize(shares, self.size * count)
        for i in range(self.size):
            total = 0
            for r in range(count):
                total += shares[r]
                self.counts[t if self.varies else 0, self.regimes[i], r] += shares[r]
            for r in range(count if total > 0 and not self.differentiates else 0):
                shares[r] /= total
            earlier[i], shares = min(total, self.ceiling), shares + count

    def forward(self):
        """Filter every sequence by the log densities in `proba`."""
        cdef Py_ssize_t sequence
        with nogil:
            for sequence in range(self.firsts.shape[0]):
                self.begin(sequence)
                self.filter_rows(self.first, self.ends[sequence])
                self.end(sequence)

    def backward(self):
        """Smooth every sequence."""
        cdef Py_ssize_t sequence
        with nogil:
            for sequence in range(self.firsts.shape[0]):
                self.smooth_rows(self.firsts[sequence] + 1, self.ends[sequence])

    def best_path(self):
        """After a Viterbi filter, each row's regime on the most probable path."""
        cdef Py_ssize_t sequence, last
        self.path = states = np.zeros(self.priors.shape[0], np.intp)
        for sequence in range(self.ends.shape[0]):
            last = self.ends[sequence] - 1
            self.path[last] = argmax(&self.priors[last, 0], self.size)
        self.backward()
        span = self.size // self.n_regimes
        return states // span if span > 1 else states


cdef inline const double* transmat_of(Chain c, Py_ssize_t t) noexcept nogil:
    return &c.transmats[t if c.varies else 0, 0, 0]


cdef inline const double* log_transmat_of(Chain c, Py_ssize_t t) noexcept nogil:
    cdef Py_ssize_t j, row = t if c.varies else 0
    if row != c.row:
        c.row = row
        for j in range(c.n_regimes * c.n_regimes):
            c.log_transmat[j] = log(transmat_of(c, t)[j])
    return c.log_transmat


cdef inline Py_ssize_t move_of(Chain c, Py_ssize_t source, Py_ssize_t j) noexcept nogil:
    """The place in a transition matrix of the move between two states."""
    return c.regimes[source] * c.n_regimes + c.regimes[j]


cdef inline double weigh_sources(
    Chain c, Py_ssize_t t, Py_ssize_t j, double* out, bint has_densities
) noexcept nogil:
    """Set P(source i | j), given any log densities in `out`; return j's log weight."""
    cdef Py_ssize_t i, source
    cdef const double* moves = log_transmat_of(c, t)
    cdef double prior
    if c.smoothing:
        c.has_origins[t] = True
    for i in range(c.n_regimes):
        source = c.sources[j] + i
        prior = c.log_proba[source] + moves[move_of(c, source, j)]
        if c.is_fresh(t):  # one source stands for the start
            prior = c.log_proba[j] if i == c.regimes[j] else -INFINITY
        if has_densities and prior != -INFINITY:
            prior += c.power * out[i]
        out[i] = prior
    return keep_best(out, c.n_regimes) if c.viterbi else normalize(out, c.n_regimes)


cdef inline double finish(Chain c, Py_ssize_t t) noexcept nogil:
    """Normalize the states' log weights in `proba`; return the log of their total.

    Under Viterbi, `priors` keep the log scores of the surviving paths.
    """
    cdef double* weights = &c.proba[t, 0]
    cdef Py_ssize_t j
    memcpy(c.log_proba, weights, c.size * sizeof(double))
    total = keep_best(weights, c.size) if c.viterbi else normalize(weights, c.size)
    for j in range(c.size):
        c.log_proba[j] -= total
    if c.viterbi:
        memcpy(&c.priors[t, 0], c.log_proba, c.size * sizeof(double))
    return total


cdef inline void filter_block(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Each row's densities count from their largest, so an outlier costs no digits."""
    cdef Py_ssize_t t, j
    cdef double* densities = &c.proba[start, 0]
    cdef double* origins
    cdef double top, power = c.power
    for t in range(stop - start):
        top = largest(densities + t * size, size)
        c.log_likelihoods[start + t] = power * top
        for j in range(t * size, (t + 1) * size):
            c.log_ratios[j] = power * (densities[j] - top)
    if not c.viterbi:
        exponentiate(densities, c.log_ratios, (stop - start) * size)
    t = start
    while t < stop:
        densities = c.log_ratios + (t - start) * size
        if t > c.first and c.viterbi:
            extend_paths(c, size, count, t, stop, densities)
            return
        if t > c.first:
            t = filter_plainly(c, size, count, t, stop, densities)
        if t < stop:  # a first row, or one that could underflow, takes logarithms
            for j in range(size):
                origins = &c.origins[t if c.smoothing else 0, j, 0]
                c.proba[t, j] = weigh_sources(c, t, j, origins, False)
                c.proba[t, j] += c.log_ratios[(t - start) * size + j]
            c.log_likelihoods[t] += finish(c, t)
            t += 1


cdef inline Py_ssize_t filter_plainly(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    const double* log_ratios,
) noexcept nogil:
    """Filter without logarithms; return the first row that could underflow.

    The recursion carries `masses` that it seldom rescales, so no row waits for the
    division of the row before.
    """
    cdef Py_ssize_t i, j, t = start
    cdef double total, inverse = 1, density = 1, running = 1
    cdef double least = 1e-200 if c.sums_only else INFINITY
    cdef double[8] few
    cdef double* masses = &few[0] if size <= 4 else c.shares  # these stay in registers
    cdef double* moved = &few[4] if size <= 4 else c.pairs
    cdef double* priors = NULL
    cdef double* proba
    cdef Matrix transmat
    memcpy(masses, &c.proba[start - 1, 0], size * sizeof(double))
    while t < stop:
        transmat = matrix(transmat_of(c, t), count, count)
        if size == count:
            set_product(matrix(moved, 1, size), matrix(masses, 1, size), transmat)
        else:  # all sources of a state are in one regime
            for j in range(size):
                total = 0
                for i in range(count):
                    total += masses[c.sources[j] + i]
                moved[j] = total * transmat.data[move_of(c, c.sources[j], j)]
        i = 0
        for j in range(size):
            i += moved[j] * inverse > MIN_PRIOR
        if i < size:
            break
        proba, priors = &c.proba[t, 0], &c.priors[t if c.smoothing else 0, 0]
        total = dot(proba, moved, size)
        for j in range(size):
            masses[j], priors[j] = proba[j] * moved[j], moved[j] * inverse
        density, inverse = total * inverse, 1 / total
        for j in range(size):
            proba[j] = masses[j] * inverse
        if total < MIN_MASS:
            memcpy(masses, proba, size * sizeof(double))
            inverse = 1
        running *= density
        if running < least:
            c.log_likelihoods[t] += log(running)
            running = 1
        t += 1
    if t > start:  # the last row's logarithms keep what `proba` has lost
        c.log_likelihoods[t - 1] += log(running)
        log_ratios += (t - 1 - start) * size
        for j in range(size):
            c.log_proba[j] = log_ratios[j] + log(priors[j] / density)
    return t


cdef inline Py_ssize_t smooth_plainly(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t t
) noexcept nogil:
    """Step back from row t, down to `start`; return the first row that has origins."""
    cdef Py_ssize_t i, j, r, group, row
    cdef double[4] few, others
    cdef double* later = &few[0] if size <= 4 else c.shares
    cdef double* ratios = &others[0] if size <= 4 else c.pairs
    cdef double* counts
    cdef const double* transmat
    cdef double filtered
    for j in range(size):
        later[j] = c.proba[t, j]
    while t >= start and not c.has_origins[t]:
        transmat, counts = transmat_of(c, t), &c.counts[t if c.varies else 0, 0, 0]
        for j in range(size):  # states with the same sources come to lie side by side
            i = j if size == count else c.sources[j] + c.regimes[j]
            ratios[i] = later[j] * (1 / c.priors[t, j])  # need not wait for row t
        for i in range(size):
            row, group = i * count, 0
            if size > count:
                row, group = c.regimes[i] * count, i - i % count
            filtered = c.proba[t - 1, i]
            later[i] = filtered * dot(transmat + row, ratios + group, count)
            c.proba[t - 1, i] = min(later[i], c.ceiling)
            for r in range(count if c.sums_only else 0):
                counts[row + r] += filtered * transmat[row + r] * ratios[group + r]
        t -= 1
    return t


cdef inline void extend_paths(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    const double* log_ratios,
) noexcept nogil:
    """Viterbi's steps. `trace` finds the best sources again, on one path only."""
    cdef Py_ssize_t t, i, j
    cdef double[8] few
    cdef double* best = &few[0] if size <= 4 else c.shares
    cdef double* scores = &few[4] if size <= 4 else c.pairs
    cdef const double* moves = log_transmat_of(c, start)
    memcpy(scores, c.log_proba, size * sizeof(double))
    for t in range(start, stop):
        if c.varies:
            moves = log_transmat_of(c, t)
        for j in range(size):
            if size == count:
                best[j] = scores[0] + moves[j]
            else:
                i = c.sources[j]
                best[j] = largest(scores + i, count) + moves[move_of(c, i, j)]
        for i in range(1, size if size == count else 0):
            score = scores[i]
            for j in range(size):  # this order of the loops can be vectorized
                best[j] = max(best[j], score + moves[i * size + j])
        for j in range(size):
            c.priors[t, j] = scores[j] = best[j] + log_ratios[(t - start) * size + j]
    memcpy(&c.proba[stop - 1, 0], scores, size * sizeof(double))
    c.log_likelihoods[stop - 1] += finish(c, stop - 1)


cdef inline void trace(
    Chain c, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Follow the best path back from row stop - 1, to the row before `start`."""
    cdef Py_ssize_t t, i, source = 0, j = -1, later = c.path[stop - 1]
    cdef double[4] few
    cdef double* scores = &few[0] if count <= 4 else c.shares
    for t in range(stop - 1, start - 1, -1):
        if later != j or c.varies:  # seldom, so no row waits for the comparisons
            j, source = later, c.sources[later]
            for i in range(count):
                c.pairs[i] = log_transmat_of(c, t)[move_of(c, source + i, j)]
        for i in range(count):
            scores[i] = c.priors[t - 1, source + i] + c.pairs[i]
        later = source + argmax(scores, count)
        if c.has_origins[t]:
            later = source + argmax(&c.origins[t, j, 0], count)
        c.path[t - 1] = later


cdef inline void sweep(
    Chain c, Py_ssize_t size, Py_ssize_t count, Py_ssize_t start, Py_ssize_t stop,
    bint is_forward,
) noexcept nogil:
    cdef Py_ssize_t t = stop - 1
    if is_forward:
        filter_block(c, size, count, start, stop)
    elif c.viterbi:
        trace(c, count, start, stop)
    else:
        while t >= start:
            if c.has_origins[t] or c.beta != 1:
                c.retreat(t)
                t -= 1
            else:
                t = smooth_plainly(c, size, count, start, t)


cdef inlining_void sweep_unrolled(
    Chain c, Py_ssize_t start, Py_ssize_t stop, bint is_forward
) noexcept nogil:
    """As constants, the usual sizes let the compiler unroll the loops."""
    if c.size == 2:
        sweep(c, 2, 2, start, stop, is_forward)
    elif c.size == 3:
        sweep(c, 3, 3, start, stop, is_forward)
    elif c.size == c.n_regimes == 4:
        sweep(c, 4, 4, start, stop, is_forward)
    elif c.size == 4:
        sweep(c, 4, 2, start, stop, is_forward)
    elif c.n_regimes == 2:
        sweep(c, c.size, 2, start, stop, is_forward)
    elif c.n_regimes == 3:
        sweep(c, c.size, 3, start, stop, is_forward)
    else:
        sweep(c, c.size, c.n_regimes, start, stop, is_forward)


cdef void set_pairs(Chain c, Py_ssize_t t, const double* by_weight) noexcept nogil:
    cdef Py_ssize_t i, j, source, count = c.n_regimes
    cdef double mean, excess
    cdef double* origins
    for j in range(c.size):
        origins, source = &c.origins[t, j, 0], c.sources[j]
        for i in range(0 if c.has_origins[t] else count):
            origins[i] = c.proba[t - 1, source + i] / c.priors[t, j]
            origins[i] *= transmat_of(c, t)[move_of(c, source + i, j)]
        mean = dot(origins, by_weight + j * count, count) if by_weight else 0
        for i in range(count):
            excess = c.power * (by_weight[j * count + i] - mean) if by_weight else 0
            c.pairs[(source + i) * count + c.regimes[j]] = origins[i] * (
                c.proba[t, j] + excess
            )


def stationary_distributions(transmats):
    """The stationary law of each irreducible matrix.

    State reduction (Grassmann, Taksar and Heyman) never subtracts, so it stays
    accurate when switches are very rare.
    """
    cdef Py_ssize_t k, i, j, last, size = transmats.shape[1]
    distributions = np.zeros((len(transmats), size))
    cdef double[:, :, :] copies = np.array(transmats)
    cdef double[:, :] out = distributions, reduced
    cdef double total
    for k in range(len(transmats)):
        reduced = copies[k]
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
    const double[:, :, ::1] transmats, const double[::1] startprob,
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
