# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""A patch mixture's loops over the patches of a block, without the GIL.

Blocks are flat arrays. A patch loses its `means[channel, corner]` and is read as two
halves of h numbers: the sums and the differences of the pixels at `corner + offsets[0]`
and `corner + offsets[1]`. Shapes and indices are the caller's duty.

`votes[label, patch]` says how many of a patch's draws fell on a label.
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
    floating* halves,
) noexcept nogil:
    cdef Py_ssize_t h = offsets.shape[1], per_channel = h // means.shape[0], c, a
    cdef const floating* pixels = &block[corner]
    cdef const Py_ssize_t* forward = &offsets[0, 0]
    cdef floating first, second, twice_mean
    for a in range(2 * h):
        halves[a] = pixels[forward[a]]
    for c in range(means.shape[0]):
        twice_mean = 2 * means[c, corner]
        for a in range(c * per_channel, (c + 1) * per_channel):
            first, second = halves[a], halves[h + a]
            halves[a] = scale * (first + second - twice_mean)
            halves[h + a] = scale * (first - second)


def read_halves(
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
):
    """Return the patches at `corners`, (n, 2, h)."""
    result = np.empty((len(corners), 2, offsets.shape[1]), np.asarray(block).dtype)
    cdef floating[:, :, ::1] halves = result
    cdef Py_ssize_t n
    with nogil:
        for n in range(corners.shape[0]):
            read(block, means, offsets, corners[n], 1, &halves[n, 0, 0])
    return result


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
    """Return votes, (K J, n), drawn at the posterior's quantiles (phase + i) / n_draws.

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
    cdef Py_ssize_t n_likely
    cdef floating gain
    cdef floating* row
    cdef float total
    cdef int drawn, reached
    with nogil:
        for batch in range((corners.shape[0] + BATCH - 1) // BATCH):
            start = batch * BATCH
            size = min(BATCH, corners.shape[0] - start)
            for n in range(size):
                read(block, means, offsets, corners[start + n], 1, &halves[n, 0])
            if n_even > 0:  # a half that holds only noise has no directions
                product(
                    "NT", n_even, size, h, &directions[0, 0], h, &halves[0, 0], 2 * h,
                    0, &projections[0, 0], BATCH,
                )
            if rank > n_even:
                product(
                    "NT", rank - n_even, size, h, &directions[n_even, 0], h,
                    &halves[0, h], 2 * h, 0, &projections[n_even, 0], BATCH,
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


def scatter_matrices(
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
    const unsigned char[:, ::1] votes,
):
    """Return each label's sum of votes times outer products, (labels, 2, h, h)."""
    cdef Py_ssize_t h = offsets.shape[1], label, start, size, n, half
    dtype = np.asarray(block).dtype
    result = np.zeros((len(votes), 2, h, h), dtype)
    cdef floating[:, :, :, ::1] scatter = result
    cdef floating[:, ::1] halves = np.empty((BATCH, 2 * h), dtype)
    cdef floating[::1] roots = np.sqrt(np.arange(256), dtype=dtype)
    cdef Py_ssize_t members[BATCH]
    with nogil:
        for label in range(votes.shape[0]):
            start = 0
            while start < corners.shape[0]:
                size = next_members(votes[label], &start, members)
                for n in range(size):
                    read(
                        block, means, offsets, corners[members[n]],
                        roots[votes[label, members[n]]], &halves[n, 0],
                    )
                for half in range(2):
                    product(
                        "TN", h, h, size, &halves[0, half * h], 2 * h,
                        &halves[0, half * h], 2 * h,
                        1, &scatter[label, half, 0, 0], h,
                    )
    return result


def add_filtered_patches(
    const floating[::1] block,
    const floating[:, ::1] means,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[::1] corners,
    const unsigned char[:, ::1] votes,
    const floating[:, :, :, ::1] filters,
    const floating[::1] label_weights,
    floating[::1] sums,
    floating[::1] weights,
):
    """Add the patches to `sums` and `weights`, through the filters of their labels.

    `filters`, (labels, 2, h, h), act from the right, and include the window.
    """
    cdef Py_ssize_t h = offsets.shape[1], label, start, size, n, half, a, corner
    dtype = np.asarray(block).dtype
    cdef floating[:, ::1] halves = np.empty((BATCH, 2 * h), dtype)
    cdef floating[:, ::1] estimates = np.empty((BATCH, 2 * h), dtype)
    cdef Py_ssize_t members[BATCH]
    cdef floating weight
    cdef floating* row
    with nogil:
        for label in range(votes.shape[0]):
            start = 0
            while start < corners.shape[0]:
                size = next_members(votes[label], &start, members)
                for n in range(size):
                    corner = corners[members[n]]
                    weight = label_weights[label] * votes[label, members[n]]
                    read(block, means, offsets, corner, weight, &halves[n, 0])
                    weights[corner] += weight
                for half in range(2):
                    product(
                        "NN", size, h, h, &halves[0, half * h], 2 * h,
                        &filters[label, half, 0, 0], h,
                        0, &estimates[0, half * h], 2 * h,
                    )
                for n in range(size):
                    row, corner = &estimates[n, 0], corners[members[n]]
                    for a in range(h):
                        sums[corner + offsets[0, a]] += row[a] + row[h + a]
                        sums[corner + offsets[1, a]] += row[a] - row[h + a]


cdef inline Py_ssize_t next_members(
    const unsigned char[::1] votes, Py_ssize_t* start, Py_ssize_t* members
) noexcept nogil:
    """List up to BATCH patches with votes from `start` on, and move it past them."""
    cdef Py_ssize_t size = 0, n = start[0]
    while size < BATCH and n < votes.shape[0]:
        members[size] = n
        size += votes[n] > 0
        n += 1
    start[0] = n
    return size
