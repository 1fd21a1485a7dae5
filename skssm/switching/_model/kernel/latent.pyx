# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""Kim's filter, its smoother and its gradient, for the models with a hidden state.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport INFINITY

from skssm.switching._model.kernel.chain cimport Chain

import numpy as np

from skssm.switching._model.stationary import side_by_side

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
    cdef const double[:, :, ::1] initial
    cdef double[:, :, :, :, :, ::1] tape
    cdef double[:, :, ::1] first_moments
    cdef double[:, :, :, ::1] second_moments
    cdef list memory
    cdef real* coefs  # by regime, like `noises` and `sums`
    cdef real* noises
    cdef real* sums
    cdef real* states  # by group and block
    cdef real* priors  # by regime and group, like `parts`
    cdef real* parts
    cdef real* spread_out  # by regime and block: a Gaussian or gradient in all lanes
    cdef real* by_priors  # the gradients by a group's priors
    cdef real* scratch
    cdef real* weights  # of mixtures' parts; going back, also the gradient by them
    cdef double* pairs  # [j, i]
    cdef double* masses
    cdef double* mean_by_weights
    cdef double work, row_work

    def __init__(self, Chain chain, parameters, reduced, tape):
        cdef const double[:, :, ::1] noises = parameters.state_covariances.copy()
        cdef const double[:, :, ::1] coefs = side_by_side(parameters.ar_coefs).copy()
        cdef Py_ssize_t count = coefs.shape[0], dim = coefs.shape[1]
        self.chain, self.tape, self.n_blocks = chain, tape, parameters.sizes.n_blocks
        self.pattern_of_row, self.roots, self.scores, self.offsets = reduced
        n_processes = parameters.sizes.n_processes // self.n_blocks
        self.shape = Shape(dim, coefs.shape[2], n_processes)
        self.n_regimes, self.n_groups = count, self.tape.shape[1]
        self.n_priors = count if self.shape.n_processes == 1 else 1
        cdef Py_ssize_t size = size_of(self.shape), room = room_of(size + 1)
        cdef Py_ssize_t n_pairs = count * self.n_groups
        self.memory = memory = []
        self.coefs = reserve(memory, count * dim * self.shape.width)
        self.noises = reserve(memory, count * dim * dim)
        self.states = reserve(memory, self.n_groups * self.n_blocks * room)
        self.priors = reserve(memory, self.n_groups * self.n_priors * room)
        self.by_priors = reserve(memory, self.n_priors * room)
        self.parts = reserve(memory, n_pairs * (dim + 1) * (dim + size + 1))
        self.spread_out = reserve(memory, count * self.n_blocks * room)
        self.scratch = reserve(memory, N_SCRATCH * room)
        self.weights = reserve(memory, n_pairs + count)
        self.pairs = <double*> reserve(memory, count * count)
        self.masses = <double*> reserve(memory, count)
        self.mean_by_weights = <double*> reserve(memory, count)
        spread(self.coefs, &coefs[0, 0, 0], 1, count * dim * self.shape.width)
        spread(self.noises, &noises[0, 0, 0], 1, count * dim * dim)
        self.row_work = count * count * (200 + room * self.shape.width)

    def forward(self, initial, double[:, :, ::1] final, double[::1] predictions=None):
        """Filter from each sequence's `initial` Gaussians to its `final` ones.

        They are those of the first row, or of the row before if the chain continues;
        one set may serve all sequences. `predictions` receives the visible state's
        Gaussian before each row, by row, later regime and group.
        """
        cdef Py_ssize_t sequence, t, j, a
        cdef real* out = NULL if predictions is None else <real*> &predictions[0]
        self.initial = initial
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                self.chain.begin(sequence)
                for j in range(self.n_regimes):
                    for a in range(final.shape[2]):
                        entry_of(self, j, a)[0] = self.initial[
                            sequence % self.initial.shape[0], j, a
                        ]
                if not self.chain.continues:
                    load_priors(self)
                for t in range(self.chain.first, self.chain.ends[sequence]):
                    step_unrolled(self, t, self.chain.is_fresh(t), True)
                    if out:
                        out = save_predictions(self, out)
                    poll(&self.work, self.row_work)
                self.chain.end(sequence)
                for j in range(self.n_regimes):
                    for a in range(final.shape[2]):
                        final[sequence, j, a] = entry_of(self, j, a)[0]

    cdef make_sums(self, Py_ssize_t size):
        """Each equation's matrix for (z, x): `size` stacked lags, then a state."""
        size += self.shape.dim
        sums = np.zeros((self.n_regimes, size, size, LANES))
        self.sums = <real*> cnp.PyArray_DATA(sums)
        return sums

    cdef tuple make_moments(self):
        self.first_moments = first = np.zeros(self.scores.base.shape)
        self.second_moments = second = np.zeros(self.roots.base.shape)
        return first, second

    def smooth(self):
        """Smooth the tape. Under `sums_only`, return `make_sums` of the moments."""
        cdef Py_ssize_t sequence, t, first
        sums = self.make_sums(self.shape.width)
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                first = self.chain.firsts[sequence]
                for t in range(self.chain.ends[sequence] - 1, first, -1):
                    self.chain.retreat(t)
                    smooth_unrolled(self, t)
                    poll(&self.work, self.row_work)
        return sums

    def reverse(self):
        """Return `make_sums` of the derivatives by `initial`, `coefs` and `noises`.

        Those by the rows' reduction follow, as if they were `visible_moments`.
        """
        cdef Py_ssize_t sequence, t, j, first, last, size = size_of(self.shape)
        results = self.make_sums(size), *self.make_moments()
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                first, last = self.chain.firsts[sequence], self.chain.ends[sequence] - 1
                # Nothing depends on a sequence's last states.
                clear(matrix(self.states, self.n_groups * self.n_blocks, room_of(size)))
                for j in range(self.n_regimes):
                    self.masses[j] = self.chain.proba[last, j]
                for t in range(last, first - 1, -1):
                    if t == first:
                        load_priors(self)
                    step_unrolled(self, t, t == first, False)
                    self.chain.retreat(t, t == first, self.pairs)
                    poll(&self.work, self.row_work)
        return results

    def visible_moments(self):
        """Sum E[x] by row and E[x x'] by pattern, times each regime's probability."""
        cdef Py_ssize_t t, j, a, b, dim = self.shape.dim, width = self.shape.width
        cdef double weight
        cdef double* first
        cdef double* second
        cdef const double* law
        moments = self.make_moments()
        with nogil:
            for t in range(self.tape.shape[0]):
                for j in range(self.n_regimes):
                    weight, first = self.chain.proba[t, j], &self.first_moments[t, j, 0]
                    law = taped(self, t, j, j if self.tape.shape[2] > 1 else 0)
                    second = &self.second_moments[self.pattern_of_row[t], j, 0, 0]
                    for a in range(dim if weight > NEGLIGIBLE else 0):
                        first[a] = weight * law[(width * width + a) * LANES]
                        for b in range(dim):
                            second[a * dim + b] += (
                                weight * law[(a * width + b) * LANES]
                                + first[a] * law[(width * width + b) * LANES]
                            )
        return moments

    def mix(self, double[:, :, ::1] means, double[:, :, :, ::1] covariances):
        """Write each process's mean and covariance over the regimes, in every row."""
        cdef Py_ssize_t t, k, a, group, dim = self.shape.dim, width = self.shape.width
        cdef Gaussian mixed = gaussian(self.scratch, dim)
        with nogil:
            for t in range(self.tape.shape[0]):
                for group in range(self.n_groups):
                    self.weights[group] = gather(
                        self, &self.chain.proba[t, 0], 1, group, NEGLIGIBLE
                    )
                for k in range(self.tape.shape[2]):
                    collapse(
                        mixed, marginal(on_tape(self, t, 0, k, width), 0, dim),
                        self.tape.shape[2] * room_of(width),
                        matrix(self.weights, 1, self.n_groups), True,
                    )
                    for a in range(dim):
                        means[t, k, a] = lane(mixed.mean.data + a, 0)[0]
                    for a in range(dim * dim):
                        (&covariances[t, k, 0, 0])[a] = lane_sum(self.scratch[a])


cdef inline const double* taped(
    LatentPass p, Py_ssize_t t, Py_ssize_t j, Py_ssize_t block
) noexcept nogil:
    """Regime j's Gaussian on the tape, whose entries lie LANES apart."""
    return &p.tape[t, j // LANES, block, 0, 0, j % LANES]


cdef inline double* entry_of(LatentPass p, Py_ssize_t j, Py_ssize_t a) noexcept nogil:
    """An entry of regime j's blocks in `states`."""
    return lane(state_of(p, p.shape, j // LANES, 0).covariance.data + a, j % LANES)


cdef inline Matrix sums_of(LatentPass p, Shape s, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t size = size_of(s) + s.dim
    return matrix(p.sums + j * size * size, size, size)


include "latent_filter.pxi"
include "latent_smoother.pxi"
include "latent_gradient.pxi"


cdef inline void step(
    LatentPass p, Shape s, Py_ssize_t t, bint first, bint is_forward
) noexcept nogil:
    if is_forward:
        filter_row(p, s, t, first)
    else:
        reverse_row(p, s, t, first)


# The usual small sizes reach the compiler as constants, and it unrolls their loops.

cdef inlining_void step_unrolled(
    LatentPass p, Py_ssize_t t, bint first, bint is_forward
) noexcept nogil:
    cdef Shape s = p.shape
    if s.dim == 1:
        step(p, Shape(1, s.width, s.n_processes), t, first, is_forward)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 1:
        step(p, Shape(2, 2, 1), t, first, is_forward)
    elif s.dim == 2 and s.width == 2 and s.n_processes == 2:
        step(p, Shape(2, 2, 2), t, first, is_forward)
    elif s.dim == 2:
        step(p, Shape(2, s.width, s.n_processes), t, first, is_forward)
    elif s.dim == 3:
        step(p, Shape(3, s.width, s.n_processes), t, first, is_forward)
    elif s.dim == 4:
        step(p, Shape(4, s.width, s.n_processes), t, first, is_forward)
    else:
        step(p, s, t, first, is_forward)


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
