#include "softmax_scale.h"

/* `exponentials` is indexed by how far an element lies below its row's largest. */
KERNEL static void softmax_s8(const int32_t *exponentials, int bits, const int8_t *input, int8_t *output, int rows,
                              int length)
{
    for (; rows > 0; rows--, input += length, output += length) {
        int largest = input[0], shift;
        uint64_t total = 0;
        for (int i = 1; i < length; i++) {
            largest = input[i] > largest ? input[i] : largest;
        }
        for (int i = 0; i < length; i++) {
            total += (uint32_t)shift_right(exponentials[largest - input[i]], SOFTMAX_HEADROOM);
        }
        const int32_t scale = softmax_scale(total, bits, &shift);
        for (int i = 0; i < length; i++) {
            const int32_t share = shift_right(high_product(scale, exponentials[largest - input[i]]), shift % 32);
            output[i] = to_int8(share, -128, -128, 127);
        }
    }
}
