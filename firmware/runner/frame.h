/* Frames on a byte stream: FLAG, the escaped payload and its CRC-32, FLAG. Anything else is dropped in silence. */
#ifndef TOOLGEN_FRAME_H
#define TOOLGEN_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FRAME_MAX_PAYLOAD 528

struct frame_reader {
    size_t count;
    bool escaped;
    uint8_t bytes[FRAME_MAX_PAYLOAD + 4];
};

/* Returns the length of the payload in reader->bytes when this byte completes a sound frame, else 0. */
size_t frame_feed(struct frame_reader *reader, uint8_t byte);
void frame_send(const void *payload, size_t count);
uint32_t frame_crc32(const void *data, size_t count);

#endif
