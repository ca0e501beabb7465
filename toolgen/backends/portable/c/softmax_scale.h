#include "fixed_point.h"
#include "leading_zeros.h"

enum { SOFTMAX_HEADROOM = 12 };

/* The multiplier and right shift that divide an exponential by its row's total, leaving `bits` fraction bits. */
INLINE int32_t softmax_scale(uint64_t total, int bits, int *shift)
{
    const int zeros = total >> 32 ? leading_zeros((uint32_t)(total >> 32)) - 32 : leading_zeros((uint32_t)total);
    const int32_t half = (int32_t)((zeros < 0 ? (uint32_t)(total >> -zeros) : (uint32_t)total << zeros) >> 1);
    int32_t estimate = 1515870810 + high_product(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        estimate += 4 * high_product(estimate, (1 << 29) - high_product(half, estimate));
    }
    *shift = 31 + SOFTMAX_HEADROOM - bits - zeros;
    return *shift > 31 ? 0 : estimate >= 1 << 30 ? INT32_MAX : 2 * estimate;
}
