/* a / b with 16 fraction bits, truncated, for magnitudes below 2^16. A zero divisor counts as one. */
static inline int64_t wide_quotient(int32_t a, int32_t b)
{
    const uint32_t divisor = (uint32_t)(b < 0 ? -b : b > 0 ? b : 1);
    const int64_t magnitude = ((uint32_t)(a < 0 ? -a : a) << 16) / divisor;
    return (a < 0) != (b < 0) ? -magnitude : magnitude;
}
