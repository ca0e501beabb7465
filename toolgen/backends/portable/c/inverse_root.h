/* 1 / sqrt(x) in Q2.29, for x from 0.25 to 1 in Q0.32: a table of 128 / sqrt(x), then two Newton steps. */
INLINE uint32_t inverse_root(uint32_t mantissa)
{
    static const uint8_t roots[24] = {248, 235, 223, 214, 205, 197, 190, 184, 178, 173, 168, 164,
                                      160, 156, 153, 149, 146, 143, 141, 138, 136, 133, 131, 129};
    uint32_t root = (uint32_t)roots[(mantissa >> 27) - 8] << 22;
    for (int step = 0; step < 2; step++) {
        const uint32_t square = (uint32_t)((uint64_t)root * root >> 32);
        root = (uint32_t)((uint64_t)root * ((3u << 26) - (uint32_t)((uint64_t)mantissa * square >> 32)) >> 27);
    }
    return root;
}
