/* The inner loop of matching, elimination and convolution: weighted sums of rows.
 *
 * It is written with vector types because compilers vectorize the plain loop only now
 * and then. Where these types are unknown, a vector is a single number.
 */

#include <Python.h>

/* The sums of so many runs of this length fill the registers. */
#define RUN 8
#define RUNS_AT_ONCE 4

#ifdef __GNUC__
#define VECTOR __attribute__((vector_size(16), aligned(4), may_alias))
#else
#define VECTOR
#endif

/* out[r * RUN + i] = sum_a weights[a] * values[starts[r] + i + offsets[a]] */
#define DEFINE_COMBINE(real)                                                          \
    static inline void combine_##real(const real *values, const Py_ssize_t *starts,   \
                                      const real *weights, const Py_ssize_t *offsets, \
                                      Py_ssize_t size, real *out, int n_runs)         \
    {                                                                                 \
        typedef real vector VECTOR;                                                   \
        enum { PER_RUN = RUN * sizeof(real) / sizeof(vector) };                       \
        vector sums[RUNS_AT_ONCE][PER_RUN] = {0};                                     \
        for (Py_ssize_t a = 0; a < size; a++)                                         \
            for (int r = 0; r < n_runs; r++) {                                        \
                const vector *run = (const vector *)(values + starts[r] + offsets[a]);\
                for (int i = 0; i < PER_RUN; i++)                                     \
                    sums[r][i] += weights[a] * run[i];                                \
            }                                                                         \
        for (int r = 0; r < n_runs; r++)                                              \
            for (int i = 0; i < PER_RUN; i++)                                         \
                ((vector *)out)[r * PER_RUN + i] = sums[r][i];                        \
    }

DEFINE_COMBINE(float)
DEFINE_COMBINE(double)
