#include "fixed_point.h"

/* An addition as one formula: its sum may wrap. */
struct addition {
    int32_t left, right, offset, multiplier;
    int zero_point, low, high;
};

static inline int16_t add_residual(const struct addition *add, int32_t result, int32_t residual)
{
    const uint32_t sum = (uint32_t)add->left * (uint32_t)result + (uint32_t)add->right * (uint32_t)residual;
    const int32_t steps = high_product((int32_t)(sum + (uint32_t)add->offset), add->multiplier);
    return to_int16(steps, add->zero_point, add->low, add->high);
}
