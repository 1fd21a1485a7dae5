# The filter's steps in reverse, for the exact gradient of its log-likelihood.
#
# The gradient by a Gaussian's covariance and mean is laid out as a Gaussian too, and
# `states` holds those by the collapsed ones.

cdef void begin_reverse(LatentPass p, Py_ssize_t t) noexcept nogil:
    """Nothing depends on a sequence's last states."""
    cdef Py_ssize_t j
    clear(matrix(p.states, p.n_groups, room_of(size_of(p.shape))))
    for j in range(p.n_regimes):
        p.masses[j] = p.chain.proba[t, j]


cdef inline void propagate_back(Matrix out, Matrix coefs, Matrix x) noexcept nogil:
    """out += F' x for the companion matrix F."""
    cdef Py_ssize_t dim = coefs.rows, older = coefs.columns - coefs.rows
    add_product(out, splat(1), transposed(coefs), rows_of(x, 0, dim))
    add(rows_of(out, 0, older), 1, rows_of(x, dim, older))


cdef inline void reverse_predict(
    LatentPass p, Shape s, Gaussian out, Gaussian gradient, Gaussian state,
    Py_ssize_t equation,
) noexcept nogil:
    """Pass a prediction's `gradient` on to the equations, and add the state's to `out`.

    The scratch memory must still hold the cross-covariance from `predict`.
    """
    cdef Py_ssize_t k, j, start, dim = s.dim, width = s.width, size = size_of(s)
    cdef Matrix cross = matrix(p.scratch, size, size + 1), by_coefs
    cdef Matrix half = matrix(scratch(p, s, 3), size, size + 1)
    cdef Matrix both = transposed(rows_of(gradient.covariance, 0, size + 1))
    clear(half)
    for k in range(s.n_processes):
        j, start = equation + k, k * width
        by_coefs = matrix(p.sums[0] + j * dim * width, dim, width)
        add_product(
            by_coefs, splat(2),
            rows_of(gradient.covariance, start, dim), columns_of(cross, start, width),
        )
        add_product(
            by_coefs, splat(1),
            transposed(columns_of(gradient.mean, start, dim)),
            columns_of(state.mean, start, width),
        )
        add(
            matrix(p.sums[1] + j * dim * dim, dim, dim),
            1, marginal(gradient, start, dim).covariance,
        )
        propagate_back(
            rows_of(half, start, width), coefs_of(p, s, j), rows_of(both, start, width)
        )
    add(out.mean, 1, transposed(columns_of(half, size, 1)))
    for k in range(s.n_processes):  # the blocks of the lower half
        start = k * width
        propagate_back(
            columns_of(rows_of(out.covariance, start, width), 0, start + width),
            coefs_of(p, s, equation + k),
            transposed(columns_of(rows_of(half, 0, start + width), start, width)),
        )


ctypedef struct Update:
    # What the row does to a pair's prior N(a, P): with B the columns of P for the
    # visible state, the mean gains B `shift`, and the covariance loses B `gain` B'.
    Matrix columns
    Matrix shift
    Matrix gain


cdef inline Update update_of(
    LatentPass p, Shape s, Gaussian prior, Py_ssize_t t, Py_ssize_t j
) noexcept nogil:
    cdef Py_ssize_t dim = s.dim, start = visible_start(s, j)
    cdef Matrix row = load_row(p, s, t, j), root = rows_of(row, 0, dim)
    cdef Gaussian own = gaussian(scratch(p, s, 3), dim)
    cdef Matrix solved = matrix(scratch(p, s, 4), dim + 1, dim)
    cdef Matrix both = matrix(scratch(p, s, 5), dim + 1, dim)
    copy(own, marginal(prior, start, dim))
    cdef Matrix factor = innovate(
        p, s, solved, rows_of(own.covariance, 0, dim + 1), 0, row
    )
    assign(rows_of(solved, 0, dim), root)
    solve(factor, transposed(solved))
    set_product(both, solved, transposed(root))
    cdef Update update
    update.columns = columns_of(prior.covariance, start, dim)
    update.gain, update.shift = rows_of(both, 0, dim), transposed(rows_of(both, dim, 1))
    return update


cdef inline real reverse_observe(
    LatentPass p, Shape s, Gaussian out, Gaussian prior, Py_ssize_t t, Py_ssize_t j,
    real weight,
) noexcept nogil:
    """Add the gradient by a group's priors to `out`; return that by its weights."""
    cdef Py_ssize_t a, b, dim = s.dim, size = size_of(s), start = visible_start(s, j)
    cdef Gaussian gradient = nth(p.spread_out, j, size)
    cdef Update update = update_of(p, s, prior, t, j)
    cdef const double* collapsed = taped(p, t, j, 0) + size * size * LANES

    # The collapse: the pair's mean counts in the mixture's mean, and in its spread.
    cdef Matrix mean = matrix(scratch(p, s, 1), size, 1)
    cdef Matrix directions = matrix(scratch(p, s, 2), size, dim + 1)
    cdef Matrix turned = matrix(scratch(p, s, 3), size, dim + 1)
    cdef Matrix gap = columns_of(directions, dim, 1)
    cdef Matrix by_mean = columns_of(turned, dim, 1)
    set_product(mean, update.columns, update.shift)
    assign(columns_of(directions, 0, dim), update.columns)
    for a in range(size):
        mean.data[a] += prior.mean.data[a]
        at(gap, a, 0)[0] = mean.data[a] - splat(collapsed[a * LANES])
    set_product(turned, gradient.covariance, directions)
    add(by_mean, 1, transposed(gradient.mean))
    cdef real by_weight = inner(transposed(by_mean), transposed(gap))
    set_sum(by_mean, by_mean, 1, by_mean)
    add(by_mean, -1, transposed(gradient.mean))
    cdef Matrix seen = matrix(scratch(p, s, 4), dim, dim + 1)
    set_product(seen, transposed(update.columns), turned)
    by_weight = by_weight - inner(update.gain, columns_of(seen, 0, dim))
    by_weight = by_weight + inner(gradient.covariance, prior.covariance)
    # The weights sum to 1, so only their gradient' differences count.
    by_weight = where_above(
        splat(1), weight, by_weight - splat(p.masses[p.n_regimes + j])
    )
    cdef real by_density = weight * (
        splat(p.chain.proba[t, j]) + splat(p.chain.power) * by_weight
    )

    # The update. What it adds to the gradient by the covariance is a border B + B'.
    cdef Matrix absorbed = matrix(scratch(p, s, 6), dim, dim + 1)
    cdef Matrix border = matrix(scratch(p, s, 2), size, dim)
    cdef Matrix corner = rows_of(border, start, dim), gain = update.gain
    cdef real* shift = update.shift.data
    set_product(absorbed, gain, seen)
    add(rows_of(by_mean, start, dim), -1, columns_of(absorbed, dim, 1))
    for a in range(size):
        out.mean.data[a] += weight * at(by_mean, a, 0)[0]
        for b in range(dim):
            at(border, a, b)[0] = splat(0.5) * weight * at(by_mean, a, 0)[0] * shift[b]
    add_product(border, -weight, columns_of(turned, 0, dim), gain)
    add_product(corner, splat(0.5) * weight, columns_of(absorbed, 0, dim), gain)
    for a in range(dim):
        out.mean.data[start + a] += by_density * shift[a]
        for b in range(dim):
            at(corner, a, b)[0] += (
                splat(0.25) * by_density * (shift[a] * shift[b] - at(gain, a, b)[0])
            )
    add_scaled(out.covariance, weight, gradient.covariance)
    add(columns_of(out.covariance, start, dim), 1, border)
    add(rows_of(out.covariance, start, dim), 1, transposed(border))
    add_visible_moments(
        p, s, t, j, update, mean.data + start, seen, absorbed, weight, by_density
    )
    return by_weight


cdef inline void add_visible_moments(
    LatentPass p, Shape s, Py_ssize_t t, Py_ssize_t j, Update update, real* mean,
    Matrix seen, Matrix absorbed, real weight, real by_density,
) noexcept nogil:
    """Add the moments under which Fisher's identity gives the channels' gradient.

    The gradient by a posterior's mass, mean and covariance amount to weighing it by a
    quadratic function of the state, so these are its moments of orders 1 and 2.
    """
    cdef Py_ssize_t a, b, dim = s.dim
    cdef Matrix own = rows_of(update.columns, visible_start(s, j), dim)
    cdef Matrix taken = matrix(scratch(p, s, 2), dim, dim)
    cdef Matrix inside = matrix(scratch(p, s, 3), dim, dim)
    cdef double* first = &p.first_moments[t, j, 0]
    cdef double* second = &p.second_moments[p.pattern_of_row[t], j, 0, 0]
    cdef double entry
    set_product(taken, own, update.gain)
    add_product(seen, splat(-1), own, absorbed)
    for a in range(dim):
        first[a] += lane_sum(by_density * mean[a] + weight * at(seen, a, dim)[0])
        for b in range(dim):
            at(inside, a, b)[0] = (
                splat(2) * weight * at(seen, a, b)[0] + by_density * at(own, a, b)[0]
            )
    cdef Matrix moment = matrix(scratch(p, s, 6), dim, dim)
    assign(moment, inside)
    add_product_as(LOWER, moment, splat(-1), inside, transposed(taken))
    for a in range(dim):
        for b in range(a + 1):
            entry = lane_sum(
                at(moment, a, b)[0]
                + (by_density * mean[a] + weight * at(seen, a, dim)[0]) * mean[b]
                + weight * mean[a] * at(seen, b, dim)[0]
            )
            second[a * dim + b] += entry
            if b < a:
                second[b * dim + a] += entry


cdef inline void spread_gradient(LatentPass p, Shape s, Py_ssize_t t) noexcept nogil:
    """Put each regime's gradient in all lanes; find the mean of that by its weights."""
    cdef Py_ssize_t j, a, b, size = size_of(s)
    cdef Gaussian gradient, out
    cdef const double* law
    cdef double entry, mean
    for j in range(p.n_regimes):
        gradient, out = nth(p.states, j // LANES, size), nth(p.spread_out, j, size)
        law, mean = taped(p, t, j, 0), 0
        for a in range(size if p.masses[j] > NEGLIGIBLE else 0):
            out.mean.data[a] = splat(lane(gradient.mean.data + a, j % LANES)[0])
            for b in range(a + 1):
                entry = lane(at(gradient.covariance, a, b), j % LANES)[0]
                at(out.covariance, a, b)[0] = splat(entry)
                at(out.covariance, b, a)[0] = splat(entry)
                mean += (1 if a == b else 2) * entry * law[(a * size + b) * LANES]
        p.masses[p.n_regimes + j] = mean
    clear(matrix(p.states, p.n_groups, room_of(size)))


cdef inline void reverse_row(
    LatentPass p, Shape s, Py_ssize_t t, bint first
) noexcept nogil:
    """Step the gradient back over row t, and put those by the weights in `pairs`.

    `masses` follows the smoothed probabilities, to tell which pairs are negligible.
    """
    cdef Py_ssize_t i, j, k, group, count = p.n_regimes, size = size_of(s)
    cdef Py_ssize_t n_alike = 1 if s.n_processes == 1 else count  # share a prediction
    cdef Gaussian gradient = gaussian(scratch(p, s, 7), size), state, prior
    cdef real* earlier_masses = p.parts
    cdef real weight, by_weight
    cdef Matrix initial
    cdef bint is_reached
    spread_gradient(p, s, t)
    for group in range(p.n_groups):
        state = on_tape(p, t if first else t - 1, group, 0, size)
        earlier_masses[group] = splat(0)
        for k in range(count // n_alike):
            prior, is_reached = prior_of(p, s, k, group), False
            for j in range(k, k + n_alike):
                weight = gather(
                    p, &p.chain.origins[t, j, 0], 1, group, NEGLIGIBLE / p.masses[j]
                )
                by_weight = splat(0)
                if lane_sum(weight) != 0:
                    if not is_reached:
                        clear(rows_of(gradient.covariance, 0, size + 1))
                    if not (is_reached or first):
                        predict(p, s, prior, state, k)
                    is_reached = True
                    by_weight = reverse_observe(p, s, gradient, prior, t, j, weight)
                    earlier_masses[group] += splat(p.masses[j]) * weight
                for i in range(min(<Py_ssize_t> LANES, count - group * LANES)):
                    p.pairs[j * count + group * LANES + i] = lane(&by_weight, i)[0]
            if is_reached and first:
                initial = matrix(p.sums[2] + k * size * size, size, size)
                add(initial, 1, gradient.covariance)
            elif is_reached:
                reverse_predict(p, s, nth(p.states, group, size), gradient, state, k)
    for i in range(count):
        p.masses[i] = lane(earlier_masses, i)[0]
