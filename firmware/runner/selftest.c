/* The arena's guards, and the test after reset. toolgen/image/glue.py makes the same input on the host. */
#include <string.h>

#include "frame.h"
#include "runner.h"

static uint32_t noise(uint32_t seed, uint32_t index)
{
    uint32_t value = (index + (seed << 24) + 1) * 0x9E3779B1u;
    value = (value ^ value >> 15) * 0x85EBCA77u;
    return value ^ value >> 13;
}

static uint8_t *guard_byte(const struct runner_model *model, uint32_t index)
{
    return runner_guarded_arena + index + (index < RUNNER_GUARD_BYTES ? 0 : model->arena_bytes);
}

/* Junk that differs from call to call exposes a kernel that counts on what the arena held. */
void runner_prepare_arena(const struct runner_model *model, uint32_t seed)
{
    for (uint32_t i = 0; i < model->arena_bytes; i++) {
        RUNNER_ARENA[i] = (uint8_t)noise(seed, i);
    }
    for (uint32_t i = 0; i < 2 * RUNNER_GUARD_BYTES; i++) {
        *guard_byte(model, i) = (uint8_t)noise(0, ~i);
    }
}

bool runner_guards_intact(const struct runner_model *model)
{
    for (uint32_t i = 0; i < 2 * RUNNER_GUARD_BYTES; i++) {
        if (*guard_byte(model, i) != (uint8_t)noise(0, ~i)) {
            return false;
        }
    }
    return true;
}

static void make_input(const struct runner_input *input, uint32_t seed)
{
    uint8_t *data = input->locate(RUNNER_ARENA);
    for (uint32_t i = 0; i < input->bytes / input->element_bytes; i++) {
        const uint32_t random = noise(seed, i);
        const uint64_t integer = input->limit ? random % input->limit : random;
        const float real = (float)(int8_t)random / 128;
        memcpy(data + i * input->element_bytes, input->is_float ? (const void *)&real : &integer, input->element_bytes);
    }
}

bool runner_self_test(const struct runner_model *model)
{
    runner_prepare_arena(model, 0xA5);
    for (uint32_t i = 0; i < model->input_count; i++) {
        make_input(&model->inputs[i], i);
    }
    model->reset();
    model->invoke(RUNNER_ARENA);
    model->reset();

    bool right = runner_guards_intact(model);
    for (uint32_t i = 0; i < model->output_count; i++) {
        const struct runner_output *output = &model->outputs[i];
        right &= frame_crc32(output->locate(RUNNER_ARENA), output->bytes) == output->checksum;
    }
    return right;
}
