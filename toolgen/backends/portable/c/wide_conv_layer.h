#include "residual.h"
#include "window.h"

struct wide_conv {
    struct window window;
    const int8_t *weights; /* [outputs][kernel height][kernel width][channels / groups] */
    const int64_t *bias;
    const int32_t *multipliers;
    const int8_t *shifts;
    int outputs, groups, rounds_once;
    int input_zero_point, weight_zero_point, zero_point, low, high;
    const struct addition *addition; /* of a residual, if there is one */
};
