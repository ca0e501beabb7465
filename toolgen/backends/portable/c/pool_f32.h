#include "float32.h"
#include "window.h"

KERNEL static void pool_f32(const struct window *window, int average, const float *input, float *output, int row)
{
    for (int column = 0; column < window->output.width; column++) {
        for (int channel = 0; channel < window->channels; channel++) {
            float result = average ? 0.0f : -INFINITY;
            int count = 0;
            for (int tap = 0; tap < window->kernel.height * window->kernel.width; tap++) {
                const int line = window_row(window, row, tap / window->kernel.width);
                const int pixel = window_column(window, column, tap % window->kernel.width);
                if (line >= 0 && pixel >= 0) {
                    const float x = input[line + pixel + channel];
                    result = average ? add(result, x) : beats(x, result, 1) ? x : result;
                    count++;
                }
            }
            *output++ = average ? divide(result, (float)count) : result;
        }
    }
}
