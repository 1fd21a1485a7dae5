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

# An entry of `Density.table`.
ctypedef struct Factor:
    double constant, linear, quadratic, slope, offset, residual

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


cdef (double, double, double) tail_cumulants(double z) noexcept nogil:
    """Return log(cdf / pdf), and the moments of N(z, 1) cut at zero, for z < TAIL."""
    cdef double rest = 0
    cdef int term
    for term in range(TAIL_TERMS, 1, -1):
        rest = term / (rest - z)
    cdef double mean = 1 / (rest - z)
    return -log(mean - z), mean, mean * (rest - mean)


cdef inline void sum_series(double z, double* pair) noexcept nogil:
    """Write log cdf and its derivative at z, or at the table's nearer end.

    In a loop of its own, this has no branch and takes half the time.
    """
    z = z if z > <double>TAIL else <double>TAIL  # NaN too, which so indexes nothing
    z = z if z < <double>TOP else <double>TOP
    cdef int knot = <int>(z * <double>KNOTS_PER_UNIT + (0.5 - TAIL * KNOTS_PER_UNIT)), j
    cdef const double* c = TAYLOR[knot]
    cdef double h = z - c[14], high
    cdef double[2] sums
    for j in range(2):
        high = c[j + 6] + h * (c[j + 8] + h * (c[j + 10] + h * c[j + 12]))
        sums[j] = c[j] + h * (c[j + 2] + h * (c[j + 4] + h * high))
    pair[0], pair[1] = sums[0], sums[1]


cdef inline (double, double, double) completed(double z, double* pair) noexcept nogil:
    """Return log cdf(z), its derivative, and minus its second derivative."""
    if z >= <double>TAIL:
        return pair[0], pair[1], pair[1] * (min(z, <double>TOP) + pair[1])
    log_mills, mean, variance = tail_cumulants(z)
    return log_mills - z * z / 2 - LOG_ROOT_TWO_PI, mean - z, 1 - variance


cdef inline (double, double, double) log_cdf_at(double z) noexcept nogil:
    cdef double[2] pair
    sum_series(z, pair)
    return completed(z, pair)
