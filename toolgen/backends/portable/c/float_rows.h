/* [batch][rows][depth] by [batch][depth][columns] */
KERNEL static void matmul_f32(const float *left, const float *right, float *output, int batch, int rows, int columns,
                              int depth)
{
    for (int row = 0; row < batch * rows; row++, left += depth) {
        const float *matrix = right + row / rows * depth * columns;
        for (int column = 0; column < columns; column++) {
            float sum = 0.0f;
            for (int k = 0; k < depth; k++) {
                sum += left[k] * matrix[k * columns + column];
            }
            *output++ = sum;
        }
    }
}

KERNEL static void softmax_f32(const float *input, float *output, int rows, int length)
{
    for (; rows > 0; rows--, input += length, output += length) {
        float largest = input[0], total = 0.0f;
        for (int i = 1; i < length; i++) {
            largest = input[i] > largest ? input[i] : largest;
        }
        for (int i = 0; i < length; i++) {
            total += output[i] = expf(input[i] - largest);
        }
        for (int i = 0; i < length; i++) {
            output[i] /= total;
        }
    }
}

KERNEL static void norm_f32(const float *gamma, const float *beta, float epsilon, int centred, const float *input,
                            float *output, int rows, int length)
{
    for (; rows > 0; rows--, input += length, output += length) {
        float mean = 0.0f, squares = 0.0f;
        for (int i = 0; centred && i < length; i++) {
            mean += input[i];
        }
        mean /= (float)length;
        for (int i = 0; i < length; i++) {
            squares += (input[i] - mean) * (input[i] - mean);
        }
        const float gain = 1.0f / sqrtf(squares / (float)length + epsilon);
        for (int i = 0; i < length; i++) {
            output[i] = (input[i] - mean) * gain * gamma[i] + beta[i];
        }
    }
}
