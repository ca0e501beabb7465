"""Run a command stream as the U55 would, one whole operation after another.

So it cannot see timing, a missing wait, a wrong block dependency or a wrong layout of the NPU's own buffers.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from toolgen.ir import Array, Window
from toolgen.ir.ops.convolution import convolve
from toolgen.npu.u55 import weights
from toolgen.npu.u55.memory import FeatureMap, Memory
from toolgen.npu.u55.stream import OPERATIONS, Registers, StreamError, commands
from toolgen.npu.u55.weights import SCALE_BYTES, Layout, Scales, Traversal
from toolgen.target.npu import SHRAM_KIB

_TABLE_BYTES = 2048  # at the end of the NPU's own memory, in slots of 256
_FIRST_TABLE = 16  # as an activation
_FORCED_RANGES = {2: "uint8", 3: "int8", 5: "int16"}

Rounding = IntEnum("Rounding", "DOUBLE TRUNCATE SINGLE", start=0)
Pooling = IntEnum("Pooling", "MAX AVERAGE REDUCE_SUM", start=0)
Elementwise = IntEnum("Elementwise", "MUL ADD SUB MIN MAX LRELU ABS CLZ SHR SHL", start=0)


def scale(values: Any, multiplier: Any, shift: Any, rounding: int) -> Array:
    """values * multiplier / 2^shift. Double rounding is TFLite's: first at bit 31, then away from zero."""
    values, shift = np.asarray(values, np.int64), np.asarray(shift, np.int64)
    if int(np.abs(values).max()) * int(np.max(np.abs(multiplier))) >= 1 << 63 or rounding > Rounding.SINGLE:
        raise StreamError("a scaling is out of range")
    product = values * multiplier
    if rounding == Rounding.TRUNCATE:
        return np.asarray(np.sign(product) * (np.abs(product) >> shift))
    if rounding == Rounding.DOUBLE:
        product = product + np.where(shift > 31, np.where(product < 0, -1 << 30, 1 << 30), 0)
    return np.where(shift > 0, (product >> np.maximum(shift - 1, 0)) + 1 >> 1, product)


def run(stream: bytes, memory: Memory, macs: int) -> None:
    """`macs` is the NPU's size. Raises StreamError."""
    _Interpreter(memory, macs).run(stream)


class _Interpreter:
    def __init__(self, memory: Memory, macs: int) -> None:
        self.memory, self.registers = memory, Registers()
        self.shram = np.zeros(SHRAM_KIB[macs] << 10, np.uint8)
        self.output_microblock = 4 if macs == 32 else 8

    def run(self, stream: bytes) -> None:
        operations: dict[str, Callable[[int], None]] = {
            "CONV": lambda _: self.convolve(depthwise=False),
            "DEPTHWISE": lambda _: self.convolve(depthwise=True),
            "POOL": self.pool,
            "ELEMENTWISE": self.elementwise,
            "DMA_START": lambda _: self.copy(),
        }
        for command in commands(stream):
            try:
                if command.name == "STOP":
                    return
                if command.name in operations:
                    operations[command.name](command.parameter)
                elif command.name not in OPERATIONS.values():  # the others only wait or signal
                    self.registers.set(command)
            except StreamError as error:
                error.offset = command.offset
                raise
            except (ValueError, IndexError) as error:  # sizes that contradict each other
                raise StreamError(f"the registers of a {command.name} do not fit together: {error}") from None
        raise StreamError("the stream ends without a STOP")

    def copy(self) -> None:
        registers, length = self.registers, self.registers["DMA0_LEN"]
        source, target = registers["DMA0_SRC"], registers["DMA0_DST"]
        if registers.field("DMA0_SRC_REGION", 15, 3) or registers.field("DMA0_DST_REGION", 15, 9):
            raise StreamError("a DMA has strides, or reads the NPU's own memory")
        if (source | target | length) % 16:
            raise StreamError("a DMA is not aligned")
        data = self.memory.view(registers["DMA0_SRC_REGION"], source, source + length)
        if not registers.flag("DMA0_DST_REGION", 8):
            self.memory.view(registers["DMA0_DST_REGION"], target, target + length, writing=True)[:] = data
        elif target + length <= len(self.shram):
            self.shram[target : target + length] = data
        else:
            raise StreamError("a DMA overruns the NPU's own memory")

    def convolve(self, depthwise: bool) -> None:
        registers, window, ifm = self.registers, self.window(), self.feature_map("IFM")
        depth = self.output_shape[2]
        x = self.windowed_input(window, depth if depthwise else registers["IFM_DEPTH_M1"] + 1)
        dense = Traversal.KERNEL_FIRST if registers.flag("KERNEL_STRIDE", 2) else Traversal.DEPTH_FIRST
        reach = 4 if registers.flag("KERNEL_STRIDE", 5) else 8
        layout = Layout(
            shape=(depth, *window.kernel, 1 if depthwise else x.shape[3]),
            traversal=Traversal.DEPTHWISE if depthwise else dense,
            output_block=registers["OFM_BLK_DEPTH_M1"] + 1,
            output_microblock=self.output_microblock,
            sub_kernel=(reach // window.dilation[0], reach // window.dilation[1]),
            input_bytes=ifm.dtype.itemsize,
        )
        kernel = weights.decode(self.constants("WEIGHT").tobytes(), layout)
        sums = convolve(x, 0, kernel, window)[0]
        self.store(self.scaled(self.accumulated(sums)))

    def pool(self, mode: int) -> None:
        window, depth = self.window(), self.output_shape[2]
        x = self.windowed_input(window, self.registers["IFM_DEPTH_M1"] + 1 if mode == Pooling.REDUCE_SUM else depth)
        if mode == Pooling.MAX:
            self.store(reduce(np.maximum, (under for *_, under in window.taps(x, -1 << 32)))[0])
        elif mode > Pooling.REDUCE_SUM or window.padded:
            raise StreamError("the rounding of a padded average is not documented")
        else:
            sums = reduce(np.add, (under for *_, under in window.taps(x)))[0]
            sums = sums.sum(-1, keepdims=True) if mode == Pooling.REDUCE_SUM else sums
            self.store(self.scaled(self.accumulated(sums)))

    def elementwise(self, mode: int) -> None:
        ifm, rounding = self.feature_map("IFM"), self.registers.field("OFM_PRECISION", 15, 14)
        a = ifm.read(self.output_shape)
        has_32_bits = 4 in (ifm.dtype.itemsize, self.feature_map("OFM").dtype.itemsize)
        if mode == Elementwise.LRELU:
            result = np.where(a < 0, self.scaled(a), a)
        elif mode == Elementwise.ABS:
            result = self.scaled(np.abs(a), shift_only=has_32_bits)
        elif mode == Elementwise.CLZ:
            result = 32 - np.frexp(a & 0xFFFFFFFF)[1]
        else:
            b = self.second_operand()
            a, b = (b, a) if self.registers.flag("IFM2_BROADCAST", 6) else (a, b)
            if mode in (Elementwise.ADD, Elementwise.SUB):
                a, b = self.addends(a, b, ifm.dtype.itemsize)
                result = self.scaled(a + b if mode == Elementwise.ADD else a - b, shift_only=has_32_bits)
            elif mode == Elementwise.MUL:
                result = self.scaled(a * b, shift_only=has_32_bits)
            elif mode in (Elementwise.MIN, Elementwise.MAX):
                result = (np.minimum if mode == Elementwise.MIN else np.maximum)(a, b)
            elif mode == Elementwise.SHR:
                result = scale(a, 1, b & 63, rounding)
            elif mode == Elementwise.SHL:
                result = a << (b & 31)
            else:
                raise StreamError(f"unknown element-wise operation {mode}")
        self.store(np.broadcast_to(result, self.output_shape))

    def second_operand(self) -> Array:
        registers, ifm2 = self.registers, self.feature_map("IFM2")
        if registers.flag("IFM2_BROADCAST", 7):
            return np.array(registers.number("IFM2_SCALAR", ifm2.signed) - ifm2.zero_point, np.int64)
        extents = enumerate(self.output_shape)
        return ifm2.read([1 if registers.flag("IFM2_BROADCAST", axis) else extent for axis, extent in extents])

    def addends(self, a: Array, b: Array, element_bytes: int) -> tuple[Array, Array]:
        """Either each has a 16-bit factor, or one has a 32-bit factor with a shift and the other a fixed one."""
        registers, mode = self.registers, self.registers.field("IFM_PRECISION", 9, 8)
        if element_bytes == 4:
            return a, b
        if mode == 0:
            return a * (registers["OPA_SCALE"] & 0xFFFF), b * (registers["OPB_SCALE"] & 0xFFFF)
        headroom = 20 if element_bytes == 1 else 15
        shift, rounding = registers.field("OPA_SCALE", 5, 0) + headroom, registers.field("IFM_PRECISION", 15, 14)
        if mode == 1:
            return scale(a << headroom, registers["OPA_SCALE"], shift, rounding), b << headroom - 1
        return a << headroom - 1, scale(b << headroom, registers["OPA_SCALE"], shift, rounding)

    def accumulated(self, sums: Array) -> Array:
        bits = {0: 32, 1: 40}.get(self.registers["ACC_FORMAT"])
        if not bits:
            raise StreamError("the accumulators are not integers")
        return (sums + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)

    def scaled(self, values: Array, shift_only: bool = False) -> Array:
        registers, rounding = self.registers, self.registers.field("OFM_PRECISION", 15, 14)
        if registers.flag("OFM_PRECISION", 8):
            return scale(
                values, 1 if shift_only else registers["OFM_SCALE"], registers.field("OFM_SCALE", 5, 0), rounding
            )
        records, needed = self.constants("SCALE"), SCALE_BYTES * self.output_shape[2]
        if len(records) < needed:
            raise StreamError("the scale stream ends early")
        scales = Scales.decode(records[:needed])
        return scale(values + scales.bias, scales.scale, scales.shift, rounding)

    def store(self, values: Array) -> None:
        """Add the zero point, clamp, look up, and write."""
        registers, ofm = self.registers, self.feature_map("OFM")
        function, forced = registers.field("ACTIVATION", 4, 0), registers.field("ACTIVATION", 14, 12)
        limits = np.iinfo(_FORCED_RANGES.get(forced) or ofm.dtype.name)
        values = np.clip(values + ofm.zero_point, limits.min, limits.max)
        if limits.bits < 32:
            low, high = (registers.number(f"ACTIVATION_{end}", signed=limits.min < 0) for end in ("MIN", "MAX"))
            values = np.clip(values, low, high)
        if function >= _FIRST_TABLE and limits.bits == 8:
            table = self.shram[-_TABLE_BYTES:][256 * (function - _FIRST_TABLE) :].view(ofm.dtype)
            values = table[values - limits.min]
        elif function:
            raise StreamError("tanh, sigmoid and 16-bit tables are not implemented")
        ofm.write(values)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.registers[f"OFM_{axis}_M1"] + 1 for axis in ("HEIGHT", "WIDTH", "DEPTH"))

    def feature_map(self, name: str) -> FeatureMap:
        return FeatureMap(name, self.registers, self.memory)

    def constants(self, name: str) -> Array:
        start, length = self.registers[f"{name}_BASE"], self.registers[f"{name}_LENGTH"]
        if (start | length) % 16:
            raise StreamError(f"the {name.lower()} stream is not aligned")
        return self.memory.view(self.registers[f"{name}_REGION"], start, start + length)

    def window(self) -> Window:
        registers = self.registers

        def bits(high: int, low: int) -> int:
            return registers.field("KERNEL_STRIDE", high, low)

        dilation = (bits(4, 4) + 1, bits(3, 3) + 1)
        return Window(
            kernel=(registers["KERNEL_HEIGHT_M1"] // dilation[0] + 1, registers["KERNEL_WIDTH_M1"] // dilation[1] + 1),
            stride=((bits(11, 9) << 1 | bits(1, 1)) + 1, (bits(8, 6) << 1 | bits(0, 0)) + 1),
            before=(registers["IFM_PAD_TOP"], registers["IFM_PAD_LEFT"]),
            after=(registers["IFM_PAD_BOTTOM"], registers["IFM_PAD_RIGHT"]),
            dilation=dilation,
        )

    def windowed_input(self, window: Window, depth: int) -> Array:
        """[1, height, width, depth]. No register holds that size: it follows from the output and the window."""
        height, width = (
            (extent - 1) * window.stride[axis] + window.span[axis] - window.before[axis] - window.after[axis]
            for axis, extent in enumerate(self.output_shape[:2])
        )
        if min(height, width) < 1:
            raise StreamError("the window covers nothing but padding")
        ifm, upscale = self.feature_map("IFM"), self.registers["IFM_UPSCALE"]
        if not upscale:
            return ifm.read((height, width, depth))[None]
        doubled = ifm.read((-(-height // 2), -(-width // 2), depth)).repeat(2, 0).repeat(2, 1)
        if upscale == 2:  # for a transposed convolution: zeros between the elements, not copies
            doubled[1::2] = doubled[:, 1::2] = 0
        return doubled[None, :height, :width]
