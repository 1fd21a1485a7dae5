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


ctypedef struct Link:
    # What the filter knew of a later state: its law, and its covariance with the
    # earlier one. `gain` receives the regression of the earlier state on the later.
    Gaussian predicted
    Matrix cross
    Matrix gain


cdef inline void revise(
    Gaussian out, Gaussian earlier, Link link, Gaussian later, double damping,
    double* scratch,
) noexcept nogil:
    """The Rauch-Tung-Striebel step, with the later state blurred by `damping`."""
    cdef Py_ssize_t size = later.mean.columns
    cdef Gaussian change = gaussian(scratch, size)
    cdef Matrix half = matrix(scratch + size * (size + 1), size, out.mean.columns)
    cdef Matrix factor = change.covariance
    set_sum(factor, link.predicted.covariance, damping, later.covariance)
    cholesky(factor)
    assign(link.gain, link.cross)
    solve(factor, link.gain)
    set_sum(change.mean, later.mean, -1, link.predicted.mean)
    set_sum(change.covariance, link.predicted.covariance, damping - 1, later.covariance)
    set_product(half, change.covariance, link.gain)
    copy(out, earlier)
    add_product(out.mean, 1, change.mean, link.gain)
    add_product(out.covariance, -1, transposed(link.gain), half)


cdef inline bint has_widened(Gaussian smoothed, Gaussian filtered) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(smoothed.mean.columns):
        if at(smoothed.covariance, i, i)[0] > 2 * at(filtered.covariance, i, i)[0]:
            return True
    return False


cdef inline void smooth(
    Gaussian out, Gaussian earlier, Link link, Gaussian later, double damping,
    double* scratch,
) noexcept nogil:
    """Revise a filtered state by the smoothed later one.

    Exact smoothing never widens a state. Where it does here, the gain is amplifying
    the error of collapsing and is damped; elsewhere damping would only bias EM.
    """
    cdef double blur = 0
    while True:
        revise(out, earlier, link, later, blur, scratch)
        if blur != 0 or damping == 0 or not has_widened(out, earlier):
            return
        blur = damping
