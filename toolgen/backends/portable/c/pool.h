#include "fixed_point.h"
#include "window.h"

KERNEL static void pool_$suffix(const struct window *window, int average, int low, int high, const $type *input,
                           $type *output, int row)
{
    for (int column = 0; column < window->output.width; column++) {
        for (int channel = 0; channel < window->channels; channel++) {
            $sum sum = 0;
            int32_t count = 0, result = INT16_MIN;
            for (int down = 0; down < window->kernel.height; down++) {
                const int line = window_row(window, row, down);
                for (int across = 0; line >= 0 && across < window->kernel.width; across++) {
                    const int pixel = window_column(window, column, across);
                    if (pixel >= 0) {
                        const $type x = input[line + pixel + channel];
                        sum += x;
                        count++;
                        result = x > result ? x : result;
                    }
                }
            }
            if (average) {
                result = (int32_t)((sum > 0 ? sum + count / 2 : sum - count / 2) / count);
            }
            *output++ = ($type)clamp(result, low, high);
        }
    }
}
