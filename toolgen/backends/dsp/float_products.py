"""Float convolutions and matrix products on a scalar FPU.

On a Cortex-M4 a fused multiply-add takes three cycles, and a load two, or one behind another load. So a tile loads all
that the 32 registers hold, and then multiplies. The order is the point, so the scheduler does not see this code.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from toolgen.backends.common.float_products import Blocks, ProductKernel, Products, Tiles
from toolgen.backends.kernel import EmitContext
from toolgen.ir import ops

REGISTERS, ZERO = 32, "s31"
MOST_SUMS, MOST_PIXELS, MOST_STEPS = 20, 12, 8
MACS_A_TURN = 64  # so many hide the cost of a loop
REACH = 1020  # of vldr and vstr, either way
LINES, OFFSET = "r2", "r3"
COUNTERS = ("r6", "r7", "r8", "r9", "r10")


class Cursor:
    """A pointer register, and where it points. Offsets are in floats; inside a loop, they are its first turn's."""

    def __init__(self, text: Text, register: str) -> None:
        self.text, self.register, self.at = text, register, 0

    def seek(self, offset: int) -> None:
        self.text.add(self.register, 4 * (offset - self.at))
        self.at = offset

    def address(self, offset: int) -> str:
        if abs(4 * (offset - self.at)) > REACH:
            self.seek(offset + REACH // 4)
        return f"[{self.register}, #{4 * (offset - self.at)}]"


class Text:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def __call__(self, mnemonic: str, operands: str) -> None:
        self.lines.append(f"    {mnemonic:<14} {operands}")

    def add(self, register: str, step: int) -> None:
        for part in filter(None, (abs(step) & mask for mask in (0xFFF, 0xFF000, 0xFF00000))):
            self("add" if step > 0 else "sub", f"{register}, {register}, #{part}")

    @contextmanager
    def loop(self, turns: int, steps: dict[Cursor, int]) -> Iterator[None]:
        if turns == 1:
            yield
            return
        counter, starts = COUNTERS[self._depth], {cursor: cursor.at for cursor in steps}
        self._depth += 1
        self("movw", f"{counter}, #{turns & 0xFFFF}")
        if turns >> 16:
            self("movt", f"{counter}, #{turns >> 16}")
        self.lines.append(f"{self._depth}:")
        yield
        for cursor, step in steps.items():
            cursor.seek(starts[cursor] + step)
            cursor.at = starts[cursor] + turns * step
        self("subs", f"{counter}, {counter}, #1")
        self("bne", f"{self._depth}b")
        self._depth -= 1


class Row:
    def __init__(self, products: Products, blocks: Blocks) -> None:
        self.products, self.channels, self.text = products, blocks.channels, Text()
        text = self.text
        self.output, self.weights, self.offset, self.lines = (
            Cursor(text, name) for name in ("r0", "r1", OFFSET, LINES)
        )
        self.weight_stride = products.weight_stride or blocks.channels
        text("push", "{r4, r6-r10, lr}")
        text("vpush", "{s16-s31}")
        text("lsl", f"{OFFSET}, {OFFSET}, #2")
        text("mov", "r4, #0")
        text("vmov", f"{ZERO}, r4")
        steps = {self.output: blocks.channels, self.weights: blocks.weight_step, self.offset: blocks.offset_step}
        least = 1 + products.alternates  # products of each sum, whose operands must fit beside the sums
        fitting = (REGISTERS - 1 - least * blocks.channels) // (blocks.channels + least)
        with text.loop(blocks.count, steps | {self.lines: 0}):
            for tiles in products.tiles(min(MOST_SUMS // blocks.channels, MOST_PIXELS, fitting)):
                steps = {self.output: products.output_stride, self.offset: products.pixel_stride}
                steps = {cursor: step * tiles.pixels for cursor, step in steps.items()}
                with text.loop(tiles.count, steps | {self.weights: 0, self.lines: 0}):
                    self._tile(tiles)
        text("vpop", "{s16-s31}")
        text("pop", "{r4, r6-r10, pc}")

    def _tile(self, tiles: Tiles) -> None:
        products, text, sums = self.products, self.text, list(product(range(tiles.pixels), range(self.channels)))
        self.offset.seek(tiles.first * products.pixel_stride)
        for index, (_, channel) in enumerate(sums):
            start = ("vldr", self.weights.address(channel)) if products.has_bias else ("vmov.f32", ZERO)
            text(start[0], f"s{index}, {start[1]}")
        line_weights = products.runs * products.length * self.weight_stride
        unrolled = products.lines if products.lines * line_weights <= 9 else 1
        with text.loop(products.lines // unrolled, {self.lines: 1, self.weights: line_weights}):
            for line in range(unrolled):
                text("ldr", f"r4, [{LINES}, #{4 * (line - self.lines.at)}]")
                text("add", f"r4, r4, {OFFSET}")
                self._line(tiles, Cursor(text, "r4"), products.has_bias * self.channels + line * line_weights)
        self.lines.seek(0)
        for index, (pixel, channel) in enumerate(sums):
            text("vstr", f"s{index}, {self.output.address((tiles.first + pixel) * products.output_stride + channel)}")

    def _line(self, tiles: Tiles, inputs: Cursor, first_weight: int) -> None:
        products, text, length = self.products, self.text, self.products.length
        batch = self._batch(tiles.pixels)
        unroll = batch * -(-min(MACS_A_TURN // (tiles.pixels * self.channels), 16) // batch)
        turns = 0 if tiles.at_edge or length < 2 * unroll else length // unroll

        def multiply(start: int, stop: int) -> None:
            for k in range(start, stop, batch):
                self._multiply(tiles, inputs, first_weight, range(k, min(k + batch, stop)))

        with text.loop(products.runs, {inputs: products.run_stride, self.weights: length * self.weight_stride}):
            if turns:
                with text.loop(
                    turns, {inputs: unroll * products.input_stride, self.weights: unroll * self.weight_stride}
                ):
                    multiply(0, unroll)
            multiply(turns * unroll, length)

    def _batch(self, pixels: int) -> int:
        """How many products of each sum can have their operands in registers together."""

        def registers(steps: int) -> int:
            inputs = {self._input(pixel, k) for pixel in range(pixels) for k in range(steps)}
            return (pixels + steps) * self.channels + len(inputs)

        choices = range(2, MOST_STEPS + 1, 2) if self.products.alternates else range(1, MOST_STEPS + 1)
        return max(steps for steps in choices if registers(steps) < REGISTERS)

    def _input(self, pixel: int, k: int) -> int:
        return pixel * self.products.pixel_stride + k * self.products.input_stride - self.products.padding

    def _multiply(self, tiles: Tiles, inputs: Cursor, first_weight: int, steps: range) -> None:
        text, channels, products = self.text, self.channels, self.products
        free = (f"s{number}" for number in range(tiles.pixels * channels, REGISTERS - 1))
        places = list(product(steps, range(tiles.pixels)))
        x = {self._input(pixel, k): ZERO for k, pixel in places}
        for offset in sorted({self._input(p, k) for k, p in places if not products.is_padding(tiles.first + p, k)}):
            x[offset] = next(free)
            text("vldr", f"{x[offset]}, {inputs.address(offset)}")
        w = {place: next(free) for place in product(steps, range(channels))}
        for (k, channel), register in w.items():
            text("vldr", f"{register}, {self.weights.address(first_weight + k * self.weight_stride + channel)}")
        for k in steps:
            terms = [
                (f"s{p * channels + n}", x[self._input(p, k)], w[k, n])
                for p in range(tiles.pixels)
                for n in range(channels)
            ]
            if products.alternates and k % 2:
                for _, a, b in terms:
                    text("vmul.f32", f"{b}, {a}, {b}")
                for total, _, b in terms:
                    text("vadd.f32", f"{total}, {total}, {b}")
            else:
                for term in terms:
                    text("vfma.f32", ", ".join(term))


class FloatProducts(ProductKernel):
    serves = ops.FloatConv | ops.FloatMatMul
    cycles_per_mac, cycles_per_element = 3.7, 2

    @property
    def kind(self) -> str:
        return "depthwise" if self.is_depthwise else super().kind

    def block_channels(self, products: Products, channels: int) -> int:
        most = 1 if self.is_depthwise else {1: 9, 2: 9, 3: 6}.get(products.width, 4)
        return -(-channels // -(-channels // most))

    @property
    def spans_groups(self) -> bool:
        return self.is_depthwise

    def row(self, context: EmitContext, products: Products, blocks: Blocks) -> str:
        parameters = "float *output, const float *weights, const float *const *lines, int offset"
        function = context.routine("products_f32", parameters, "\n".join(Row(products, blocks).text.lines))
        return f"{function}({blocks.output}, {blocks.weights}, {blocks.lines}, {blocks.offset});"
