/* The input rows under a convolution's window, in a line buffer. Each new row lies `drift` bytes after the last one,
 * where it overwrites only what is no longer needed. Every `period` output rows, the buffer is filled afresh. */
struct slide {
    int height, output_height, taps, dilation, stride, padding, period; /* in rows */
    int row_bytes, kept_rows, drift;
};
typedef void fill_line(void *line, const void *row);

/* Bring in the rows that an output row needs and the buffer lacks. Returns its first window. */
KERNEL static const int8_t *slide_rows(const struct slide *rows, fill_line *fill, fill_line *blank, int8_t *buffer,
                                       const void *input, unsigned row)
{
    const int item = (int)(row / rows->output_height), y = (int)(row % rows->output_height);
    const int top = (int)((unsigned)y % rows->period) * rows->stride;
    for (int tap = top > 0 ? rows->taps - rows->stride : 0; tap < rows->taps; tap++) {
        const unsigned source = (unsigned)(y * rows->stride - rows->padding + tap * rows->dilation);
        int8_t *line = buffer + (top + tap) * rows->drift;
        if (blank && source >= (unsigned)rows->height) {
            blank(line, NULL);
        } else {
            fill(line, (const int8_t *)input + (item * rows->height + source) % rows->kept_rows * rows->row_bytes);
        }
    }
    return buffer + top * rows->drift;
}
