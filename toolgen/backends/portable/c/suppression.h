#include "ranking.h"

struct suppression {
    enum element box_type;
    int count;
    int32_t lowest_key; /* of the scores */
    float iou;
    int32_t iou_steps; /* the same threshold times 2^24, for boxes in integers */
};

INLINE int float_boxes_overlap(const float *a, const float *b, float iou)
{
    const float width = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    const float height = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
    const float both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return width > 0 && height > 0 && width * height / (both - width * height) > iou;
}

INLINE int boxes_overlap(const struct suppression rule, const void *boxes, int first, int second)
{
    if (rule.box_type == ELEMENT_FLOAT) {
        return float_boxes_overlap((const float *)boxes + 4 * first, (const float *)boxes + 4 * second, rule.iou);
    }
    int32_t a[4], b[4];
    for (int i = 0; i < 4; i++) {
        a[i] = (int32_t)sort_key(boxes, rule.box_type, 4 * first + i);
        b[i] = (int32_t)sort_key(boxes, rule.box_type, 4 * second + i);
    }
    const int32_t width = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    const int32_t height = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
    if (width <= 0 || height <= 0) {
        return 0;
    }
    const int64_t shared = (int64_t)width * height;
    const int64_t both = (int64_t)(a[2] - a[0]) * (a[3] - a[1]) + (int64_t)(b[2] - b[0]) * (b[3] - b[1]);
    return shared << 24 > (both - shared) * rule.iou_steps;
}

/* Candidates leave the heap best first, and each meets only the boxes kept so far. */
INLINE void suppress(const struct suppression rule, const void *boxes, const struct line scores, int32_t *heap,
                     int32_t *output)
{
    int size = 0, kept = 0;
    for (int position = 0; position < scores.length; position++) {
        if (sort_key(scores.values, scores.type, position) >= rule.lowest_key) {
            heap[size++] = position;
        }
    }
    make_heap(scores, heap, size, 1);
    while (size > 0 && kept < rule.count) {
        const int best = heap[0];
        size--;
        sift(scores, heap, size, 0, heap[size], 1);
        int other = 0;
        while (other < kept && !boxes_overlap(rule, boxes, output[other], best)) {
            other++;
        }
        if (other == kept) {
            output[kept++] = best;
        }
    }
    while (kept < rule.count) {
        output[kept++] = -1;
    }
}
