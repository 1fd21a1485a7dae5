# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The linear algebra of Newton's method, for stacks of small problems.

Each is concave in its first block, which is eliminated. The few other parameters get
the absolute values of their eigenvalues, so that steps lead away from saddle points.
Arrays are C-ordered float64, and their shapes are the caller's duty.
"""

from blas_types cimport blas_int
from libc.math cimport NAN, copysign, fabs, isfinite, log, sqrt
from scipy.linalg.cython_lapack cimport dpotrf

import numpy as np

cdef double FLAT = 1e-12  # the least curvature, which keeps a step finite
cdef double ON_BOUND = 1e-9  # a parameter with less room than this cannot move
# The longest step in an error parameter near zero; most are logarithms.
cdef double MAX_STEP = 0.7
# The most that one step may move the residuals, which start with unit mean square.
cdef double MAX_SHIFT = 2.0
# LAPACK factors a smaller block more slowly than a plain loop does.
cdef Py_ssize_t LARGE_BLOCK = 32
cdef int MAX_SWEEPS = 30  # Jacobi's method needs under ten, unless it overflows


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef class HessianFactors:
    """Minus one Hessian at a time, made positive definite."""

    cdef Py_ssize_t size, rest
    cdef double[:, ::1] root  # the block's lower Cholesky factor, its diagonal inverted
    cdef double[:, ::1] response  # of the block's optimum to each of the rest
    cdef double[:, ::1] reduced, vectors, corner  # corner is the inverse of reduced
    cdef unsigned char[::1] free

    def __init__(self, Py_ssize_t size, Py_ssize_t rest):
        self.size, self.rest = size, rest
        # A spare entry gives the arrays an address when the block is empty.
        self.root = np.zeros((size + 1, max(size, 1)))
        self.response = np.zeros((rest, size + 1))
        self.reduced, self.vectors, self.corner = np.zeros((3, rest, rest))
        self.free = np.zeros(rest, np.uint8)

    cdef void eliminate(self, const double* hessian) noexcept nogil:
        """Factor the block, and find `response` and `reduced`."""
        cdef Py_ssize_t k = self.size, d = k + self.rest, i, j
        cdef double value, trace = 0
        for i in range(k):
            trace += fabs(hessian[i * d + i])
        # The exponential's block is singular when few residuals touch the frontier, and
        # rounding may then leave it indefinite.
        cdef double ridge = FLAT + 1e-15 * trace
        while not self.factor(hessian, ridge) and isfinite(ridge):
            ridge *= 100
        for i in range(self.rest):
            for j in range(k):
                self.response[i, j] = hessian[(k + i) * d + j]
            self.solve(&self.response[i, 0], 0)
            for j in range(i + 1):
                value = -hessian[(k + i) * d + k + j]
                value -= dot(hessian + (k + j) * d, &self.response[i, 0], k)
                value = value if isfinite(value) else 0
                self.reduced[i, j] = self.reduced[j, i] = value

    cdef bint factor(self, const double* hessian, double ridge) noexcept nogil:
        cdef Py_ssize_t k = self.size, d = k + self.rest, i, j
        cdef double* root = &self.root[0, 0]
        cdef double* row
        cdef blas_int order = k, failed
        for i in range(k):
            for j in range(i + 1):
                root[i * k + j] = -hessian[i * d + j]
            root[i * k + i] += ridge
        if k >= LARGE_BLOCK:
            dpotrf("U", &order, root, &order, &failed)
            for i in range(k):
                root[i * k + i] = 1 / root[i * k + i]
            return not failed
        for i in range(k):
            row = root + i * k
            for j in range(i):
                row[j] = (row[j] - dot(row, root + j * k, j)) * root[j * k + j]
            row[i] -= dot(row, row, i)
            if not row[i] > 0:
                row[i] = NAN
                return False
            row[i] = 1 / sqrt(row[i])
        return True

    cdef void solve(self, double* x, Py_ssize_t first) noexcept nogil:
        """Apply the block's inverse. Only x[first:] is nonzero, and is found."""
        cdef Py_ssize_t k = self.size, i, j
        cdef const double* row
        cdef double value
        for i in range(first, k):
            row = &self.root[i, 0]
            x[i] = (x[i] - dot(row + first, x + first, i - first)) * row[i]
        for i in range(k - 1, first - 1, -1):
            row = &self.root[i, 0]
            x[i] = value = x[i] * row[i]
            for j in range(first, i):
                x[j] -= row[j] * value

    cdef double invert_reduced(self) noexcept nogil:
        """Find `corner` for the free parameters. Return their log determinant."""
        cdef Py_ssize_t n = self.rest, i, j, m
        cdef double value, share, log_determinant = 0
        for i in range(n):
            for j in range(n):
                self.vectors[i, j] = i == j
                self.corner[i, j] = 0
                if not (self.free[i] and self.free[j]):
                    self.reduced[i, j] = i == j
        self.diagonalize()
        for m in range(n):
            if self.free[m]:
                value = max(fabs(self.reduced[m, m]), FLAT)
                log_determinant += log(value)
                for i in range(n):
                    share = self.vectors[m, i] / value
                    for j in range(n):
                        self.corner[i, j] += share * self.vectors[m, j]
        return log_determinant

    cdef void diagonalize(self) noexcept nogil:
        """Rotate `reduced` to its eigenvalues by Jacobi's method, and `vectors` too."""
        cdef Py_ssize_t n = self.rest, p, q
        cdef double* a = &self.reduced[0, 0]
        cdef double cotangent, tangent, cosine, sine
        cdef bint is_rotating = True
        cdef int n_sweeps = 0
        while is_rotating and n_sweeps < MAX_SWEEPS:
            n_sweeps += 1
            is_rotating = False
            for p in range(n):
                for q in range(p):
                    if not fabs(a[p * n + q]) > 1e-16 * sqrt(
                        fabs(a[p * n + p] * a[q * n + q]) + FLAT * FLAT
                    ):
                        continue
                    is_rotating = True
                    cotangent = (a[q * n + q] - a[p * n + p]) / (2 * a[p * n + q])
                    tangent = 1 / (
                        cotangent + copysign(sqrt(1 + cotangent * cotangent), cotangent)
                    )
                    cosine = 1 / sqrt(1 + tangent * tangent)
                    sine = tangent * cosine
                    rotate(a + p * n, a + q * n, n, 1, cosine, sine)
                    rotate(a + p, a + q, n, n, cosine, sine)
                    rotate(&self.vectors[p, 0], &self.vectors[q, 0], n, 1, cosine, sine)
                    a[p * n + q] = a[q * n + p] = 0


cdef inline void rotate(
    double* x, double* y, Py_ssize_t n, Py_ssize_t stride, double cosine, double sine
) noexcept nogil:
    cdef Py_ssize_t _
    for _ in range(n):
        x[0], y[0] = cosine * x[0] - sine * y[0], sine * x[0] + cosine * y[0]
        x += stride
        y += stride


def invert(const double[:, :, ::1] hessians, free):
    """Invert minus the Hessians, with zeros for the parameters that are not `free`.

    `free` has a column for each parameter after the block. Returns the inverses, the
    log determinants, and the responses of the block's optimum to the rest.
    """
    cdef const unsigned char[:, :] is_free = free.view(np.uint8)
    cdef Py_ssize_t n = hessians.shape[0], d = hessians.shape[1], rest = free.shape[1]
    cdef Py_ssize_t k = d - rest, p, i, j, m
    cdef HessianFactors c = HessianFactors(k, rest)
    results = np.zeros((n, d, d)), np.zeros(n), np.zeros((n, k, rest))
    cdef double[:, :, ::1] inverse = results[0], response = results[2]
    cdef double[::1] log_determinant = results[1]
    with nogil:
        for p in range(n):
            c.eliminate(&hessians[p, 0, 0])
            for i in range(rest):
                c.free[i] = is_free[p, i]
            log_determinant[p] = c.invert_reduced()
            for i in range(rest):
                for j in range(rest):
                    inverse[p, k + i, k + j] = c.corner[i, j]
                    for m in range(k):
                        inverse[p, k + i, m] += c.corner[i, j] * c.response[j, m]
            for i in range(k):
                log_determinant[p] -= 2 * log(c.root[i, i])
                inverse[p, i, i] = 1
                c.solve(&inverse[p, i, 0], i)
                for m in range(rest):
                    response[p, i, m] = c.response[m, i]
                    inverse[p, i, k + m] = inverse[p, k + m, i]
                    for j in range(i, k):
                        inverse[p, i, j] += inverse[p, k + m, i] * c.response[m, j]
                for j in range(i):
                    inverse[p, i, j] = inverse[p, j, i]
    return results


def bounded_steps(
    const double[:, :] theta,
    const double[:, ::1] gradients,
    const double[:, :, ::1] hessians,
    const double[:, :, ::1] metrics,
    const double[:, :] lower,
    const double[:, :] upper,
):
    """Return Newton's steps, shortened to keep within the bounds and a safe length.

    Also returns the gains that the whole steps promise, and the responses of the
    block's optimum to the rest. `metrics` measure the length of a step in the block.
    """
    cdef Py_ssize_t n = theta.shape[0], k = metrics.shape[1], rest = lower.shape[1]
    cdef Py_ssize_t p, i, j
    cdef HessianFactors c = HessianFactors(k, rest)
    results = np.zeros((n, k + rest)), np.zeros(n), np.zeros((n, k, rest))
    cdef double[:, ::1] steps = results[0]
    cdef double[::1] gains = results[1], gradient = np.zeros(rest)
    cdef double[:, :, ::1] response = results[2]
    cdef double* step
    cdef double* move
    cdef double at, room, reach, excess
    with nogil:
        for p in range(n):
            step, move = &steps[p, 0], &steps[p, k]
            c.eliminate(&hessians[p, 0, 0])
            for i in range(k):
                step[i] = gradients[p, i]
            c.solve(step, 0)
            gains[p] = dot(step, &gradients[p, 0], k) / 2

            for i in range(rest):
                at = theta[p, k + i]
                gradient[i] = gradients[p, k + i]
                gradient[i] += dot(&c.response[i, 0], &gradients[p, 0], k)
                room = upper[p, i] - at if gradient[i] > 0 else at - lower[p, i]
                c.free[i] = room > ON_BOUND
            c.invert_reduced()
            excess = 1
            for i in range(rest):
                at = theta[p, k + i]
                move[i] = dot(&c.corner[i, 0], &gradient[0], rest)
                room = upper[p, i] - at if move[i] > 0 else at - lower[p, i]
                move[i] *= room > ON_BOUND
                gains[p] += gradient[i] * move[i] / 2
                reach = min(room, MAX_STEP * max(1, fabs(at) / 2))
                excess = max(excess, fabs(move[i]) / max(reach, ON_BOUND))
            for i in range(rest):
                move[i] /= excess
                for j in range(k):
                    response[p, j, i] = c.response[i, j]
                    step[j] += c.response[i, j] * move[i]

            excess = 0
            for i in range(k):
                excess += step[i] * dot(&metrics[p, i, 0], step, k)
            excess = sqrt(fabs(excess)) / MAX_SHIFT
            for i in range(k + rest if excess > 1 else 0):
                step[i] /= excess
    return results
