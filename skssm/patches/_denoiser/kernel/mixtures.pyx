# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""A patch mixture's loops over the patches of a block, without the GIL.

Blocks are flat arrays. A patch loses its `means[channel, corner]` and is read as two
halves of h numbers: the sums and the differences of the pixels at `corner + offsets[0]`
and `corner + offsets[1]`. Shapes and indices are the caller's duty.
"""

from cython cimport floating
from libc.math cimport expf

import numpy as np

cdef enum:
    # Labels this many nats behind the most probable one are never drawn.
    NEGLIGIBLE = 7


def read_halves(
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
    const floating[::1] scales,
):
    """Return the patches at `corners` times their `scales`, (2, n, h)."""
    result = np.empty((2, len(corners), offsets.shape[1]), np.asarray(block).dtype)
    cdef floating[:, :, ::1] halves = result
    cdef Py_ssize_t per_channel = offsets.shape[1] // len(means), n, c, a
    with nogil:
        for n in range(corners.shape[0]):
            pixels, scale = &block[corners[n]], scales[n]
            for c in range(means.shape[0]):
                twice_mean = means[c, corners[n]] + means[c, corners[n]]
                for a in range(c * per_channel, (c + 1) * per_channel):
                    first, second = pixels[offsets[0, a]], pixels[offsets[1, a]]
                    halves[0, n, a] = scale * (first + second - twice_mean)
                    halves[1, n, a] = scale * (first - second)
    return result


def add_halves(
    const floating[:, :, ::1] halves,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
    floating[::1] sums,
):
    """Add the sums and the differences of `halves`, (2, n, h), at their pixels."""
    cdef Py_ssize_t n, a
    with nogil:
        for n in range(corners.shape[0]):
            pixels = &sums[corners[n]]
            for a in range(offsets.shape[1]):
                even, odd = halves[0, n, a], halves[1, n, a]
                pixels[offsets[0, a]] += even + odd
                pixels[offsets[1, a]] += even - odd


def draw_labels(
    const floating[:, ::1] projections,
    const Py_ssize_t[::1] components,
    const floating[:, ::1] gains,
    const floating[:, ::1] priors,
    const double[::1] phases,
    int n_draws,
):
    """Count the labels, (K J, n), at the posterior's quantiles (phase + i) / n_draws.

    Label (k, j) has the log-odds `priors[k, j]`, plus `gains[r, j]` times the square
    of each row r of `projections` whose entry in `components` is k.
    """
    cdef Py_ssize_t size = len(phases), J = priors.shape[1], n_labels = len(priors) * J
    cdef Py_ssize_t n, r, j, label, n_likely
    result = np.zeros((n_labels, size), np.uint8)
    cdef unsigned char[:, ::1] votes = result
    cdef floating[:, ::1] odds = np.repeat(priors, size).reshape(n_labels, size)
    cdef float[::1] cumulative = np.empty(n_labels, np.float32)
    cdef Py_ssize_t[::1] likely = np.empty(n_labels, np.intp)
    cdef float total
    cdef int drawn, reached
    with nogil:
        for r in range(projections.shape[0]):
            for j in range(J):
                gain, row = gains[r, j], &odds[components[r] * J + j, 0]
                for n in range(size):
                    row[n] += gain * (projections[r, n] * projections[r, n])
    cdef floating[::1] peaks = np.max(odds, axis=0)
    with nogil:
        for n in range(size):
            n_likely, total, drawn = 0, 0, 0
            for label in range(n_labels):
                likely[n_likely] = label
                n_likely += odds[label, n] - peaks[n] > -NEGLIGIBLE
            for r in range(n_likely):
                total += expf(odds[likely[r], n] - peaks[n])
                cumulative[r] = total
            for r in range(n_likely):
                reached = <int> (n_draws * <double> (cumulative[r] / total) + phases[n])
                votes[likely[r], n] = reached - drawn
                drawn = reached
    return result
