/* A whole number of steps as a stored value. NaN counts as zero. */
static inline int32_t saturate(float steps, int32_t zero_point, int32_t low, int32_t high)
{
    const float stored = (isnan(steps) ? 0.0f : steps) + (float)zero_point;
    return stored < (float)low ? low : stored > (float)high ? high : (int32_t)stored;
}
