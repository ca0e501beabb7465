/* Along one axis: `offsets`, `anchor` and `divisors` point at the centre's, and the size's lie two further on. */
KERNEL static void decode_extent(const float *offsets, const float *anchor, const double *divisors, float *corners)
{
    const float centre = (float)((double)offsets[0] / divisors[0] * (double)anchor[2] + (double)anchor[0]);
    const float half = (float)(0.5 * exp((double)offsets[2] / divisors[2]) * (double)anchor[2]);
    corners[0] = centre - half;
    corners[2] = centre + half;
}
