# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Each firm's integral over its effect c, by Gauss-Legendre rules on a few pieces.

The integrand is a product of factors of the form of `Density`, at ``m = residual - c``:
one for each row, and a last one for the effect. Its logarithm is concave. A cdf with
little noise is a cliff, which defeats Gauss-Hermite rules, so the range is cut beside
each cliff.
"""

import numpy as np

from blas_types cimport blas_int
from libc.math cimport INFINITY, exp, fabs, isfinite, log, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dgemm

include "log_cdf.pxi"

# The range ends where the log integrand has fallen by this much, give or take the
# slack. A smaller fall loses mass, and a greater one wastes nodes.
cdef double FALL = 23.0
cdef double SLACK = 2.0
# A cliff is over, to 3e-7, this many of its widths from its middle.
cdef double CLIFF_WIDTHS = 5.0
# The searches need about five steps; only overflow takes them to this many.
cdef int MAX_STEPS = 200


ctypedef struct Firm:
    Factor* factors
    Py_ssize_t size  # the number of rows, and so the place of the effect's factor


ctypedef struct Point:
    double value, gradient, curvature


cdef Point evaluate(Firm firm, double c) noexcept nogil:
    """Return the log integrand and its two derivatives."""
    cdef Point point = Point(0, 0, 0)
    cdef Factor f
    for f in firm.factors[:firm.size + 1]:
        m = f.residual - c
        value, ratio, curvature = log_cdf_at(f.slope * m + f.offset)
        point.value += value + (f.linear + f.quadratic * m) * m
        point.gradient -= f.linear + 2 * f.quadratic * m + f.slope * ratio
        point.curvature += 2 * f.quadratic - f.slope * f.slope * curvature
    return point


cdef double find_peak(Firm firm, Point* point) noexcept nogil:
    """Return a c at which the log integrand is within 0.5 of its maximum."""
    cdef double c = -INFINITY, low = -INFINITY, high = INFINITY
    cdef double reach = 1, stretch = 1.1, step, before = 0
    cdef Py_ssize_t t, _step
    for t in range(firm.size):
        c = max(c, firm.factors[t].residual)
    for _step in range(MAX_STEPS):
        point[0] = evaluate(firm, c)
        if point.gradient > 0:
            low = c
        else:
            high = c
        # By concavity, this product bounds what is left to gain.
        if not fabs(point.gradient) * (high - low) > 0.5:
            break
        # Newton's steps fall short on a cliff's shoulder, and would never bracket.
        stretch = 2 * stretch if point.gradient * before > 0 else 1.1
        before = point.gradient
        step = stretch * point.gradient / max(-point.curvature, 1e-300)
        if fabs(step) > reach:
            step = reach if step > 0 else -reach
            reach *= 4
        c += step
        if not low < c < high and isfinite(high - low):
            c = (low + high) / 2
    return c


cdef double find_end(Firm firm, double peak, Point top, double side) noexcept nogil:
    """Return where the log integrand has fallen by FALL, on this side of the peak."""
    cdef double inside = 0, outside = INFINITY, fall
    cdef double distance = sqrt(2 * FALL / max(-top.curvature, 1e-2))
    cdef Point point
    cdef Py_ssize_t _step
    for _step in range(MAX_STEPS):
        point = evaluate(firm, peak + side * distance)
        fall = top.value - point.value
        if not fabs(fall - FALL) > SLACK:
            break
        if fall < FALL:
            inside = distance
        else:
            outside = distance
        # Newton's method on the fall's square root, which is straight on a cliff.
        distance += 2 * (fall - sqrt(fall * FALL)) / (side * point.gradient)
        if not inside < distance < outside:
            distance = (inside + outside) / 2 if isfinite(outside) else 4 * inside
    return peak + side * distance


cdef void find_cuts(Firm firm, Py_ssize_t n_pieces, double* cuts) noexcept nogil:
    """Cut the range evenly, but just past any cliff in the first or the last piece."""
    cdef Point top = Point(0, 0, 0)
    cdef double peak = find_peak(firm, &top), past, last = -INFINITY
    cdef double low = find_end(firm, peak, top, -1), high = find_end(firm, peak, top, 1)
    cdef Py_ssize_t t
    for t in range(n_pieces + 1):
        cuts[t] = low + (high - low) * t / n_pieces
    for t in range(firm.size + 1):
        f = firm.factors[t]
        past = f.residual - (CLIFF_WIDTHS - f.offset) / f.slope
        if t < firm.size and low < past < cuts[1]:
            last = max(last, past)
    if last > low:
        cuts[1] = last
    if cuts[n_pieces - 1] < past < high:  # the effect's cliff faces the other way
        cuts[n_pieces - 1] = past


cdef double integrate_firm(
    Firm firm, const double[:, :] rule, Py_ssize_t n_pieces, double* c, double* p,
    double* logs, double* ratios, double* curvatures,
) noexcept nogil:
    """Return the log integral. Fill in the nodes c and their probabilities p.

    The log integrand, and each factor's ratio and curvature, are kept for each node.
    `logs` has room for two more values for each.
    """
    cdef Py_ssize_t n = rule.shape[1] * n_pieces, piece, i, j, t
    cdef double[4] cuts
    cdef double* pairs = logs + n
    cdef double top = -INFINITY, total = 0, constant = 0
    find_cuts(firm, n_pieces, cuts)
    for piece in range(n_pieces):
        width = cuts[piece + 1] - cuts[piece]
        for i in range(rule.shape[1]):
            j = piece * rule.shape[1] + i
            c[j], p[j] = cuts[piece] + width * rule[0, i], width * rule[1, i]
            logs[j] = 0
    for t in range(firm.size + 1):
        f = firm.factors[t]
        constant += f.constant
        for j in range(n):
            sum_series(f.slope * (f.residual - c[j]) + f.offset, pairs + 2 * j)
        for j in range(n):
            m = f.residual - c[j]
            value, ratios[t * n + j], curvatures[t * n + j] = completed(
                f.slope * m + f.offset, pairs + 2 * j
            )
            logs[j] += value + (f.linear + f.quadratic * m) * m
    for j in range(n):
        top = max(top, logs[j])
    for j in range(n):
        p[j] *= exp(logs[j] - top)
        total += p[j]
    for j in range(n):
        p[j] /= total
    return constant + top + log(total)


cdef inline void expect(
    double residual, double* c, double* p, double* r, double* b, int n, double* out
) noexcept nogil:
    """Write the expectations of a factor's statistics, from its ratio and curvature."""
    cdef double[7] sums = [0, 0, 0, 0, 0, 0, 0]
    for j in range(n):
        m = residual - c[j]
        pm = p[j] * m
        sums[0] += pm
        sums[1] += pm * m
        sums[2] += p[j] * r[j]
        sums[3] += pm * r[j]
        sums[4] += p[j] * b[j]
        sums[5] += pm * b[j]
        sums[6] += pm * m * b[j]
    memcpy(out, sums, sizeof(sums))


cdef inline void add_covariance(
    double* scores, double* p, blas_int n, blas_int size, double weight, double* out
) noexcept nogil:
    """Add a multiple of the covariance of (size, nodes) scores, and clear them."""
    cdef double mean, one = 1
    cdef Py_ssize_t i, j
    for i in range(size):
        mean = 0
        for j in range(n):
            mean += p[j] * scores[i * n + j]
        for j in range(n):
            scores[i * n + j] = (scores[i * n + j] - mean) * sqrt(p[j])
    dgemm("T", "N", &size, &size, &n, &weight, scores, &n, scores, &n, &one, out, &size)
    memset(scores, 0, size * n * sizeof(double))


def integrate(
    const double[:, :, :, ::1] table,
    const Py_ssize_t[::1] sizes,
    const double[:, :] rule,
    Py_ssize_t n_pieces,
    const double[:, :, ::1] loadings=None,
    const Py_ssize_t[::1] parts=None,
    const double[::1] firm_weights=None,
):
    """Return the log integrals, and the nodes and probabilities of each firm's c.

    `table` (models, rows + firms, 1 + variables, 6) has the factors and their
    derivatives, and `rule` the nodes and weights for the unit interval.

    A parameter moves the variable whose place in the table is in `parts`, by its
    `loadings` (models, parameters, rows + firms). Given these, two more results are
    filled in: the factors' expected `DensityStatistics`, and the covariance of the
    scores over c, summed over the firms.
    """
    cdef Py_ssize_t n_models = table.shape[0], n_firms = sizes.shape[0]
    cdef Py_ssize_t n = rule.shape[1] * n_pieces, n_rows = table.shape[1] - n_firms
    cdef Py_ssize_t size = 0 if parts is None else len(parts), most = np.max(sizes) + 1
    cdef Py_ssize_t model, i, t, row, start, k, j
    cdef double[:, ::1] values = np.empty((n_models, n_firms))
    cdef double[:, :, :, ::1] posterior = np.empty((2, n_models, n_firms, n))
    cdef double[:, :, ::1] statistics = np.empty((n_models, table.shape[1], 7))
    cdef double[:, :, ::1] covariance = np.zeros((n_models, size, size))
    cdef double[:, ::1] ratios = np.empty((most, n)), curvatures = np.empty((most, n))
    cdef double[:, ::1] factors = np.empty((most, 6)), scores = np.zeros((size + 3, n))
    cdef double* change = &scores[size, 0]
    cdef Firm firm = Firm(<Factor*>&factors[0, 0], 0)
    with nogil:
        for model in range(n_models):
            start = 0
            for i in range(n_firms):
                firm.size = sizes[i]
                for t in range(firm.size + 1):
                    row = start + t if t < firm.size else n_rows + i
                    firm.factors[t] = (<Factor*>&table[model, row, 0, 0])[0]
                c, p = &posterior[0, model, i, 0], &posterior[1, model, i, 0]
                values[model, i] = integrate_firm(
                    firm, rule, n_pieces, c, p, change, &ratios[0, 0], &curvatures[0, 0]
                )
                for t in range(firm.size + 1 if size else 0):
                    row = start + t if t < firm.size else n_rows + i
                    f, ratio = firm.factors[t], &ratios[t, 0]
                    means = &statistics[model, row, 0]
                    expect(f.residual, c, p, ratio, &curvatures[t, 0], n, means)
                    for k in range(size):
                        d = (<Factor*>&table[model, row, parts[k], 0])[0]
                        # But for a constant, moving the residual changes these two.
                        d.linear += 2 * f.quadratic * d.residual
                        d.offset += f.slope * d.residual
                        if d.linear == d.quadratic == d.slope == d.offset == 0:
                            continue
                        if k == 0 or parts[k] != parts[k - 1]:
                            for j in range(n):
                                m = f.residual - c[j]
                                change[j] = (d.linear + d.quadratic * m) * m
                                change[j] += (d.slope * m + d.offset) * ratio[j]
                        loading = loadings[model, k, row]
                        for j in range(n):
                            scores[k, j] += loading * change[j]
                if size:
                    out = &covariance[model, 0, 0]
                    add_covariance(&scores[0, 0], p, n, size, firm_weights[i], out)
                start += firm.size
    expected = statistics.base.transpose(2, 0, 1)
    return values.base, *posterior.base, expected, covariance.base
