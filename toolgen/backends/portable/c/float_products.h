#include "float32.h"

/* Each sum takes `runs` runs of `length` inputs from each of its lines. Strides count floats. */
struct products {
    int lines, runs, length, run_stride, input_stride, weight_stride;
    int width, pixel_stride, output_stride;
    int has_bias, alternates;
    int padding, extent; /* of lines that come without their padding */
};

/* Unrolled, so that the sums stay in registers. */
#define EACH_CHANNEL(n) FOUR_A_TURN for (int n = 0; n < channels; n++)

/* Up to four channels of one row. */
INLINE void products_f32(const struct products *layer, int channels, float *output, const float *weights,
                         const float *const *lines, int offset)
{
    const int weight_stride = layer->weight_stride ? layer->weight_stride : channels;
    for (int pixel = 0; pixel < layer->width; pixel++, output += layer->output_stride) {
        const float *w = weights + layer->has_bias * channels;
        float sums[4];
        EACH_CHANNEL(n) {
            sums[n] = layer->has_bias ? weights[n] : 0.0f;
        }
        for (int line = 0; line < layer->lines; line++) {
            for (int run = 0; run < layer->runs; run++) {
                int at = pixel * layer->pixel_stride + run * layer->run_stride - layer->padding;
                for (int k = 0; k < layer->length; k++, at += layer->input_stride, w += weight_stride) {
                    const float x = layer->extent && (at < 0 || at >= layer->extent) ? 0.0f : lines[line][offset + at];
                    EACH_CHANNEL(n) {
                        sums[n] = layer->alternates && k % 2 ? add(sums[n], multiply(x, w[n])) : fused(x, w[n], sums[n]);
                    }
                }
            }
        }
        EACH_CHANNEL(n) {
            output[n] = sums[n];
        }
    }
}
