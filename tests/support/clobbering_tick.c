/* Spoils every register that an interrupt handler may spoil: those that the core saves on entry. */
#include "timer.h"

void toolgen_timer_tick(void)
{
    __asm__ volatile("mvn r0, #0x55\n\tmov r1, r0\n\tmov r2, r0\n\tmov r3, r0\n\tadds r12, r0, r0\n\t"
                     "vmov d0, r0, r0\n\tvmov d1, r0, r0\n\tvmov d2, r0, r0\n\tvmov d3, r0, r0\n\t"
                     "vmov d4, r0, r0\n\tvmov d5, r0, r0\n\tvmov d6, r0, r0\n\tvmov d7, r0, r0\n\t"
                     "vcmp.f32 s0, s1\n\t"
#ifdef __ARM_FEATURE_MVE
                     "vmsr p0, r0\n\t"
#endif
                     ::: "r0", "r1", "r2", "r3", "r12", "d0", "d1", "d2", "d3", "d4", "d5", "d6", "d7", "cc");
}
