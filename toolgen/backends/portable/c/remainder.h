/* With the divisor's sign, and 0 for a divisor of 0. */
static inline int64_t floor_remainder(int64_t a, int64_t b)
{
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
