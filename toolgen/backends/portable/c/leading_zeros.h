/* The value must not be zero. */
static inline int leading_zeros(uint32_t value)
{
#ifdef __GNUC__
    return __builtin_clz(value);
#else
    int count = 0;
    for (; value < 0x80000000u; value <<= 1) {
        count++;
    }
    return count;
#endif
}
