#include "toolgen/board.h"

/* The default memory map already makes the peripherals Device memory, so no MPU table is needed. */
void board_init(void)
{
    toolgen_enable_caches();
}
