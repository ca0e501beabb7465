/* A 64-bit stopwatch in core clocks. It owns SysTick, so only the runner links it. */
#ifndef TOOLGEN_TIMER_H
#define TOOLGEN_TIMER_H

#include <stdbool.h>
#include <stdint.h>

/* True if the cycle counter moves; if not, the stopwatch counts SysTick's clocks. */
bool toolgen_timer_init(void);
void toolgen_timer_start(void);
uint64_t toolgen_timer_read(void);
void toolgen_timer_stop(void);

/* Optional: called from every SysTick interrupt. */
void toolgen_timer_tick(void);

#endif
