# The logarithm of the normal distribution function, and its two derivatives.
#
# A likelihood needs them for every row in every step, and erfc, exp and log together
# take several times as long as one short Taylor series from a table.

from libc.math cimport erfc, exp, log, log1p, sqrt

cdef enum:
    TAIL = -10  # below this, z + pdf / cdf cancels, and a continued fraction is exact
    TAIL_TERMS = 14
    TOP = 30  # above this, the cdf is one and the density about to underflow
    KNOTS_PER_UNIT = 32  # which makes the series exact to rounding

cdef double LOG_ROOT_TWO_PI = 0.9189385332046728
# At each knot: the Taylor coefficients 0 to 6 of log cdf and of pdf / cdf, in pairs so
# that one vector instruction serves both series, and then the knot itself.
cdef double TAYLOR[(TOP - TAIL) * KNOTS_PER_UNIT + 1][16]


cdef void fill_taylor_table() noexcept nogil:
    """Expand r = pdf / cdf by its differential equation, r' = -r (z + r)."""
    cdef int knot, order, i
    cdef double z, cdf, total
    cdef double r[7]
    for knot in range((TOP - TAIL) * KNOTS_PER_UNIT + 1):
        z = <double>TAIL + knot / <double>KNOTS_PER_UNIT
        cdf = erfc(-z / sqrt(2)) / 2
        TAYLOR[knot][0] = log(cdf) if z < 0 else log1p(-erfc(z / sqrt(2)) / 2)
        r[0] = exp(-z * z / 2 - LOG_ROOT_TWO_PI) / cdf
        for order in range(6):
            total = z * r[order] + (r[order - 1] if order else 0)
            for i in range(order + 1):
                total += r[i] * r[order - i]
            r[order + 1] = -total / (order + 1)
            TAYLOR[knot][2 * order + 2] = r[order] / (order + 1)
        for order in range(7):
            TAYLOR[knot][2 * order + 1] = r[order]
        TAYLOR[knot][14] = z


fill_taylor_table()


cdef void tail_cumulants(
    double z, double* log_mills, double* mean, double* variance
) noexcept nogil:
    """Give log(cdf / pdf), and the moments of N(z, 1) cut at zero, for z < TAIL."""
    cdef double rest = 0
    cdef int term
    for term in range(TAIL_TERMS, 1, -1):
        rest = term / (rest - z)
    mean[0] = 1 / (rest - z)
    variance[0] = mean[0] * (rest - mean[0])
    log_mills[0] = -log(mean[0] - z)


cdef inline void log_cdf(
    double z, double* value, double* ratio, double* curvature
) noexcept nogil:
    """Give log cdf(z), its derivative, and minus its second derivative."""
    cdef double log_mills, mean, variance
    if not z >= <double>TAIL:  # NaN comes this way too, and so indexes nothing
        tail_cumulants(z, &log_mills, &mean, &variance)
        value[0] = log_mills - z * z / 2 - LOG_ROOT_TWO_PI
        ratio[0] = mean - z
        curvature[0] = 1 - variance
        return
    z = min(z, <double>TOP)
    cdef int knot = <int>(z * <double>KNOTS_PER_UNIT + (0.5 - TAIL * KNOTS_PER_UNIT)), j
    cdef double h = z - TAYLOR[knot][14], h2 = h * h
    cdef double sums[2]
    cdef const double* c
    for j in range(2):
        c = &TAYLOR[knot][j]
        sums[j] = c[0] + h * c[2] + h2 * (
            c[4] + h * c[6] + h2 * (c[8] + h * c[10] + h2 * c[12])
        )
    value[0], ratio[0], curvature[0] = sums[0], sums[1], sums[1] * (z + sums[1])
