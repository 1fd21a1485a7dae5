# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""Kim's filter, its smoother and its gradient, for the models with a hidden state.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport INFINITY

from skssm.switching._model.kernel.chain cimport Chain

import numpy as np

include "lanes.pxi"
include "gaussian.pxi"

N_LANES = LANES

# Pairs of regimes with a smaller probability are skipped. It must be lost in rounding,
# as a nearly singular noise magnifies whatever the channels' sums lack.
cdef double NEGLIGIBLE = 1e-17
# A collapse skips parts with a smaller share. Their squared distances may be vast.
cdef double MIN_SHARE = NEGLIGIBLE * NEGLIGIBLE


ctypedef struct Shape:
    Py_ssize_t dim  # of one process
    Py_ssize_t width  # of its stacked lags
    Py_ssize_t n_processes  # in one block


cdef inline Py_ssize_t size_of(Shape s) noexcept nogil:
    return s.n_processes * s.width


cdef inline Py_ssize_t room_of(Py_ssize_t size) noexcept nogil:
    """How many entries a Gaussian takes."""
    return size * (size + 1)


cdef inline Py_ssize_t visible_start(Shape s, Py_ssize_t j) noexcept nogil:
    return j * s.width if s.n_processes > 1 else 0


@cython.final
cdef class LatentPass:
    """One Gaussian per regime over the stacked lags of the hidden processes.

    "dynamics" has one process, whose equation the regime picks. "observations" has one
    per regime, and the regime picks the visible one. A row enters as `Channels.reduce`
    left it: score = root' x + N(0, I) for the visible x, and a log density's offset.

    The Gaussian has `n_blocks` independent blocks: one that holds all processes, or one
    for each. The latter is the factored filter of Boyen and Koller, whose collapse
    drops the covariances between processes. Blocks lie one below the other.

    Each step is taken from every earlier regime i to every later regime j. The earlier
    ones lie in the lanes of vectors, in as many groups as it takes. `tape` has the axes
    (row, group, block, entry, entry, lane) and receives the last rows' Gaussians: in a
    block for each process for the smoother, or in their own blocks for the gradient.
    """

    cdef Chain chain
    cdef Shape shape
    cdef Py_ssize_t n_regimes, n_groups, n_blocks
    cdef Py_ssize_t n_priors  # one for each regime, or one for a joint block
    cdef const Py_ssize_t[::1] pattern_of_row
    cdef const double[:, ::1] offsets
    cdef const double[:, :, ::1] scores
    cdef const double[:, :, :, ::1] roots
    cdef const double[:, :, :, :] initial
    cdef double[:, :, :, :, :, ::1] tape
    cdef double[:, :, ::1] first_moments
    cdef double[:, :, :, ::1] second_moments
    cdef double[::1] memory
    cdef real* coefs  # by regime, like all sums
    cdef real* noises
    cdef real* states  # by group and block
    cdef real* priors  # by regime and group, like `parts`
    cdef real* parts
    cdef real* spread_out  # by regime and block: a Gaussian or gradient in all lanes
    cdef real* by_priors  # the gradients by a group's priors
    cdef real* scratch
    cdef real* weights  # of mixtures' parts; going back, also the gradient by them
    cdef real* sums[3]
    cdef double* pairs  # [j, i]
    cdef double* masses
    cdef double work, row_work

    def __init__(
        self,
        Chain chain,
        const double[:, :, ::1] coefs,
        const double[:, :, ::1] noises,
        Py_ssize_t n_processes,
        Py_ssize_t n_blocks,
        reduced,
        tape,
    ):
        cdef Py_ssize_t count = coefs.shape[0], dim = coefs.shape[1]
        self.chain, self.tape = chain, tape
        self.pattern_of_row, self.roots, self.scores, self.offsets = reduced
        self.shape = Shape(dim, coefs.shape[2], n_processes // n_blocks)
        self.n_regimes, self.n_groups = count, self.tape.shape[1]
        self.n_blocks = n_blocks
        self.n_priors = count if self.shape.n_processes == 1 else 1
        cdef Py_ssize_t size = size_of(self.shape), room = room_of(size + 1)
        cdef Py_ssize_t n_pairs = count * self.n_groups
        cdef Py_ssize_t n_coefs = count * dim * self.shape.width
        cdef Py_ssize_t part = (dim + 1) * (dim + size + 1)
        cdef Py_ssize_t n_gaussians = (
            (self.n_groups + count) * n_blocks + (self.n_groups + 1) * self.n_priors
        )
        self.memory = np.zeros(
            LANES * (
                2 * n_coefs + n_pairs * (part + 1) + count * (count + 3)
                + (n_gaussians + N_SCRATCH) * room
            )
        )
        self.coefs = <real*> &self.memory[0]
        self.noises = self.coefs + n_coefs
        self.states = self.noises + n_coefs
        self.priors = self.states + self.n_groups * n_blocks * room
        self.by_priors = self.priors + self.n_groups * self.n_priors * room
        self.parts = self.by_priors + self.n_priors * room
        self.spread_out = self.parts + n_pairs * part
        self.scratch = self.spread_out + count * n_blocks * room
        self.weights = self.scratch + N_SCRATCH * room
        self.pairs = <double*> (self.weights + n_pairs + count)
        self.masses = self.pairs + count * count
        spread(self.coefs, &coefs[0, 0, 0], 1, n_coefs)
        spread(self.noises, &noises[0, 0, 0], 1, count * dim * dim)
        self.row_work = count * count * (200 + room * self.shape.width)

    def forward(
        self, initial, double[:, :, :, ::1] final, double[:, :, :, ::1] predictions=None
    ):
        """Filter from each sequence's `initial` Gaussians to its `final` ones.

        They are those of the first row, or of the row before if the chain continues.
        `predictions` receives the visible state's Gaussian before each row, by [j, i].
        """
        cdef Py_ssize_t sequence, t
        cdef bint predicts = predictions is not None
        self.initial = initial
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                self.chain.begin(sequence)
                if self.chain.continues:
                    load_states(self, sequence)
                else:
                    load_priors(self)
                for t in range(self.chain.first, self.chain.ends[sequence]):
                    filter_unrolled(self, t, self.chain.is_fresh(t))
                    if predicts:
                        save_predictions(self, &predictions[t, 0, 0, 0])
                    poll(&self.work, self.row_work)
                self.chain.end(sequence)
                save_states(self, &final[sequence, 0, 0, 0])

    cdef list make_sums(self, shapes):
        cdef double[:, :, :, ::1] view
        arrays = [np.zeros((self.n_regimes, *shape, LANES)) for shape in shapes]
        for k in range(3):
            view = arrays[k]
            self.sums[k] = <real*> &view[0, 0, 0, 0]
        return arrays

    def smooth(self):
        """Smooth the tape. Return each equation's sums of z z', x z' and x x' by lane.

        Here x is the state and z its stacked lags. Only a chain with `sums_only` gets
        the sums, and any other an empty list.
        """
        cdef Py_ssize_t sequence, t, dim = self.shape.dim, width = self.shape.width
        shapes = [(width, width), (dim, width), (dim, dim)]
        sums = self.make_sums(shapes) if self.chain.sums_only else []
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                t = self.chain.ends[sequence] - 1
                while t > self.chain.firsts[sequence]:
                    self.chain.retreat(t)
                    if self.tape.shape[0]:
                        smooth_unrolled(self, t)
                    poll(&self.work, self.row_work)
                    t -= 1
        return sums

    def reverse(self, first_moments, second_moments):
        """Return the derivatives by `coefs`, `noises` and `initial`, by lane.

        Those by the rows' reduction come out as if they were `visible_moments`.
        """
        cdef Py_ssize_t sequence, t, first, size = size_of(self.shape)
        cdef Py_ssize_t dim = self.shape.dim, width = self.shape.width
        self.first_moments, self.second_moments = first_moments, second_moments
        sums = self.make_sums([(dim, width), (dim, dim), (size, size)])
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                first = self.chain.firsts[sequence]
                begin_reverse(self, self.chain.ends[sequence] - 1)
                for t in range(self.chain.ends[sequence] - 1, first - 1, -1):
                    if t == first:
                        load_priors(self)
                    reverse_unrolled(self, t, t == first)
                    self.chain.reverse(t, t == first, self.pairs)
                    poll(&self.work, self.row_work)
        return sums

    def visible_moments(self, double[:, :, ::1] first, double[:, :, :, ::1] second):
        """Sum E[x] by row and E[x x'] by pattern, times each regime's probability."""
        cdef Py_ssize_t t, j, a, b, dim = self.shape.dim, width = self.shape.width
        cdef double weight
        cdef double* out
        cdef const double* law
        with nogil:
            for t in range(self.tape.shape[0]):
                for j in range(self.n_regimes):
                    weight = self.chain.proba[t, j]
                    law = taped(self, t, j, j if self.tape.shape[2] > 1 else 0)
                    out = &second[self.pattern_of_row[t], j, 0, 0]
                    for a in range(dim if weight > NEGLIGIBLE else 0):
                        first[t, j, a] = weight * law[(width * width + a) * LANES]
                        for b in range(dim):
                            out[a * dim + b] += (
                                weight * law[(a * width + b) * LANES]
                                + first[t, j, a] * law[(width * width + b) * LANES]
                            )

    def mix(self, double[:, :, ::1] means, double[:, :, :, ::1] covariances):
        """Add each process's mean and covariance over the regimes to these zeros."""
        cdef Py_ssize_t t, k
        with nogil:
            for t in range(self.tape.shape[0]):
                for k in range(self.tape.shape[2]):
                    mix_process(self, t, k, &means[t, k, 0], &covariances[t, k, 0, 0])


cdef inline const double* taped(
    LatentPass p, Py_ssize_t t, Py_ssize_t j, Py_ssize_t block
) noexcept nogil:
    """Regime j's Gaussian on the tape, whose entries lie LANES apart."""
    return &p.tape[t, j // LANES, block, 0, 0, j % LANES]


cdef inline void mix_process(
    LatentPass p, Py_ssize_t t, Py_ssize_t k, double* mean, double* covariance
) noexcept nogil:
    cdef Py_ssize_t j, a, b, dim = p.shape.dim, width = p.shape.width
    cdef Py_ssize_t row = t + p.scores.shape[0] - p.tape.shape[0]
    cdef const double* proba = &p.chain.proba[row, 0]
    cdef const double* law
    cdef const double* own
    for j in range(p.n_regimes):
        own = taped(p, t, j, k) + width * width * LANES
        for a in range(dim if proba[j] > NEGLIGIBLE else 0):
            mean[a] += proba[j] * own[a * LANES]
    for j in range(p.n_regimes):
        law = taped(p, t, j, k)
        own = law + width * width * LANES
        for a in range(dim if proba[j] > NEGLIGIBLE else 0):
            for b in range(dim):
                covariance[a * dim + b] += proba[j] * (
                    law[(a * width + b) * LANES]
                    + (own[a * LANES] - mean[a]) * (own[b * LANES] - mean[b])
                )


include "latent_filter.pxi"
include "latent_smoother.pxi"
include "latent_gradient.pxi"


# The usual small sizes reach the compiler as constants, and it unrolls their loops.

cdef inlining_void filter_unrolled(
    LatentPass p, Py_ssize_t t, bint first
) noexcept nogil:
    cdef Shape s = p.shape
    if s.dim == 1:
        filter_row(p, Shape(1, s.width, s.n_processes), t, first)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 1:
        filter_row(p, Shape(2, 2, 1), t, first)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 2:
        filter_row(p, Shape(2, 2, 2), t, first)
    elif s.dim == 2:
        filter_row(p, Shape(2, s.width, s.n_processes), t, first)
    elif s.dim == 3:
        filter_row(p, Shape(3, s.width, s.n_processes), t, first)
    elif s.dim == 4:
        filter_row(p, Shape(4, s.width, s.n_processes), t, first)
    else:
        filter_row(p, s, t, first)


cdef inlining_void smooth_unrolled(LatentPass p, Py_ssize_t t) noexcept nogil:
    cdef Shape s = p.shape
    if s.width == 1:
        smooth_row(p, Shape(1, 1, 1), t)
    elif s.dim == 2 and s.width == 2:
        smooth_row(p, Shape(2, 2, 1), t)
    elif s.width == 4:
        smooth_row(p, Shape(s.dim, 4, 1), t)
    elif s.width == 6:
        smooth_row(p, Shape(s.dim, 6, 1), t)
    else:
        smooth_row(p, Shape(s.dim, s.width, 1), t)


cdef inlining_void reverse_unrolled(
    LatentPass p, Py_ssize_t t, bint first
) noexcept nogil:
    cdef Shape s = p.shape
    if s.dim == 1:
        reverse_row(p, Shape(1, s.width, s.n_processes), t, first)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 1:
        reverse_row(p, Shape(2, 2, 1), t, first)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 2:
        reverse_row(p, Shape(2, 2, 2), t, first)
    elif s.dim == 2:
        reverse_row(p, Shape(2, s.width, s.n_processes), t, first)
    elif s.dim == 3:
        reverse_row(p, Shape(3, s.width, s.n_processes), t, first)
    elif s.dim == 4:
        reverse_row(p, Shape(4, s.width, s.n_processes), t, first)
    else:
        reverse_row(p, s, t, first)
