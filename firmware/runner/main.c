/* The runner's entry: test each model, then serve the host. */
#include "runner.h"
#include "timer.h"
#include "toolgen/board.h"

int main(void)
{
    toolgen_print("\r\ntoolgen runner: board=" BOARD_NAME " build=");
    toolgen_print(toolgen_build_id);
    toolgen_print("\r\n");
    for (uint32_t i = 0; i < runner_model_count; i++) {
        const bool passed = runner_self_test(&runner_models[i]);
        runner_failed_models |= (uint32_t)!passed << i;
        toolgen_print("self-test ");
        toolgen_print(runner_models[i].name);
        toolgen_print(passed ? ": pass\r\n" : ": FAIL\r\n");
    }
    runner_has_cycle_counter = toolgen_timer_init();
    for (;;) {
        const int byte = board_console_get();
        if (byte >= 0) {
            runner_receive((uint8_t)byte);
        }
    }
}
