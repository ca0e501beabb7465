/* The console on Arm's CMSDK UART, polled. */
#include "toolgen/board.h"

#define DATA TOOLGEN_REGISTER(BOARD_CONSOLE_BASE + 0x00)
#define STATE TOOLGEN_REGISTER(BOARD_CONSOLE_BASE + 0x04)
#define CONTROL TOOLGEN_REGISTER(BOARD_CONSOLE_BASE + 0x08)
#define DIVIDER TOOLGEN_REGISTER(BOARD_CONSOLE_BASE + 0x10)

enum { TRANSMIT = 1, RECEIVE = 2 }; /* in STATE, that buffer is full; in CONTROL, that direction is on */

void board_console_init(void)
{
    DIVIDER = (BOARD_CONSOLE_CLOCK_HZ + BOARD_CONSOLE_BAUD / 2) / BOARD_CONSOLE_BAUD;
    CONTROL = TRANSMIT | RECEIVE;
    (void)DATA; /* drops a stale byte; QEMU also takes this as its cue to deliver input */
}

void board_console_put(uint8_t byte)
{
    while (STATE & TRANSMIT) {
    }
    DATA = byte;
}

int board_console_get(void)
{
    return STATE & RECEIVE ? (int)(DATA & 0xFF) : -1;
}
