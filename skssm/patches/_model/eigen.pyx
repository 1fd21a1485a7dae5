# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, auto_pickle=False
"""Eigenvectors of many small matrices, on one thread and without the GIL."""

from blas_types cimport blas_int
from scipy.linalg.cython_lapack cimport dsyev

import numpy as np

# Up to this size the QR algorithm is about as fast as NumPy's divide and conquer. That
# one waits for BLAS's threads at every merge: 30 times as long on a busy machine.
_LARGEST_FOR_QR = 100


def eigh(matrices):
    """Return what `numpy.linalg.eigh` does for real matrices, as a tuple."""
    cdef blas_int size = matrices.shape[matrices.ndim - 1], info = 0
    if size > _LARGEST_FOR_QR:
        return tuple(np.linalg.eigh(matrices))
    vectors = np.array(matrices, np.float64, order="C")
    values = np.empty(vectors.shape[: vectors.ndim - 1])
    cdef double[:, :, ::1] vector_rows = vectors.reshape(-1, size, size)
    cdef double[:, ::1] value_rows = values.reshape(-1, size)
    cdef blas_int n_work = 3 * size  # too little for the blocked, threaded steps
    cdef double[::1] work = np.empty(n_work)
    cdef Py_ssize_t k
    with nogil:
        for k in range(value_rows.shape[0]):
            if info == 0:
                dsyev(
                    "V", "U", &size, &vector_rows[k, 0, 0], &size, &value_rows[k, 0],
                    &work[0], &n_work, &info,
                )
    if info != 0:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return values, vectors.mT
