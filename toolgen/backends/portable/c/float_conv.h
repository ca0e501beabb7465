#include "window.h"

/* The weights are [outputs][kernel height][kernel width][depth]. */
KERNEL static void conv_f32(const struct window *window, const float *weights, const float *bias, int outputs,
                            int depth, const float *input, float *output, int row)
{
    const int per_group = outputs / (window->channels / depth);
    for (int column = 0; column < window->output.width; column++) {
        const float *tap = weights;
        for (int n = 0; n < outputs; n++) {
            float sum = bias[n];
            for (int down = 0; down < window->kernel.height; down++) {
                const int line = window_row(window, row, down);
                for (int across = 0; across < window->kernel.width; across++, tap += depth) {
                    const int pixel = window_column(window, column, across);
                    for (int k = 0; line >= 0 && pixel >= 0 && k < depth; k++) {
                        sum += input[line + pixel + n / per_group * depth + k] * tap[k];
                    }
                }
            }
            *output++ = sum;
        }
    }
}
