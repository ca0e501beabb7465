struct size {
    int height, width;
};

struct window {
    struct size input, output, kernel, stride, padding, dilation;
    int channels;  /* of the input */
    int kept_rows; /* input row r of the batch lies at r modulo this */
};

/* The offset of the input row under one kernel row, for an output row of the batch; -1 in the padding. */
static inline int window_row(const struct window *window, int row, int tap)
{
    const int item = row / window->output.height;
    const int y = row % window->output.height * window->stride.height + tap * window->dilation.height -
                  window->padding.height;
    if (y < 0 || y >= window->input.height) {
        return -1;
    }
    return (item * window->input.height + y) % window->kept_rows * window->input.width * window->channels;
}

/* The offset of the input pixel under one kernel column; -1 in the padding. */
static inline int window_column(const struct window *window, int column, int tap)
{
    const int x = column * window->stride.width + tap * window->dilation.width - window->padding.width;
    return x < 0 || x >= window->input.width ? -1 : x * window->channels;
}
