# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""From the channels to the hidden state and back, one pattern of gaps at a time.

Shapes are the caller's duty. Values are not: NaN spoils a result but never an index.
"""

cimport cython
from libc.math cimport M_PI, isnan
from libc.string cimport memcpy
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

import numpy as np

include "doubles.pxi"

cdef enum:
    CHUNK = 64  # rows that are whitened together, and stay in the cache


cdef inline void take(Matrix out, Matrix a, const Py_ssize_t* rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(out.rows):
        assign(rows_of(out, i, 1), rows_of(a, rows[i], 1))


@cython.final
cdef class Channels:
    """The observation equation y = C x + D z + N(0, R), for rows with gaps.

    `design` is each regime's [C, D]. With K = R^-1, and anything in the missing entries
    m, leaving those out takes (K .)_m' K_mm^-1 (K .)_m from each quadratic form.
    So a pattern costs the cube of its number of gaps, not of its number of channels.

    The rows are taken in the order of their patterns, in chunks. A run is the rows of
    a chunk that share a pattern.
    """

    cdef const Py_ssize_t[::1] pattern_of_row, rows
    cdef const double[:, ::1] values, inputs
    cdef list memory
    # The whitener W has W' W = K. These hold W', K, and the first regime's D'.
    cdef Matrix whitener, precision, centre
    # Each regime's [C, D - first D]' in turn, times W' and times K; and their squares.
    cdef Matrix whitened, weighted, grams
    # A chunk's z, its y less the centre, W y, and `whitened` W y by columns.
    cdef Matrix chunk_inputs, chunk, white, products
    # With K_mm = L L', a run's L, W'_m, L^-1 (K [C, D])_m, and L^-1 (K y)_m by columns.
    cdef Matrix factor, gaps, effects, lost
    cdef double* scratch
    cdef double* scales  # the whitener's diagonal
    cdef Py_ssize_t* missing
    cdef Py_ssize_t n_regimes, n, dim, width, pattern
    cdef bint is_diagonal
    cdef double log_root, work

    def __init__(self, values, inputs, patterns, design, noise):
        self.values, self.inputs = values, inputs
        self.pattern_of_row, self.rows = patterns.of_row, patterns.rows
        self.n_regimes, self.n, self.width = design.shape
        cdef Py_ssize_t n = self.n, n_inputs = self.inputs.shape[1]
        cdef Py_ssize_t most = patterns.max_gaps, n_terms = self.n_regimes * self.width
        cdef Py_ssize_t length = min(<Py_ssize_t> CHUNK, self.values.shape[0])
        self.dim = self.width - n_inputs
        self.memory = memory = []
        self.whitener, self.scales = new_matrix(memory, n, n), reserve(memory, n)
        self.precision = new_matrix(memory, n if most else 0, n)
        self.centre = new_matrix(memory, n_inputs, n)
        self.whitened = new_matrix(memory, n_terms, n)
        self.weighted = new_matrix(memory, n_terms, n)
        self.grams = new_matrix(memory, n_terms, self.width)
        self.chunk_inputs = new_matrix(memory, length, n_inputs)
        self.chunk = new_matrix(memory, length, n)
        self.white = new_matrix(memory, length, n)
        self.products = new_matrix(memory, n_terms, length)
        self.factor = new_matrix(memory, most, most + n + n_terms + length)
        self.scratch = reserve(memory, (n_terms + most) * (length + self.width + most))
        self.missing = <Py_ssize_t*> reserve(memory, most + 1)
        self.invert(noise)
        self.load(np.ascontiguousarray(design))

    cdef int invert(self, const double[:, :] noise) except -1:
        cdef Py_ssize_t a, b, n = self.n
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
        for a in range(n):
            if self.is_diagonal:
                at(self.whitener, a, a)[0] = 1 / sqrt(noise[a, a])
            self.scales[a] = at(self.whitener, a, a)[0]
            if info or not noise[a, a] * self.scales[a] ** 2 < 1e13:  # a rounding error
                raise np.linalg.LinAlgError("the noise's covariance is singular")
        self.log_root = -log_diagonal(self.whitener, 0)
        if self.precision.rows:
            set_product(self.precision, self.whitener, transposed(self.whitener))
        return 0

    cdef void load(self, const double[:, :, ::1] design) noexcept:
        """Taking out one D keeps a large offset out of the quadratic forms."""
        cdef Py_ssize_t j, dim = self.dim, width = self.width
        cdef Matrix own = transposed(matrix(&design[0, 0, 0], self.n, width))
        assign(self.centre, rows_of(own, dim, width - dim))
        for j in range(self.n_regimes):
            own = rows_of(self.weighted, j * width, width)
            assign(own, transposed(matrix(&design[j, 0, 0], self.n, width)))
            add(rows_of(own, dim, width - dim), -1, self.centre)
        set_product(self.whitened, self.weighted, self.whitener)
        set_product(self.weighted, self.whitened, transposed(self.whitener))
        for j in range(self.n_regimes):
            own = rows_of(self.whitened, j * width, width)
            set_product(rows_of(self.grams, j * width, width), own, transposed(own))

    cdef void load_chunk(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t k, a, n = self.n
        cdef Matrix chunk = matrix(self.chunk.data, count, n)
        cdef Matrix white = matrix(self.white.data, count, n)
        cdef Matrix inputs = rows_of(self.chunk_inputs, 0, count)
        take(chunk, matrix(&self.values[0, 0], 0, n), rows)
        take(inputs, matrix(&self.inputs[0, 0], 0, inputs.columns), rows)
        add_product(chunk, -1, inputs, self.centre)
        for a in range(count * n if self.precision.rows else 0):
            chunk.data[a] = chunk.data[a] if chunk.data[a] == chunk.data[a] else 0
        if self.is_diagonal:
            for k in range(count):
                for a in range(n):
                    at(white, k, a)[0] = at(chunk, k, a)[0] * self.scales[a]
        else:
            set_product(white, chunk, self.whitener)
        self.products.columns = count
        set_product(self.products, self.whitened, transposed(white))

    cdef Py_ssize_t load_run(self, Py_ssize_t start) except -1 nogil:
        """Load the run that begins at `start` in `rows`, and return its length."""
        cdef const Py_ssize_t* rows = &self.rows[start]
        cdef Py_ssize_t a, b, m = 0, count = 1, n = self.n, slot = start % CHUNK
        cdef Py_ssize_t left = min(CHUNK - slot, self.rows.shape[0] - start)
        self.pattern = self.pattern_of_row[rows[0]]
        if slot == 0:
            self.load_chunk(rows, left)
        while count < left and self.pattern_of_row[rows[count]] == self.pattern:
            count += 1
        for a in range(n):
            self.missing[m] = a
            m += isnan(self.values[rows[0], a]) != 0
        self.factor = matrix(self.factor.data, m, m)
        self.gaps = after(self.factor, m, n)
        self.effects = after(self.gaps, m, self.weighted.rows)
        self.lost = after(self.effects, m, count)
        for a in range(m):
            for b in range(a + 1):
                self.factor.data[a * m + b] = self.precision.data[
                    self.missing[a] * n + self.missing[b]
                ]
        take(self.gaps, self.whitener, self.missing)
        take(self.effects, transposed(self.weighted), self.missing)
        set_product(self.lost, self.gaps, transposed(rows_of(self.white, slot, count)))
        cholesky(self.factor)
        solve_lower(self.factor, self.effects)
        solve_lower(self.factor, self.lost)
        poll(&self.work, <double> m * m * m + count * (50.0 + n * n))
        return count

    def reduce(
        self, double[:, :, :, ::1] roots, double[:, :, ::1] scores,
        double[:, ::1] offsets,
    ):
        """Reduce each row to score = root' x + N(0, I), with a root for each pattern.

        `offsets` gets the rest of the log density, which is free of the state. It
        leaves in the powers of 2 pi that the score's density lacks.
        """
        cdef Py_ssize_t a, j, k, t, count, n_seen, start = 0
        cdef double peak
        with nogil:
            while start < self.rows.shape[0]:
                count = self.load_run(start)
                n_seen = self.n - self.factor.rows
                peak = -n_seen / 2.0 * log(2 * M_PI) - log_diagonal(self.factor, 0)
                peak -= self.log_root
                for j in range(self.n_regimes):
                    fitted = self.fit(j, start % CHUNK, &roots[self.pattern, j, 0, 0])
                    for k in range(count):
                        t = self.rows[start + k]
                        for a in range(self.dim):
                            scores[t, j, a] = at(fitted, a, k)[0]
                        distance = squared_norm(at(self.chunk, k, 0), self.n)
                        offsets[t, j] = peak - distance / 2 if n_seen else 0
                start += count

    cdef Matrix fit(self, Py_ssize_t j, Py_ssize_t slot, double* out) noexcept nogil:
        """Fit a run's states and gaps by least squares. Return the scores.

        The root goes to `out`, and the residuals to `chunk`. As differences of
        quadratic forms, their lengths would drown if R were nearly singular.
        """
        cdef Py_ssize_t dim = self.dim, width = self.width, count = self.lost.columns
        cdef Matrix loadings = columns_of(self.effects, j * width, dim)
        cdef Matrix levels = columns_of(self.effects, j * width + dim, width - dim)
        cdef Matrix gram = rows_of(self.grams, j * width, dim)
        cdef Matrix root = matrix(out, dim, dim)
        cdef Matrix scores = rows_of(self.products, j * width, dim)
        cdef Matrix states = matrix(self.scratch, dim, count)
        cdef Matrix inputs = after(states, width - dim, count)
        cdef Matrix lost = after(inputs, self.lost.rows, count)
        cdef Matrix residuals = matrix(self.chunk.data, count, self.n)
        scores = columns_of(scores, slot, count)
        assign(root, gram)
        add_product(root, -1, transposed(loadings), loadings)
        if lost.rows == self.n:
            clear(root)
        cholesky(root)
        assign(inputs, transposed(rows_of(self.chunk_inputs, slot, count)))
        assign(lost, self.lost)
        add_product(lost, -1, levels, inputs)
        add_product(scores, -1, columns_of(gram, dim, width - dim), inputs)
        add_product(scores, -1, transposed(loadings), lost)
        solve_lower(root, scores)
        assign(states, scores)
        solve_upper(root, states)
        add_product(lost, -1, loadings, states)
        solve_upper(self.factor, lost)
        memcpy(residuals.data, at(self.white, slot, 0), count * self.n * sizeof(double))
        add_product(residuals, -1, transposed(lost), self.gaps)
        add_product(
            residuals, -1, transposed(rows_of(states, 0, width)),
            rows_of(self.whitened, j * width, width),
        )
        return scores

    def complete(self, const double[:, ::1] first, double[:, :, :, ::1] second):
        """Return the rows with expectations in their gaps, and those gaps' two sums.

        `first` has each row's weighted mean of v = (x, z), for each regime in turn.
        `second`, from `LatentPass.visible_moments`, is used up. The sums are each
        regime's E[y v'], and the covariance of y.
        """
        cdef double[:, ::1] filled = np.array(self.values)
        cdef double[:, :, ::1] cross = np.zeros((self.n_regimes, self.n, self.width))
        cdef double[:, ::1] spread = np.zeros((self.n, self.n))
        cdef Py_ssize_t a, b, j, k, m, count
        cdef Py_ssize_t start = len(first) - np.count_nonzero(self.pattern_of_row)
        start -= start % CHUNK  # of the first chunk with gaps
        cdef Matrix terms, means, covariance
        with nogil:
            while start < self.rows.shape[0]:
                count, m = self.load_run(start), self.factor.rows
                terms = matrix(self.scratch, count, self.effects.columns)
                means = after(terms, m, count)
                covariance = after(means, m, m)
                take(terms, matrix(&first[0, 0], 0, terms.columns), &self.rows[start])
                self.complete_run(
                    start % CHUNK, terms, &second[self.pattern, 0, 0, 0],
                    means, covariance, &cross[0, 0, 0],
                )
                for a in range(m):
                    j = self.missing[a]
                    for k in range(count):
                        filled[self.rows[start + k], j] = at(means, a, k)[0]
                    for b in range(m):
                        spread[j, self.missing[b]] += at(covariance, a, b)[0]
                start += count
        return np.asarray(filled), np.asarray(cross), np.asarray(spread)

    cdef void complete_run(
        self, Py_ssize_t slot, Matrix terms, double* second, Matrix means,
        Matrix covariance, double* cross,
    ) noexcept nogil:
        """Given v, y_m is K_mm^-1 (K ([C, D] v - y))_m + N(0, K_mm^-1)."""
        cdef Py_ssize_t a, j, m = means.rows, dim = self.dim, width = self.width
        cdef Matrix inputs = transposed(rows_of(self.chunk_inputs, slot, terms.rows))
        cdef Matrix moments = after(covariance, width, width), own, slopes
        cdef Matrix sums = after(moments, m, width)
        solve_upper(self.factor, self.effects)
        solve_upper(self.factor, self.lost)
        clear(covariance)
        for a in range(m):
            at(covariance, a, a)[0] = terms.rows
            own = transposed(columns_of(self.centre, self.missing[a], 1))
            add_product(rows_of(self.lost, a, 1), -1, own, inputs)
        solve_lower(self.factor, covariance)
        solve_upper(self.factor, covariance)
        set_product(means, self.effects, transposed(terms))
        add_product(covariance, -1, means, transposed(means))
        add(means, -1, self.lost)
        for j in range(self.n_regimes):
            own = matrix(second + j * dim * dim, dim, dim)
            assign(columns_of(rows_of(moments, 0, dim), 0, dim), own)
            clear(own)  # it serves all runs of the pattern, and must count once
            own = columns_of(terms, j * width, width)
            set_product(rows_of(moments, dim, width - dim), inputs, own)
            mirror(moments)
            slopes = columns_of(self.effects, j * width, width)
            set_product(sums, slopes, moments)
            add_product(covariance, 1, sums, transposed(slopes))
            add_product(sums, -1, self.lost, own)
            for a in range(m):
                own = matrix(cross + (j * self.n + self.missing[a]) * width, 1, width)
                add(own, 1, rows_of(sums, a, 1))
