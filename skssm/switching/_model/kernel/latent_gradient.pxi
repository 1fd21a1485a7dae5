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
    LatentPass p, Shape s, Gaussian out, Py_ssize_t t, Py_ssize_t j, Py_ssize_t group,
    real* by_weights,
) noexcept nogil:
    """Add the gradient by a group's priors to `out`, and finish that by its weights.

    On entry, ``by_weights[j]`` has the part that comes from other blocks. All works
    with the factors that `observe` leaves. A product with the inverse of the score's
    covariance would lose every digit where the noise is nearly singular.
    """
    cdef Py_ssize_t a, dim = s.dim, size = size_of(s), start = visible_start(s, j)
    cdef Gaussian gradient = nth(p.spread_out, j * p.n_blocks + block_of(p, j), size)
    cdef Matrix prior = prior_of(p, s, j, group).covariance, row = load_row(p, s, t, j)
    cdef Matrix part = part_of(p, s, j, group), gain = columns_of(part, 0, dim)
    cdef Matrix error = rows_of(gain, size, 1)
    cdef Matrix whitener = transposed(rows_of(row, 0, dim))
    cdef real weight = p.weights[j]
    observe(p, s, j, group, row)
    solve_lower(rows_of(gain, -dim, dim), whitener)

    # The collapse: the pair's mean counts in the mixture's mean, and in its spread.
    cdef Matrix gap = matrix(scratch(p, s, 2), 1, size)
    cdef Matrix by_mean = after(gap, 1, size), turned = after(by_mean, dim, size)
    cdef Matrix seen = after(turned, dim, dim)
    spread(gap.data, taped(p, t, j, block_of(p, j)) + size * size * LANES, LANES, size)
    set_difference(gap, transposed(columns_of(part, dim, 1)), gap)
    set_product(by_mean, gap, gradient.covariance)
    set_product(turned, transposed(gain), gradient.covariance)
    cdef real by_weight = inner(by_mean, gap) + inner(gradient.mean, gap)
    add(by_mean, splat(1), by_mean)
    add(by_mean, splat(1), gradient.mean)
    by_weight += inner(gradient.covariance, prior) - inner(turned, transposed(gain))
    # The weights sum to 1, so only the differences of their derivatives count.
    by_weight += by_weights[j] - splat(p.mean_by_weights[j])
    by_weights[j] = where_above(splat(1), weight, by_weight)
    cdef real by_density = weight * (
        splat(p.chain.proba[t, j]) + splat(p.chain.power) * by_weights[j]
    )

    # The channels, by Fisher's identity. The gradient by a posterior's mass, mean and
    # covariance amounts to weighing it by a quadratic function of the state, and these
    # are its moments of orders 1 and 2, about the collapsed mean.
    cdef Matrix posterior = after(seen, dim, size), half = after(posterior, dim, size)
    cdef Matrix pull = after(half, 1, dim)
    cdef Gaussian moments = gaussian(p.scratch, dim)
    gap = columns_of(gap, start, dim)
    assign(posterior, rows_of(prior, start, dim))
    add_product(posterior, splat(-1), rows_of(gain, start, dim), transposed(gain))
    set_product(pull, by_mean, transposed(posterior))
    product(half, splat(2) * weight, posterior, gradient.covariance, 0)
    product(moments.covariance, splat(1), half, transposed(posterior), LOWER)
    add(moments.covariance, by_density, columns_of(posterior, start, dim))
    clear(moments.mean)
    add(moments.mean, by_density, gap)
    add(moments.mean, weight, pull)
    product(moments.covariance, splat(1), transposed(moments.mean), gap, LOWER | ADDED)
    product(moments.covariance, weight, transposed(gap), pull, LOWER | ADDED)
    mirror(moments.covariance)
    cdef double* second = &p.second_moments[p.pattern_of_row[t], j, 0, 0]
    for a in range(dim):
        p.first_moments[t, j, a] += lane_sum(moments.mean.data[a])
    for a in range(dim * dim):
        second[a] += lane_sum(moments.covariance.data[a])

    # The update. What it adds to the gradient by the covariance is a border B + B'.
    product(seen, splat(-0.5) * weight, turned, gain, 0)
    product(seen, splat(-0.25) * by_density, transposed(error), error, ADDED)
    for a in range(dim):
        at(seen, a, a)[0] += splat(0.25) * by_density
    set_product(pull, by_mean, gain)
    add_product(columns_of(by_mean, start, dim), splat(-1), pull, whitener)
    add(out.mean, weight, by_mean)
    add_product(columns_of(out.mean, start, dim), by_density, error, whitener)
    product(half, splat(0.5) * weight, transposed(error), by_mean, 0)
    add(half, -weight, turned)
    add_product(columns_of(half, start, dim), splat(-1), seen, whitener)
    set_product(turned, transposed(whitener), half)
    add(out.covariance, weight, gradient.covariance)
    add(rows_of(out.covariance, start, dim), splat(1), turned)
    add(columns_of(out.covariance, start, dim), splat(1), transposed(turned))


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
            reverse_observe(p, s, by_prior, t, j, group, by_weights)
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


cdef inline void uncentre(
    LatentPass p, Shape s, Py_ssize_t t, Py_ssize_t j
) noexcept nogil:
    """Move the visible state's moments from about the collapsed mean to about zero.

    Their mass is then exactly the chain's. A nearly singular noise magnifies any other.
    """
    cdef Py_ssize_t a, b, size = size_of(s), start = size * size + visible_start(s, j)
    cdef const double* mean = taped(p, t, j, block_of(p, j)) + start * LANES
    cdef double* first = &p.first_moments[t, j, 0]
    cdef double* second = &p.second_moments[p.pattern_of_row[t], j, 0, 0]
    for a in range(s.dim):
        for b in range(s.dim):
            second[a * s.dim + b] += first[a] * mean[b * LANES] + mean[a * LANES] * (
                first[b] + p.chain.proba[t, j] * mean[b * LANES]
            )
    for a in range(s.dim):
        first[a] += p.chain.proba[t, j] * mean[a * LANES]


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
        uncentre(p, s, t, i)
