# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""Gibbs chains over the subsets of a least-squares problem, by the sweep operator.

Sweeping a term into or out of the Gram matrix leaves the residual sum of squares in
its last corner. Only the rows of the included terms are kept, so a sweep costs
(included terms) x (all terms), and a refused move next to nothing.
"""

from blas_types cimport blas_int
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemv, dger

import numpy as np

# Undoing the sweep of a smaller pivot leaves rounding errors that later moves feel.
cdef double SMALL_PIVOT = 1e-4
# Other rounding errors grow slowly, so the sweeps are redone only this often.
cdef Py_ssize_t DRAWS_PER_REBUILD = 32


cdef inline double uniform(uint64_t* state) noexcept nogil:
    """Return a number in (0, 1), by the SplitMix64 generator."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t z = state[0]
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return (((z ^ (z >> 31)) >> 12) + 0.5) / 4503599627370496.0


cdef class GibbsChain:
    """A subset of columns, with the Gram matrix swept on its terms.

    The fields of `surrogate` and `moves` are described with their records.
    """

    cdef const double[:, ::1] gram
    cdef const Py_ssize_t[::1] first_term, move_starts, move_columns
    cdef const Py_ssize_t[:, :] needs
    cdef const double[::1] power, column_score, chance
    cdef double min_pivot, min_squares
    cdef Py_ssize_t target, size
    cdef unsigned char[::1] included  # by column
    cdef Py_ssize_t[::1] slot, term_at  # a term's place in `rows`, and the reverse
    cdef Py_ssize_t[::1] moved
    cdef double[:, ::1] rows, trial
    cdef double[::1] diagonal, cross, row, factors
    cdef bint is_stale

    def __init__(self, surrogate, moves=None):
        self.gram, self.first_term = surrogate.gram, surrogate.first_term
        self.power, self.column_score = surrogate.power, surrogate.column_score
        self.min_pivot, self.min_squares = surrogate.min_pivot, surrogate.min_squares
        width, most = len(surrogate.gram), len(surrogate.power)
        self.target = width - 1
        self.included = np.zeros(len(surrogate.column_score), np.uint8)
        self.slot, self.term_at, self.moved = np.zeros((3, width), np.intp)
        self.diagonal, self.cross, self.row, self.factors = np.zeros((4, width))
        self.rows = np.zeros((most, width))
        if moves is not None:
            self.move_starts, self.move_columns, self.chance, _, self.needs = moves
            self.trial = np.zeros((moves.max_terms + 1,) * 2)

    def run(self, starts, const uint64_t[::1] seeds, Py_ssize_t n_draws,
            const Py_ssize_t[:] n_steps):
        """Run a chain from each start, and note its state each `n_steps[chain]` moves.

        A chain goes round the list of moves from a random place, in a random direction,
        which makes it reversible.

        Returns the subsets, (chains, draws, columns), and the logarithms of their sums
        of squares, which are infinite where a start cannot be fitted.
        """
        cdef const unsigned char[:, ::1] start = starts.view(np.uint8)
        subsets = np.empty((len(starts), n_draws, starts.shape[1]), np.uint8)
        log_squares = np.empty((len(starts), n_draws))
        cdef unsigned char[:, :, ::1] subset = subsets
        cdef double[:, ::1] log_square = log_squares
        cdef Py_ssize_t chain, draw, _, n_columns = start.shape[1]
        cdef Py_ssize_t move, stride, n_moves = self.chance.shape[0]
        cdef uint64_t state
        cdef double current = 0
        for chain in range(start.shape[0]):
            PyErr_CheckSignals()
            state = seeds[chain]
            with nogil:
                memcpy(&self.included[0], &start[chain, 0], n_columns)
                move = <Py_ssize_t>(uniform(&state) * n_moves)
                stride = 1 if uniform(&state) < 0.5 else n_moves - 1
                for draw in range(n_draws):
                    if draw % DRAWS_PER_REBUILD == 0:
                        current = self.rebuild()
                    for _ in range(n_steps[chain] if current < INFINITY else 0):
                        if uniform(&state) < self.chance[move]:
                            current = self.step(move, current, uniform(&state))
                        move += stride if move + stride < n_moves else stride - n_moves
                    memcpy(&subset[chain, draw, 0], &self.included[0], n_columns)
                    log_square[chain, draw] = current
        return subsets.view(bool), log_squares

    def log_squares(self, masks):
        """Return those logarithms for any subsets, without a move."""
        cdef const unsigned char[:, ::1] subsets = masks.view(np.uint8)
        cdef double[::1] result = np.empty(len(masks))
        for i in range(subsets.shape[0]):
            memcpy(&self.included[0], &subsets[i, 0], subsets.shape[1])
            result[i] = self.rebuild()
        return result.base

    cdef double rebuild(self) noexcept nogil:
        """Sweep the included columns afresh. Return the log sum of squares."""
        cdef Py_ssize_t column, term
        self.size = 0
        self.is_stale = False
        for term in range(self.target + 1):
            self.slot[term] = -1
            self.diagonal[term] = self.gram[term, term]
            self.cross[term] = self.gram[self.target, term]
        for column in range(self.included.shape[0]):
            if self.included[column]:
                for term in range(self.first_term[column], self.first_term[column + 1]):
                    if (self.size + 1 == self.power.shape[0]
                            or not self.diagonal[term] > 0):
                        return INFINITY
                    self.sweep(term)
        return log(max(self.diagonal[self.target], self.min_squares))

    cdef double step(self, Py_ssize_t move, double current, double luck) noexcept nogil:
        """Choose between two subsets by weight. Return the log sum of squares."""
        cdef Py_ssize_t first = self.move_starts[move]
        cdef Py_ssize_t last = self.move_starts[move + 1]
        cdef Py_ssize_t i, column, term, count = 0, size = self.size
        cdef int leaving
        cdef double gain = 0, proposed = INFINITY
        for leaving in range(1, -1, -1):  # removals make room for the additions
            for i in range(first, last):
                column = self.move_columns[i]
                if self.included[column] != leaving:
                    continue
                gain += (1 - 2 * leaving) * self.column_score[column]
                for term in range(self.first_term[column], self.first_term[column + 1]):
                    self.moved[count] = term
                    count += 1
                    size += 1 - 2 * leaving
        if size < self.power.shape[0]:
            proposed = self.log_squares_after(count)
        if proposed == INFINITY:
            return current
        gain += self.power[self.size] * current - self.power[size] * proposed
        if not log(luck / (1 - luck)) < gain:
            return current
        self.flip(first, last)
        for i in range(self.needs.shape[0]):  # last, as few moves come this far
            if self.included[self.needs[i, 0]] > self.included[self.needs[i, 1]]:
                self.flip(first, last)
                return current
        for i in range(count):
            self.sweep(self.moved[i])
        return self.rebuild() if self.is_stale else proposed

    cdef inline void flip(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(first, last):
            self.included[self.move_columns[i]] ^= 1

    cdef inline double log_squares_after(self, Py_ssize_t count) noexcept nogil:
        """Sweep the moved terms in a small copy. A redundant one gives infinity."""
        cdef Py_ssize_t i, j, k
        cdef double pivot, factor
        for i in range(count):
            self.trial[i, i] = self.diagonal[self.moved[i]]
            self.trial[i, count] = self.cross[self.moved[i]]
            for j in range(i + 1, count):
                self.trial[i, j] = self.entry(self.moved[i], self.moved[j])
        self.trial[count, count] = self.diagonal[self.target]
        for i in range(count):
            pivot = self.trial[i, i]
            if self.slot[self.moved[i]] < 0 and not pivot > self.min_pivot:
                return INFINITY
            for j in range(i + 1, count + 1):
                factor = self.trial[i, j] / pivot
                for k in range(j, count + 1):
                    self.trial[j, k] -= factor * self.trial[i, k]
        return log(max(self.trial[count, count], self.min_squares))

    cdef inline double entry(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """Return an entry of the swept matrix."""
        if self.slot[a] >= 0:
            return self.rows[self.slot[a], b]
        if self.slot[b] >= 0:
            return self.rows[self.slot[b], a]
        cdef Py_ssize_t i
        cdef double value = self.gram[a, b]
        for i in range(self.size):
            value -= self.gram[a, self.term_at[i]] * self.rows[i, b]
        return value

    cdef void sweep(self, Py_ssize_t term) noexcept nogil:
        """Sweep a term in or, if it is included, out."""
        cdef blas_int width = self.target + 1, size, unit = 1
        cdef double one = 1, minus_one = -1, pivot = self.diagonal[term]
        cdef double inverse = 1 / pivot, scale = fabs(inverse)
        cdef double toward = self.cross[term]
        cdef double* row = &self.row[0]
        cdef double* rows = &self.rows[0, 0]
        cdef double* factors = &self.factors[0]
        cdef double* diagonal = &self.diagonal[0]
        cdef double* cross = &self.cross[0]
        cdef Py_ssize_t i, slot = self.slot[term]
        cdef size_t n_bytes = width * sizeof(double)

        if slot >= 0:  # the last row takes the place of the one that leaves
            self.size -= 1
            self.is_stale |= scale < SMALL_PIVOT
            memcpy(row, rows + slot * width, n_bytes)
            if slot < self.size:
                memcpy(rows + slot * width, rows + self.size * width, n_bytes)
            self.term_at[slot] = self.term_at[self.size]
            self.slot[self.term_at[slot]] = slot
            self.slot[term] = -1
        size = self.size
        if slot < 0:  # an excluded term's row is not kept
            memcpy(row, &self.gram[term, 0], n_bytes)
            for i in range(size):
                factors[i] = row[self.term_at[i]]
            dgemv("N", &width, &size, &minus_one, rows, &width, factors, &unit, &one,
                  row, &unit)
            for i in range(size):
                row[self.term_at[i]] = self.rows[i, term]

        for i in range(size):
            factors[i] = row[self.term_at[i]] * inverse
        dger(&width, &size, &minus_one, row, &unit, factors, &unit, rows, &width)
        for i in range(size):
            self.rows[i, term] = row[self.term_at[i]] * scale
        for i in range(width):
            diagonal[i] -= row[i] * row[i] * inverse
            cross[i] -= row[i] * toward * inverse
        diagonal[term], cross[term] = -inverse, toward * scale

        if slot < 0:
            for i in range(width):
                rows[size * width + i] = row[i] * scale
            self.rows[size, term] = -inverse
            self.slot[term], self.term_at[size] = size, term
            self.size += 1
