#include "fixed_point.h"

struct matmul {
    int rows, columns, depth;
    int left_stride, right_stride, result_stride;
    int left_zero_point, right_zero_point;
    int32_t multiplier;
    int shift, zero_point, low, high;
};
