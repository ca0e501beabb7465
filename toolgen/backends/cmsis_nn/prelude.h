#include <arm_nnfunctions.h>

/* The arguments were fixed at build time, so a refusal means another release of the library than was named. */
#define CHECKED(call) ((call) == ARM_CMSIS_NN_SUCCESS ? (void)0 : __builtin_trap())
