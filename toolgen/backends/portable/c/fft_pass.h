#include "complex.h"

/* One pass of an FFT. Butterfly q of group p reads x[point][p][q], and writes y[p][result][q]. */
INLINE void $name(float *restrict y, const float *restrict x, MAYBE_UNUSED const float *restrict twiddles,
    MAYBE_UNUSED const float *restrict window, int groups, int stride)
{
    for (int p = 0; p < groups; p++, y += 2 * ($radix - 1) * stride, twiddles += 2 * ($radix - 1) * (groups > 1)) {
        for (int q = 0; q < stride; q++, x += 2, y += 2) {
$body
        }
    }
}
