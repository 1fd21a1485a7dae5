# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""Matching patches, and Wiener filters on groups of them, without the GIL.

Blocks are flat arrays, and a patch is `block[corner + offsets]`. Shapes and indices
are the caller's duty.
"""

from blas_types cimport blas_int
from cython cimport floating
from libc.math cimport INFINITY
from scipy.linalg.cython_blas cimport dgemm, sgemm

import numpy as np

cdef extern from "combine.h" nogil:
    enum:
        RUN
        RUNS_AT_ONCE
        WIDTH "(RUN * RUNS_AT_ONCE)"
    void combine_float(...)
    void combine_double(...)

RUN_LENGTH = RUN


cdef inline void combine(
    const floating* values,
    const floating* weights,
    const Py_ssize_t* offsets,
    Py_ssize_t size,
    floating* out,
    Py_ssize_t width,
    const Py_ssize_t* starts,
) noexcept nogil:
    """Do as combine.h for as many runs as cover `width`, and up to WIDTH numbers more.

    Without `starts`, out[i] = sum_a weights[a] * values[i + offsets[a]].
    """
    cdef Py_ssize_t[4] adjacent = [0, RUN, 2 * RUN, 3 * RUN]
    cdef Py_ssize_t i = 0
    while i < width:
        first = values if starts else values + i
        runs = starts + i // RUN if starts else &adjacent[0]
        if floating is double:
            combine_double(first, runs, weights, offsets, size, out + i, RUNS_AT_ONCE)
        elif width - i > 2 * RUN:
            combine_float(first, runs, weights, offsets, size, out + i, RUNS_AT_ONCE)
        else:  # small groups would waste half of the work
            combine_float(first, runs, weights, offsets, size, out + i, 2)
        i += WIDTH


def window_sums(values, const floating[::1] taps, Py_ssize_t step):
    """Return sum_k taps[k] * values[i + k * step], with zeros beyond the ends."""
    cdef Py_ssize_t n = len(values), margin = len(taps) * abs(step) + WIDTH
    zeros, result = np.zeros(margin, values.dtype), np.empty(n + WIDTH, values.dtype)
    cdef floating[::1] padded = np.concatenate([zeros, values, zeros]), sums = result
    cdef Py_ssize_t[::1] offsets = step * np.arange(len(taps))
    with nogil:
        combine(&padded[margin], &taps[0], &offsets[0], len(taps), &sums[0], n, NULL)
    return result[:n]


def match(
    const floating[::1] block,
    const Py_ssize_t[::1] offsets,
    const Py_ssize_t[::1] references,
    const Py_ssize_t[::1] origins,
    runs,
    const Py_ssize_t[::1] excluded,
    Py_ssize_t size,
):
    """Return the corners of the `size` nearest patches to each reference.

    The candidates are RUN neighbouring corners from each of `origin + runs`, except
    those whose numbers are `excluded`. The last of the `offsets` leads to a patch's
    squared length. `block` must go on for RUN numbers past its end.
    """
    cdef Py_ssize_t d = len(offsets) - 1, n_runs = len(runs), g, a, i, run
    cdef Py_ssize_t n_kept = min(size, n_runs)
    result, dtype = np.empty((len(references), size), np.intp), np.asarray(block).dtype
    cdef Py_ssize_t[:, ::1] groups = result
    cdef Py_ssize_t[::1] starts = np.resize(runs, n_runs + RUNS_AT_ONCE)
    cdef floating[::1] patch = np.ones(d + 1, dtype)
    cdef floating[::1] distances = np.empty(len(starts) * RUN, dtype)
    cdef floating[::1] shortlist = np.empty(n_runs * RUN, dtype)
    cdef Py_ssize_t[::1] kept = np.empty(n_runs + 1, np.intp)
    cdef Py_ssize_t[::1] nearest = np.empty(n_runs * RUN + 1, np.intp)
    cdef floating own_length, least, limit = 1
    with nogil:
        for g in range(references.shape[0]):
            for a in range(d):
                patch[a] = -2 * block[references[g] + offsets[a]]
            own_length = block[references[g] + offsets[d]]
            combine(
                &block[origins[g]], &patch[0], &offsets[0], d + 1,
                &distances[0], n_runs * RUN, &starts[0],
            )
            for a in range(excluded.shape[0]):
                distances[excluded[a]] = INFINITY
            # The nearest patches all lie in the runs with the least minima.
            for run in range(n_runs):
                least = distances[run * RUN]
                for i in range(1, RUN):
                    least = min(least, distances[run * RUN + i])
                shortlist[run] = least + own_length
            limit = select(&shortlist[0], n_runs, n_kept, limit, &kept[0])
            for a in range(n_kept):
                for i in range(RUN):
                    shortlist[a * RUN + i] = distances[kept[a] * RUN + i] + own_length
            select(&shortlist[0], n_kept * RUN, size, limit, &nearest[0])
            for a in range(size):
                run = kept[nearest[a] // RUN]
                groups[g, a] = origins[g] + starts[run] + nearest[a] % RUN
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
    cdef Py_ssize_t m = groups.shape[1], d = offsets.size, g, i, a, half
    cdef Py_ssize_t width = offsets.shape[1]
    cdef Py_ssize_t step = (2 * m // RUN + 1) * RUN + WIDTH
    cdef Py_ssize_t[::1] rows = step * np.arange(m), patch_rows = d * np.arange(m)
    dtype = np.asarray(noisy).dtype
    cdef floating[:, ::1] patches = np.zeros((2 * m + WIDTH, d), dtype)  # G above Y
    cdef floating[:, ::1] work = np.empty((m, d), dtype)
    cdef floating[:, ::1] system = np.zeros((2 * m + 1, step), dtype)
    cdef floating[:, ::1] means = np.empty((3, d + WIDTH), dtype)
    cdef floating[::1] shares = np.full(m, 1.0 / m, dtype)
    cdef floating* taper = &means[2, 0]
    cdef floating* G = &patches[0, 0]
    cdef floating* weighted = G if precision is None else &work[0, 0]
    cdef floating power, kept, weight, trust
    cdef floating rounding = 8 * np.finfo(dtype).eps
    with nogil:
        for g in range(groups.shape[0]):
            for half in range(2):
                pixels, first = &noisy[0] if half else &guide[0], G + half * m * d
                for i in range(m):
                    row, source = first + i * d, pixels + groups[g, i]
                    for a in range(offsets.shape[0]):
                        move_line(source + offsets[a, 0], row + a * width, width, False)
                mean = &means[half, 0]
                combine(first, &shares[0], &patch_rows[0], m, mean, d, NULL)
                for i in range(m):
                    for a in range(d):
                        first[i * d + a] -= mean[a]
            if precision is not None:
                product("NN", m, d, d, G, d, &precision[0, 0], d, weighted, d)
            # BLAS is slow to pack the second factor, so that is the smaller one.
            product("NT", 2 * m, m, d, G, d, weighted, d, &system[0, 0], step)
            power = 0
            for i in range(m):
                power += system[i, i]
                for a in range(m):
                    system[i, m + a] = system[m + a, i]
            for i in range(m):
                system[i, i] += m * noise_variance + rounding * power
            kept = solve(&system[0, 0], m, step, &rows[0])
            product("TN", m, d, m, &system[0, m], step, G, d, &work[0, 0], d)
            # In flat areas the matches overlap, so their noisy mean is the poorer one.
            trust = 1 / (1 + power / (m * d * flat_variance))
            weight = 1 / ((2 + kept) * (2 + kept))  # less if more noise is kept
            for a in range(d):
                mean[a] += trust * (means[0, a] - mean[a])
                taper[a] = weight * window[a]
            for i in range(m):
                row, target = &work[i, 0], &sums[groups[g, i]]
                for a in range(d):
                    row[a] = (row[a] + mean[a]) * taper[a]
                for a in range(offsets.shape[0]):
                    move_line(row + a * width, target + offsets[a, 0], width, True)
                weights[groups[g, i]] += weight


cdef inline void product(
    const char* transposes,
    blas_int rows,
    blas_int columns,
    blas_int inner,
    const floating* left,
    blas_int left_step,
    const floating* right,
    blas_int right_step,
    floating* out,
    blas_int out_step,
) noexcept nogil:
    """Set out = left @ right, for C-ordered rows that lie a step apart.

    `transposes` has "N" or "T" for each factor.
    """
    cdef floating one = 1, zero = 0
    cdef char* flags = <char*> transposes
    if floating is float:
        gemm = sgemm
    else:
        gemm = dgemm
    gemm(
        flags + 1, flags, &columns, &rows, &inner, &one, <floating*> right, &right_step,
        <floating*> left, &left_step, &zero, out, &out_step,
    )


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


cdef floating solve(
    floating* system, Py_ssize_t m, Py_ssize_t step, const Py_ssize_t* rows
) noexcept nogil:
    """Turn m rows [A B] into [. A^-1 B], and return the solution's sum of squares.

    A is positive definite, so elimination needs no pivoting. `rows` holds the multiples
    of `step`, and two more rows are scratch space. At this size it is several times
    faster than LAPACK.
    """
    cdef floating* factors = system + m * step
    cdef floating* inverse_pivots = factors + m
    cdef floating* squares = factors + 2 * m
    cdef floating total = 0
    cdef Py_ssize_t i, k, start
    for i in range(m):
        row, start = system + i * step, i // RUN * RUN
        for k in range(i):
            factors[k] = -system[k * step + i] * inverse_pivots[k]
        factors[i] = 1
        combine(system + start, factors, rows, i + 1, row + start, 2 * m - start, NULL)
        inverse_pivots[i], squares[i] = 1 / row[i], 0
    for i in range(m - 1, -1, -1):
        row = system + i * step
        for k in range(i + 1, m):
            factors[k] = -row[k] * inverse_pivots[i]
        factors[i] = inverse_pivots[i]
        combine(row + m, factors + i, rows, m - i, row + m, m, NULL)
        for k in range(m):
            squares[k] += row[m + k] * row[m + k]
    for k in range(m):
        total += squares[k]
    return total
