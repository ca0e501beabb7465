/* A table of 513 entries, one for every 128 values of an int16. */
static inline int32_t interpolate(const int16_t *table, int32_t x)
{
    const int16_t *entry = table + 256 + (x >> 7);
    return entry[0] + (((entry[1] - entry[0]) * (x & 127) + 64) >> 7);
}
