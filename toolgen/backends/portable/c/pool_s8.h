#include "fixed_point.h"
#include "window.h"

KERNEL static void pool_s8(const struct window *window, int average, int low, int high, const int8_t *input,
                           int8_t *output, int row)
{
    for (int column = 0; column < window->output.width; column++) {
        for (int channel = 0; channel < window->channels; channel++) {
            int32_t sum = 0, count = 0, result = INT8_MIN;
            for (int down = 0; down < window->kernel.height; down++) {
                const int line = window_row(window, row, down);
                for (int across = 0; line >= 0 && across < window->kernel.width; across++) {
                    const int pixel = window_column(window, column, across);
                    if (pixel >= 0) {
                        const int8_t x = input[line + pixel + channel];
                        sum += x;
                        count++;
                        result = x > result ? x : result;
                    }
                }
            }
            if (average) {
                result = (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
            }
            *output++ = (int8_t)clamp(result, low, high);
        }
    }
}
