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


cdef inline Gaussian prior_of(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group
) noexcept nogil:
    """A step's prediction. Several processes step alike whatever the later regime."""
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


cdef void load_states(LatentPass p, Py_ssize_t sequence) noexcept nogil:
    cdef Py_ssize_t j, a, b, size = size_of(p.shape)
    for j in range(p.n_regimes):
        for a in range(size + 1):
            for b in range(size):
                lane(
                    at(nth(p.states, j // LANES, size).covariance, a, b), j % LANES
                )[0] = p.initial[sequence, j, a, b]


cdef void save_states(LatentPass p, double* out) noexcept nogil:
    cdef Py_ssize_t j, a, room = room_of(size_of(p.shape))
    for j in range(p.n_regimes):
        for a in range(room):
            out[j * room + a] = lane(p.states + j // LANES * room + a, j % LANES)[0]


cdef void load_priors(LatentPass p) noexcept nogil:
    """A sequence's first row is observed without a step before it."""
    cdef Py_ssize_t j, group
    for j in range(p.n_regimes if p.shape.n_processes == 1 else 1):
        for group in range(p.n_groups):
            spread(
                prior_of(p, p.shape, j, group).covariance.data,
                &p.initial[0, j, 0, 0], 1, room_of(size_of(p.shape)),
            )


cdef inline void propagate(Matrix out, Matrix coefs, Matrix x) noexcept nogil:
    """out = F x for the companion matrix F, whose other rows only shift the lags."""
    cdef Py_ssize_t dim = coefs.rows, older = coefs.columns - coefs.rows
    set_product(rows_of(out, 0, dim), coefs, x)
    assign(rows_of(out, dim, older), rows_of(x, 0, older))


cdef inline Matrix predict(
    LatentPass p, Shape s, Gaussian out, Gaussian state, Py_ssize_t equation
) noexcept nogil:
    """Step the processes by the equations from this one on.

    Returns the covariance of the new state with the old; the new mean follows it as
    one more column.
    """
    cdef Py_ssize_t k, end, dim = s.dim, width = s.width, size = size_of(s)
    cdef Matrix cross = matrix(p.scratch, size, size + 1), rows
    state.covariance.rows += 1  # the mean, which lies below, goes along
    for k in range(s.n_processes):
        propagate(
            rows_of(cross, k * width, width),
            coefs_of(p, s, equation + k),
            transposed(columns_of(state.covariance, k * width, width)),
        )
    assign(out.mean, transposed(columns_of(cross, size, 1)))
    for k in range(s.n_processes):
        end = (k + 1) * width
        rows = columns_of(rows_of(out.covariance, k * width, width), 0, end)
        propagate(
            rows,
            coefs_of(p, s, equation + k),
            transposed(columns_of(rows_of(cross, 0, end), k * width, width)),
        )
        assign(
            columns_of(rows_of(out.covariance, 0, k * width), k * width, width),
            transposed(columns_of(rows, 0, k * width)),
        )
        add(
            marginal(out, k * width, dim).covariance,
            1,
            matrix(p.noises + (equation + k) * dim * dim, dim, dim),
        )
    return columns_of(cross, 0, size)


cdef inline Matrix load_row(
    LatentPass p, Shape s, Py_ssize_t t, Py_ssize_t j
) noexcept nogil:
    """Return regime j's root in all lanes, with its score as one more row."""
    cdef real* out = scratch(p, s, 1)
    spread(out, &p.roots[p.pattern_of_row[t], j, 0, 0], 1, s.dim * s.dim)
    spread(out + s.dim * s.dim, &p.scores[t, j, 0], 1, s.dim)
    return matrix(out, s.dim + 1, s.dim)


cdef inline Matrix innovate(
    LatentPass p, Shape s, Matrix out, Matrix visible, Py_ssize_t start, Matrix row
) noexcept nogil:
    """Return the factor of the score's covariance, from the visible state's law.

    `visible` has a row for each state's covariance with it, its own from `start`, and
    then its mean. `out` gets their covariances with the score, and then its error.
    """
    cdef Py_ssize_t dim = s.dim, last = out.rows - 1
    cdef Matrix root = rows_of(row, 0, dim), factor = matrix(scratch(p, s, 2), dim, dim)
    set_product_as(TRIANGULAR, out, visible, root)
    set_sum(rows_of(out, last, 1), rows_of(row, dim, 1), -1, rows_of(out, last, 1))
    set_product_as(
        LOWER | TRIANGULAR, factor, transposed(rows_of(out, start, dim)), root
    )
    add_identity(factor, dim)
    cholesky(factor)
    return factor


cdef inline Matrix part_of(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group
) noexcept nogil:
    """What a pair learns from the row: a matrix G, with the mean as one more column.

    The posterior covariance is the prior's less G G'.
    """
    cdef Py_ssize_t size = size_of(s), room = (size + 1) * (s.dim + 1)
    return matrix(p.parts + (j * p.n_groups + group) * room, size, s.dim + 1)


cdef inline void observe(
    LatentPass p, Shape s, Py_ssize_t j, Py_ssize_t group, Matrix row, double offset
) noexcept nogil:
    """Condition a group's priors on the row; put their log densities in `pairs`."""
    cdef Py_ssize_t i, dim = s.dim, size = size_of(s), start = visible_start(s, j)
    cdef Gaussian prior = prior_of(p, s, j, group)
    cdef Matrix part = part_of(p, s, j, group), mean = columns_of(part, dim, 1)
    cdef Matrix whitened = columns_of(rows_of(part, 0, size + 1), 0, dim)
    cdef Matrix visible = columns_of(rows_of(prior.covariance, 0, size + 1), start, dim)
    cdef Matrix factor = innovate(p, s, whitened, visible, start, row)
    cdef Matrix error = transposed(rows_of(whitened, size, 1))
    solve_lower(factor, transposed(whitened))
    assign(mean, transposed(prior.mean))
    add_product(mean, splat(1), rows_of(whitened, 0, size), error)
    cdef real distance = inner(transposed(error), transposed(error))
    for i in range(min(<Py_ssize_t> LANES, p.n_regimes - group * LANES)):
        p.pairs[j * p.n_regimes + group * LANES + i] = (
            offset - 0.5 * lane(&distance, i)[0] - log_diagonal(factor, i)
        )


cdef inline void collapse_lanes(LatentPass p, Shape s, Py_ssize_t j) noexcept nogil:
    """`collapse` regime j's posteriors, which lie across the lanes as in `part_of`."""
    cdef Py_ssize_t a, b, group, dim = s.dim, size = size_of(s)
    cdef Gaussian mixed = gaussian(p.scratch, size)
    cdef Gaussian out = nth(p.states, j // LANES, size)
    cdef Matrix prior, part, gain
    cdef real weight
    cdef double entry
    clear(rows_of(mixed.covariance, 0, size + 1))
    for group in range(p.n_groups):
        weight = gather(p, p.pairs + j * p.n_regimes, 1, group, NEGLIGIBLE * NEGLIGIBLE)
        p.weights[group], part = weight, part_of(p, s, j, group)
        if lane_sum(weight) != 0:
            add_scaled(mixed.mean, weight, transposed(columns_of(part, dim, 1)))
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
        add_product_as(LOWER, mixed.covariance, -weight, gain, transposed(gain))
    for a in range(size):
        for b in range(a + 1):
            entry = lane_sum(at(mixed.covariance, a, b)[0])
            lane(at(out.covariance, a, b), j % LANES)[0] = entry
            lane(at(out.covariance, b, a), j % LANES)[0] = entry


cdef inline void filter_row(
    LatentPass p, Shape s, Py_ssize_t t, bint first
) noexcept nogil:
    cdef Py_ssize_t i, j, k, group, size = size_of(s)
    cdef Py_ssize_t slot = t + p.tape.shape[0] - p.scores.shape[0]
    cdef Matrix row
    cdef Gaussian state
    for j in range(0 if first else p.n_regimes if s.n_processes == 1 else 1):
        for group in range(p.n_groups):
            predict(p, s, prior_of(p, s, j, group), nth(p.states, group, size), j)
    for j in range(p.n_regimes):
        if p.offsets[t, j] == -INFINITY:  # the row is known to be in another regime
            for i in range(p.n_regimes):
                p.pairs[j * p.n_regimes + i] = -INFINITY
            continue
        row = load_row(p, s, t, j)
        for group in range(p.n_groups):
            observe(p, s, j, group, row, p.offsets[t, j])
    p.chain.step_pairs(t, first, p.pairs)
    for j in range(p.n_regimes):
        collapse_lanes(p, s, j)
    for group in range(p.n_groups if slot >= 0 else 0):
        state = nth(p.states, group, size)
        if p.tape.shape[2] == 1:
            copy(on_tape(p, slot, group, 0, size), state)
        else:
            for k in range(s.n_processes):
                copy(
                    on_tape(p, slot, group, k, s.width),
                    marginal(state, k * s.width, s.width),
                )


cdef void save_predictions(LatentPass p, double* out) noexcept nogil:
    """Write the visible part of the row's priors, by later and earlier regime."""
    cdef Py_ssize_t i, j, a, b, dim = p.shape.dim
    cdef Gaussian prior
    for j in range(p.n_regimes):
        for i in range(p.n_regimes):
            prior = prior_of(p, p.shape, j, i // LANES)
            prior = marginal(prior, visible_start(p.shape, j), dim)
            for a in range(dim):
                out[dim * dim + a] = lane(prior.mean.data + a, i % LANES)[0]
                for b in range(dim):
                    out[a * dim + b] = lane(at(prior.covariance, a, b), i % LANES)[0]
            out += room_of(dim)
