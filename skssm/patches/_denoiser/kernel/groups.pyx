# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""Matching patches, and Wiener filters on groups of them, without the GIL.

Blocks are flat arrays, and a patch is `block[corner + offsets]`. Shapes and indices
are the caller's duty.
"""

from libc.math cimport INFINITY

include "product.pxi"

cdef extern from "correlate.h" nogil:
    enum:
        RUN
        RUNS_AT_ONCE
    void correlate_float(
        const float*, const Py_ssize_t*, const float*, const Py_ssize_t*, Py_ssize_t,
        float*,
    )
    void correlate_double(
        const double*, const Py_ssize_t*, const double*, const Py_ssize_t*, Py_ssize_t,
        double*,
    )

RUN_LENGTH = RUN


def window_sums(const floating[::1] values, const floating[::1] taps, Py_ssize_t step):
    """Return sum_k taps[k] * values[i + k * step], with zeros beyond the ends."""
    result = np.zeros_like(values)
    cdef floating[::1] sums = result
    cdef Py_ssize_t size = len(values), part, i, k
    cdef floating tap
    with nogil:
        for part in range(size // 2048 + 1):  # so that the sums stay in the cache
            for k in range(taps.shape[0]):
                tap = taps[k]
                for i in range(
                    max(2048 * part, -k * step),
                    min(2048 * (part + 1), size, size - k * step),
                ):
                    sums[i] += tap * values[i + k * step]
    return result


def match(
    const floating[::1] block,
    const floating[::1] norms,
    const Py_ssize_t[::1] offsets,
    const Py_ssize_t[::1] references,
    const Py_ssize_t[::1] origins,
    const Py_ssize_t[::1] runs,
    const floating[:, ::1] penalties,
    Py_ssize_t size,
):
    """Return the corners of the `size` nearest patches to each reference.

    The candidates are RUN neighbouring corners from each of `origin + runs`, and
    `penalties`, (runs, RUN), are added to their distances. `norms` holds each patch's
    squared length. It and `block` must go on for RUN numbers past their ends.
    """
    cdef Py_ssize_t d = len(offsets), n_runs = len(runs), g, i, a, reference
    result = np.empty((len(references), size), np.intp)
    cdef Py_ssize_t[:, ::1] groups = result
    dtype = np.asarray(block).dtype
    cdef floating[::1] patch = np.empty(d, dtype)
    cdef floating[::1] distances = np.empty((n_runs + RUNS_AT_ONCE) * RUN, dtype)
    cdef Py_ssize_t[::1] candidates = np.add.outer(runs, np.arange(RUN)).ravel()
    cdef Py_ssize_t[::1] starts = np.resize(runs, n_runs + RUNS_AT_ONCE)
    cdef Py_ssize_t[::1] nearest = np.zeros(n_runs * RUN + 1, np.intp)
    cdef floating own_norm, limit = 1
    cdef const floating* run_norms
    cdef bint has_reference
    if floating is float:
        correlate = correlate_float
    else:
        correlate = correlate_double
    with nogil:
        for g in range(references.shape[0]):
            reference = references[g]
            for a in range(d):
                patch[a] = -2 * block[reference + offsets[a]]
            for a in range((n_runs - 1) // RUNS_AT_ONCE + 1):
                correlate(
                    &block[origins[g]], &starts[a * RUNS_AT_ONCE], &patch[0],
                    &offsets[0], d, &distances[a * RUNS_AT_ONCE * RUN],
                )
            own_norm = norms[reference]
            for a in range(n_runs):
                run_norms = &norms[origins[g] + runs[a]]
                for i in range(RUN):
                    distances[a * RUN + i] += run_norms[i] + own_norm + penalties[a, i]
            limit = select(&distances[0], n_runs * RUN, size, limit, &nearest[0])
            has_reference = False
            for a in range(size):
                groups[g, a] = origins[g] + candidates[nearest[a]]
                has_reference |= groups[g, a] == reference
            if not has_reference:  # left out by a tie, but its pixels need an estimate
                groups[g, 0] = reference
    return result


cdef floating select(
    const floating* distances,
    Py_ssize_t n,
    Py_ssize_t size,
    floating limit,
    Py_ssize_t* nearest,
) noexcept nogil:
    """List the `size` least distances first in `nearest`; return a limit for next time.

    Bisecting on the limit only counts, which needs no branch, unlike a heap.
    """
    cdef floating low = -INFINITY, high = INFINITY, middle = limit
    cdef Py_ssize_t i, found = 0
    cdef int count
    while low < middle < high:
        count = 0
        for i in range(n):
            count += distances[i] <= middle
        if count <= size:
            low = middle
        if count >= size:
            high = middle
        if high == INFINITY:
            middle = 1.25 * abs(low) + 0.5
        elif low == -INFINITY:
            middle = high - 0.2 * abs(high) - 0.5
        else:
            middle = (low + high) / 2
    for i in range(n):
        nearest[found] = i
        found += distances[i] <= low
    for i in range(n):  # ties fill the rest
        if found >= size:
            break
        nearest[found] = i
        found += low < distances[i] <= high
    return high if high < INFINITY else limit


def add_filtered_groups(
    const floating[::1] noisy,
    const floating[::1] guide,
    const Py_ssize_t[:, ::1] offsets,
    const Py_ssize_t[:, ::1] groups,
    const floating[:, ::1] precision,
    floating noise_variance,
    floating flat_variance,
    const floating[::1] window,
    floating[::1] sums,
    floating[::1] weights,
):
    """Filter each group, and add its windowed estimates to `sums` and `weights`.

    Each row of `offsets` is a line of neighbouring pixels.

    With G and Y the m centred patches of `guide` and `noisy`, P the noise's
    `precision` (None if it is white) and s = m * noise_variance, the estimate is
    Y P G' (G P G' + s)^-1 G, which needs only an m x m solve.
    """
    cdef Py_ssize_t m = groups.shape[1], d = offsets.size, g, i, a
    cdef Py_ssize_t width = offsets.shape[1]
    cdef Py_ssize_t step = (2 * m // RUN + 2) * RUN
    dtype = np.asarray(noisy).dtype
    cdef floating[:, ::1] patches = np.empty((2 * m, d), dtype)  # G above Y
    cdef floating[:, ::1] work = np.empty((m, d), dtype)
    cdef floating[:, ::1] system = np.zeros((m + 2, step), dtype)
    cdef floating[:, ::1] means = np.empty((3, d), dtype)
    cdef floating* mean = &means[0, 0]
    cdef floating* taper = &means[2, 0]
    cdef floating* weighted = &patches[0, 0] if precision is None else &work[0, 0]
    cdef floating* row
    cdef floating* target
    cdef floating power, kept, weight, trust
    cdef floating rounding = 8 * np.finfo(dtype).eps
    with nogil:
        for g in range(groups.shape[0]):
            read(&guide[0], &groups[g, 0], m, offsets, &patches[0, 0], mean + d)
            read(&noisy[0], &groups[g, 0], m, offsets, &patches[m, 0], mean)
            if precision is not None:
                product(
                    "NN", m, d, d, &patches[0, 0], d, &precision[0, 0], d,
                    0, weighted, d,
                )
            product(
                "NT", m, 2 * m, d, weighted, d, &patches[0, 0], d,
                0, &system[0, 0], step,
            )
            power = 0
            for i in range(m):
                power += system[i, i]
            for i in range(m):
                system[i, i] += m * noise_variance + rounding * power
            kept = solve(&system[0, 0], m, step)
            product(
                "TN", m, d, m, &system[0, m], step, &patches[0, 0], d,
                0, &work[0, 0], d,
            )
            # In flat areas the matches overlap, so their noisy mean is the poorer one.
            trust = 1 / (1 + power / (m * d * flat_variance))
            weight = 1 / ((2 + kept) * (2 + kept))  # less if more noise is kept
            for a in range(d):
                mean[a] += trust * (mean[d + a] - mean[a])
                taper[a] = weight * window[a]
            for i in range(m):
                row, target = &work[i, 0], &sums[groups[g, i]]
                for a in range(d):
                    row[a] = (row[a] + mean[a]) * taper[a]
                for a in range(offsets.shape[0]):
                    move_line(row + a * width, target + offsets[a, 0], width, True)
                weights[groups[g, i]] += weight


cdef inline void read(
    const floating* block,
    const Py_ssize_t* corners,
    Py_ssize_t m,
    const Py_ssize_t[:, ::1] offsets,
    floating* patches,
    floating* mean,
) noexcept nogil:
    """Copy m patches, less their mean."""
    cdef Py_ssize_t width = offsets.shape[1], d = offsets.shape[0] * width, i, a
    cdef const floating* pixels
    for i in range(m):
        pixels = block + corners[i]
        for a in range(offsets.shape[0]):
            move_line(pixels + offsets[a, 0], patches + i * d + a * width, width, False)
    for a in range(d):
        mean[a] = 0
    for i in range(m):
        for a in range(d):
            mean[a] += patches[i * d + a]
    for a in range(d):
        mean[a] /= m
    for i in range(m):
        for a in range(d):
            patches[i * d + a] -= mean[a]


cdef inline void move_line(
    const floating* source, floating* target, Py_ssize_t width, bint add
) noexcept nogil:
    """Copy or add a few numbers, in fours, which compilers turn into vectors."""
    cdef floating four[4]
    cdef Py_ssize_t start, i
    for start in range(0, width - 3, 4):
        for i in range(4):
            four[i] = source[start + i]
            if add:
                four[i] += target[start + i]
        for i in range(4):
            target[start + i] = four[i]
    for i in range(3):  # a loop of fixed length is unrolled
        if i < (width & 3):
            start = width - 1 - i
            target[start] = source[start] + target[start] if add else source[start]


cdef floating solve(floating* system, Py_ssize_t m, Py_ssize_t step) noexcept nogil:
    """Turn m rows [A B] into [. A^-1 B], and return the solution's sum of squares.

    A is positive definite, so elimination needs no pivoting. Two more rows are
    scratch space. At this size it is several times faster than LAPACK.
    """
    cdef floating* factors = system + m * step
    cdef floating* inverse_pivots = factors + step
    cdef floating* row
    cdef floating total = 0
    cdef Py_ssize_t i, k, start
    for i in range(m):
        row, start = system + i * step, i // RUN * RUN
        for k in range(i):
            factors[k] = system[k * step + i] * inverse_pivots[k]
        subtract_rows(row + start, system + start, step, factors, i, 2 * m - start)
        inverse_pivots[i] = 1 / row[i]
    for k in range(m):
        factors[k] = 0
    for i in range(m - 1, -1, -1):
        row = system + i * step + m
        subtract_rows(row, row + step, step, row - m + i + 1, m - 1 - i, m)
        for k in range(m):
            row[k] *= inverse_pivots[i]
            factors[k] += row[k] * row[k]
    for k in range(m):
        total += factors[k]
    return total


cdef inline void subtract_rows(
    floating* out,
    const floating* rows,
    Py_ssize_t step,
    const floating* factors,
    Py_ssize_t n_rows,
    Py_ssize_t width,
) noexcept nogil:
    """Subtract factors @ rows from `out`, over whole runs that cover `width`."""
    cdef floating sums[RUN]
    cdef Py_ssize_t run, k, i
    for run in range((width + RUN - 1) // RUN):
        for i in range(RUN):
            sums[i] = out[run * RUN + i]
        for k in range(n_rows):
            for i in range(RUN):
                sums[i] -= factors[k] * rows[k * step + run * RUN + i]
        for i in range(RUN):
            out[run * RUN + i] = sums[i]
