#include "complex.h"

/* Between the transform of 2n real numbers and that of the same taken as n complex ones: bins k and n - k together. */
INLINE void untangle_f32(float *restrict y, const float *restrict x, const float *restrict twiddles, int n)
{
    for (int k = 1; k < n - k; k++) {
$body
    }
}
