/* Start-up of an E8 Cortex-M55. The Secure Enclave has already started the PLL and released this core. */
#include "toolgen/core.h"

#define CLOCK_ENABLE TOOLGEN_REGISTER(0x1A602014)
#define SRAM_POWER_OFF TOOLGEN_REGISTER(0x1A60A004)
#define PERIPHERAL_CLOCKS TOOLGEN_REGISTER(0x4902F000)

/* An index into MAIR0, and the bits of RBAR. */
enum attribute { DEVICE, TRANSIENT_WRITE_THROUGH, WRITE_BACK, WRITE_THROUGH };
#define MAIR0 0xAAFF2204u
enum access { NO_EXECUTE = 1, READ_WRITE = 1 << 1, READ_ONLY = 3 << 1, OUTER_SHAREABLE = 2 << 3 };
#define REGION(origin, size, attribute, access) {(origin) | (access), ((origin) + (size) - 32) | (attribute) << 1 | 1}
#define MIB (1u << 20)

static const struct {
    uint32_t base, limit;
} regions[] = {
    /* Pin and clock registers lie in the Code region, which is cacheable unless the MPU says otherwise. */
    REGION(0x1A000000u, 16 * MIB, DEVICE, READ_WRITE | NO_EXECUTE),
    REGION(0x83000000u, 16 * MIB, DEVICE, READ_WRITE | NO_EXECUTE), /* OSPI registers */
    REGION(BOARD_SRAM0_ORIGIN, BOARD_SRAM0_SIZE, TRANSIENT_WRITE_THROUGH, READ_WRITE),
    REGION(0x02400000u, 4 * MIB, WRITE_BACK, READ_WRITE), /* SRAM1 */
    REGION(BOARD_OTHER_CORE_TCM, 16 * MIB, WRITE_BACK, READ_WRITE | OUTER_SHAREABLE),
    REGION(0xA0000000u, 512 * MIB, WRITE_BACK, READ_WRITE), /* OSPI0 */
    REGION(BOARD_MRAM_ORIGIN, BOARD_MRAM_SIZE, WRITE_THROUGH, READ_ONLY),
    REGION(0xC0000000u, 512 * MIB, WRITE_THROUGH, READ_ONLY), /* OSPI1 */
};

extern const uint32_t toolgen_sram0_bytes_used; /* from the linker script */

static void load_mpu(void)
{
    core_barrier();
    CORE_MPU_CTRL = 0;
    for (uint32_t count = CORE_MPU_TYPE >> 8 & 0xFF; count; count--) {
        CORE_MPU_RNR = count - 1;
        CORE_MPU_RLAR = 0;
    }
    CORE_MPU_MAIR0 = MAIR0;
    for (uint32_t i = 0; i < sizeof regions / sizeof *regions; i++) {
        CORE_MPU_RNR = i;
        CORE_MPU_RBAR = regions[i].base;
        CORE_MPU_RLAR = regions[i].limit;
    }
    CORE_MPU_CTRL = 7; /* on, in fault handlers too, with the default map behind it */
    core_barrier();
}

static void power_sram0(void)
{
    CLOCK_ENABLE |= 1u << 27;
    SRAM_POWER_OFF &= ~(1u << 9);
    SRAM_POWER_OFF &= ~(1u << 8);
    core_barrier();
    core_wait_us(60);
}

void board_init(void)
{
    TOOLGEN_REGISTER(BOARD_WAKE_UP_CONTROL) &= ~(1u << 8);
    CORE_PFCR = BOARD_PREFETCH_CONTROL;
    load_mpu();
    toolgen_enable_caches();
    PERIPHERAL_CLOCKS |= 3u << 30;
    if (toolgen_sram0_bytes_used) {
        power_sram0();
    }
}
