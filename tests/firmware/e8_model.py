"""The Alif E8's memory map and registers around Unicorn's Cortex-M33. It objects where the chip would misbehave."""

import random
import struct
from collections import defaultdict
from dataclasses import dataclass

import unicorn
from unicorn import arm_const as arm

MRAM, SRAM0, DTCM = 0x80000000, 0x02000000, 0x20000000
VTOR, CCR, SHCSR, CPACR, MPU_CTRL, MPU_RNR, MPU_RBAR, MPU_RLAR, MAIR0 = (
    0xE000ED00 + offset for offset in (0x08, 0x14, 0x24, 0x88, 0x94, 0x98, 0x9C, 0xA0, 0xC0)
)
ICIALLU, DCISW, DCCSW, DEMCR, DWT_CTRL, CYCCNT, SYST_CSR = (
    0xE000EF50, 0xE000EF60, 0xE000EF6C, 0xE000EDFC, 0xE0001000, 0xE0001004, 0xE000E010,
)  # fmt: skip
CLK_ENA, SRAM_POWER, EXPMST0, UART_CTRL = 0x1A602014, 0x1A60A004, 0x4902F000, 0x4902F008
CACHE_LINES = 1024
SLICE = 200  # instructions between looks at the timer


@dataclass(frozen=True)
class Core:
    dtcm_bytes: int
    clock_hz: int
    wake_up: int
    uart: int
    uart_clock_bits: int
    pins: dict


CORES = {
    "hp": Core(1 << 20, 400_000_000, 0x1A604000, 0x4901C000, 0x1010, {0x1A603184: 0x290002, 0x1A603188: 0x280002}),
    "he": Core(256 << 10, 160_000_000, 0x1A604010, 0x4901A000, 0x0404, {0x1A603020: 0x290001, 0x1A603024: 0x280001}),
}


class Violation(AssertionError):
    pass


class E8:
    """Also a serial port: reading it runs the core."""

    name, seconds_per_byte = "the E8 model", 0.0

    def __init__(self, binary, address, core="hp", cycles_per_slice=SLICE):
        self.core, self.address, self._cycles_per_slice = CORES[core], address, cycles_per_slice
        self.writes = []  # (address, value) of each register write, in order
        self.registers = defaultdict(int, {SRAM_POWER: 0x3300, self.core.wake_up: 0x100, CYCCNT: 0xFFFF0000})
        self.registers |= {0xE000ED90: 16 << 8, 0xE000ED78: 3, 0xE000ED80: 255 << 13 | 3 << 3 | 1}
        self.mpu = {index: [0x1A000000, 0x1AFFFFE3] for index in range(16)}  # left by whatever ran before
        self.instructions, self.timed_slices, self.sram_used = 0, 0, False
        self._powered_at, self._violation, self._sent, self._received = None, None, bytearray(), bytearray()
        self._divisor = {}

        self.cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M33)
        for origin, size in ((0, 256 << 10), (DTCM, self.core.dtcm_bytes), (SRAM0, 4 << 20)):
            cpu.mem_map(origin, size)
            cpu.mem_write(origin, random.Random(origin).randbytes(size))
        cpu.mem_map(MRAM, 0x580000, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        cpu.mem_write(address, binary)
        access = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        cpu.hook_add(access, self._touch_sram, begin=SRAM0, end=SRAM0 + (4 << 20) - 1)
        for page in (0x1A602000, 0x1A603000, 0x1A604000, 0x1A60A000, 0x4902F000, 0xE0001000, 0xE000E000, 0xE001E000):
            cpu.mmio_map(page, 0x1000, self._read, page, self._write, page)
        cpu.mmio_map(self.core.uart, 0x1000, self._read_uart, None, self._write_uart, None)
        self._pc = struct.unpack_from("<I", binary, 4)[0]  # the stack pointer is left unset, as a debugger may

    def read(self):
        for _ in range(100):
            self._run(self._pc, count=SLICE)
            self._pc = self.cpu.reg_read(arm.UC_ARM_REG_PC)
            self.instructions += SLICE
            if self.registers[DEMCR] >> 24 & self.registers[DWT_CTRL] & 1:
                self.registers[CYCCNT] = (self.registers[CYCCNT] + self._cycles_per_slice) & 0xFFFFFFFF
            if self.registers[SYST_CSR] == 7:
                self.timed_slices += 1
                if self._cycles_per_slice >= 1 << 24 and not self.cpu.reg_read(arm.UC_ARM_REG_PRIMASK):
                    self._tick()
        sent, self._sent = bytes(self._sent), bytearray()
        return sent

    def write(self, data):
        self._received += data

    def attribute(self, address):
        """The MAIR byte and access bits of the one MPU region that covers an address, or None."""
        covering = [(b, e) for b, e in self.mpu.values() if e & 1 and b & ~31 <= address <= e | 31]
        self._require(len(covering) < 2, f"MPU regions overlap at {address:#x}")
        if covering and self.registers[MPU_CTRL] & 1:
            return self.registers[MAIR0] >> 8 * (covering[0][1] >> 1 & 7) & 0xFF, covering[0][0] & 7
        return None

    def _run(self, start, until=0xFFFFFFF0, count=0):
        try:
            self.cpu.emu_start(start | 1, until, count=count)
        except unicorn.UcError as error:
            self._require(False, f"{error} at pc {self.cpu.reg_read(arm.UC_ARM_REG_PC):#x}")
        if self._violation:
            raise Violation(self._violation)

    def _tick(self):
        saved = self.cpu.context_save()
        self.cpu.reg_write(arm.UC_ARM_REG_SP, self.cpu.reg_read(arm.UC_ARM_REG_SP) - 32 & ~7)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, self.address | 1)
        self._run(struct.unpack("<I", self.cpu.mem_read(self.registers[VTOR] + 60, 4))[0], until=self.address)
        self.cpu.context_restore(saved)

    def _require(self, condition, message):
        if not condition and not self._violation:
            self._violation = message
            self.cpu.emu_stop()

    def _touch_sram(self, *_):
        self.sram_used = True
        waited = self._powered_at is not None and self.instructions - self._powered_at >= 60e-6 * self.core.clock_hz
        self._require(waited and self.registers[CLK_ENA] >> 27 & 1, "SRAM0 is unpowered")

    def _check_cacheability(self, address):
        if address >> 24 == 0x1A and self.registers[CCR] >> 16 & 1:
            self._require(self.attribute(address) == (0x04, 0b011), f"the register at {address:#x} is cached")

    def _read(self, cpu, offset, size, page):
        self._check_cacheability(page + offset)
        return self.registers[page + offset]

    def _write(self, cpu, offset, size, value, page):
        address = page + offset
        self._check_cacheability(address)
        self.registers[address] = value
        self.writes.append((address, value))
        if address in (MPU_RBAR, MPU_RLAR):
            self.mpu[self.registers[MPU_RNR]][address == MPU_RLAR] = value
        if address == SRAM_POWER and not value & 0x300:
            self._powered_at = self.instructions

    def _check_uart_clock(self):
        bits = self.core.uart_clock_bits
        clocked = self.registers[UART_CTRL] & bits == bits and self.registers[EXPMST0] >> 30 == 3
        self._require(clocked, "the UART is unclocked")

    def _read_uart(self, cpu, offset, size, _):
        self._check_uart_clock()
        if offset == 0x7C:
            return 0b110 | bool(self._received) << 3
        return self._received.pop(0) if offset == 0 else self.registers[self.core.uart + offset]

    def _write_uart(self, cpu, offset, size, value, _):
        self._check_uart_clock()
        line = self.registers[self.core.uart + 0x0C]
        if offset == 0xC0 or (offset in (0, 4) and line & 0x80):
            self._divisor[offset] = value
        elif offset == 0:
            self._require(all(self.registers[pin] == word for pin, word in self.core.pins.items()), "pins are not set")
            self._require((line, self._divisor) == (3, {0: 54, 4: 0, 0xC0: 4}), "the UART is not at 115200 8N1")
            self._sent.append(value)
        else:
            self.registers[self.core.uart + offset] = value
