/* Ranking by a binary heap of positions. All is inlined, so that each layer's code is made for its element type. */

enum element { ELEMENT_INT8, ELEMENT_UINT8, ELEMENT_INT16, ELEMENT_INT32, ELEMENT_INT64, ELEMENT_FLOAT };

struct line {
    const void *values;
    enum element type;
    int length, stride;
    int largest_first;
};

/* An integer in the values' order. NaN is the largest value. */
INLINE int64_t sort_key(const void *values, enum element type, int at)
{
    switch (type) {
    case ELEMENT_INT8:
        return ((const int8_t *)values)[at];
    case ELEMENT_UINT8:
        return ((const uint8_t *)values)[at];
    case ELEMENT_INT16:
        return ((const int16_t *)values)[at];
    case ELEMENT_INT32:
        return ((const int32_t *)values)[at];
    case ELEMENT_INT64:
        return ((const int64_t *)values)[at];
    default: {
        const union { float real; int32_t bits; } value = {((const float *)values)[at]};
        const int32_t magnitude = value.bits & INT32_MAX;
        return magnitude > 0x7F800000 ? INT32_MAX : value.bits < 0 ? -magnitude : magnitude;
    }
    }
}

INLINE int ranks_before(const struct line line, int first, int second)
{
    const int64_t a = sort_key(line.values, line.type, first * line.stride);
    const int64_t b = sort_key(line.values, line.type, second * line.stride);
    return a == b ? first < second : (a > b) == line.largest_first;
}

/* Put a position in the heap at the place `at`, or as far below it as it belongs. The heap has the line's stride. */
INLINE void sift(const struct line line, int32_t *heap, int size, int at, int position, int best_on_top)
{
    for (int child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        const int32_t *pair = heap + child * line.stride;
        child += child + 1 < size && ranks_before(line, pair[line.stride], pair[0]) == best_on_top;
        if (ranks_before(line, position, heap[child * line.stride]) == best_on_top) {
            break;
        }
        heap[at * line.stride] = heap[child * line.stride];
    }
    heap[at * line.stride] = position;
}

INLINE void make_heap(const struct line line, int32_t *heap, int size, int best_on_top)
{
    for (int at = size / 2 - 1; at >= 0; at--) {
        sift(line, heap, size, at, heap[at * line.stride], best_on_top);
    }
}

/* The output is the heap. It holds the best so far, with the worst of them on top, and is sorted at the end. */
INLINE void top_k(const struct line line, int count, int32_t *output)
{
    for (int position = 0; position < count; position++) {
        output[position * line.stride] = position;
    }
    make_heap(line, output, count, 0);
    for (int position = count; position < line.length; position++) {
        if (ranks_before(line, position, output[0])) {
            sift(line, output, count, 0, position, 0);
        }
    }
    for (int size = count - 1; size > 0; size--) {
        const int last = output[size * line.stride];
        output[size * line.stride] = output[0];
        sift(line, output, size, 0, last, 0);
    }
}
