#include "float32.h"

/* Four partial sums, as Helium's lanes make them. */
INLINE float total_f32(const float *x, int length, int stride)
{
    float a = 0.0f, b = 0.0f, c = 0.0f, d = 0.0f;
    for (int i = 0; i < length / 4; i++, x += 4 * stride) {
        a = add(a, x[0]);
        b = add(b, x[stride]);
        c = add(c, x[2 * stride]);
        d = add(d, x[3 * stride]);
    }
    a = length % 4 > 0 ? add(a, x[0]) : a;
    b = length % 4 > 1 ? add(b, x[stride]) : b;
    c = length % 4 > 2 ? add(c, x[2 * stride]) : c;
    return add(add(a, b), add(c, d));
}
