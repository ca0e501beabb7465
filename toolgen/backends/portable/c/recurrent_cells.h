#include "fixed_point.h"
#include "products.h"

enum { GATE_BITS = 12, GATE_LIMIT = 1 << 28, GATE_ONE = 1 << 15 };

struct projection {
    const int8_t *weights, *shifts;
    const int32_t *multipliers, *bias;
};

struct recurrent {
    struct projection from_input, from_hidden;
    const uint16_t *sigmoid; /* from 0 to 16 in 256 steps */
    int steps, batch, depth, width, reverse, hidden_bits, cell_bits;
    int32_t multiplier;
    int shift, zero_point, low, high;
};

static inline int32_t round_shift(int32_t value, int count)
{
    return (value + (1 << count >> 1)) >> count;
}

static inline int32_t gate_sigmoid(const uint16_t *table, int32_t x)
{
    const int32_t magnitude = clamp(x < 0 ? -x : x, 0, 0xFFFF);
    const uint16_t *entry = table + (magnitude >> 8);
    const int32_t upper = entry[0] + round_shift((entry[1] - entry[0]) * (magnitude & 0xFF), 8);
    return x < 0 ? GATE_ONE - upper : upper;
}

static inline int32_t gate_tanh(const uint16_t *table, int32_t x)
{
    return 2 * gate_sigmoid(table, 2 * x) - GATE_ONE;
}

KERNEL static void scale_gates(const struct projection *side, int32_t *sums, int rows)
{
    for (int row = 0; row < rows; row++) {
        const int64_t gate = (int64_t)rescale(sums[row], side->multipliers[row], side->shifts[row]) + side->bias[row];
        sums[row] = gate < -GATE_LIMIT ? -GATE_LIMIT : gate > GATE_LIMIT ? GATE_LIMIT : (int32_t)gate;
    }
}

/* x and h point at one unit's first gate; its others follow at intervals of the width. */
static inline int32_t lstm_unit(const struct recurrent *layer, const int32_t *x, const int32_t *h, int16_t *cell)
{
    const uint16_t *table = layer->sigmoid;
    const int width = layer->width;
    const int32_t admit = gate_sigmoid(table, x[0] + h[0]), forget = gate_sigmoid(table, x[width] + h[width]);
    const int32_t fresh = round_shift(admit * gate_tanh(table, x[2 * width] + h[2 * width]), 30 - layer->cell_bits);
    *cell = (int16_t)clamp(round_shift(forget * *cell, 15) + fresh, INT16_MIN, INT16_MAX);
    const int32_t squashed = gate_tanh(table, *cell * (1 << GATE_BITS) >> layer->cell_bits);
    return round_shift(gate_sigmoid(table, x[3 * width] + h[3 * width]) * squashed, 30 - layer->hidden_bits);
}

static inline int32_t gru_unit(const struct recurrent *layer, const int32_t *x, const int32_t *h, int32_t hidden)
{
    const uint16_t *table = layer->sigmoid;
    const int width = layer->width;
    const int32_t reset = gate_sigmoid(table, x[0] + h[0]), keep = gate_sigmoid(table, x[width] + h[width]);
    const int32_t recalled = (int32_t)(((int64_t)reset * h[2 * width] + GATE_ONE / 2) >> 15);
    const int32_t candidate = round_shift(gate_tanh(table, x[2 * width] + recalled), 15 - layer->hidden_bits);
    return round_shift(keep * hidden + (GATE_ONE - keep) * candidate, 15);
}
