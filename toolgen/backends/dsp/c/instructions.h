#include <arm_acle.h>

#define UNROLLED _Pragma("GCC unroll 4")

/* From any address. */
INLINE int32_t load_word(const void *address)
{
    int32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}

/* addend + a * b / 2^32 to nearest, ties up. ACLE has no name for it. */
INLINE int32_t smmlar(int32_t a, int32_t b, int32_t addend)
{
    __asm__("smmlar %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(addend));
    return a;
}

/* As high_product, for a factor that is not negative. If doubling makes it look so, the addend makes up for that. */
INLINE int32_t scale_by(int32_t value, int32_t factor)
{
    const int32_t doubled = (int32_t)((uint32_t)factor << 1);
    return smmlar(value, doubled, value & doubled >> 31);
}

/* Bytes 1 and 3 as halfwords. GCC does not fold a rotation into __sxtb16. */
INLINE int32_t odd_bytes(int32_t word)
{
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(word) : "r"(word));
    return word;
}

/* Of a row of int8 or int16. */
INLINE int32_t largest_of(const void *row, int length, int size)
{
    const int lanes = 4 / size, whole = length / lanes;
    int32_t largest = size == 1 ? INT8_MIN : INT16_MIN, best = (int32_t)(size == 1 ? 0x80808080u : 0x80008000u), spare;
    UNROLLED for (int i = 0; i < whole; i++) {
        const int32_t word = load_word((const int8_t *)row + 4 * i);
        if (size == 1) {
            __asm__("ssub8 %1, %2, %0\n\tsel %0, %2, %0" : "+r"(best), "=&r"(spare) : "r"(word) : "cc");
        } else {
            __asm__("ssub16 %1, %2, %0\n\tsel %0, %2, %0" : "+r"(best), "=&r"(spare) : "r"(word) : "cc");
        }
    }
    UNROLLED for (int lane = 0; lane < lanes; lane++) {
        const int32_t x = size == 1 ? (int8_t)(best >> 8 * lane) : (int16_t)(best >> 16 * lane);
        largest = x > largest ? x : largest;
    }
    for (int i = whole * lanes; i < length; i++) {
        const int32_t x = size == 1 ? ((const int8_t *)row)[i] : ((const int16_t *)row)[i];
        largest = x > largest ? x : largest;
    }
    return largest;
}
