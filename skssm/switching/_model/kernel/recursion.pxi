# Recursions that need no data: simulation, and stationary covariances.

def walk_chain(const double[:, ::1] thresholds, const double[::1] uniforms):
    """Draw regimes from cumulative probabilities, whose last row is the start's."""
    regimes = np.empty(uniforms.shape[0], dtype=np.intp)
    cdef Py_ssize_t[::1] out = regimes
    cdef Py_ssize_t t, j, size = thresholds.shape[1], row = size
    with nogil:
        for t in range(uniforms.shape[0]):
            j = 0
            while j < size - 1 and uniforms[t] >= thresholds[row, j]:
                j += 1
            out[t] = row = j
    return regimes


def autoregress(
    const double[:, :, ::1] coefs, const Py_ssize_t[::1] regimes, double[:, ::1] series
):
    """Add to each later row its regime's `coefs` times the lags, oldest first."""
    cdef Py_ssize_t t, dim = coefs.shape[1], width = coefs.shape[2]
    cdef Py_ssize_t order = series.shape[0] - regimes.shape[0]
    cdef double work = 0
    with nogil:
        for t in range(regimes.shape[0] if order else 0):
            add_product(
                matrix(&series[t + order, 0], dim, 1),
                1,
                matrix(&coefs[regimes[t], 0, 0], dim, width),
                matrix(&series[t, 0], width, 1),
            )
            poll(&work, 10.0 + dim * width)


def solve_lyapunov(double[:, :, ::1] transitions, double[:, :, ::1] sums):
    """Replace each W in `sums` by the V with V = F V F' + W; F is overwritten.

    Each step doubles the number of terms of W + F W F' + ..., so that 40 steps reach
    any spectral radius below 1 - 1e-10, and a semi-definite W stays so.
    """
    cdef Py_ssize_t j, _step, size = sums.shape[1]
    cdef double[:, ::1] scratch = np.empty((size, size))
    cdef Matrix power, total, half = matrix(&scratch[0, 0], size, size)
    for j in range(sums.shape[0]):
        power = matrix(&transitions[j, 0, 0], size, size)
        total = matrix(&sums[j, 0, 0], size, size)
        for _step in range(40):
            set_product(half, power, total)
            add_product(total, 1, half, transposed(power))
            set_product(half, power, power)
            assign(power, half)
            if squared_norm(power.data, size * size) < 1e-20:
                break
