#include "matmul_layer.h"

/* [rows][depth] by [columns][depth] */
KERNEL static void $name(const struct matmul *layer, const $left *left, const $right *right, $result *result)
{
    for (int row = 0; row < layer->rows; row++) {
        for (int column = 0; column < layer->columns; column++) {
            const $left *a = left + row * layer->left_stride;
            const $right *b = right + column * layer->right_stride;
            u$sum sum = 0;
            for (int k = 0; k < layer->depth; k++) {
                sum += (u$sum)(a[k] - layer->left_zero_point) * (u$sum)(b[k] - layer->right_zero_point);
            }
            const int32_t steps = $rescale(($sum)sum, layer->multiplier, layer->shift);
            result[row * layer->result_stride + column] =
                ($result)to_int16(steps, layer->zero_point, layer->low, layer->high);
        }
    }
}
