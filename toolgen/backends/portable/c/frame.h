/* A frame that starts at `start`, which may lie before the signal. Beyond its ends it is mirrored, or silent. */
KERNEL static void frame_$suffix(float *y, const $type *signal, int length, int start, int size, int reflects)
{
    for (int at = start; at < start + size; at++) {
        const int inside = at < 0 ? -at : at >= length ? 2 * (length - 1) - at : at;
        *y++ = inside == at || reflects ? (float)signal[inside] : 0.0f;
    }
}
