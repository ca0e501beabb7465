#include "fixed_point.h"
#include "window.h"

struct conv {
    struct window window;
    const int8_t *weights; /* [outputs][kernel height][kernel width][channels / groups] */
    const int32_t *bias, *multipliers;
    const int8_t *shifts;
    int outputs, groups;
    int input_zero_point, weight_zero_point, zero_point, low, high;
};

enum { CONV_BLOCK = 16 }; /* outputs summed together, so that the window is walked once for them all */

KERNEL static void conv_s8(const struct conv *layer, const int8_t *input, int8_t *output, int row)
{
    const struct window *window = &layer->window;
    const int depth = window->channels / layer->groups, per_group = layer->outputs / layer->groups;
    const int filter_size = window->kernel.height * window->kernel.width * depth;
    const int input_zero_point = layer->input_zero_point, weight_zero_point = layer->weight_zero_point;
    for (int column = 0; column < window->output.width; column++) {
        for (int first = 0; first < layer->outputs; first += CONV_BLOCK) {
            const int count = layer->outputs - first < CONV_BLOCK ? layer->outputs - first : CONV_BLOCK;
            uint32_t sums[CONV_BLOCK] = {0}; /* unsigned, since they may wrap */
            for (int down = 0; down < window->kernel.height; down++) {
                const int line = window_row(window, row, down);
                for (int across = 0; line >= 0 && across < window->kernel.width; across++) {
                    const int pixel = window_column(window, column, across);
                    const int8_t *tap = layer->weights + (down * window->kernel.width + across) * depth;
                    for (int n = 0; pixel >= 0 && n < count; n++) {
                        const int8_t *x = input + line + pixel + (first + n) / per_group * depth;
                        const int8_t *weights = tap + (first + n) * filter_size;
                        uint32_t sum = sums[n];
                        for (int k = 0; k < depth; k++) {
                            sum += (uint32_t)((x[k] - input_zero_point) * (weights[k] - weight_zero_point));
                        }
                        sums[n] = sum;
                    }
                }
            }
            for (int n = first; n < first + count; n++) {
                const int32_t sum = (int32_t)(sums[n - first] + (uint32_t)layer->bias[n]);
                const int32_t steps = rescale(sum, layer->multipliers[n], layer->shifts[n]);
                *output++ = to_int8(steps, layer->zero_point, layer->low, layer->high);
            }
        }
    }
}
