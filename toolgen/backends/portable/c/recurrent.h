#include "recurrent_cells.h"

/* Updates `hidden` and `cell` in place. A GRU has no cell. */
KERNEL static void $name(const struct recurrent *layer, const $input *input, $output *output, int16_t *hidden,
                                 int16_t *cell, void *scratch)
{
    const int width = layer->width, rows = (cell ? 4 : 3) * width;
    int32_t *x = (int32_t *)scratch, *h = x + rows;
    for (int turn = 0; turn < layer->steps * layer->batch; turn++) {
        const int step = turn / layer->batch, item = turn % layer->batch;
        const int position = (layer->reverse ? layer->steps - 1 - step : step) * layer->batch + item;
        int16_t *state = hidden + item * width;
        $products(layer->from_input.weights, input + position * layer->depth, x, rows, layer->depth);
        products_s16(layer->from_hidden.weights, state, h, rows, width);
        scale_gates(&layer->from_input, x, rows);
        scale_gates(&layer->from_hidden, h, rows);
        for (int unit = 0; unit < width; unit++) {
            const int32_t next = cell ? lstm_unit(layer, x + unit, h + unit, cell + item * width + unit)
                                      : gru_unit(layer, x + unit, h + unit, state[unit]);
            state[unit] = (int16_t)(next < INT16_MAX ? next : INT16_MAX);
            const int32_t steps = $rescale(state[unit], layer->multiplier, layer->shift);
            output[position * width + unit] = ($output)to_int16(steps, layer->zero_point, layer->low, layer->high);
        }
    }
}
