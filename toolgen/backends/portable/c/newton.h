#include "fixed_point.h"
#include "leading_zeros.h"

/* 1 / (1 + x), from Q0.31 to Q0.31, by three Newton steps. */
static inline int32_t newton_reciprocal(int32_t x)
{
    const int32_t half = (int32_t)(((uint32_t)x + 0x80000000u) >> 1);
    int32_t estimate = 1515870810 + high_product(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        estimate += 4 * high_product(estimate, (1 << 29) - high_product(half, estimate));
    }
    return estimate >= 1 << 30 ? INT32_MAX : 2 * estimate;
}

/* 2^(31 - zeros) / value in Q0.31, where the value is positive and has that many leading zeros. */
static inline int32_t normalised_reciprocal(int32_t value, int zeros)
{
    return newton_reciprocal((int32_t)(((uint32_t)value << zeros) - 0x80000000u));
}

static inline int32_t saturating_left(int32_t value, int count)
{
    const int32_t shifted = (int32_t)((uint32_t)value << count);
    return shifted >> count == value ? shifted : value < 0 ? INT32_MIN : INT32_MAX;
}

/* dividend / divisor * multiplier / 2^31 * 2^shift. A divisor of 0 counts as 1. */
static inline int32_t newton_divide(int32_t dividend, int32_t divisor, int32_t multiplier, int shift)
{
    const int32_t above = divisor < 0 ? -dividend : dividend, below = divisor < 0 ? -divisor : divisor + !divisor;
    const int zeros = leading_zeros((uint32_t)below);
    const int headroom = leading_zeros((uint32_t)(above < 0 ? ~above : above) << 1 | 1);
    const int32_t quotient = high_product((int32_t)((uint32_t)above << headroom), normalised_reciprocal(below, zeros));
    const int count = 31 - zeros + headroom - shift;
    return count > 31 ? 0 : shift_right(high_product(quotient, multiplier), count < 0 ? 0 : count);
}
