# Kim's filter: predict and observe for every pair of regimes, then collapse.

cdef enum:
    N_SCRATCH = 8


cdef inline real* scratch(LatentPass p, Shape s, Py_ssize_t slot) noexcept nogil:
    """Room for a matrix one larger than the state, and a row."""
    return p.scratch + slot * room_of(size_of(s) + 1)


cdef inline Gaussian nth(real* stack, Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return gaussian(stack + index * room_of(size), size)


cdef inline Matrix coefs_of(LatentPass p, Shape s, Py_ssize_t j) noexcept nogil:
    return matrix(p.coefs + j * s.dim * s.width, s.dim, s.width)


cdef inline Py_ssize_t block_of(LatentPass p, Py_ssize_t j) noexcept nogil:
    """The block that regime j's equation steps, and that its rows show."""
    return j if p.n_blocks > 1 else 0


cdef inline Gaussian state_of(
    LatentPass p, Shape s, Py_ssize_t group, Py_ssize_t block
) noexcept nogil:
    return nth(p.states, group * p.n_blocks + block, size_of(s))


cdef inline Gaussian prior_of(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group
) noexcept nogil:
    """The prediction of regime j's block, from a group of earlier regimes."""
    group += j * p.n_groups if s.n_processes == 1 else 0
    return nth(p.priors, group, size_of(s))


cdef inline Gaussian on_tape(
    LatentPass p, Py_ssize_t t, Py_ssize_t group, Py_ssize_t block, Py_ssize_t size
) noexcept nogil:
    return gaussian(<real*> &p.tape[t, group, block, 0, 0, 0], size)


cdef inline real gather(
    LatentPass p, const double* values, Py_ssize_t step, Py_ssize_t group, double cutoff
) noexcept nogil:
    """The weights of a group's regimes, with zeros up to `cutoff`."""
    cdef Py_ssize_t i
    cdef real result = splat(0)
    for i in range(LANES):
        if group * LANES + i < p.n_regimes:
            lane(&result, i)[0] = values[(group * LANES + i) * step]
    return where_above(result, splat(cutoff), result)


cdef void load_priors(LatentPass p) noexcept nogil:
    """A sequence's first row is observed without a step before it."""
    cdef Py_ssize_t j, group, room = room_of(size_of(p.shape))
    for j in range(p.n_priors):
        for group in range(p.n_groups):
            spread(
                prior_of(p, p.shape, j, group).covariance.data,
                &p.initial[0, j, block_of(p, j) * room], 1, room,
            )


cdef inline Matrix predict(
    LatentPass p, Shape s, Gaussian out, Gaussian state, Py_ssize_t equation
) noexcept nogil:
    """Step the processes by the equations from this one on.

    Only a process's first `dim` entries take a product; the others shift its lags.
    Returns the covariance of the new state with the old.
    """
    cdef Py_ssize_t k, start, dim = s.dim, width = s.width, size = size_of(s)
    cdef Matrix cross = matrix(p.scratch, size, size + 1), old, new, coefs
    state.covariance.rows += 1  # the mean, which lies below, goes along
    for k in range(s.n_processes):
        start, coefs = k * width, coefs_of(p, s, equation + k)
        old = transposed(columns_of(state.covariance, start, width))
        set_product(rows_of(cross, start, dim), coefs, old)
        assign(rows_of(cross, start + dim, width - dim), rows_of(old, 0, width - dim))
        # The same step on the other side gives the lower triangle of the new state's.
        old = transposed(columns_of(rows_of(cross, 0, start + width), start, width))
        new = rows_of(out.covariance, start, dim)
        set_product(columns_of(new, 0, start), coefs, columns_of(old, 0, start))
        new = columns_of(new, start, dim)
        assign(new, matrix(p.noises + (equation + k) * dim * dim, dim, dim))
        product(new, splat(1), coefs, columns_of(old, start, dim), LOWER | ADDED)
        new = rows_of(out.covariance, start + dim, width - dim)
        assign(columns_of(new, 0, start + width), rows_of(old, 0, width - dim))
    mirror(out.covariance)
    assign(out.mean, transposed(columns_of(cross, size, 1)))
    return columns_of(cross, 0, size)


cdef inline Matrix load_row(
    LatentPass p, Shape s, Py_ssize_t t, Py_ssize_t j
) noexcept nogil:
    """Return regime j's root in all lanes, with its score as one more row."""
    cdef real* out = scratch(p, s, 1)
    spread(out, &p.roots[p.pattern_of_row[t], j, 0, 0], 1, s.dim * s.dim)
    spread(out + s.dim * s.dim, &p.scores[t, j, 0], 1, s.dim)
    return matrix(out, s.dim + 1, s.dim)


cdef inline void innovate(
    Matrix out, Matrix visible, Py_ssize_t start, Matrix row
) noexcept nogil:
    """Write the score's covariance, the states' covariances with it, and its error.

    `visible` has a row for each state's covariance with the visible one, whose own
    begin at `start`, and then its mean.
    """
    cdef Py_ssize_t dim = row.columns
    cdef Matrix root = rows_of(row, 0, dim), own = rows_of(out, 0, dim)
    cdef Matrix error = rows_of(out, out.rows - 1, 1)
    product(rows_of(out, dim, visible.rows), splat(1), visible, root, TRIANGULAR)
    set_difference(error, rows_of(row, dim, 1), error)
    visible = transposed(rows_of(out, dim + start, dim))
    product(own, splat(1), visible, root, LOWER | TRIANGULAR)
    add_identity(own, dim)


cdef inline Matrix part_of(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group
) noexcept nogil:
    """What a pair learns from the row: a matrix G, with the mean as one more column.

    The posterior covariance is the prior's less G G'. Above G lies the Cholesky factor
    of the score's covariance, and below it the score's whitened error.
    """
    cdef Py_ssize_t size = size_of(s)
    cdef Py_ssize_t first = (j * p.n_groups + group) * (size + s.dim + 1)
    return rows_of(matrix(p.parts, 0, s.dim + 1), first + s.dim, size)


cdef inline void observe(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group, Matrix row
) noexcept nogil:
    """Condition a group's priors on the row."""
    cdef Py_ssize_t dim = s.dim, size = size_of(s), start = visible_start(s, j)
    cdef Gaussian prior = prior_of(p, s, j, group)
    cdef Matrix part = part_of(p, s, j, group), mean = columns_of(part, dim, 1)
    cdef Matrix gain = columns_of(part, 0, dim)
    cdef Matrix tall = rows_of(gain, -dim, dim + size + 1)
    cdef Matrix visible = columns_of(rows_of(prior.covariance, 0, size + 1), start, dim)
    innovate(tall, visible, start, row)
    cholesky(tall)
    assign(mean, transposed(prior.mean))
    add_product(mean, splat(1), gain, transposed(rows_of(gain, size, 1)))


cdef inline double log_density(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t i
) noexcept nogil:
    """After `observe`, that of the score in regime j after regime i."""
    cdef Matrix gain = columns_of(part_of(p, s, j, i // LANES), 0, s.dim)
    cdef Matrix error = rows_of(gain, gain.rows, 1)
    cdef Matrix factor = rows_of(gain, -s.dim, s.dim)
    cdef real distance = inner(error, error)
    return -0.5 * lane(&distance, i % LANES)[0] - log_diagonal(factor, i % LANES)


cdef inline void collapse_lanes(LatentPass p, Shape s, Py_ssize_t j) noexcept nogil:
    """`collapse` regime j's posteriors, which lie across the lanes as in `part_of`."""
    cdef Py_ssize_t a, b, group, dim = s.dim, size = size_of(s)
    cdef Gaussian mixed = gaussian(p.scratch, size)
    cdef Gaussian out = state_of(p, s, j // LANES, block_of(p, j))
    cdef Matrix prior, part, gain
    cdef real weight
    cdef double entry
    clear(rows_of(mixed.covariance, 0, size + 1))
    for group in range(p.n_groups):
        weight = gather(p, p.pairs + j * p.n_regimes, 1, group, MIN_SHARE)
        p.weights[group], part = weight, part_of(p, s, j, group)
        if lane_sum(weight) != 0:
            add(mixed.mean, weight, transposed(columns_of(part, dim, 1)))
    for a in range(size):
        entry = lane_sum(mixed.mean.data[a])
        lane(out.mean.data + a, j % LANES)[0] = entry
        mixed.mean.data[a] = splat(entry)
    for group in range(p.n_groups):
        weight, part = p.weights[group], part_of(p, s, j, group)
        if lane_sum(weight) == 0:
            continue
        prior, gain = prior_of(p, s, j, group).covariance, columns_of(part, 0, dim)
        add_spread(mixed, weight, prior, transposed(columns_of(part, dim, 1)))
        product(mixed.covariance, -weight, gain, transposed(gain), LOWER | ADDED)
    for a in range(size):
        for b in range(a + 1):
            entry = lane_sum(at(mixed.covariance, a, b)[0])
            lane(at(out.covariance, a, b), j % LANES)[0] = entry
            lane(at(out.covariance, b, a), j % LANES)[0] = entry


cdef outlined_void collapse_unseen(LatentPass p) noexcept nogil:
    """Collapse each block's priors for every regime, as if the row showed no block."""
    cdef Shape s = p.shape
    cdef Py_ssize_t i, k, group, count = p.n_regimes, room = room_of(s.width)
    cdef Matrix weights = matrix(p.weights, p.n_groups, count)
    for group in range(p.n_groups):
        for i in range(count):
            at(weights, group, i)[0] = gather(p, p.pairs + i, count, group, MIN_SHARE)
    for k in range(p.n_blocks):
        for i in range(count):
            spread(
                p.spread_out + i * room,
                lane(prior_of(p, s, k, i // LANES).covariance.data, i % LANES),
                LANES, room,
            )
        for group in range(p.n_groups):
            collapse(
                state_of(p, s, group, k), nth(p.spread_out, 0, s.width), room,
                rows_of(weights, group, 1),
            )


cdef inline void filter_row(
    LatentPass p, Shape s, Py_ssize_t t, bint first
) noexcept nogil:
    cdef Py_ssize_t i, j, k, group, size = size_of(s)
    cdef Py_ssize_t slot = t + p.tape.shape[0] - p.scores.shape[0]
    cdef Matrix row
    cdef Gaussian state
    for j in range(0 if first else p.n_priors):
        for group in range(p.n_groups):
            state = state_of(p, s, group, block_of(p, j))
            predict(p, s, prior_of(p, s, j, group), state, j)
    for j in range(p.n_regimes):
        row = load_row(p, s, t, j)
        # The offset is infinite if the row is known to be in another regime.
        for group in range(p.n_groups if p.offsets[t, j] != -INFINITY else 0):
            observe(p, s, j, group, row)
    for j in range(p.n_regimes):
        for i in range(p.n_regimes):
            p.pairs[j * p.n_regimes + i] = p.offsets[t, j]
            if p.offsets[t, j] != -INFINITY:
                p.pairs[j * p.n_regimes + i] += log_density(p, s, j, i)
    p.chain.step_pairs(t, p.pairs)
    if p.n_blocks > 1:
        collapse_unseen(p)
    for j in range(p.n_regimes):
        collapse_lanes(p, s, j)
    for group in range(p.n_groups if slot >= 0 else 0):
        for k in range(p.tape.shape[2]):
            if p.tape.shape[2] == p.n_blocks:
                copy(on_tape(p, slot, group, k, size), state_of(p, s, group, k))
            else:
                state = marginal(state_of(p, s, group, 0), k * s.width, s.width)
                copy(on_tape(p, slot, group, k, s.width), state)


cdef real* save_predictions(LatentPass p, real* out) noexcept nogil:
    """Write the visible parts of the row's priors; return where they end."""
    cdef Py_ssize_t j, group, dim = p.shape.dim
    for j in range(p.n_regimes):
        for group in range(p.n_groups):
            prior = prior_of(p, p.shape, j, group)
            copy(gaussian(out, dim), marginal(prior, visible_start(p.shape, j), dim))
            out += room_of(dim)
    return out
