"""Bilinear resizing. C finds each pixel's four corners and their weights, and then its channels are blended."""

from __future__ import annotations

from toolgen.asm import Routine
from toolgen.backends.common.c_text import c_type, indent, loop_nest, plus
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import ops
from toolgen.ir.tensor import FLOAT32, INT8, INT32

PIXEL_CYCLES, CHANNEL_CYCLES = 36, 24
FEWEST_CHANNELS = 3  # that are worth a call


class Bilinear(Kernel[ops.Bilinear | ops.FixedBilinear]):
    serves = ops.Bilinear | ops.FixedBilinear

    @property
    def routine(self) -> Routine | None:
        """It makes one pixel from `corners` and `weights`, in place of C."""
        return None

    @property
    def ties_go_away(self) -> bool:
        return isinstance(self.op, ops.FixedBilinear)

    def cycles(self) -> float:
        blend = self.routine.call_cycles(self.target) if self.routine else CHANNEL_CYCLES * self.y.shape[3]
        return self.y.size // self.y.shape[3] * (PIXEL_CYCLES + blend)

    def blend(self, context: EmitContext) -> str:
        if self.routine:
            parameters = "void *pixel, const void *const corners[4], const int32_t weights[4]"
            return f"{context.routine('blend', parameters, self.routine.text)}(output, corners, weights);"
        kind, bits = c_type(self.x.dtype), 2 * self.op.share_bits
        values = [f"((const {kind} *)corners[{corner}])[n]" for corner in range(4)]
        if self.x.dtype == FLOAT32:
            context.include(C / "float32.h")
            terms = (f"sum = fused({x}, (float)weights[{n}] * 0x1p-{bits}f, sum);\n" for n, x in enumerate(values))
            body = f"float sum = 0.0f;\n{''.join(terms)}output[n] = sum;"
        else:
            total = "int32_t" if self.x.dtype == INT8 else "int64_t"
            terms = (f"sum += ({total}){x} * weights[{n}];\n" for n, x in enumerate(values))
            rounded = f"(sum + {1 << bits - 1}{' - (sum < 0)' * self.ties_go_away}) >> {bits}"
            body = f"{total} sum = 0;\n{''.join(terms)}output[n] = ({kind})({rounded});"
        return f"for (int n = 0; n < {self.y.shape[3]}; n++) {{\n{indent(body)}\n}}"

    def emit(self, context: EmitContext) -> str:
        (batch, _, width, channels), (rows, columns) = self.x.shape, self.op.size
        pixel_bytes, one = channels * self.x.dtype.itemsize, 1 << self.op.share_bits
        context.include(C / "bilinear.h")
        down, across = (
            context.constant(label, (self.op.blends(axis, self.x.shape[1 + axis]) * (step, step, 1)).astype(INT32))
            for axis, (label, step) in enumerate((("down", width * pixel_bytes), ("across", pixel_bytes)))
        )

        def pixel(image: str, row: str, column: str) -> str:
            where = f"{plus('input0', image)}, {plus(down, row)}, {plus(across, column)}"
            return (
                f"const void *corners[4];\nint32_t weights[4];\nfind_corners({where}, {one}, corners, weights);\n"
                f"{self.blend(context)}\noutput += {channels};"
            )

        return loop_nest([(batch, (self.x.size // batch, 0, 0)), (rows, (0, 3, 0)), (columns, (0, 0, 3))], 3, pixel)
