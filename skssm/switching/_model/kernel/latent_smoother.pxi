# Kim's smoother, one process at a time.

cdef inline void add_moments(
    Matrix out, real weight, Matrix covariance, Matrix left, Matrix right
) noexcept nogil:
    """out += weight (covariance + left' right), for two means."""
    add(out, weight, covariance)
    add_product(out, weight, transposed(left), right)


cdef inline void smooth_step(
    LatentPass p, Shape s, Gaussian out, Gaussian earlier, Gaussian later,
    Py_ssize_t j, real weight, real sum_weight,
) noexcept nogil:
    """Smooth one process across a step of equation j, and add to its sums, if any."""
    cdef Py_ssize_t dim = s.dim, width = s.width
    cdef Gaussian predicted = gaussian(scratch(p, s, 1), width)
    cdef Matrix cross = predict(p, s, predicted, earlier, j)
    cdef real damping = where_above(weight, splat(0), splat(p.chain.damping))
    cdef Matrix gain = revise(
        out, earlier, predicted, cross, later, damping, scratch(p, s, 2)
    )
    if not p.chain.sums_only:
        return
    cdef Matrix sums = sums_of(p, s, j), below = rows_of(sums, width, dim)
    cross = rows_of(cross, 0, dim)
    set_product(cross, rows_of(later.covariance, 0, dim), gain)
    sums = columns_of(rows_of(sums, 0, width), 0, width)
    add_moments(sums, sum_weight, out.covariance, out.mean, out.mean)
    add_moments(columns_of(below, 0, width), sum_weight, cross, later.mean, out.mean)
    sums = columns_of(below, width, dim)
    add_moments(sums, sum_weight, later.covariance, later.mean, later.mean)


cdef inline void smooth_row(LatentPass p, Shape s, Py_ssize_t t) noexcept nogil:
    """Smooth row t - 1 from row t, across each equation j in turn.

    A single process is mixed over the later regime j afterwards. With several, j is
    the process, whose gain ignores the later regime: that is mixed beforehand.
    """
    cdef Py_ssize_t j, k, group, width = s.width, room = room_of(s.width)
    cdef Py_ssize_t count = p.n_regimes, n_processes = p.tape.shape[2]
    cdef bint is_single = n_processes == 1
    cdef Gaussian earlier, later, out
    cdef Matrix shares = matrix(p.weights, 1, count)
    cdef real weight, sum_weight, proba
    for j in range(count):
        for k in range(n_processes):
            spread(
                p.spread_out + (j * n_processes + k) * room,
                taped(p, t, j, k), LANES, room,
            )
    for group in range(p.n_groups):
        proba = gather(p, &p.chain.proba[t - 1, 0], 1, group, NEGLIGIBLE)
        if lane_sum(proba) == 0:
            continue
        for j in range(count):
            shares.data[j] = gather(p, p.chain.shares + j, count, group, NEGLIGIBLE)
        for j in range(count):
            earlier = on_tape(p, t - 1, group, 0 if is_single else j, width)
            out = nth(p.priors, j if is_single else 0, width)
            weight = sum_weight = proba
            if is_single:
                later = nth(p.spread_out, j, width)
                weight = proba * shares.data[j]
                weight = where_above(weight, splat(NEGLIGIBLE), weight)
                sum_weight = gather(p, p.chain.pairs + j, count, group, NEGLIGIBLE)
                if lane_sum(weight) == 0:
                    copy(out, earlier)
                    continue
            else:
                later = gaussian(scratch(p, s, 5), width)
                collapse(later, nth(p.spread_out, j, width), count * room, shares)
            smooth_step(p, s, out, earlier, later, j, weight, sum_weight)
            if not is_single:
                copy(earlier, out)
        if is_single:
            out = on_tape(p, t - 1, group, 0, width)
            collapse(out, nth(p.priors, 0, width), room, shares)
