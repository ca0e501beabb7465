#include "fixed_point.h"
#include "inverse_root.h"
#include "leading_zeros.h"

struct norm {
    const int32_t *gains, *offsets;
    int32_t inverse_length, variance_floor;
    int centred, zero_point;
};

/* 2^22 / sqrt(variance), for a variance with 14 fraction bits. */
INLINE int32_t inverse_deviation(uint32_t variance)
{
    const int halved = leading_zeros(variance) >> 1;
    return (int32_t)(inverse_root(variance << 2 * halved) >> (16 - halved));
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
