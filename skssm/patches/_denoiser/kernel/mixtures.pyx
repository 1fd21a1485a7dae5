# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""A patch mixture's loops over the patches of a block, without the GIL.

Blocks are flat arrays. A patch loses its `means[channel, corner]` and is read as two
halves of h numbers: the sums and the differences of the pixels at `corner + offsets[0]`
and `corner + offsets[1]`. Shapes and indices are the caller's duty.
"""

from libc.math cimport expf

include "product.pxi"

cdef enum:
    # Patches at a time, so that their projections stay in the cache.
    BATCH = 128
    # Labels this many nats behind the most probable one are never drawn.
    NEGLIGIBLE = 7


cdef inline void read(
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    Py_ssize_t corner,
    floating scale,
    floating* even,
    floating* odd,
) noexcept nogil:
    cdef Py_ssize_t per_channel = offsets.shape[1] // means.shape[0], c, a
    cdef floating first, second, twice_mean
    for c in range(means.shape[0]):
        twice_mean = 2 * means[c, corner]
        for a in range(c * per_channel, (c + 1) * per_channel):
            first, second = block[corner + offsets[0, a]], block[corner + offsets[1, a]]
            even[a] = scale * (first + second - twice_mean)
            odd[a] = scale * (first - second)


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
    cdef Py_ssize_t n
    with nogil:
        for n in range(corners.shape[0]):
            even, odd = &halves[0, n, 0], &halves[1, n, 0]
            read(block, means, offsets, corners[n], scales[n], even, odd)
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
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
    const floating[:, ::1] directions,
    Py_ssize_t n_even,
    const Py_ssize_t[::1] components,
    const floating[:, ::1] gains,
    const floating[:, ::1] priors,
    const double[::1] phases,
    int n_draws,
):
    """Count the labels, (K J, n), at the posterior's quantiles (phase + i) / n_draws.

    Label (k, j) has the log-odds `priors[k, j]`, plus `gains[r, j]` times the squared
    projection on each of the `directions` r whose entry in `components` is k. The
    first `n_even` directions apply to the sums, and the others to the differences.
    """
    cdef Py_ssize_t h = offsets.shape[1], rank = len(directions), J = priors.shape[1]
    cdef Py_ssize_t n_labels = priors.shape[0] * J, batch, start, size, n, r, j, label
    dtype = np.asarray(block).dtype
    result = np.zeros((n_labels, len(corners)), np.uint8)
    cdef unsigned char[:, ::1] votes = result
    cdef floating[:, ::1] halves = np.empty((BATCH, 2 * h), dtype)
    cdef floating[:, ::1] projections = np.empty((rank, BATCH), dtype)
    cdef floating[:, ::1] odds = np.empty((n_labels, BATCH), dtype)
    cdef floating[::1] peaks = np.empty(BATCH, dtype)
    cdef float[::1] cumulative = np.empty(n_labels, np.float32)
    cdef Py_ssize_t[::1] likely = np.zeros(n_labels, np.intp)
    cdef Py_ssize_t n_likely, half, first, count
    cdef float total
    cdef int drawn, reached
    with nogil:
        for batch in range((corners.shape[0] + BATCH - 1) // BATCH):
            start = batch * BATCH
            size = min(BATCH, corners.shape[0] - start)
            for n in range(size):
                even, odd = &halves[n, 0], &halves[n, h]
                read(block, means, offsets, corners[start + n], 1, even, odd)
            for half in range(2):
                first, count = half * n_even, rank - n_even if half else n_even
                if count > 0:  # a half that holds only noise has no directions
                    product(
                        "NT", count, size, h, &directions[first, 0], h,
                        &halves[0, half * h], 2 * h, &projections[first, 0], BATCH,
                    )
            for label in range(n_labels):
                odds[label, :] = priors[label // J, label % J]
            for r in range(rank):
                for j in range(J):
                    gain, row = gains[r, j], &odds[components[r] * J + j, 0]
                    for n in range(size):
                        row[n] += gain * (projections[r, n] * projections[r, n])
            for n in range(size):
                peaks[n] = odds[0, n]
            for label in range(1, n_labels):
                for n in range(size):
                    peaks[n] = max(peaks[n], odds[label, n])
            for n in range(size):
                n_likely, total, drawn = 0, 0, 0
                for label in range(n_labels):
                    likely[n_likely] = label
                    n_likely += odds[label, n] - peaks[n] > -NEGLIGIBLE
                for r in range(n_likely):
                    total += expf(odds[likely[r], n] - peaks[n])
                    cumulative[r] = total
                for r in range(n_likely):
                    reached = <int> (
                        n_draws * <double> (cumulative[r] / total) + phases[start + n]
                    )
                    votes[likely[r], start + n] = reached - drawn
                    drawn = reached
    return result
