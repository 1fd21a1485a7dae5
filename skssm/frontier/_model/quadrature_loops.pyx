# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Each firm's integral over its effect c, by Gauss-Legendre rules on a few pieces.

The integrand is a product of factors ``exp(linear m + quadratic m^2) cdf(slope m +
offset)``: one for each row, at ``m = residual - c``, and one for the effect, at
``m = c``. Its logarithm is concave. A cdf with little noise is a cliff, which defeats
Gauss-Hermite rules, so the range is cut beside each cliff.
"""

import numpy as np

from blas_types cimport blas_int
from libc.math cimport INFINITY, exp, fabs, isfinite, log, sqrt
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


ctypedef struct Factor:
    double residual
    double linear
    double quadratic
    double slope
    double offset


ctypedef struct Firm:
    const Factor* rows
    const Factor* effect
    Py_ssize_t size


ctypedef struct Point:
    double value
    double slope
    double curvature


ctypedef struct Rule:
    const double* nodes
    const double* weights
    Py_ssize_t size
    Py_ssize_t n_pieces


cdef inline const Factor* factor_of(Firm firm, Py_ssize_t t) noexcept nogil:
    return firm.rows + t if t < firm.size else firm.effect


cdef inline double direction_of(Firm firm, Py_ssize_t t) noexcept nogil:
    """Return the derivative of a factor's m in c."""
    return -1.0 if t < firm.size else 1.0


cdef inline double log_factor(
    const Factor* factor, double m, double* ratio, double* curvature
) noexcept nogil:
    cdef double value = 0
    ratio[0] = curvature[0] = 0
    if factor.slope != 0:
        log_cdf(factor.slope * m + factor.offset, &value, ratio, curvature)
    return value + (factor.linear + factor.quadratic * m) * m


cdef Point evaluate(Firm firm, double c) noexcept nogil:
    """Return the log integrand and its two derivatives."""
    cdef Point point = Point(0, 0, 0)
    cdef const Factor* f
    cdef double m, direction, ratio, curvature
    cdef Py_ssize_t t
    for t in range(firm.size + 1):
        f, direction = factor_of(firm, t), direction_of(firm, t)
        m = f.residual + direction * c
        point.value += log_factor(f, m, &ratio, &curvature)
        point.slope += direction * (f.linear + 2 * f.quadratic * m + f.slope * ratio)
        point.curvature += 2 * f.quadratic - f.slope * f.slope * curvature
    return point


cdef double find_peak(Firm firm, Point* point) noexcept nogil:
    """Return a c at which the log integrand is within 0.5 of its maximum."""
    cdef double c = firm.rows.residual, low = -INFINITY, high = INFINITY
    cdef double reach = 1, stretch = 1.1, step, before = 0
    cdef Py_ssize_t t, _step
    for t in range(firm.size):
        c = max(c, firm.rows[t].residual)
    for _step in range(MAX_STEPS):
        point[0] = evaluate(firm, c)
        if point.slope > 0:
            low = c
        else:
            high = c
        # By concavity, this product bounds what is left to gain.
        if not fabs(point.slope) * (high - low) > 0.5:
            break
        # Newton's steps fall short on a cliff's shoulder, and would never bracket.
        stretch = 2 * stretch if point.slope * before > 0 else 1.1
        before = point.slope
        step = stretch * point.slope / max(-point.curvature, 1e-300)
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
        distance += 2 * (fall - sqrt(fall * FALL)) / (side * point.slope)
        if not inside < distance < outside:
            distance = (inside + outside) / 2 if isfinite(outside) else 4 * inside
    return peak + side * distance


cdef void find_cuts(Firm firm, Py_ssize_t n_pieces, double* cuts) noexcept nogil:
    """Cut the range evenly, but just past any cliff in the first or the last piece."""
    cdef Point top = Point(0, 0, 0)
    cdef double peak = find_peak(firm, &top), past, last = -INFINITY
    cdef double low = find_end(firm, peak, top, -1), high = find_end(firm, peak, top, 1)
    cdef const Factor* f
    cdef Py_ssize_t t
    for t in range(n_pieces + 1):
        cuts[t] = low + (high - low) * t / n_pieces
    for t in range(firm.size):
        f = firm.rows + t
        past = f.residual - (CLIFF_WIDTHS - f.offset) / f.slope
        if low < past < cuts[1]:
            last = max(last, past)
    if last > low:
        cuts[1] = last
    past = (CLIFF_WIDTHS - firm.effect.offset) / firm.effect.slope
    if cuts[n_pieces - 1] < past < high:
        cuts[n_pieces - 1] = past


cdef double integrate_firm(
    Firm firm, Rule rule, double* c, double* p, double* ratios, double* curvatures
) noexcept nogil:
    """Return the log integral. Fill in the nodes c and their probabilities p.

    Each factor's ratio and curvature at each node are kept too.
    """
    cdef Py_ssize_t n = rule.size * rule.n_pieces, piece, i, j, t
    cdef double[4] cuts
    cdef double direction, top = -INFINITY, total = 0
    cdef Factor f
    find_cuts(firm, rule.n_pieces, cuts)
    for piece in range(rule.n_pieces):
        for i in range(rule.size):
            j = piece * rule.size + i
            c[j] = cuts[piece] + (cuts[piece + 1] - cuts[piece]) * rule.nodes[i]
            p[j] = 0
    for t in range(firm.size + 1):
        f, direction = factor_of(firm, t)[0], direction_of(firm, t)
        for j in range(n):
            p[j] += log_factor(
                &f, f.residual + direction * c[j], ratios + t * n + j,
                curvatures + t * n + j,
            )
    for j in range(n):
        top = max(top, p[j])
    for piece in range(rule.n_pieces):
        for i in range(rule.size):
            j = piece * rule.size + i
            p[j] = exp(p[j] - top) * (cuts[piece + 1] - cuts[piece]) * rule.weights[i]
            total += p[j]
    for j in range(n):
        p[j] /= total
    return top + log(total)


cdef inline Firm firm_at(
    const double[:, :, ::1] factors,
    Py_ssize_t model,
    Py_ssize_t start,
    Py_ssize_t size,
    Py_ssize_t effect,
) noexcept nogil:
    cdef const Factor* first = <const Factor*> &factors[model, 0, 0]
    return Firm(first + start, first + effect, size)


def integrate(
    const double[:, :, ::1] factors,
    const Py_ssize_t[::1] sizes,
    const double[::1] nodes,
    const double[::1] weights,
    Py_ssize_t n_pieces,
):
    """Return the log integrals, and the nodes and probabilities of each firm's c.

    `factors` is (models, rows + firms, 5). The rule is one for the unit interval.
    """
    cdef Rule rule = Rule(&nodes[0], &weights[0], nodes.shape[0], n_pieces)
    cdef Py_ssize_t n_models = factors.shape[0], n_firms = sizes.shape[0]
    cdef Py_ssize_t n = rule.size * n_pieces, n_rows = factors.shape[1] - n_firms
    cdef Py_ssize_t model, i, start
    cdef double[:, ::1] values = np.empty((n_models, n_firms))
    cdef double[:, :, ::1] c = np.empty((n_models, n_firms, n))
    cdef double[:, :, ::1] p = np.empty((n_models, n_firms, n))
    cdef double[:, ::1] scratch = np.empty((2, (np.max(sizes) + 1) * n))
    with nogil:
        for model in range(n_models):
            start = 0
            for i in range(n_firms):
                values[model, i] = integrate_firm(
                    firm_at(factors, model, start, sizes[i], n_rows + i),
                    rule,
                    &c[model, i, 0],
                    &p[model, i, 0],
                    &scratch[0, 0],
                    &scratch[1, 0],
                )
                start += sizes[i]
    return values.base, c.base, p.base


cdef inline void expect(
    const double* m,
    const double* p,
    const double* ratio,
    const double* curvature,
    Py_ssize_t n,
    double* out,
    Py_ssize_t stride,
) noexcept nogil:
    """Write the expectations of one factor's seven statistics."""
    cdef double[7] sums = [0, 0, 0, 0, 0, 0, 0]
    cdef double pm, pm2
    cdef Py_ssize_t j
    for j in range(n):
        pm = p[j] * m[j]
        pm2 = pm * m[j]
        sums[0] += pm
        sums[1] += pm2
        sums[2] += p[j] * ratio[j]
        sums[3] += pm * ratio[j]
        sums[4] += p[j] * curvature[j]
        sums[5] += pm * curvature[j]
        sums[6] += pm2 * curvature[j]
    for j in range(7):
        out[j * stride] = sums[j]


cdef inline void add_covariance(
    double* scores,
    const double* p,
    blas_int n,
    blas_int size,
    double weight,
    double* out,
) noexcept nogil:
    """Add a multiple of the covariance of (size, nodes) scores, which are spoiled."""
    cdef double mean, one = 1
    cdef Py_ssize_t i, j
    for i in range(size):
        mean = 0
        for j in range(n):
            mean += p[j] * scores[i * n + j]
        for j in range(n):
            scores[i * n + j] = (scores[i * n + j] - mean) * sqrt(p[j])
    dgemm("T", "N", &size, &size, &n, &weight, scores, &n, scores, &n, &one, out, &size)


def differentiate(
    const double[:, :, ::1] factors,
    const Py_ssize_t[::1] sizes,
    const double[::1] nodes,
    const double[::1] weights,
    Py_ssize_t n_pieces,
    const double[:, :, :, ::1] changes,
    const double[:, :, ::1] loadings,
    const Py_ssize_t[::1] owners,
    const double[::1] firm_weights,
):
    """Return the log integrals, the expected statistics, and the scores' covariance.

    `changes` (models, rows + firms, variables, 4) has the coefficients' derivatives.
    A parameter moves the variable that `owners` names, by its `loadings` (models,
    parameters, rows + firms). The covariance is over c, and summed over the firms.
    """
    cdef Rule rule = Rule(&nodes[0], &weights[0], nodes.shape[0], n_pieces)
    cdef Py_ssize_t n_models = factors.shape[0], n_firms = sizes.shape[0]
    cdef Py_ssize_t n = rule.size * n_pieces, n_rows = factors.shape[1] - n_firms
    cdef Py_ssize_t size = owners.shape[0], model, i, t, row, start, k, j
    cdef double[:, ::1] values = np.empty((n_models, n_firms))
    cdef double[:, :, ::1] statistics = np.empty((7, n_models, n_rows + n_firms))
    cdef double[:, :, ::1] covariance = np.zeros((n_models, size, size))
    cdef double[:, ::1] kept = np.empty((2, (np.max(sizes) + 1) * n))
    cdef double[:, ::1] scratch = np.empty((4 + size, n))
    cdef double* c = &scratch[0, 0]
    cdef double* p = &scratch[1, 0]
    cdef double* m = &scratch[2, 0]
    cdef double* change = &scratch[3, 0]
    cdef double* scores = &scratch[4, 0]
    cdef const double* ratio
    cdef const double* d
    cdef double loading, residual, direction
    cdef Firm firm
    with nogil:
        for model in range(n_models):
            start = 0
            for i in range(n_firms):
                firm = firm_at(factors, model, start, sizes[i], n_rows + i)
                values[model, i] = integrate_firm(
                    firm, rule, c, p, &kept[0, 0], &kept[1, 0]
                )
                for j in range(size * n):
                    scores[j] = 0
                for t in range(firm.size + 1):
                    row = start + t if t < firm.size else n_rows + i
                    residual, direction = factors[model, row, 0], direction_of(firm, t)
                    ratio = &kept[0, t * n]
                    for j in range(n):
                        m[j] = residual + direction * c[j]
                    expect(
                        m,
                        p,
                        ratio,
                        &kept[1, t * n],
                        n,
                        &statistics[0, model, row],
                        n_models * (n_rows + n_firms),
                    )
                    for k in range(size):
                        d = &changes[model, row, owners[k], 0]
                        if d[0] == d[1] == d[2] == d[3] == 0:
                            continue
                        if k == 0 or owners[k] != owners[k - 1]:
                            for j in range(n):
                                change[j] = (d[0] + d[1] * m[j]) * m[j]
                                change[j] += (d[2] * m[j] + d[3]) * ratio[j]
                        loading = loadings[model, k, row]
                        for j in range(n):
                            scores[k * n + j] += loading * change[j]
                add_covariance(
                    scores, p, n, size, firm_weights[i], &covariance[model, 0, 0]
                )
                start += firm.size
    return values.base, statistics.base, covariance.base
