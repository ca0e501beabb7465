#include "residual.h"
#include "window.h"

struct conv {
    struct window window;
    const int8_t *weights; /* [outputs][kernel height][kernel width][channels / groups] */
    const int32_t *bias, *multipliers;
    const int8_t *shifts;
    int outputs, groups;
    int input_zero_point, weight_zero_point, zero_point, low, high;
    const struct addition *addition; /* of a residual, if there is one */
};

enum { CONV_BLOCK = 32 }; /* outputs summed together, so that the window is walked once for them all */

/* Add one tap's products to the sums of `count` outputs from `first`. They are unsigned, since they may wrap. */
KERNEL static void conv_tap(const struct conv *layer, const int8_t *pixel, const int8_t *tap, uint32_t *sums, int first,
                            int count)
{
    const int depth = layer->window.channels / layer->groups, per_group = layer->outputs / layer->groups;
    const int filter_size = layer->window.kernel.height * layer->window.kernel.width * depth;
    const int input_zero_point = layer->input_zero_point, weight_zero_point = layer->weight_zero_point;
    const int8_t *weights = tap + first * filter_size;
    int n = 0;
    if (depth == 1 && per_group == 1 && !weight_zero_point) { /* depthwise */
        for (; n < count; n++) {
            sums[n] += (uint32_t)((pixel[first + n] - input_zero_point) * weights[n * filter_size]);
        }
    } else if (layer->groups == 1 && !weight_zero_point) { /* four outputs share each input */
        for (; n + 4 <= count; n += 4) {
            uint32_t a = sums[n], b = sums[n + 1], c = sums[n + 2], d = sums[n + 3];
            for (const int8_t *x = pixel, *w = weights + n * filter_size; x < pixel + depth; x++, w++) {
                const int value = *x - input_zero_point;
                a += (uint32_t)(value * w[0]);
                b += (uint32_t)(value * w[filter_size]);
                c += (uint32_t)(value * w[2 * filter_size]);
                d += (uint32_t)(value * w[3 * filter_size]);
            }
            sums[n] = a, sums[n + 1] = b, sums[n + 2] = c, sums[n + 3] = d;
        }
    }
    for (; n < count; n++) {
        const int8_t *x = pixel + (first + n) / per_group * depth, *w = weights + n * filter_size;
        uint32_t sum = sums[n];
        for (int k = 0; k < depth; k++) {
            sum += (uint32_t)((x[k] - input_zero_point) * (w[k] - weight_zero_point));
        }
        sums[n] = sum;
    }
}

KERNEL static void conv_s8(const struct conv *layer, const int8_t *input, const int8_t *residual, int8_t *output,
                           int row)
{
    const struct window *window = &layer->window;
    const int depth = window->channels / layer->groups;
    for (int column = 0; column < window->output.width; column++) {
        for (int first = 0; first < layer->outputs; first += CONV_BLOCK) {
            const int count = layer->outputs - first < CONV_BLOCK ? layer->outputs - first : CONV_BLOCK;
            uint32_t sums[CONV_BLOCK];
            memcpy(sums, layer->bias + first, (size_t)count * sizeof *sums);
            for (int down = 0; down < window->kernel.height; down++) {
                const int line = window_row(window, row, down);
                for (int across = 0; line >= 0 && across < window->kernel.width; across++) {
                    const int pixel = window_column(window, column, across);
                    const int8_t *tap = layer->weights + (down * window->kernel.width + across) * depth;
                    if (pixel >= 0) {
                        conv_tap(layer, input + line + pixel, tap, sums, first, count);
                    }
                }
            }
            for (int n = first; n < first + count; n++) {
                const int32_t steps = rescale((int32_t)sums[n - first], layer->multipliers[n], layer->shifts[n]);
                const int8_t result = to_int8(steps, layer->zero_point, layer->low, layer->high);
                *output++ = residual ? (int8_t)add_residual(layer->addition, result, *residual++) : result;
            }
        }
    }
}
