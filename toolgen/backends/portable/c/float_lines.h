#include "window.h"

/* The input rows under an output row, with their padding. The scratch memory holds a pointer for each kernel row, the
 * number of the row in each slot, a line of zeros, and the slots: padded copies of rows, each made once. */
KERNEL static const float *const *lines_f32(const struct window *window, int length, int slots, const float *input,
                                            void *scratch, int row, void (*copy_row)(float *, const float *))
{
    const float **lines = scratch;
    int32_t *held = (int32_t *)(lines + window->kernel.height);
    float *zeros = (float *)(held + slots);
    const int row_length = window->input.width * window->channels;
    const int first = row % window->output.height * window->stride.height - window->padding.height;
    if (row == 0) {
        memset(held, 0xFF, slots * sizeof *held);
        memset(zeros, 0, (1 + slots) * length * sizeof *zeros);
    }
    for (int tap = 0; tap < window->kernel.height; tap++) {
        const int y = first + tap * window->dilation.height;
        const int number = row / window->output.height * window->input.height + y;
        if (y < 0 || y >= window->input.height) {
            lines[tap] = zeros;
        } else if (slots == 0) {
            lines[tap] = input + number % window->kept_rows * row_length;
        } else {
            float *line = zeros + (1 + number % slots) * length;
            if (held[number % slots] != number) {
                held[number % slots] = number;
                float *to = line + window->padding.width * window->channels;
                const float *from = input + number % window->kept_rows * row_length;
                if (copy_row) {
                    copy_row(to, from);
                } else {
                    memcpy(to, from, row_length * sizeof *to);
                }
            }
            lines[tap] = line;
        }
    }
    return lines;
}
