#include "float32.h"

enum { BLEND_BITS = 11, BLEND_ONE = 1 << BLEND_BITS };

struct bilinear {
    const int32_t *down, *across; /* for each position: two sources, and the share of the second */
    int input_width, height, width, channels;
};

/* The offsets of the four pixels round an output pixel, and their weights, which total BLEND_ONE squared. */
INLINE void bilinear_corners(const struct bilinear *layer, unsigned pixel, int offsets[4], int32_t weights[4])
{
    const int32_t *down = layer->down + pixel / layer->width * 3, *across = layer->across + pixel % layer->width * 3;
    const int top = down[0] * layer->input_width, bottom = down[1] * layer->input_width;
    offsets[0] = (top + across[0]) * layer->channels;
    offsets[1] = (top + across[1]) * layer->channels;
    offsets[2] = (bottom + across[0]) * layer->channels;
    offsets[3] = (bottom + across[1]) * layer->channels;
    weights[3] = down[2] * across[2];
    weights[2] = down[2] * BLEND_ONE - weights[3];
    weights[1] = across[2] * BLEND_ONE - weights[3];
    weights[0] = (BLEND_ONE - down[2]) * BLEND_ONE - weights[1];
}

KERNEL static void bilinear_s8(const struct bilinear *layer, const int8_t *input, int8_t *output)
{
    for (int pixel = 0; pixel < layer->height * layer->width; pixel++) {
        int at[4];
        int32_t weights[4];
        bilinear_corners(layer, pixel, at, weights);
        for (const int8_t *x = input; x < input + layer->channels; x++) {
            const int32_t sum = x[at[0]] * weights[0] + x[at[1]] * weights[1] + x[at[2]] * weights[2] +
                                x[at[3]] * weights[3];
            *output++ = (int8_t)((sum + BLEND_ONE * BLEND_ONE / 2) >> 2 * BLEND_BITS);
        }
    }
}

KERNEL static void bilinear_f32(const struct bilinear *layer, const float *input, float *output)
{
    for (int pixel = 0; pixel < layer->height * layer->width; pixel++) {
        int at[4];
        int32_t weights[4];
        bilinear_corners(layer, pixel, at, weights);
        for (int channel = 0; channel < layer->channels; channel++) {
            float sum = 0.0f;
            for (int corner = 0; corner < 4; corner++) {
                sum = fused(input[at[corner] + channel], (float)weights[corner] / (BLEND_ONE * BLEND_ONE), sum);
            }
            *output++ = sum;
        }
    }
}

KERNEL static void bilinear_s16(const struct bilinear *layer, const int16_t *input, int16_t *output)
{
    for (int pixel = 0; pixel < layer->height * layer->width; pixel++) {
        int at[4];
        int32_t weights[4];
        bilinear_corners(layer, pixel, at, weights);
        for (const int16_t *x = input; x < input + layer->channels; x++) {
            int64_t sum = BLEND_ONE * BLEND_ONE / 2;
            for (int corner = 0; corner < 4; corner++) {
                sum += (int64_t)x[at[corner]] * weights[corner];
            }
            *output++ = (int16_t)(sum >> 2 * BLEND_BITS);
        }
    }
}
