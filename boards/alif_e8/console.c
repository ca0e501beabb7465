/* The console on one of the E8's 16550-style UARTs, polled. */
#include "toolgen/core.h"

#define PIN(number) TOOLGEN_REGISTER(0x1A603000 + 32 * BOARD_UART_PORT + 4 * (number))
#define PAD_PULL_UP_4_MA 0x280000
#define PAD_INPUT 0x010000
#define UART_CLOCKS TOOLGEN_REGISTER(0x4902F008) /* shared with the other core */

#define UART(offset) TOOLGEN_REGISTER(BOARD_CONSOLE_BASE + (offset))
enum { DATA = 0x00, INTERRUPTS = 0x04, FIFO = 0x08, LINE = 0x0C, STATUS = 0x7C, RESET = 0x88 };
enum { DIVISOR_LOW = 0x00, DIVISOR_HIGH = 0x04, DIVISOR_FRACTION = 0xC0 };
enum { LINE_8N1 = 0x03, LINE_SHOW_DIVISOR = 0x80, STATUS_HAS_ROOM = 1 << 1, STATUS_HAS_DATA = 1 << 3 };

void board_console_init(void)
{
    const uint32_t sixteenths = (BOARD_CONSOLE_CLOCK_HZ + BOARD_CONSOLE_BAUD / 2) / BOARD_CONSOLE_BAUD;

    PIN(BOARD_UART_RX_PIN) = PAD_PULL_UP_4_MA | PAD_INPUT | BOARD_UART_PIN_FUNCTION;
    PIN(BOARD_UART_TX_PIN) = PAD_PULL_UP_4_MA | BOARD_UART_PIN_FUNCTION;
    UART_CLOCKS |= 0x101u << BOARD_UART_NUMBER; /* on, from the 100 MHz bus clock */
    UART(RESET) = 7;
    core_wait_us(5);
    UART(LINE) |= LINE_SHOW_DIVISOR;
    UART(DIVISOR_LOW) = sixteenths >> 4 & 0xFF;
    UART(DIVISOR_HIGH) = sixteenths >> 12;
    UART(DIVISOR_FRACTION) = sixteenths & 15;
    UART(LINE) = LINE_8N1;
    UART(FIFO) = 1;
    UART(INTERRUPTS) = 0;
    core_wait_us(2000000 / BOARD_CONSOLE_BAUD + 1); /* two bit times, for the new divisor to take hold */
}

void board_console_put(uint8_t byte)
{
    while (!(UART(STATUS) & STATUS_HAS_ROOM)) {
    }
    UART(DATA) = byte;
}

int board_console_get(void)
{
    return UART(STATUS) & STATUS_HAS_DATA ? (int)(UART(DATA) & 0xFF) : -1;
}
