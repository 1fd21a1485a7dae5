cimport cython


@cython.final
cdef class Chain:
    cdef readonly double[:, ::1] proba
    cdef readonly double[::1] log_likelihoods
    cdef readonly double[:, :, ::1] counts
    cdef readonly const double[:, :, ::1] transmats
    cdef readonly const Py_ssize_t[::1] firsts, ends
    cdef readonly double[:, ::1] last_log_proba
    cdef readonly const double[:, :] log_starts
    cdef double[:, :, ::1] origins  # [t, j, i] = P(source i of j at t - 1 | j at t)
    cdef double[:, ::1] priors  # P(j at t | earlier rows), where no origins are kept
    cdef double[:, ::1] pairs  # [i, r] = P(state i at t - 1, regime r at t)
    cdef double[:, ::1] shares  # [i, r] = tempered P(r | i)
    cdef unsigned char[::1] has_origins
    cdef Py_ssize_t[:, ::1] links
    cdef Py_ssize_t* regimes  # of each state
    cdef Py_ssize_t* sources  # the first of the consecutive states that lead to each
    cdef double[::1] memory
    cdef double* log_transmat
    cdef double* log_proba
    cdef double* log_joint
    cdef double* ratios
    cdef double* run
    cdef Py_ssize_t size, n_regimes, row
    cdef readonly bint continues, varies, smoothing, differentiates
    cdef bint lookahead, viterbi, sums_only, logs_are_stale
    cdef double beta, damping, power

    cdef bint begin(self, Py_ssize_t sequence) noexcept nogil
    cdef void end(self, Py_ssize_t sequence) noexcept nogil
    cdef void step_pairs(self, Py_ssize_t t, bint first, double* pairs) noexcept nogil
    cdef void filter_rows(
        self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first, double* log_densities
    ) noexcept nogil
    cdef void retreat(self, Py_ssize_t t) noexcept nogil
    cdef void reverse(
        self, Py_ssize_t t, bint first, const double* by_weight
    ) noexcept nogil
    cdef void smooth_rows(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
