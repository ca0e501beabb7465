/* Stands in for what CMSIS-NN changed after 4.0, as built for Helium. RELEASE is the major version. */
#include "arm_nnfunctions.h"
#include "arm_nnsupportfunctions.h"

arm_cmsis_nn_status arm_fully_connected_s8(const cmsis_nn_context *context, const cmsis_nn_fc_params *params,
                                           const cmsis_nn_per_tensor_quant_params *quant, const cmsis_nn_dims *input_dims,
                                           const int8_t *input, const cmsis_nn_dims *filter_dims, const int8_t *weights,
                                           const cmsis_nn_dims *bias_dims, const int32_t *bias,
                                           const cmsis_nn_dims *output_dims, int8_t *output)
{
    const int32_t *sums = context->buf;
    if (!sums) {
        return ARM_CMSIS_NN_ARG_ERROR;
    }
    for (int row = 0; row < input_dims->n; row++) {
        for (int n = 0; n < output_dims->c; n++) {
            int32_t total = RELEASE >= 7 ? sums[n] : sums[n] * params->input_offset + bias[n];
            for (int k = 0; k < filter_dims->n; k++) {
                total += input[row * filter_dims->n + k] * weights[n * filter_dims->n + k];
            }
            total = arm_nn_requantize(total, quant->multiplier, quant->shift) + params->output_offset;
            *output++ = (int8_t)MIN(MAX(total, params->activation.min), params->activation.max);
        }
    }
    return ARM_CMSIS_NN_SUCCESS;
}
