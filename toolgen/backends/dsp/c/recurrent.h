#include "../../portable/c/recurrent_cells.h"

/* One step of every unit, from the two sides' gates. Updates `hidden` and `cell` in place. A GRU has no cell. */
INLINE void $name(const struct recurrent *layer, const int32_t *x, const int32_t *h, int16_t *hidden, int16_t *cell,
                  $output *output)
{
    for (int unit = 0; unit < layer->width; unit++) {
        const int32_t next = cell ? lstm_unit(layer, x + unit, h + unit, cell + unit)
                                  : gru_unit(layer, x + unit, h + unit, hidden[unit]);
        hidden[unit] = (int16_t)(next < INT16_MAX ? next : INT16_MAX);
        const int32_t steps = $rescale(hidden[unit], layer->multiplier, layer->shift);
        output[unit] = ($output)to_int16(steps, layer->zero_point, layer->low, layer->high);
    }
}
