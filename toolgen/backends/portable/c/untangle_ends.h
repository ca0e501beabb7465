#include "complex.h"

/* The bins that untangling cannot pair: the first, the middle and the last. */
INLINE void untangle_ends_f32(float *y, const float *x, int n, int inverse)
{
    const float a = x[0], b = x[inverse ? 2 * n : 1];
    if (inverse) {
        pair_put(y, 0, (struct pair){add(a, b), subtract(a, b)});
    } else {
        pair_put(y, 0, (struct pair){multiply(add(a, b), 2.0f), 0.0f});
        pair_put(y, n, (struct pair){multiply(subtract(a, b), 2.0f), 0.0f});
    }
    if (n % 2 == 0) {
        pair_put(y, n / 2, pair_weighted(pair_at(x, n / 2), (struct pair){2.0f, -2.0f}));
    }
}
