#include "../../portable/c/norm_scale.h"
#include "instructions.h"

/* `affine` has each element's gain, doubled, and then its offset. */
KERNEL static void norm_s8_of_$length(const struct norm *layer, const int32_t *affine, const int8_t *input,
                                      int8_t *output, int rows)
{
    for (; rows > 0; rows--, input += $length, output += $length) {
        int32_t sum = 0, squares = 0;
        uint32_t centre;
        UNROLLED for (int i = 0; i < $length / 4; i++) {
            const int32_t word = load_word(input + 4 * i), even = __sxtb16(word), odd = odd_bytes(word);
            sum = __smlad(odd, 0x10001, __smlad(even, 0x10001, sum));
            squares = __smlad(odd, odd, __smlad(even, even, squares));
        }
        for (int i = $length / 4 * 4; i < $length; i++) {
            sum += input[i];
            squares += input[i] * input[i];
        }
        const uint32_t gain = (uint32_t)norm_gain(layer, $length, sum, squares, &centre);
        UNROLLED for (int i = 0; i < $length; i++) {
            const int32_t normalised = (int32_t)((uint32_t)input[i] * gain - centre);
            output[i] = (int8_t)__ssat(smmlar(normalised, affine[2 * i], affine[2 * i + 1]) >> 8, 8);
        }
    }
}
