# Stationary covariances.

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
