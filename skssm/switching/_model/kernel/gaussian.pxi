# Collapsing and smoothing Gaussians, for doubles and for lanes alike.

cdef inline void add_spread(
    Gaussian mixed, real weight, Matrix covariance, Matrix mean
) noexcept nogil:
    """Add a part's second moment about the mixture's mean, in the lower triangle."""
    cdef Py_ssize_t i, j
    cdef real deviation
    for i in range(mixed.mean.columns):
        deviation = at(mean, 0, i)[0] - mixed.mean.data[i]
        for j in range(i + 1):
            at(mixed.covariance, i, j)[0] += weight * (
                at(covariance, i, j)[0]
                + deviation * (at(mean, 0, j)[0] - mixed.mean.data[j])
            )


cdef inline void collapse(
    Gaussian out, Gaussian first, Py_ssize_t step, Matrix weights, bint across=False
) noexcept nogil:
    """Match the moments of a mixture whose parts lie `step` entries apart.

    Parts without weight are not read. The result is exactly symmetric, which stops
    rounding errors from growing under unstable dynamics. A mixture `across` the lanes
    gets its mean in each of them, and its covariance as their sum.
    """
    cdef Py_ssize_t k
    cdef Gaussian part = first
    clear(out.mean)
    clear(out.covariance)
    for k in range(weights.columns):
        if lane_sum(weights.data[k]) != 0:
            add(out.mean, weights.data[k], part.mean)
        part.mean.data += step
    for k in range(out.mean.columns if across else 0):
        out.mean.data[k] = splat(lane_sum(out.mean.data[k]))
    for k in range(weights.columns):
        if lane_sum(weights.data[k]) != 0:
            add_spread(out, weights.data[k], first.covariance, first.mean)
        first.covariance.data += step
        first.mean.data += step
    mirror(out.covariance)


cdef inline real by_weight_of(
    Gaussian gradient, Matrix deviation, Matrix covariance
) noexcept nogil:
    """The derivative by a part's weight, from the `gradient` by the collapsed Gaussian.

    `deviation` is the part's mean less the collapsed one. A term that is the same for
    all parts is left out.
    """
    cdef Py_ssize_t a, b
    cdef real result = splat(0)
    for a in range(deviation.columns):
        result = result + gradient.mean.data[a] * deviation.data[a]
        for b in range(deviation.columns):
            result = result + at(gradient.covariance, a, b)[0] * (
                at(covariance, a, b)[0] + deviation.data[a] * deviation.data[b]
            )
    return result


cdef inline real widened(Gaussian smoothed, Gaussian filtered, real x) noexcept nogil:
    """Return x where some variance has more than doubled, and 0 elsewhere."""
    cdef Py_ssize_t i
    cdef real count = splat(0)
    for i in range(smoothed.mean.columns):
        count = count + where_above(
            at(smoothed.covariance, i, i)[0],
            splat(2) * at(filtered.covariance, i, i)[0],
            splat(1),
        )
    return where_above(count, splat(0), x)


cdef inline Matrix revise(
    Gaussian out, Gaussian earlier, Gaussian predicted, Matrix cross, Gaussian later,
    real damping, real* scratch,
) noexcept nogil:
    """The Rauch-Tung-Striebel step. Returns its gain, which lies in `scratch`.

    `cross` is the covariance of the `predicted` state with the `earlier` one. Exact
    smoothing never widens a state. Where it does here, the gain is amplifying the error
    of collapsing, and the step is taken again with the later state blurred by
    `damping`. Elsewhere that would only bias EM.
    """
    cdef Py_ssize_t _attempt, size = cross.rows, whole = cross.columns
    cdef Gaussian change = gaussian(scratch, size)
    cdef Matrix half = after(change.mean, size, whole)
    # The factor takes the end of `half`, and the transposed gain lies below it.
    cdef Matrix tall = matrix(half.data + size * (whole - size), size + whole, size)
    cdef Matrix factor = rows_of(tall, 0, size)
    cdef Matrix gain = transposed(rows_of(tall, size, whole))
    cdef real blur = splat(0)
    for _attempt in range(2):
        assign(factor, predicted.covariance)
        if lane_sum(blur) != 0:
            add(factor, blur, later.covariance)
        set_difference(change.covariance, factor, later.covariance)
        assign(gain, cross)
        cholesky(tall)
        solve_upper(factor, gain)
        set_product(half, change.covariance, gain)
        assign(out.covariance, earlier.covariance)
        product(out.covariance, splat(-1), transposed(gain), half, LOWER | ADDED)
        mirror(out.covariance)
        blur = widened(out, earlier, damping)
        if lane_sum(blur) == 0:
            break
    set_difference(change.mean, later.mean, predicted.mean)
    set_product(out.mean, change.mean, gain)
    add(out.mean, splat(1), earlier.mean)
    return gain
