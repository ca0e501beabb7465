#include "fixed_point.h"

struct matmul {
    int rows, columns, depth;
    int left_stride, right_stride, result_stride;
    int left_zero_point, right_zero_point;
    int32_t multiplier;
    int shift, zero_point, low, high;
};

/* [rows][depth] by [columns][depth] */
KERNEL static void matmul_s8(const struct matmul *layer, const int8_t *left, const int8_t *right, int8_t *result)
{
    for (int row = 0; row < layer->rows; row++) {
        for (int column = 0; column < layer->columns; column++) {
            const int8_t *a = left + row * layer->left_stride, *b = right + column * layer->right_stride;
            uint32_t sum = 0;
            for (int k = 0; k < layer->depth; k++) {
                sum += (uint32_t)((a[k] - layer->left_zero_point) * (b[k] - layer->right_zero_point));
            }
            const int32_t steps = rescale((int32_t)sum, layer->multiplier, layer->shift);
            result[row * layer->result_stride + column] = to_int8(steps, layer->zero_point, layer->low, layer->high);
        }
    }
}
