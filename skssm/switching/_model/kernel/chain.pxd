cimport cython


@cython.final
cdef class Chain:
    cdef readonly double[:, ::1] proba, last_log_proba
    cdef readonly double[::1] log_likelihoods
    cdef readonly double[:, :, ::1] counts
    cdef readonly const double[:, :, ::1] transmats
    cdef readonly const Py_ssize_t[::1] firsts, ends
    cdef readonly const double[:, :] log_starts
    cdef double[:, :, ::1] origins  # [t, j, i] = P(source i of j at t - 1 | j at t)
    cdef double[:, ::1] priors  # P(j at t | earlier rows), where no origins are kept
    cdef unsigned char[::1] has_origins
    cdef Py_ssize_t[::1] path
    cdef list memory
    cdef Py_ssize_t* regimes  # of each state
    cdef Py_ssize_t* sources  # the first of the consecutive states that lead to each
    cdef double* pairs  # [i, r] = P(state i at t - 1, regime r at t)
    cdef double* shares  # [i, r] = tempered P(r | i)
    cdef double* log_transmat
    cdef double* log_proba
    cdef double* log_ratios
    cdef Py_ssize_t size, n_regimes, block, first, row
    cdef readonly bint continues, smoothing, differentiates
    cdef bint varies, lookahead, viterbi, sums_only
    cdef double beta, damping, power, ceiling, work

    cdef void begin(self, Py_ssize_t sequence) noexcept nogil
    cdef void end(self, Py_ssize_t sequence) noexcept nogil
    cdef bint is_fresh(self, Py_ssize_t t) noexcept nogil
    cdef void step_pairs(self, Py_ssize_t t, double* pairs) noexcept nogil
    cdef int filter_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef int smooth_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef void retreat(
        self, Py_ssize_t t, bint first=*, const double* by_weight=*
    ) noexcept nogil
