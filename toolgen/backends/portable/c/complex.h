#include "float32.h"

struct pair {
    float re, im;
};

INLINE struct pair pair_at(const float *x, int index)
{
    return (struct pair){x[2 * index], x[2 * index + 1]};
}

INLINE void pair_put(float *y, int index, struct pair z)
{
    y[2 * index] = z.re;
    y[2 * index + 1] = z.im;
}

INLINE struct pair pair_add(struct pair a, struct pair b)
{
    return (struct pair){add(a.re, b.re), add(a.im, b.im)};
}

INLINE struct pair pair_subtract(struct pair a, struct pair b)
{
    return (struct pair){subtract(a.re, b.re), subtract(a.im, b.im)};
}

INLINE struct pair pair_conjugate(struct pair a)
{
    return (struct pair){a.re, multiply(a.im, -1.0f)};
}

INLINE struct pair pair_scaled(struct pair a, float factor)
{
    return (struct pair){multiply(a.re, factor), multiply(a.im, factor)};
}

/* a + sign * i * b */
INLINE struct pair pair_plus_turned(struct pair a, struct pair b, int sign)
{
    return sign > 0 ? (struct pair){subtract(a.re, b.im), add(a.im, b.re)}
                    : (struct pair){add(a.re, b.im), subtract(a.im, b.re)};
}

INLINE struct pair pair_plus_scaled(struct pair a, struct pair b, float factor)
{
    return (struct pair){fused(b.re, factor, a.re), fused(b.im, factor, a.im)};
}

INLINE struct pair pair_times(struct pair a, struct pair b)
{
    return (struct pair){fused_less(a.im, b.im, multiply(a.re, b.re)), fused(a.im, b.re, multiply(a.re, b.im))};
}

INLINE struct pair pair_weighted(struct pair a, struct pair b)
{
    return (struct pair){multiply(a.re, b.re), multiply(a.im, b.im)};
}
