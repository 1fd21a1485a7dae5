# Kim's smoother, one process at a time.

cdef inline void blend(
    LatentPass p, Gaussian out, real* parts, Py_ssize_t step, Py_ssize_t group
) noexcept nogil:
    """Match the moments of each lane's mixture over the later regimes."""
    cdef Py_ssize_t j, a, b, size = out.mean.columns
    cdef const double* shares = &p.chain.shares[0, 0]
    cdef Gaussian part
    cdef real share, gap
    clear(rows_of(out.covariance, 0, size + 1))
    for j in range(p.n_regimes):
        share = gather(p, shares + j, p.n_regimes, group, NEGLIGIBLE)
        add_scaled(out.mean, share, nth(parts, j * step, size).mean)
    for j in range(p.n_regimes):
        share = gather(p, shares + j, p.n_regimes, group, NEGLIGIBLE)
        part = nth(parts, j * step, size)
        for a in range(size if total(share) != 0 else 0):
            gap = part.mean.data[a] - out.mean.data[a]
            for b in range(a + 1):
                at(out.covariance, a, b)[0] += share * (
                    at(part.covariance, a, b)[0]
                    + gap * (part.mean.data[b] - out.mean.data[b])
                )
    mirror(out.covariance)


cdef inline Matrix revise(
    LatentPass p, Shape s, Gaussian out, Gaussian earlier, Gaussian later,
    Py_ssize_t j, real weight,
) noexcept nogil:
    """The Rauch-Tung-Striebel step across equation j. Returns its gain.

    Exact smoothing never widens a state. Where it does here, the gain is amplifying
    the error of collapsing, and the later state is blurred; elsewhere that would only
    bias EM.
    """
    cdef Py_ssize_t a, _attempt, width = s.width
    cdef Gaussian predicted = gaussian(scratch(p, s, 1), width)
    cdef Gaussian change = gaussian(scratch(p, s, 2), width)
    cdef Matrix gain = matrix(scratch(p, s, 3), width, width)
    cdef Matrix half = matrix(scratch(p, s, 4), width, width)
    cdef Matrix cross = predict(p, Shape(s.dim, width, 1), predicted, earlier, j)
    cdef real blur = splat(0), widened
    set_sum(change.mean, later.mean, -1, predicted.mean)
    for _attempt in range(2):
        assign(half, predicted.covariance)
        if total(blur) != 0:
            add_scaled(half, blur, later.covariance)
        set_sum(change.covariance, half, -1, later.covariance)
        factorize(half)
        assign(gain, cross)
        solve(half, gain)
        set_product(half, change.covariance, gain)
        assign(out.covariance, earlier.covariance)
        add_part_of_product(out.covariance, splat(-1), transposed(gain), half, True)
        mirror(out.covariance)
        widened = splat(0)
        for a in range(width):
            widened = widened + where_above(
                at(out.covariance, a, a)[0],
                splat(2) * at(earlier.covariance, a, a)[0],
                weight,
            )
        blur = where_above(widened, splat(0), splat(p.chain.damping))
        if total(blur) == 0:
            break
    set_product(out.mean, change.mean, gain)
    add(out.mean, 1, earlier.mean)
    return gain


cdef inline void add_moments(
    Matrix out, real weight, Matrix covariance, Matrix left, Matrix right
) noexcept nogil:
    """out += weight (covariance + left' right), for two means."""
    cdef Py_ssize_t a, b
    for a in range(out.rows):
        for b in range(out.columns):
            at(out, a, b)[0] += weight * (
                at(covariance, a, b)[0] + left.data[a] * right.data[b]
            )


cdef inline void smooth_step(
    LatentPass p, Shape s, Gaussian out, Gaussian earlier, Gaussian later,
    Py_ssize_t j, real weight, real sum_weight,
) noexcept nogil:
    """Smooth one process across a step of equation j, and add to its sums, if any."""
    cdef Py_ssize_t dim = s.dim, width = s.width
    cdef Matrix gain = revise(p, s, out, earlier, later, j, weight)
    cdef Matrix cross = matrix(scratch(p, s, 4), dim, width)
    if p.sums[0] == NULL:
        return
    set_product(cross, rows_of(later.covariance, 0, dim), gain)
    add_moments(
        matrix(p.sums[0] + j * width * width, width, width),
        sum_weight, out.covariance, out.mean, out.mean,
    )
    add_moments(
        matrix(p.sums[1] + j * dim * width, dim, width),
        sum_weight, cross, later.mean, out.mean,
    )
    add_moments(
        matrix(p.sums[2] + j * dim * dim, dim, dim),
        sum_weight, later.covariance, later.mean, later.mean,
    )


cdef inline void smooth_row(LatentPass p, Shape s, Py_ssize_t t) noexcept nogil:
    """Smooth row t - 1 from row t, across each equation j in turn.

    A single process is mixed over the later regime j afterwards. With several, j is
    the process, whose gain ignores the later regime: that is mixed beforehand.
    """
    cdef Py_ssize_t j, k, group, width = s.width, room = room_of(s.width)
    cdef Py_ssize_t count = p.n_regimes
    cdef bint is_single = s.n_processes == 1
    cdef Gaussian earlier, later, out
    cdef real weight, sum_weight, proba
    for j in range(count):
        for k in range(s.n_processes):
            spread(
                p.spread_out + (j * s.n_processes + k) * room,
                taped(p, t, j, k), LANES, room,
            )
    for group in range(p.n_groups):
        proba = gather(p, &p.chain.proba[t - 1, 0], 1, group, NEGLIGIBLE)
        for j in range(count if total(proba) != 0 else 0):
            earlier = on_tape(p, t - 1, group, 0 if is_single else j, width)
            out = nth(p.priors, j if is_single else 0, width)
            weight = sum_weight = proba
            if is_single:
                later = nth(p.spread_out, j, width)
                weight = proba * gather(p, &p.chain.shares[0, j], count, group, 0)
                weight = where_above(weight, splat(NEGLIGIBLE), weight)
                sum_weight = gather(p, &p.chain.pairs[0, j], count, group, NEGLIGIBLE)
                if total(weight) == 0:
                    copy(out, earlier)
                    continue
            else:
                later = gaussian(scratch(p, s, 5), width)
                blend(p, later, p.spread_out + j * room, s.n_processes, group)
            smooth_step(p, s, out, earlier, later, j, weight, sum_weight)
            if not is_single:
                copy(earlier, out)
        if is_single and total(proba) != 0:
            blend(p, on_tape(p, t - 1, group, 0, width), p.priors, 1, group)
