#include "float32.h"

/* Four bands at a time. `runs` has their length and their starts; `weights` has their biases, then their weights. */
KERNEL static void filter_bank_f32(float *y, const float *x, const float *weights, const int32_t *runs, int bands)
{
    for (; bands > 0; bands -= 4, runs += 5, y += 4) {
        const float *x0 = x + runs[1], *x1 = x + runs[2], *x2 = x + runs[3], *x3 = x + runs[4];
        float sums[4] = {weights[0], weights[1], weights[2], weights[3]};
        weights += 4;
        for (const float *end = weights + 4 * runs[0]; weights != end; weights += 4) {
            sums[0] = fused(*x0++, weights[0], sums[0]);
            sums[1] = fused(*x1++, weights[1], sums[1]);
            sums[2] = fused(*x2++, weights[2], sums[2]);
            sums[3] = fused(*x3++, weights[3], sums[3]);
        }
        y[0] = sums[0];
        if (bands > 1) {
            y[1] = sums[1];
        }
        if (bands > 2) {
            y[2] = sums[2];
        }
        if (bands > 3) {
            y[3] = sums[3];
        }
    }
}
