/* `knots` is the logistic function in steps of 1/24, in Q0.16. x is the real input times 3 * 2^12. */

/* How far the function lies above a half, with `bits` more fraction bits than a knot. */
static inline int32_t squash_upper(const uint16_t *knots, int32_t x, int bits)
{
    const uint32_t position = x < 0 ? 0u - (uint32_t)x : (uint32_t)x;
    if (position >> bits >= 255) {
        return 32767 << bits;
    }
    const uint16_t *knot = knots + (position >> bits);
    return ((knot[0] - 32768) << bits) + (int32_t)(position & ((1u << bits) - 1)) * (knot[1] - knot[0]);
}

static inline int32_t squash_sigmoid(const uint16_t *knots, int32_t x)
{
    const int32_t rounded = (squash_upper(knots, x, 9) + 512) >> 10, upper = rounded < 16383 ? rounded : 16383;
    return x < 0 ? 16384 - upper : 16384 + upper;
}

static inline int32_t squash_tanh(const uint16_t *knots, int32_t x)
{
    const int32_t upper = (squash_upper(knots, x, 8) + 128) >> 8;
    return x < 0 ? -upper : upper;
}

static inline int32_t squash_input(int32_t x, int32_t multiplier, int shift)
{
    return (int32_t)((uint32_t)x * (uint32_t)multiplier + (1u << shift >> 1)) >> shift;
}
