/* The inner loop of matching: products of one patch with runs of neighbouring ones.
 *
 * It is written with vector types because compilers vectorize the plain loop only now
 * and then. Where these types are unknown, a vector is a single number.
 */

#include <Python.h>
#include <string.h>

/* The sums of so many runs of this length fill the registers. */
#define RUN 8
#define RUNS_AT_ONCE 4

#ifdef __GNUC__
#define VECTOR __attribute__((vector_size(16), aligned(4), may_alias))
#else
#define VECTOR
#endif

/* products[r * RUN + i] = sum_a patch[a] * block[starts[r] + i + offsets[a]] */
#define DEFINE_CORRELATE(real)                                                        \
    static void correlate_##real(const real *block, const Py_ssize_t *starts,         \
                                 const real *patch, const Py_ssize_t *offsets,        \
                                 Py_ssize_t size, real *products)                     \
    {                                                                                 \
        typedef real vector VECTOR;                                                   \
        enum { PER_RUN = RUN * sizeof(real) / sizeof(vector) };                       \
        vector sums[RUNS_AT_ONCE][PER_RUN];                                           \
        memset(sums, 0, sizeof sums);                                                 \
        for (Py_ssize_t a = 0; a < size; a++)                                         \
            for (int r = 0; r < RUNS_AT_ONCE; r++) {                                  \
                const vector *run = (const vector *)(block + starts[r] + offsets[a]); \
                for (int i = 0; i < PER_RUN; i++)                                     \
                    sums[r][i] += patch[a] * run[i];                                  \
            }                                                                         \
        for (int r = 0; r < RUNS_AT_ONCE; r++)                                        \
            for (int i = 0; i < PER_RUN; i++)                                         \
                ((vector *)products)[r * PER_RUN + i] = sums[r][i];                   \
    }

DEFINE_CORRELATE(float)
DEFINE_CORRELATE(double)
