/* The Ethos-U55 driver's hooks. Each has a weak default, which an application or an RTOS port may replace. */
#ifndef TOOLGEN_NPU_H
#define TOOLGEN_NPU_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum toolgen_npu_error {
    TOOLGEN_NPU_OK,
    TOOLGEN_NPU_ABSENT,         /* its registers read 0 */
    TOOLGEN_NPU_WRONG_MODEL,    /* not the size or the architecture that the model was compiled for */
    TOOLGEN_NPU_RESET_FAILED,   /* or it was not granted the privilege that was asked for */
    TOOLGEN_NPU_UNREACHABLE,    /* the arena or the weights lie where the NPU cannot use them */
    TOOLGEN_NPU_TIMEOUT,
    TOOLGEN_NPU_BUS_FAULT,
    TOOLGEN_NPU_BAD_COMMAND,
    TOOLGEN_NPU_DATA_FAULT      /* in its weight decoder or its own memory */
};

/* In the register STATUS: the NPU has stopped, and raised its interrupt. */
#define TOOLGEN_NPU_STOPPED (1u << 1)

/* Returns when the NPU has stopped, or after at least limit_ms. The default polls. */
void toolgen_npu_wait(const volatile uint32_t *status, uint32_t limit_ms);

/* Called around each use of the NPU, for threads that share it. The defaults do nothing. */
void toolgen_npu_lock(void);
void toolgen_npu_unlock(void);

/* Must not return, since the model has no valid outputs. The NPU has been stopped and unlocked.
 * `detail` is the register that showed the error, or the address that cannot be reached. */
void toolgen_npu_failed(enum toolgen_npu_error error, uint32_t detail);

#ifdef __cplusplus
}
#endif

#endif
