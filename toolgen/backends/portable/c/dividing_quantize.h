/* Half steps to whole ones, with ties away from zero. NaN counts as zero. */
static inline int32_t from_half_steps(float halves)
{
    const int32_t whole = fabsf(halves) < 1e9f ? (int32_t)halves : halves > 0 ? 1 << 30 : halves < 0 ? -(1 << 30) : 0;
    return whole - whole / 2;
}
