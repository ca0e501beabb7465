/* The dot product of x with each row of weights [rows][depth]. */
KERNEL static void products_s8(const int8_t *weights, const int8_t *x, int32_t *sums, int rows, int depth)
{
    for (int row = 0; row < rows; row++) {
        int32_t sum = 0;
        for (int k = 0; k < depth; k++) {
            sum += *weights++ * x[k];
        }
        sums[row] = sum;
    }
}

KERNEL static void products_s16(const int8_t *weights, const int16_t *x, int32_t *sums, int rows, int depth)
{
    for (int row = 0; row < rows; row++) {
        uint32_t sum = 0;
        for (int k = 0; k < depth; k++) {
            sum += (uint32_t)(*weights++ * x[k]);
        }
        sums[row] = (int32_t)sum;
    }
}
