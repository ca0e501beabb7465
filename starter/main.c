#include <stdio.h>
#include <toolgen/board.h>

#include "waves.h"

static TOOLGEN_ARENA uint8_t arena[WAVES_ARENA_BYTES];

static const char *classify(const float *signal)
{
    static const char *const names[WAVES_OUTPUT0_SIZE] = {"sine", "square", "sawtooth"};
    waves_set_input0(arena, signal);
    waves_invoke(arena);

    const int8_t *scores = waves_output0(arena);
    int best = 0;
    for (int i = 1; i < WAVES_OUTPUT0_SIZE; i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    return names[best];
}

int main(void)
{
    float square[WAVES_INPUT0_SIZE], sawtooth[WAVES_INPUT0_SIZE];
    for (int i = 0; i < WAVES_INPUT0_SIZE; i++) {
        square[i] = i % 20 < 10 ? 0.8f : -0.8f;
        sawtooth[i] = 0.08f * (float)(i % 20 - 10);
    }
    printf("a square wave looks like: %s\n", classify(square));
    printf("a sawtooth looks like: %s\n", classify(sawtooth));
    return 0;
}
