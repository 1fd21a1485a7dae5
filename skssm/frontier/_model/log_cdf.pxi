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
    double linear, quadratic, slope, offset, residual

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


cdef inline (double, double, double) log_cdf_at(double z) noexcept nogil:
    """Return log cdf(z), its derivative, and minus its second derivative."""
    if not z >= <double>TAIL:  # NaN comes this way too, and so indexes nothing
        log_mills, mean, variance = tail_cumulants(z)
        return log_mills - z * z / 2 - LOG_ROOT_TWO_PI, mean - z, 1 - variance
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
    return sums[0], sums[1], sums[1] * (z + sums[1])


cdef inline (double, double, double) log_cut(Factor f, double m) noexcept nogil:
    """Return the same at ``slope m + offset``. Without a slope there is no cdf."""
    return log_cdf_at(f.slope * m + f.offset) if f.slope != 0 else (0.0, 0.0, 0.0)
