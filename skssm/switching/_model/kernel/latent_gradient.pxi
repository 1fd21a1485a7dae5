# The filter's steps in reverse, for the exact gradient of its log-likelihood.
#
# The gradient by a Gaussian's covariance and mean is laid out as a Gaussian too, and
# `states` holds those by the collapsed ones.

cdef inline void propagate_back(Matrix out, Matrix coefs, Matrix x) noexcept nogil:
    """out += F' x for the companion matrix F."""
    cdef Py_ssize_t dim = coefs.rows, older = coefs.columns - coefs.rows
    add_product(out, splat(1), transposed(coefs), rows_of(x, 0, dim))
    add(rows_of(out, 0, older), splat(1), rows_of(x, dim, older))


cdef inline void reverse_predict(
    LatentPass p, Shape s, Gaussian out, Gaussian gradient, Gaussian state,
    Py_ssize_t equation,
) noexcept nogil:
    """Pass a prediction's `gradient` to the equations, and add the state's to `out`."""
    cdef Py_ssize_t k, j, start, dim = s.dim, width = s.width, size = size_of(s)
    cdef Matrix half = matrix(scratch(p, s, 3), size, size + 1), sums
    cdef Matrix both = transposed(rows_of(gradient.covariance, 0, size + 1))
    clear(half)
    for k in range(s.n_processes):
        j, start = equation + k, k * width
        propagate_back(
            rows_of(half, start, width), coefs_of(p, s, j), rows_of(both, start, width)
        )
    for k in range(s.n_processes):
        j, start = equation + k, k * width
        sums = rows_of(sums_of(p, s, j), size, dim)
        by_coefs = columns_of(sums, 0, width)
        add_product(
            by_coefs, splat(2), transposed(columns_of(half, start, dim)),
            columns_of(state.covariance, start, width),
        )
        add_product(
            by_coefs, splat(1),
            transposed(columns_of(gradient.mean, start, dim)),
            columns_of(state.mean, start, width),
        )
        by_noise = marginal(gradient, start, dim).covariance
        add(columns_of(sums, size, dim), splat(1), by_noise)
        propagate_back(  # the blocks of the lower half
            columns_of(rows_of(out.covariance, start, width), 0, start + width),
            coefs_of(p, s, j),
            transposed(columns_of(rows_of(half, 0, start + width), start, width)),
        )
    add(out.mean, splat(1), transposed(columns_of(half, size, 1)))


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
    cdef Matrix tall = matrix(scratch(p, s, 2), 2 * dim + 1, dim)
    cdef Matrix solved = rows_of(tall, dim, dim + 1)
    cdef Gaussian own = gaussian(scratch(p, s, 4), dim)
    cdef Matrix both = matrix(scratch(p, s, 5), dim + 1, dim)
    copy(own, marginal(prior, start, dim))
    innovate(tall, rows_of(own.covariance, 0, dim + 1), 0, row)
    assign(rows_of(solved, 0, dim), root)
    cholesky(tall)
    solve_upper(rows_of(tall, 0, dim), transposed(solved))
    set_product(both, solved, transposed(root))
    cdef Update update
    update.columns = columns_of(prior.covariance, start, dim)
    update.gain, update.shift = rows_of(both, 0, dim), transposed(rows_of(both, dim, 1))
    return update


cdef inline real reverse_unseen(
    LatentPass p, Shape s, Gaussian out, Gaussian prior, Py_ssize_t t, Py_ssize_t j,
    Py_ssize_t block, real weight,
) noexcept nogil:
    """Like `reverse_observe` for a block that regime j does not show."""
    cdef Py_ssize_t size = size_of(s)
    cdef Gaussian gradient = nth(p.spread_out, j * p.n_blocks + block, size)
    cdef Matrix deviation = matrix(scratch(p, s, 1), 1, size)
    spread(deviation.data, taped(p, t, j, block) + size * size * LANES, LANES, size)
    set_difference(deviation, prior.mean, deviation)
    add(out.covariance, weight, gradient.covariance)
    add(out.mean, weight, gradient.mean)
    add_product(out.mean, splat(2) * weight, deviation, gradient.covariance)
    return by_weight_of(gradient, deviation, prior.covariance)


cdef inline void reverse_observe(
    LatentPass p, Shape s, Gaussian out, Gaussian prior, Py_ssize_t t, Py_ssize_t j,
    real weight, real* by_weights,
) noexcept nogil:
    """Add the gradient by a group's priors to `out`, and finish that by its weights.

    On entry, ``by_weights[j]`` has the part that comes from other blocks.
    """
    cdef Py_ssize_t a, b, dim = s.dim, size = size_of(s), start = visible_start(s, j)
    cdef Gaussian gradient = nth(p.spread_out, j * p.n_blocks + block_of(p, j), size)
    cdef Update update = update_of(p, s, prior, t, j)
    cdef const double* collapsed = taped(p, t, j, block_of(p, j)) + size * size * LANES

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
    add(by_mean, splat(1), transposed(gradient.mean))
    cdef real by_weight = by_weights[j] + inner(transposed(by_mean), transposed(gap))
    add(by_mean, splat(1), by_mean)
    add(by_mean, splat(-1), transposed(gradient.mean))
    cdef Matrix seen = matrix(scratch(p, s, 4), dim, dim + 1)
    set_product(seen, transposed(update.columns), turned)
    by_weight = by_weight - inner(update.gain, columns_of(seen, 0, dim))
    by_weight = by_weight + inner(gradient.covariance, prior.covariance)
    # The weights sum to 1, so only the differences of their derivatives count.
    by_weight = by_weight - splat(p.mean_by_weights[j])
    by_weights[j] = where_above(splat(1), weight, by_weight)
    cdef real by_density = weight * (
        splat(p.chain.proba[t, j]) + splat(p.chain.power) * by_weights[j]
    )

    # The update. What it adds to the gradient by the covariance is a border B + B'.
    cdef Matrix absorbed = matrix(scratch(p, s, 6), dim, dim + 1)
    cdef Matrix border = matrix(scratch(p, s, 2), size, dim)
    cdef Matrix corner = rows_of(border, start, dim), gain = update.gain
    cdef real* shift = update.shift.data
    set_product(absorbed, gain, seen)
    add(rows_of(by_mean, start, dim), splat(-1), columns_of(absorbed, dim, 1))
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
    add(out.covariance, weight, gradient.covariance)
    add(columns_of(out.covariance, start, dim), splat(1), border)
    add(rows_of(out.covariance, start, dim), splat(1), transposed(border))
    add_visible_moments(
        p, s, t, j, update, mean.data + start, seen, absorbed, weight, by_density
    )


cdef inline void add_visible_moments(
    LatentPass p, Shape s, Py_ssize_t t, Py_ssize_t j, Update update, real* mean,
    Matrix seen, Matrix absorbed, real weight, real by_density,
) noexcept nogil:
    """Add the moments under which Fisher's identity gives the channels' gradient.

    The gradient by a posterior's mass, mean and covariance amounts to weighing it by a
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
    product(moment, splat(-1), inside, transposed(taken), LOWER | ADDED)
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
    cdef Py_ssize_t j, k, group, size = size_of(s), room = p.n_blocks * room_of(size)
    cdef real* means = <real*> p.mean_by_weights
    cdef Matrix gradient
    for group in range(p.n_groups):
        means[group] = splat(0)
        for k in range(p.n_blocks):
            gradient = state_of(p, s, group, k).covariance
            mirror(gradient)
            means[group] += inner(gradient, on_tape(p, t, group, k, size).covariance)
    for j in range(p.n_regimes):
        if p.masses[j] > NEGLIGIBLE:
            spread(p.spread_out + j * room, entry_of(p, j, 0), LANES, room)
    clear(matrix(p.states, p.n_groups * p.n_blocks, room_of(size)))


cdef inline void reverse_group(
    LatentPass p, Shape s, Py_ssize_t t, bint first, Py_ssize_t group
) noexcept nogil:
    """Go back from row t to a group before it, whose masses go to `parts`."""
    cdef Py_ssize_t i, j, k, count = p.n_regimes, size = size_of(s)
    cdef Py_ssize_t before = t if first else t - 1
    cdef real* weights = p.weights
    cdef real* by_weights = p.weights + count
    cdef real masses = splat(0)
    cdef Gaussian prior, by_prior, state
    for j in range(count):
        weights[j] = gather(
            p, &p.chain.origins[t, j, 0], 1, group, NEGLIGIBLE / p.masses[j]
        )
        by_weights[j], masses = splat(0), masses + splat(p.masses[j]) * weights[j]
    for k in range(p.n_priors):
        if not is_reached(p, k, masses):
            continue
        prior, by_prior = prior_of(p, s, k, group), nth(p.by_priors, k, size)
        if not first:
            predict(p, s, prior, on_tape(p, before, group, block_of(p, k), size), k)
        clear(rows_of(by_prior.covariance, 0, size + 1))
        for j in range(count if p.n_blocks > 1 else 0):
            if j != k and lane_sum(weights[j]) != 0:
                by_weights[j] += reverse_unseen(
                    p, s, by_prior, prior, t, j, k, weights[j]
                )
    for j in range(count):
        if lane_sum(weights[j]) != 0:
            by_prior = nth(p.by_priors, j if s.n_processes == 1 else 0, size)
            prior = prior_of(p, s, j, group)
            reverse_observe(p, s, by_prior, prior, t, j, weights[j], by_weights)
        for i in range(min(<Py_ssize_t> LANES, count - group * LANES)):
            p.pairs[j * count + group * LANES + i] = lane(by_weights + j, i)[0]
    for k in range(p.n_priors):
        if not is_reached(p, k, masses):
            continue
        by_prior = nth(p.by_priors, k, size)
        if first:
            sums = columns_of(rows_of(sums_of(p, s, k), 0, size), 0, size)
            add(sums, splat(1), by_prior.covariance)
        else:
            state = on_tape(p, before, group, block_of(p, k), size)
            reverse_predict(
                p, s, state_of(p, s, group, block_of(p, k)), by_prior, state, k
            )
    p.parts[group] = masses


cdef inline bint is_reached(LatentPass p, Py_ssize_t k, real masses) noexcept nogil:
    """Whether a group's prior k counts: a single process steps by k only into k."""
    cdef bint is_single = p.shape.n_processes * p.n_blocks == 1
    return lane_sum(p.weights[k] if is_single else masses) != 0


cdef inline void reverse_row(
    LatentPass p, Shape s, Py_ssize_t t, bint first
) noexcept nogil:
    """Step the gradient back over row t, and put that by the weights in `pairs`.

    `masses` follows the smoothed probabilities, to tell which pairs are negligible.
    """
    cdef Py_ssize_t i, group
    spread_gradient(p, s, t)
    for group in range(p.n_groups):
        reverse_group(p, s, t, first, group)
    for i in range(p.n_regimes):
        p.masses[i] = lane(p.parts, i)[0]
