"""Float convolutions and matrix products. A tile is a few pixels by a few vectors, each of four output channels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from toolgen.asm import Code, Pointer, Routine
from toolgen.backends.common.float_products import Blocks, ProductKernel, Products, Tiles
from toolgen.backends.helium.lanes import LANES
from toolgen.backends.helium.vectors import VECTOR_BYTES
from toolgen.backends.kernel import EmitContext
from toolgen.ir import ops

OUTPUT, WEIGHTS, LINES, OFFSET = Pointer("r0"), Pointer("r1"), Pointer("r2"), "r3"
MOST_SUMS = 6  # vectors
DEPTHWISE_PIXELS, DEPTHWISE_TAPS = 4, 3  # with one vector of input, they fill the registers
REACH = {"ldr": range(-255, 4096), "vldrw.u32": range(-508, 509)}


class Cursor:
    """A pointer into a line. Loads use an offset from it, so it moves only when that does not reach."""

    def __init__(self, code: Code, line: str) -> None:
        self.code, self.register, self.at = code, line, 0

    def seek(self, offset: int) -> None:
        step, self.at = offset - self.at, offset
        for part in (abs(step) & mask for mask in (0xFFF, 0xFF000, 0xFF00000)):
            if part:
                self.code(f"{'add' if step > 0 else 'sub'} {self.register}, {self.register}, #{part}")

    def load(self, mnemonic: str, offset: int) -> str:
        if offset - self.at not in REACH[mnemonic]:
            self.seek(offset + 508 * (mnemonic != "ldr"))
        target = self.code.scalar() if mnemonic == "ldr" else self.code.vector()
        self.code(f"{mnemonic} {target}, [{self.register}, #{offset - self.at}]")
        return target

    @contextmanager
    def loop(self, turns: int, step: int, weight_step: int) -> Iterator[None]:
        start = self.at
        with self.code.loop(turns, {WEIGHTS: weight_step}):
            yield
            if turns > 1:
                self.seek(start + step)
        if turns != 1:
            self.at = start + turns * step


class Tile:
    def __init__(self, code: Code, products: Products, channels: int, tiles: Tiles, is_depthwise: bool) -> None:
        self.code, self.products, self.channels, self.pixels = code, products, channels, tiles.pixels
        self.tiles, self.unrolls_lines = tiles, is_depthwise and products.lines * products.length <= 9
        self.vectors = -(-channels // LANES)
        self.weight_step = 4 * (products.weight_stride or LANES * self.vectors)
        self.first_weight = WEIGHTS + self.weight_step * products.has_bias
        self.steps, self.multiply = (DEPTHWISE_TAPS, self._slide) if is_depthwise else (4, self._broadcast)
        self.sums: list[list[str]] = []

    def write(self, output: Pointer) -> None:
        code, products, step = self.code, self.products, self.weight_step
        self.sums = [[self._start(vector) for vector in range(self.vectors)] for _ in range(self.pixels)]
        line_step = products.runs * products.length * step
        with code.loop(1 if self.unrolls_lines else products.lines, {LINES: 4, WEIGHTS: line_step}):
            for line in range(products.lines if self.unrolls_lines else 1):
                self._line(Cursor(code, code.load("ldr", LINES + 4 * line)))
                self.first_weight += line_step
        if self.channels % LANES:
            code.first_lanes(self.channels % LANES, 32)
        for pixel, sums in enumerate(self.sums):
            for vector, total in enumerate(sums):
                target = output + 4 * (pixel * products.output_stride + LANES * vector)
                code.store("vstrw.32", total, target, predicated=LANES * (vector + 1) > self.channels)
        code(f"add {OFFSET}, {OFFSET}, {code.temporary(self.pixels * products.pixel_stride)}")

    def _line(self, cursor: Cursor) -> None:
        products, step = self.products, self.weight_step
        turns = 0 if self.tiles.at_edge else products.length // self.steps
        self.code(f"add {cursor.register}, {cursor.register}, {OFFSET}, lsl #2")
        with cursor.loop(products.runs, 4 * products.run_stride, products.length * step):
            with cursor.loop(turns, 4 * self.steps * products.input_stride, self.steps * step):
                self.multiply(cursor, range(self.steps))
            for k in range(turns * self.steps, products.length, self.steps):
                self.multiply(cursor, range(k, min(k + self.steps, products.length)))

    def _start(self, vector: int) -> str:
        code = self.code
        return code.load("vldrw.u32", WEIGHTS + 16 * vector) if self.products.has_bias else code.new("vmov.i32", "#0")

    def _weights(self, k: int, vector: int = 0) -> str:
        return self.code.load("vldrw.u32", self.first_weight + k * self.weight_step + 16 * vector)

    def _offset(self, pixel: int, k: int) -> int:
        return 4 * (pixel * self.products.pixel_stride + k * self.products.input_stride - self.products.padding)

    def _broadcast(self, cursor: Cursor, steps: range) -> None:
        """Each input is a scalar that multiplies vectors of weights."""
        for k in steps:
            inputs: dict[int, str] = {}
            for vector in range(self.vectors):
                weights = self._weights(k, vector)
                for pixel, sums in enumerate(self.sums):
                    x = inputs[pixel] = inputs.get(pixel) or cursor.load("ldr", self._offset(pixel, k))
                    if self.products.alternates and k % 2:
                        self.code(f"vmul.f32 {weights}, {weights}, {x}")
                        self.code(f"vadd.f32 {sums[vector]}, {sums[vector]}, {weights}")
                    else:
                        self.code(f"vfma.f32 {sums[vector]}, {weights}, {x}")

    def _slide(self, cursor: Cursor, steps: range) -> None:
        """Each vector of input is loaded once, and meets every tap that reaches it."""
        weights: dict[int, str] = {}
        meetings = sorted((self._offset(pixel, k), k, pixel) for pixel in range(self.pixels) for k in steps)
        for offset, group in groupby(meetings, lambda meeting: meeting[0]):
            x = ""
            for _, k, pixel in group:
                is_padding = self.products.is_padding(self.tiles.first + pixel, k)
                x = x or (self.code.number(0) if is_padding else cursor.load("vldrw.u32", offset))
                weights[k] = weights.get(k) or self._weights(k)
                self.code(f"vfma.f32 {self.sums[pixel][0]}, {weights[k]}, {x}")


def _row(products: Products, blocks: Blocks, is_depthwise: bool) -> str:
    code, pixel_bytes = Code(), 4 * products.output_stride
    most_pixels = DEPTHWISE_PIXELS if is_depthwise else MOST_SUMS // -(-blocks.channels // LANES)
    with code.loop(blocks.count, {OUTPUT: 4 * blocks.channels, WEIGHTS: 4 * blocks.weight_step}):
        for tiles in products.tiles(most_pixels):
            with code.loop(tiles.count, {OUTPUT: tiles.pixels * pixel_bytes}):
                Tile(code, products, blocks.channels, tiles, is_depthwise).write(OUTPUT + tiles.first * pixel_bytes)
        code(f"add {OFFSET}, {OFFSET}, {code.temporary(blocks.offset_step - products.width * products.pixel_stride)}")
    return Routine(code).text


class FloatProducts(ProductKernel):
    serves = ops.FloatConv | ops.FloatMatMul
    lanes, over_read = LANES, VECTOR_BYTES
    cycles_per_mac, cycles_per_element = 0.7, 1

    @property
    def kind(self) -> str:
        return "depthwise" if self.is_depthwise else super().kind

    @property
    def spans_groups(self) -> bool:
        return self.is_depthwise

    def block_channels(self, products: Products, channels: int) -> int:
        return min(channels, LANES * (1 if self.is_depthwise else MOST_SUMS if products.width == 1 else MOST_SUMS // 2))

    def row(self, context: EmitContext, products: Products, blocks: Blocks) -> str:
        parameters = "float *output, const float *weights, const float *const *lines, int offset"
        function = context.routine("products_f32", parameters, _row(products, blocks, self.is_depthwise))
        return f"{function}({blocks.output}, {blocks.weights}, {blocks.lines}, {blocks.offset});"

    def row_copier(self, context: EmitContext) -> str:
        code, length = Code(vectors=4), self.x.shape[2] * self.x.shape[3]

        def copy(start: int, is_partial: bool) -> None:
            x = code.load("vldrw.u32", Pointer("r1", 4 * start))
            code.store("vstrw.32", x, OUTPUT + 4 * start, predicated=is_partial)

        code.sweep(length, LANES, {OUTPUT: 4, Pointer("r1"): 4}, copy)
        return context.routine("copy_f32", "float *to, const float *from", Routine(code).text)
