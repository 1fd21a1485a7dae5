# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The filter, smoother and gradient of switching autoregressions, without the GIL.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from blas_types cimport blas_int
from libc.math cimport INFINITY, NAN, fabs, isnan, log1p, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dgemv, dsyrk, dtrmm, dtrsm, sgemm, strmm
from scipy.linalg.cython_lapack cimport dpotrf

from skssm.switching._model.kernel.chain cimport Chain

import numpy as np

include "doubles.pxi"
include "gaussian.pxi"
include "windows.pxi"
include "gaps.pxi"
include "distances.pxi"


@cython.final
cdef class VarPass:
    """A hidden Markov model of windows, in which missing entries are hidden too.

    ``whiteners[j] @ window`` is a standard residual in state j. Its log density is
    ``log_scales[j]`` plus that of `noise`. `known` is empty, or holds each row's
    regime or -1. A window without gaps takes the exact step, and any other goes
    through `gaps`. `rounded` is None, or the whiteners to use in single precision.
    """

    cdef Chain chain
    cdef Windows windows
    cdef ResidualLaw noise
    cdef Gaps gaps
    cdef const double[:, :, ::1] whiteners
    cdef const float[:, :, ::1] rounded
    cdef const double[::1] log_scales
    cdef const Py_ssize_t[::1] known
    cdef double[::1] memory
    # For diagonal noise, the whiteners' entries for the row and for the first input.
    cdef double[:, ::1] diagonals, levels
    cdef double[:, ::1] weights  # squared residuals, then their weights in the sums
    cdef double* design
    cdef double* residuals
    cdef double* log_densities
    cdef Py_ssize_t block_size, block_start, block_stop
    cdef double work

    def __init__(
        self, Chain chain, Windows windows, ResidualLaw noise, Gaps gaps, whiteners,
        rounded, log_scales, known,
    ):
        self.chain, self.windows, self.noise, self.gaps = chain, windows, noise, gaps
        self.whiteners, self.rounded = whiteners, rounded
        self.log_scales, self.known = log_scales, known
        cdef Py_ssize_t outputs = chain.size * windows.n_channels
        cdef Py_ssize_t room = chain.size + windows.width + outputs
        cdef Py_ssize_t size = windows.block_size(room)
        self.block_size = size
        self.diagonals = None
        if windows.is_complete and windows.n_channels >= DIAGONAL_FROM:
            self.find_diagonals()
        # In float32, a copy of the windows lies before the residuals.
        self.memory = np.empty(size * (room + windows.width))
        self.log_densities = &self.memory[0]
        self.design = self.log_densities + size * chain.size
        self.residuals = self.design + size * windows.width
        if chain.smoothing and noise.is_heavy:
            self.weights = np.zeros((chain.proba.shape[0], chain.size))

    cdef int find_diagonals(self) except -1:
        cdef Py_ssize_t j, a, b, n = self.windows.n_channels
        cdef Py_ssize_t start = self.windows.width - n
        for j in range(self.chain.size):
            for a in range(n):
                for b in range(a):
                    if self.whiteners[j, a, start + b] != 0:
                        return 0
        self.diagonals, self.levels = np.empty((2, self.chain.size, n))
        for j in range(self.chain.size):
            for a in range(n):
                self.diagonals[j, a] = self.whiteners[j, a, start + a]
                self.levels[j, a] = self.whiteners[j, a, 0]
        return 0

    cdef int load_block(self, Py_ssize_t sequence, Py_ssize_t start) except -1 nogil:
        """Compute the densities of a block of rows from `start`."""
        cdef Py_ssize_t k, width = self.windows.width, size = self.chain.size
        cdef Py_ssize_t n = self.windows.n_channels
        cdef Py_ssize_t rest = self.windows.values.shape[0] - start
        cdef int count = <int> min(self.block_size, rest)
        cdef float* singles = <float*> self.residuals
        self.block_start, self.block_stop = start, start + count
        self.windows.load_rows(sequence, start, start + count, self.design)
        if self.diagonals is not None:
            self.set_diagonal_norms(count)
        elif self.rounded is not None:
            for k in range(count * width):
                singles[k] = <float> self.design[k]
            set_triangular_norms(self.log_densities, self.rounded, singles, count)
        elif n >= TRIANGULAR_FROM and self.windows.is_complete:
            set_triangular_norms(self.log_densities, self.whiteners, self.design, count)
        else:
            self.whiten(count, width)
            set_norms(self.log_densities, self.residuals, count * size, n)
        self.set_densities(start, count)
        return poll(&self.work, <double> count * size * (n * width + 10 * size))

    cdef void whiten(self, Py_ssize_t count, Py_ssize_t n_entries) noexcept nogil:
        """Set `residuals` to what the windows' first entries give."""
        cdef Py_ssize_t width = self.windows.width
        cdef Py_ssize_t outputs = self.chain.size * self.windows.n_channels
        cdef Matrix whiteners = matrix(&self.whiteners[0, 0, 0], outputs, width)
        set_product(
            matrix(self.residuals, count, outputs),
            columns_of(matrix(self.design, count, width), 0, n_entries),
            transposed(columns_of(whiteners, 0, n_entries)),
        )

    cdef void set_diagonal_norms(self, Py_ssize_t count) noexcept nogil:
        """Without lags and inputs, a residual is a state's level and the scaled row."""
        cdef Py_ssize_t t, j, size = self.chain.size, n = self.windows.n_channels
        cdef Py_ssize_t start = self.windows.width - n
        cdef const double* rest
        if start > 1:
            self.whiten(count, start)
        for t in range(count):
            rest = self.residuals + t * size * n if start > 1 else &self.levels[0, 0]
            for j in range(size):
                self.log_densities[t * size + j] = diagonal_norm(
                    rest + j * n, &self.diagonals[j, 0],
                    self.design + t * (start + n) + start, n,
                )

    cdef void set_densities(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        """Turn the squared lengths of the residuals into log densities."""
        cdef Py_ssize_t t, j, size = self.chain.size, n = self.windows.n_channels
        cdef double* out = self.log_densities
        cdef double peak
        if self.noise.is_heavy:
            for j in range(count * size):
                if self.chain.smoothing:
                    (&self.weights[start, 0])[j] = out[j]
                out[j] = self.noise.penalty(out[j], n)
        for j in range(size):
            peak = self.noise.constants[n] + self.log_scales[j]
            for t in range(count):
                out[t * size + j] = peak - 0.5 * out[t * size + j]
        for t in range(count if self.known.shape[0] else 0):
            for j in range(size):
                if self.is_excluded(start + t, j):
                    out[t * size + j] = -INFINITY

    cdef inline bint is_excluded(self, Py_ssize_t t, Py_ssize_t j) noexcept nogil:
        return self.known.shape[0] and 0 <= self.known[t] != self.chain.regimes[j]

    cdef int filter_sequence(self, Py_ssize_t sequence) except -1 nogil:
        cdef Py_ssize_t j, stop, size = self.chain.size
        cdef Py_ssize_t first = self.chain.firsts[sequence], t = first
        cdef Py_ssize_t end = self.chain.ends[sequence]
        cdef Py_ssize_t scored = self.windows.first_scored(sequence)
        cdef double* densities
        cdef double* residuals
        self.chain.begin(sequence)
        while t < end:
            if t >= self.block_stop:
                self.load_block(sequence, t)
            densities, stop = self.log_densities + (t - self.block_start) * size, t + 1
            if self.windows.n_gaps(t):
                for j in range(size):
                    densities[j] = self.log_scales[j]
                    if self.is_excluded(t, j):
                        densities[j] = -INFINITY
                residuals = self.residuals + (t - self.block_start) * size * self.gaps.n
                self.gaps.filter(
                    sequence, t, densities,
                    NULL if self.windows.is_complete else residuals,
                )
            else:
                if t < scored:  # an expanded chain runs through the first lags
                    clear(matrix(densities, 1, size))
                else:
                    stop = self.windows.next_gap(t, min(end, self.block_stop))
                self.chain.filter_rows(t, stop, first, densities)
            t = stop
        self.chain.end(sequence)
        if self.windows.has_gaps:
            self.gaps.keep_last(sequence)
        return 0

    def forward(self):
        """Filter."""
        cdef Py_ssize_t sequence
        self.block_stop = 0
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                self.filter_sequence(sequence)

    def backward(self):
        """Smooth or, if the chain `differentiates`, take the derivatives back.

        The two differ only where a mixture over missing entries was collapsed.
        """
        cdef Py_ssize_t sequence, first, t, start
        with nogil:
            for sequence in range(self.chain.firsts.shape[0]):
                first, t = self.chain.firsts[sequence], self.chain.ends[sequence] - 1
                while t >= first:
                    start = t
                    if not (self.windows.n_gaps(t) and self.gaps.n_kept):
                        while (
                            start > max(first, t - self.block_size)
                            and not self.windows.n_gaps(start - 1)
                        ):
                            start -= 1
                        self.smooth_rows(max(start, first + 1), t + 1)
                    elif self.chain.differentiates:
                        self.gaps.reverse(sequence, t)
                    else:
                        self.gaps.smooth(sequence, t)
                    t = start - 1

    cdef int smooth_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        cdef Py_ssize_t t
        # With gaps, the derivatives may lie outside the range of probabilities.
        if self.chain.differentiates and self.windows.has_gaps:
            for t in range(stop - 1, start - 1, -1):
                self.chain.reverse(t, False, NULL)
        else:
            self.chain.smooth_rows(start, stop)
        return poll(&self.work, <double> (stop - start) * self.chain.size**2)

    def heavy_weights(self):
        """After `backward`, each window's probability times its weight under the t law.

        Also returns each state's sum of the probabilities alone. Call it once.
        """
        cdef Py_ssize_t sequence, t, j, n = self.windows.n_channels
        cdef double[::1] occupancy = np.zeros(self.chain.size)
        cdef double proba
        with nogil:
            for sequence in range(self.chain.ends.shape[0]):
                t = self.windows.first_scored(sequence)
                for t in range(t, self.chain.ends[sequence]):
                    for j in range(self.chain.size):
                        proba = self.chain.proba[t, j]
                        occupancy[j] += proba
                        self.weights[t, j] = (
                            self.gaps.weights[t, j] if self.windows.n_gaps(t)
                            else self.noise.weigh(proba, self.weights[t, j], n)
                        )
        return np.asarray(self.weights), np.asarray(occupancy)


def whiten(const double[:, :, :] coefs, const double[:, :, :] covariances):
    """The whiteners and log scales of `VarPass`, for these predictions of a row.

    `coefs` has a matrix for each state, and `covariances` one for each regime.
    """
    cdef Py_ssize_t j, a, b, regime, size = coefs.shape[0], width = coefs.shape[2]
    cdef blas_int n = <int> coefs.shape[1], span = <int> width + n, failed = 0
    cdef double one = 1
    whiteners, log_scales = np.zeros((size, n, width + n)), np.empty(size)
    cdef double[:, :, ::1] out = whiteners
    cdef double[::1] scales = log_scales, memory = np.empty(n * n)
    cdef Matrix factor = matrix(&memory[0], n, n)
    for j in range(size):
        regime = j * covariances.shape[0] // size
        for a in range(n):
            for b in range(n):
                at(factor, a, b)[0] = covariances[regime, a, b]
            for b in range(width):
                out[j, a, b] = -coefs[j, a, b]
            out[j, a, width + a] = 1
        # LAPACK reads by columns, and so has the transposes of these matrices.
        dpotrf("U", &n, factor.data, &n, &failed)
        dtrsm(
            "R", "U", "N", "N", &span, &n, &one, factor.data, &n, &out[j, 0, 0], &span
        )
        scales[j] = NAN if failed else -log_diagonal(factor, 0)
    return whiteners, log_scales


def autoregress(
    const double[:, :, ::1] coefs, const Py_ssize_t[::1] regimes, double[:, ::1] series
):
    """Add to each later row its regime's `coefs` times the lags, oldest first."""
    cdef Py_ssize_t t, dim = coefs.shape[1], width = coefs.shape[2]
    cdef Py_ssize_t order = series.shape[0] - regimes.shape[0]
    cdef double work = 0
    with nogil:
        for t in range(regimes.shape[0] if order else 0):
            add_product(
                matrix(&series[t + order, 0], dim, 1),
                1,
                matrix(&coefs[regimes[t], 0, 0], dim, width),
                matrix(&series[t, 0], width, 1),
            )
            poll(&work, 10.0 + dim * width)
