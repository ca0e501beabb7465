#include "float32.h"
#include "window.h"

/* Takes one more pixel into the results so far. */
typedef void fold_pixel(float *results, const float *so_far, const float *pixel);

/* `fold` may be NULL. */
INLINE void pool_f32(const struct window *window, int average, fold_pixel *fold, const float *input, float *output,
                     int row)
{
    const int channels = window->channels;
    for (int column = 0; column < window->output.width; column++, output += channels) {
        int count = 0;
        for (int channel = 0; channel < channels; channel++) {
            output[channel] = average ? 0.0f : -INFINITY;
        }
        for (int down = 0; down < window->kernel.height; down++) {
            const int line = window_row(window, row, down);
            for (int across = 0; line >= 0 && across < window->kernel.width; across++) {
                const int pixel = window_column(window, column, across);
                if (pixel < 0) {
                    continue;
                }
                const float *x = input + line + pixel;
                count++;
                if (fold) {
                    fold(output, output, x);
                    continue;
                }
                for (int channel = 0; channel < channels; channel++) {
                    const float so_far = output[channel], next = x[channel];
                    output[channel] = average ? add(so_far, next) : beats(next, so_far, 1) ? next : so_far;
                }
            }
        }
        for (int channel = 0; average && channel < channels; channel++) {
            output[channel] = divide(output[channel], (float)count);
        }
    }
}
