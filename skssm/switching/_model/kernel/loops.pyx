# cython: language_level=3, boundscheck=False, wraparound=False
# cython: initializedcheck=False, cdivision=True, auto_pickle=False
"""The loops around the hidden state's filter: over channels, and to its start.

Arrays are C-ordered float64 or intp, and their shapes are the caller's duty. Values
are not: NaN or a singular matrix spoils the result but never an index.
"""

cimport cython
from scipy.linalg.cython_lapack cimport dpotrf, dtrtri

import numpy as np

cdef double LOG_2PI = np.log(2 * np.pi)

include "doubles.pxi"
include "channels.pxi"
include "recursion.pxi"
