# From the channels to the state and back, one pattern of gaps at a time.

cdef enum:
    CHUNK = 64  # rows that are whitened together, and stay in the cache


cdef inline void subtract_multiple(
    double* out, double scale, const double* x, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] -= scale * x[i]


@cython.final
cdef class Channels:
    """The observation equation y = C x + D z + N(0, R), for rows with gaps.

    `design` is each regime's [C, D]. With K = R^-1, and anything in the missing entries
    m, leaving those out takes (K .)_m' K_mm^-1 (K .)_m from each quadratic form.
    So a pattern costs the cube of its number of gaps, not of its number of channels.
    """

    cdef const Py_ssize_t[::1] rows, row_starts, channels, channel_starts
    cdef const double[:, ::1] values, inputs
    cdef double[::1] memory
    # The whitener W has W' W = K. These hold W', K, and the regimes' mean D'.
    cdef Matrix whitener, precision, centre
    # Each regime's [C, D - mean D]' in turn, times W' and times K; and their products.
    cdef Matrix whitened, weighted
    cdef double* grams
    cdef Matrix chunk, white_chunk, products, factor
    cdef double* effects
    cdef double* fills
    cdef double* scratch
    cdef const Py_ssize_t* missing
    cdef Py_ssize_t n_regimes, n_channels, dim, width, n_missing
    cdef bint is_diagonal
    cdef double log_root, work

    def __init__(
        self, values, inputs, patterns, const double[:, :, :] design,
        const double[:, :] noise,
    ):
        self.values, self.inputs = values, inputs
        self.rows, self.row_starts = patterns.rows, patterns.row_starts
        self.channels, self.channel_starts = patterns.channels, patterns.channel_starts
        cdef Py_ssize_t k, most = 0, count = design.shape[0], n = design.shape[1]
        cdef Py_ssize_t width = design.shape[2], n_inputs = self.inputs.shape[1]
        cdef Py_ssize_t length = min(<Py_ssize_t> CHUNK, self.values.shape[0])
        self.n_regimes, self.n_channels = count, n
        self.dim, self.width = width - n_inputs, width
        for k in range(self.channel_starts.shape[0] - 1):
            most = max(most, self.channel_starts[k + 1] - self.channel_starts[k])
        self.memory = np.zeros(
            n * (n + (n if most else 0) + n_inputs + 2 * count * width + 2 * length + 1)
            + count * width * (width + length + most) + (count + 2) * most
            + most * (2 * most + width) + width
        )
        self.whitener = matrix(&self.memory[0], n, n)
        self.precision = after(self.whitener, n if most else 0, n)
        self.centre = after(self.precision, n_inputs, n)
        self.whitened = after(self.centre, count * width, n)
        self.weighted = after(self.whitened, count * width, n)
        self.chunk = after(self.weighted, length, n)
        self.white_chunk = after(self.chunk, length, n)
        self.products = after(self.white_chunk, length, count * width)
        self.factor = after(self.products, most, most)
        self.grams = self.factor.data + most * most
        self.effects = self.grams + count * width * width
        self.fills = self.effects + count * width * most
        self.scratch = self.fills + (count + 2) * most
        self.invert(noise)
        self.load(design)

    cdef int invert(self, const double[:, :] noise) except -1:
        cdef Py_ssize_t a, b, n = self.n_channels
        cdef blas_int size = <blas_int> n, info = 0
        self.is_diagonal = True
        for a in range(n):
            for b in range(a, n):
                at(self.whitener, a, b)[0] = noise[a, b]
                self.is_diagonal &= a == b or noise[a, b] == 0
        if not self.is_diagonal:  # LAPACK reads by columns, and sees the lower half
            dpotrf("L", &size, self.whitener.data, &size, &info)
            if not info:
                dtrtri("L", "N", &size, self.whitener.data, &size, &info)
        for a in range(n if self.is_diagonal else 0):
            at(self.whitener, a, a)[0] = 1 / sqrt(noise[a, a])
        for a in range(n):  # a pivot that is only a rounding error
            info |= not noise[a, a] * at(self.whitener, a, a)[0] ** 2 < 1e13
        if info:
            raise np.linalg.LinAlgError("the noise's covariance is singular")
        self.log_root = -log_diagonal(self.whitener, 0)
        if self.precision.rows:
            set_product(self.precision, self.whitener, transposed(self.whitener))
        return 0

    cdef void load(self, const double[:, :, :] design) noexcept:
        """Taking out the mean D keeps a large offset out of the quadratic forms."""
        cdef Py_ssize_t j, a, k, dim = self.dim, width = self.width
        cdef Matrix own
        for j in range(self.n_regimes):
            for a in range(self.n_channels):
                for k in range(width):
                    at(self.weighted, j * width + k, a)[0] = design[j, a, k]
            own = rows_of(self.weighted, j * width + dim, width - dim)
            add(self.centre, 1.0 / self.n_regimes, own)
        for j in range(self.n_regimes):
            add(rows_of(self.weighted, j * width + dim, width - dim), -1, self.centre)
        set_product(self.whitened, self.weighted, self.whitener)
        set_product(self.weighted, self.whitened, transposed(self.whitener))
        for j in range(self.n_regimes):
            own = rows_of(self.whitened, j * width, width)
            set_product(self.gram(j), own, transposed(own))

    cdef inline Matrix gram(self, Py_ssize_t j) noexcept nogil:
        return matrix(self.grams + j * self.width * self.width, self.width, self.width)

    cdef inline Matrix effect(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t count = self.n_missing
        return matrix(self.effects + j * count * self.width, count, self.width)

    cdef inline Matrix fill(self, Py_ssize_t j) noexcept nogil:
        return matrix(self.fills + j * self.n_missing, self.n_missing, 1)

    cdef inline Matrix inputs_of(self, Py_ssize_t t) noexcept nogil:
        return matrix(&self.inputs[t, 0], self.width - self.dim, 1)

    cdef int select(self, Py_ssize_t pattern) except -1 nogil:
        """Factorize K_mm, and gather each regime's (K [C, D])_m into `effect`."""
        cdef Py_ssize_t a, b, j, start = self.channel_starts[pattern]
        cdef Py_ssize_t count = self.channel_starts[pattern + 1] - start
        cdef Matrix column
        self.missing, self.n_missing = &self.channels[start] if count else NULL, count
        self.factor = matrix(self.factor.data, count, count)
        for a in range(count):
            for b in range(count):
                at(self.factor, a, b)[0] = at(
                    self.precision, self.missing[a], self.missing[b]
                )[0]
            column = transposed(columns_of(self.weighted, self.missing[a], 1))
            for j in range(self.n_regimes):
                assign(
                    rows_of(self.effect(j), a, 1),
                    columns_of(column, j * self.width, self.width),
                )
        cholesky(self.factor)
        return poll(&self.work, <double> count * count * count)

    cdef inline void centre_row(self, double* out, Py_ssize_t t) noexcept nogil:
        """Row t less the mean D z, with zeros in its gaps."""
        cdef Py_ssize_t a, k, n = self.n_channels
        cdef const double* values = &self.values[t, 0]
        for a in range(n):
            out[a] = values[a]
        for k in range(self.centre.rows):
            subtract_multiple(out, self.inputs[t, k], at(self.centre, k, 0), n)
        for a in range(n if self.precision.rows else 0):
            out[a] = out[a] if values[a] == values[a] else 0

    cdef inline Matrix gather(self, const double* centred) noexcept nogil:
        """Return (K y)_m."""
        cdef Py_ssize_t a
        cdef Matrix out = self.fill(self.n_regimes)
        for a in range(self.n_missing):
            set_product(
                rows_of(out, a, 1),
                rows_of(self.precision, self.missing[a], 1),
                matrix(centred, self.n_channels, 1),
            )
        return out

    cdef void whiten_chunk(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t index, a, n = self.n_channels
        cdef Py_ssize_t length = min(self.chunk.rows, self.rows.shape[0] - start)
        cdef Matrix white = rows_of(self.white_chunk, 0, length)
        for index in range(length):
            self.centre_row(at(self.chunk, index, 0), self.rows[start + index])
            for a in range(n if self.is_diagonal else 0):
                white.data[index * n + a] = (
                    self.chunk.data[index * n + a] * self.whitener.data[a * (n + 1)]
                )
        if not self.is_diagonal:
            set_product(white, rows_of(self.chunk, 0, length), self.whitener)
        set_product(rows_of(self.products, 0, length), white, transposed(self.whitened))

    def reduce(
        self,
        double[:, :, :, ::1] roots,
        double[:, :, ::1] scores,
        double[:, ::1] offsets,
    ):
        """Reduce each row to score = root' x + N(0, I), with a root for each pattern.

        `offsets` gets the rest of the log density, which is free of the state. It
        leaves in the powers of 2 pi that the score's density lacks.
        """
        cdef Py_ssize_t pattern, index, t, start, end
        cdef double constant
        with nogil:
            for pattern in range(roots.shape[0]):
                self.select(pattern)
                constant = self.reduce_pattern(&roots[pattern, 0, 0, 0])
                start, end = self.row_starts[pattern], self.row_starts[pattern + 1]
                for index in range(start, end):
                    if index % CHUNK == 0:
                        self.whiten_chunk(index)
                    t = self.rows[index]
                    reduce_unrolled(
                        self, t, index % CHUNK, &roots[pattern, 0, 0, 0],
                        &scores[t, 0, 0], &offsets[t, 0], constant,
                    )
                    poll(&self.work, 50.0 + self.n_channels * self.n_channels)

    cdef double reduce_pattern(self, double* roots) noexcept nogil:
        cdef Py_ssize_t j, dim = self.dim
        cdef Matrix root, loadings
        for j in range(self.n_regimes):
            root = matrix(roots + j * dim * dim, dim, dim)
            loadings = columns_of(self.effect(j), 0, dim)
            solve_lower(self.factor, self.effect(j))
            assign(root, self.gram(j))
            add_product(root, -1, transposed(loadings), loadings)
            if self.n_missing == self.n_channels:
                clear(root)
            cholesky(root)
        return (
            -0.5 * (self.n_channels - self.n_missing) * LOG_2PI
            - log_diagonal(self.factor, 0) - self.log_root
        )

    cdef inline void reduce_row(
        self, Py_ssize_t dim, Py_ssize_t width, Py_ssize_t t, Py_ssize_t slot,
        double* roots, double* scores, double* offsets, double constant,
    ) noexcept nogil:
        """Fit the state and the gaps by least squares, and measure the residual.

        As a difference of quadratic forms, it would drown if R were nearly singular.
        """
        cdef Py_ssize_t a, j, n = self.n_channels
        cdef Matrix score, root, own, effect
        cdef Matrix row = self.gather(at(self.chunk, slot, 0)), lost = self.fill(0)
        cdef Matrix coefs = matrix(self.scratch, width, 1)
        cdef Matrix state = rows_of(coefs, 0, dim)
        cdef Matrix inputs = rows_of(coefs, dim, width - dim)
        cdef double* residual = self.scratch + width
        assign(inputs, self.inputs_of(t))
        solve_lower(self.factor, row)
        for j in range(self.n_regimes):
            score = matrix(scores + j * dim, dim, 1)
            root, effect = matrix(roots + j * dim * dim, dim, dim), self.effect(j)
            own = columns_of(rows_of(self.gram(j), 0, dim), dim, width - dim)
            assign(score, matrix(at(self.products, slot, j * width), dim, 1))
            add_product(score, -1, own, inputs)
            if self.n_missing:
                assign(lost, row)
                add_product(lost, -1, columns_of(effect, dim, width - dim), inputs)
                add_product(score, -1, transposed(columns_of(effect, 0, dim)), lost)
            solve_lower(root, score)
            assign(state, score)
            solve_upper(root, state)
            for a in range(n):
                residual[a] = self.white_chunk.data[slot * n + a]
            for a in range(width):
                subtract_multiple(
                    residual, coefs.data[a], at(self.whitened, j * width + a, 0), n
                )
            if self.n_missing:
                add_product(lost, -1, columns_of(effect, 0, dim), state)
                solve_upper(self.factor, lost)
            for a in range(self.n_missing):
                subtract_multiple(
                    residual, lost.data[a], at(self.whitener, self.missing[a], 0), n
                )
            offsets[j] = constant - 0.5 * squared_norm(residual, n)
            if self.n_missing == n:
                offsets[j] = 0

    def complete(
        self,
        const double[:, ::1] weights,
        const double[:, :, ::1] first,
        const double[:, :, :, ::1] second,
        double[:, ::1] filled,
        double[:, :, ::1] cross,
        double[:, ::1] spread,
    ):
        """Write each missing entry's expectation into `filled`.

        The state has the weighted moments of `LatentPass.visible_moments`. Each
        regime's `cross` gains the missing entries' part of E[y (x, z)'], and `spread`
        their covariance.
        """
        cdef Py_ssize_t pattern, index, t, start, end
        with nogil:
            for pattern in range(self.row_starts.shape[0] - 1):
                self.select(pattern)
                if self.n_missing == 0:
                    continue
                start, end = self.row_starts[pattern], self.row_starts[pattern + 1]
                self.begin_completion(
                    end - start, &second[pattern, 0, 0, 0], &cross[0, 0, 0]
                )
                for index in range(start, end):
                    t = self.rows[index]
                    self.complete_row(
                        t, &weights[t, 0], &first[t, 0, 0], &filled[t, 0],
                        &cross[0, 0, 0],
                    )
                    poll(&self.work, 200.0 + 10.0 * self.n_missing * self.n_channels)
                self.end_completion(&spread[0, 0])

    cdef inline Matrix covariance(self) noexcept nogil:
        return matrix(self.scratch, self.n_missing, self.n_missing)

    cdef inline Matrix cross_of(
        self, double* cross, Py_ssize_t j, Py_ssize_t a
    ) noexcept nogil:
        """Regime j's sums for missing entry a."""
        cdef Py_ssize_t row = j * self.n_channels + self.missing[a]
        return matrix(cross + row * self.width, 1, self.width)

    cdef void begin_completion(
        self, Py_ssize_t n_rows, const double* second, double* cross
    ) noexcept nogil:
        """Given x, y_m = K_mm^-1 (K (C x + D z - y))_m + N(0, K_mm^-1)."""
        cdef Py_ssize_t a, j, dim = self.dim
        cdef Matrix sums, slopes, shared = after(self.covariance(), self.n_missing, dim)
        clear(self.covariance())
        for a in range(self.n_missing):
            at(self.covariance(), a, a)[0] = n_rows
        solve(self.factor, self.covariance())
        for j in range(self.n_regimes):
            solve(self.factor, self.effect(j))
            slopes = columns_of(self.effect(j), 0, dim)
            set_product(shared, slopes, matrix(second + j * dim * dim, dim, dim))
            add_product(self.covariance(), 1, shared, transposed(slopes))
            for a in range(self.n_missing):
                sums = columns_of(self.cross_of(cross, j, a), 0, dim)
                add(sums, 1, rows_of(shared, a, 1))

    cdef void end_completion(self, double* spread) noexcept nogil:
        cdef Py_ssize_t a, b
        cdef double* row
        for a in range(self.n_missing):
            row = spread + self.missing[a] * self.n_channels
            for b in range(self.n_missing):
                row[self.missing[b]] += at(self.covariance(), a, b)[0]

    cdef void complete_row(
        self, Py_ssize_t t, const double* weights, const double* first, double* filled,
        double* cross,
    ) noexcept nogil:
        """Each regime's missing entries are their slopes times x, plus a level."""
        cdef Py_ssize_t a, b, j, dim = self.dim, n_inputs = self.width - self.dim
        cdef Matrix inputs = self.inputs_of(t), state, sums
        self.centre_row(self.chunk.data, t)
        cdef Matrix base = self.gather(self.chunk.data), level = self.fill(0)
        cdef Matrix mean = self.fill(self.n_regimes + 1), out = self.covariance()
        cdef Matrix part = after(out, self.n_missing, 1)
        solve(self.factor, base)
        for a in range(self.n_missing):
            for b in range(n_inputs):
                base.data[a] -= at(self.centre, b, self.missing[a])[0] * inputs.data[b]
        clear(mean)
        for j in range(self.n_regimes):
            state = matrix(first + j * dim, dim, 1)
            set_product(part, columns_of(self.effect(j), 0, dim), state)
            set_product(level, columns_of(self.effect(j), dim, n_inputs), inputs)
            add(level, -1, base)
            for a in range(self.n_missing):
                for b in range(self.n_missing):
                    at(out, a, b)[0] += part.data[a] * level.data[b] + level.data[a] * (
                        part.data[b] + weights[j] * level.data[b]
                    )
            add(part, weights[j], level)
            add(mean, 1, part)
            for a in range(self.n_missing):
                sums = self.cross_of(cross, j, a)
                subtract_multiple(sums.data, -level.data[a], state.data, dim)
                subtract_multiple(sums.data + dim, -part.data[a], inputs.data, n_inputs)
        for a in range(self.n_missing):
            filled[self.missing[a]] = mean.data[a]
            subtract_multiple(at(out, a, 0), mean.data[a], mean.data, self.n_missing)


cdef inlining_void reduce_unrolled(
    Channels channels, Py_ssize_t t, Py_ssize_t slot, double* roots, double* scores,
    double* offsets, double constant,
) noexcept nogil:
    """The smallest states, without inputs but the ones, get constant sizes."""
    cdef Py_ssize_t dim = channels.dim, width = channels.width
    if dim == 1 and width == 2:
        channels.reduce_row(1, 2, t, slot, roots, scores, offsets, constant)
    elif dim == 2 and width == 3:
        channels.reduce_row(2, 3, t, slot, roots, scores, offsets, constant)
    else:
        channels.reduce_row(dim, width, t, slot, roots, scores, offsets, constant)
