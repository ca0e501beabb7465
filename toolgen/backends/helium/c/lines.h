/* A convolution's line buffer: the rows under its window, padded, with each window's bytes adjacent. */
struct lines {
    void (*fill)(int8_t *line, const int8_t *row, const void *offsets);
    void (*blank)(int8_t *line, const int8_t *row, const void *offsets);
    const void *offsets;
    int height, output_height, span, stride, padding; /* in rows */
    int row_bytes, kept_rows, unit;
};

/* Bring in the input rows that an output row needs and the one before it did not. Returns its first window. */
INLINE const void *slide(const struct lines *lines, int8_t *buffer, const void *tensor, unsigned row)
{
    const int8_t *input = tensor;
    const int item = (int)(row / lines->output_height), top = (int)(row % lines->output_height) * lines->stride;
    const int known = top > 0 && lines->span > lines->stride ? lines->span - lines->stride : 0;
    for (int line = top + known; line < top + lines->span; line++) {
        const unsigned y = (unsigned)(line - lines->padding);
        if (lines->blank && y >= (unsigned)lines->height) {
            lines->blank(buffer + line * lines->unit, NULL, lines->offsets);
        } else {
            const int8_t *source = input + (item * lines->height + y) % lines->kept_rows * lines->row_bytes;
            lines->fill(buffer + line * lines->unit, source, lines->offsets);
        }
    }
    return buffer + top * lines->unit;
}
