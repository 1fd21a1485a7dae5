# Collapsing and smoothing Gaussians.

cdef inline void collapse(
    Gaussian out, Gaussian first, Py_ssize_t step, Matrix weights
) noexcept nogil:
    """Match the moments of a mixture whose parts lie `step` numbers apart.

    Parts without weight are not read. The result is exactly symmetric, which stops
    rounding errors from growing under unstable dynamics.
    """
    cdef Py_ssize_t part, i, j, size = out.mean.columns
    cdef double weight, deviation
    cdef double* centre = out.mean.data
    cdef const double* mean
    clear(out.mean)
    clear(out.covariance)
    for part in range(weights.columns):
        weight, mean = weights.data[part], first.mean.data + part * step
        if weight != 0:
            add(out.mean, weight, matrix(mean, 1, size))
    for part in range(weights.columns):
        weight, mean = weights.data[part], first.mean.data + part * step
        for i in range(size if weight != 0 else 0):
            deviation = mean[i] - centre[i]
            for j in range(i + 1):
                at(out.covariance, i, j)[0] += weight * (
                    at(first.covariance, i, j)[part * step]
                    + deviation * (mean[j] - centre[j])
                )
    for i in range(size):
        for j in range(i):
            at(out.covariance, j, i)[0] = at(out.covariance, i, j)[0]


cdef inline void revise(
    Gaussian out, Gaussian earlier, Gaussian later, double damping, double* scratch
) noexcept nogil:
    """The Rauch-Tung-Striebel step, with the later state blurred by `damping`."""
    cdef Py_ssize_t size = later.mean.columns, whole = out.mean.columns
    cdef Gaussian predicted = marginal(earlier, whole - size, size)
    cdef Gaussian change = gaussian(scratch, size)
    cdef Matrix gain = matrix(scratch + size * (size + 1), size, whole)
    cdef Matrix half = matrix(gain.data + size * whole, size, whole)
    cdef Matrix factor = change.covariance
    set_sum(factor, predicted.covariance, damping, later.covariance)
    cholesky(factor)
    assign(gain, rows_of(earlier.covariance, whole - size, size))
    solve(factor, gain)
    set_sum(change.mean, later.mean, -1, predicted.mean)
    set_sum(change.covariance, predicted.covariance, damping - 1, later.covariance)
    set_product(half, change.covariance, gain)
    copy(out, earlier)
    add_product(out.mean, 1, change.mean, gain)
    add_product(out.covariance, -1, transposed(gain), half)


cdef inline bint substitute(
    Gaussian law, Gaussian later, double* scratch
) noexcept nogil:
    """`revise` in place and undamped; return False if the last entries are singular.

    Otherwise their gain is the identity, and only the first entries need a regression.
    """
    cdef Py_ssize_t i, size = later.mean.columns, count = law.mean.columns - size
    cdef Gaussian first = marginal(law, 0, count), last = marginal(law, count, size)
    cdef Matrix below = columns_of(rows_of(law.covariance, count, size), 0, count)
    cdef Matrix above = columns_of(rows_of(law.covariance, 0, count), count, size)
    cdef Matrix factor = matrix(scratch, size, size)
    cdef Matrix gain = matrix(scratch + size * size, size, count)
    assign(factor, last.covariance)
    cholesky(factor)
    for i in range(size):
        if at(factor, i, i)[0] == 0:
            return False
    if count:
        assign(gain, below)
        solve(factor, gain)
        add(last.mean, -1, later.mean)
        add_product(first.mean, -1, last.mean, gain)
        set_product(below, later.covariance, gain)
        add(above, -1, transposed(below))
        add_product(first.covariance, -1, above, gain)
        assign(above, transposed(below))
    copy(last, later)
    return True


cdef inline bint has_widened(Gaussian smoothed, Gaussian filtered) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(smoothed.mean.columns):
        if at(smoothed.covariance, i, i)[0] > 2 * at(filtered.covariance, i, i)[0]:
            return True
    return False


cdef inline void smooth(
    Gaussian out, Gaussian earlier, Gaussian later, double damping, double* scratch
) noexcept nogil:
    """Revise a filtered state by the smoothed law of its last entries.

    `out` starts as a copy of `earlier`. Exact smoothing never widens a state. Where it
    does here, the gain is amplifying the error of collapsing and is damped; elsewhere
    damping would only bias EM.
    """
    if not substitute(out, later, scratch):
        revise(out, earlier, later, 0, scratch)
    if damping != 0 and has_widened(out, earlier):
        revise(out, earlier, later, damping, scratch)
