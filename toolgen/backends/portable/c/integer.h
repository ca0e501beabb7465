/* Integer arithmetic with PyTorch's results. It wraps, and a divisor of 0 gives 0. */

static inline int64_t integer_trunc_divide(int64_t a, int64_t b)
{
    if (b == 0 || b == -1) { /* the lowest value over -1 would overflow */
        return b ? (int64_t)(0 - (uint64_t)a) : 0;
    }
    return a == (int32_t)a && b == (int32_t)b ? (int32_t)a / (int32_t)b : a / b; /* the core divides 32 bits itself */
}

static inline int64_t integer_trunc_remainder(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a - integer_trunc_divide(a, b) * b;
}

static inline int64_t integer_floor_divide(int64_t a, int64_t b)
{
    const int64_t quotient = integer_trunc_divide(a, b);
    return quotient - (b != 0 && (a < 0) != (b < 0) && quotient * b != a);
}

static inline int64_t integer_floor_remainder(int64_t a, int64_t b)
{
    const int64_t rest = integer_trunc_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0) {
        return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    }
    uint64_t result = 1;
    for (uint64_t factor = (uint64_t)base; exponent; exponent >>= 1, factor *= factor) {
        result *= exponent & 1 ? factor : 1;
    }
    return (int64_t)result;
}

static inline int64_t integer_shift_left(int64_t value, int64_t count)
{
    return count < 0 || count > 63 ? 0 : (int64_t)((uint64_t)value << count);
}

static inline int64_t integer_shift_right(int64_t value, int64_t count)
{
    return value >> (count < 0 || count > 63 ? 63 : count);
}
