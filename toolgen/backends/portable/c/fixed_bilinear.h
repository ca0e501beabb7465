#include "fixed_point.h"

enum { SHARE_BITS = 10, SHARE_ONE = 1 << SHARE_BITS };

/* `down` and `across` each hold two offsets, and the share of the second. The weights total SHARE_ONE squared. */
INLINE void find_corners(const int8_t *image, const int32_t *down, const int32_t *across, const int8_t *corners[4],
                         int32_t weights[4])
{
    corners[0] = image + down[0] + across[0];
    corners[1] = image + down[0] + across[1];
    corners[2] = image + down[1] + across[0];
    corners[3] = image + down[1] + across[1];
    weights[3] = down[2] * across[2];
    weights[2] = down[2] * SHARE_ONE - weights[3];
    weights[1] = across[2] * SHARE_ONE - weights[3];
    weights[0] = (SHARE_ONE - down[2]) * SHARE_ONE - weights[1];
}

INLINE void blend_s8(const int8_t *const corners[4], const int32_t weights[4], int8_t *pixel, int channels)
{
    for (int n = 0; n < channels; n++) {
        const int32_t sum = corners[0][n] * weights[0] + corners[1][n] * weights[1] + corners[2][n] * weights[2] +
                            corners[3][n] * weights[3];
        pixel[n] = (int8_t)((sum + SHARE_ONE * SHARE_ONE / 2 - (sum < 0)) >> 2 * SHARE_BITS);
    }
}
