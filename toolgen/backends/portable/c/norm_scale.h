#include "fixed_point.h"
#include "leading_zeros.h"

struct norm {
    const int32_t *gains, *offsets;
    int32_t inverse_length, variance_floor;
    int centred, zero_point;
};

/* 2^22 / sqrt(variance), for a variance with 14 fraction bits: a table of 128 / sqrt(x), then two Newton steps. */
INLINE int32_t inverse_deviation(uint32_t variance)
{
    static const uint8_t roots[24] = {248, 235, 223, 214, 205, 197, 190, 184, 178, 173, 168, 164,
                                      160, 156, 153, 149, 146, 143, 141, 138, 136, 133, 131, 129};
    const int halved = leading_zeros(variance) >> 1;
    const uint32_t mantissa = variance << 2 * halved;
    uint32_t root = (uint32_t)roots[(mantissa >> 27) - 8] << 22;
    for (int step = 0; step < 2; step++) {
        const uint32_t square = (uint32_t)((uint64_t)root * root >> 32);
        root = (uint32_t)((uint64_t)root * ((3u << 26) - (uint32_t)((uint64_t)mantissa * square >> 32)) >> 27);
    }
    return (int32_t)(root >> (16 - halved));
}

/* From a row's raw sum and sum of squares: x * gain - *centre is the normalised x with 22 fraction bits. */
INLINE int32_t norm_gain(const struct norm *layer, int length, int32_t sum, int32_t squares, uint32_t *centre)
{
    const int zero_point = layer->zero_point;
    const int32_t mean = layer->centred ? (int32_t)((int64_t)sum * layer->inverse_length >> 8) : 0;
    if (!layer->centred) {
        squares += zero_point * (zero_point * length - 2 * sum);
    }
    const int32_t spread = (int32_t)((int64_t)squares * layer->inverse_length >> 17) - (int32_t)((int64_t)mean * mean >> 32);
    const int32_t gain = inverse_deviation((uint32_t)(spread > 0 ? spread : 0) + (uint32_t)layer->variance_floor);
    *centre = (uint32_t)((int64_t)(layer->centred ? mean : zero_point * (1 << 23)) * gain >> 23);
    return gain;
}
