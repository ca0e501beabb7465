#include "norm_scale.h"

KERNEL static void norm_s8(const struct norm *layer, const int8_t *input, int8_t *output, int rows, int length)
{
    for (; rows > 0; rows--, input += length, output += length) {
        int32_t sum = 0, squares = 0;
        uint32_t centre;
        for (int i = 0; i < length; i++) {
            sum += input[i];
            squares += input[i] * input[i];
        }
        const uint32_t gain = (uint32_t)norm_gain(layer, length, sum, squares, &centre);
        for (int i = 0; i < length; i++) {
            const int32_t scaled = high_product((int32_t)((uint32_t)input[i] * gain - centre), layer->gains[i]);
            output[i] = (int8_t)clamp((int32_t)((uint32_t)scaled + (uint32_t)layer->offsets[i]) >> 8, -128, 127);
        }
    }
}
