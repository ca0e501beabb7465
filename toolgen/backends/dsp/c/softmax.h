#include "../../portable/c/softmax_scale.h"
#include "instructions.h"

/* `exponentials` rises to its last entry, which is for a row's largest element. */
KERNEL static void softmax_s8_of_$length(const int32_t *exponentials, int bits, const int8_t *input, int8_t *output,
                                         int rows)
{
    for (; rows > 0; rows--, input += $length, output += $length) {
        const int32_t *table = exponentials + 255 - largest_of(input, $length, 1);
        uint32_t total = 0;
        int shift;
        UNROLLED for (int i = 0; i < $length; i++) {
            total += ((uint32_t)table[input[i]] + (1u << SOFTMAX_HEADROOM >> 1)) >> SOFTMAX_HEADROOM;
        }
        const int32_t scale = softmax_scale(total, bits, &shift);
        const uint32_t half = 1u << (shift %= 32) >> 1;
        UNROLLED for (int i = 0; i < $length; i++) {
            const uint32_t share = ((uint32_t)scale_by(table[input[i]], scale) + half) >> shift;
            output[i] = (int8_t)(__usat((int32_t)share, 8) - 128);
        }
    }
}
