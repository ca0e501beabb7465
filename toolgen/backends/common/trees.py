"""Decision trees as Thumb-2 code, and what every kernel for trees shares.

A search first ranks each feature among the limits that any node has for it. A node then compares that rank with its
own limit's, which fits an instruction of two bytes because ranks are counted afresh from every 256th:

    ldr   r1, [r0, #8]     the rank, less 256 times the window, and at least 0; -1 for NaN
    movs  r2, #4           the leaf, if a child is one
    cmp   r1, #97
    bhi   3f               unsigned, so NaN is above; a node that sends it below is signed

So a node takes about 9 bytes of code and 4 for its limit, which boosted trees share between many nodes. The limits of
small whole numbers differ in only a few bits. Those bits of the feature then serve as its rank, with no search.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from toolgen.backends.common.c_text import literal, loop_nest, plus
from toolgen.backends.kernel import EmitContext, Kernel
from toolgen.backends.portable.sources import C
from toolgen.ir import Array, Node
from toolgen.ir.footprint import Footprint
from toolgen.ir.ops.trees import TreeEnsemble
from toolgen.target import Cost, Feature, Target

WINDOW = 256
BASES = ("r0", "r3", "r4", "r5", "r6")  # each reaches 32 ranks with a short load
MAX_WORDS = 1024  # that a long load reaches
MAX_TREE_NODES = 50_000  # that a conditional branch crosses
ACCUMULATORS = ("r9", "r10", "r11")  # for the first columns
BYTES_PER_INSTRUCTION = 2.3
FIND_NAN = ("cmp r6, r1, lsl #1", "sbcs r5, r5")  # all ones if r1 is one


def narrowest(values: Array) -> Array:
    return values.astype(np.min_scalar_type(values.max()))


class TreeKernel(Kernel[TreeEnsemble]):
    """Its scratch holds the sums, and then a word or more for each feature that is read."""

    kind = "trees"

    @abstractmethod
    def add_leaves(self, context: EmitContext, features: str) -> str:
        """C that adds to `sums`."""

    @property
    @abstractmethod
    def words(self) -> int: ...

    @cached_property
    def visits(self) -> float:
        """Nodes that one row passes, if it is as likely to end at one leaf as at another."""
        count = len(self.op.features)
        leaves, depths = [0] * count, [0] * count
        for node, children in reversed(list(enumerate(self.op.children.tolist()))):
            leaves[node] = sum(leaves[child] if child < count else 1 for child in children)
            depths[node] = leaves[node] + sum(depths[child] for child in children if child < count)
        return sum(depths[root] / leaves[root] for root in self.op.roots)

    @cached_property
    def form(self) -> str:
        """What a leaf is: one value, a vote that adds 1 to one sum, or a row of values."""
        leaves = self.op.leaves
        return "value" if leaves.shape[1] == 1 else "vote" if (leaves.sum(1) == 1).all() else "row"

    def _slowdown(self, is_c: bool) -> float:
        """Trees use no FPU, and their estimates know the core."""
        return 1

    def footprint(self) -> Footprint:
        return Footprint(scratch=4 * (len(self.op.bases) + self.words))

    def emit(self, context: EmitContext) -> str:
        op, (rows, width), count = self.op, self.x.shape, len(self.op.bases)
        context.include(C / "trees.h")
        bases, each = context.constant("bases", op.bases), f"for (int at = 0; at < {count}; at++)"
        mirror = f"sums[0] -= sums[1] - {bases}[1];\n" * op.mirrored

        def body(features: str, scores: str, winner: str) -> str:
            return (
                f"{each} {{\n    sums[at] = {bases}[at];\n}}\n"
                f"{self.add_leaves(context, plus('input0', features))}\n{mirror}"
                f"{each} {{\n    output[{plus('at', scores)}] = (float)sums[at] * {literal(op.unit)};\n}}\n"
                f"output1[{winner}] = tree_winner(sums, {count}, {int(op.last_wins)});"
            )

        return "int32_t *const sums = scratch;\n" + loop_nest([(rows, (width, count, 1))], 3, body)


class BranchingTrees(TreeKernel):
    """In a tree, BASES point at the ranks, r7 at the sums and r8 at the leaves. r1 is a rank, and r2 the leaf."""

    @classmethod
    def accepts(cls, node: Node, target: Target) -> bool:
        kernel = cls(node, target)
        is_near = max(kernel.x.shape[1], len(kernel.op.bases) + kernel.words) <= MAX_WORDS
        return target.cpu.has(Feature.THUMB2) and is_near and max(map(len, kernel.op.trees)) <= MAX_TREE_NODES

    @cached_property
    def limits(self) -> dict[int, Array | range]:
        own = {int(f): np.unique(self.op.limits[self.op.features == f]) for f in np.unique(self.op.features)}
        return {feature: _grid(limits) or limits for feature, limits in own.items()}

    @cached_property
    def searched(self) -> list[Array]:
        return [limits for limits in self.limits.values() if not isinstance(limits, range)]

    @property
    def words(self) -> int:
        return sum(map(_windows, self.limits.values()))

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """Each node's window, and its limit's rank there."""
        places, start = np.zeros(len(self.op.features), int), 0
        for feature, limits in self.limits.items():
            is_read = self.op.features == feature
            places[is_read] = start + np.searchsorted(limits, self.op.limits[is_read])
            start += WINDOW * _windows(limits)
        return [divmod(place, WINDOW) for place in places.tolist()]

    def cycles(self) -> float:
        timing, trees, width = self.target.cpu.timing, len(self.op.roots), self.op.leaves.shape[1]
        steps = sum(len(limits).bit_length() for limits in self.searched)
        search = (timing.load + 3 + self.target.weights.wait_states * 0.8) * steps + 16 * len(self.searched)
        adding = {"value": 1, "vote": 2 + timing.load, "row": 8 + (3 + timing.load) * width}[self.form]
        misses = self.target.code.wait_states * (0.45 * self.visits + trees)
        walk = (timing.load + 2.4 + 0.35 * timing.refill) * self.visits + (2 + timing.refill + adding) * trees + misses
        return self.x.shape[0] * (search + 9 * self.words + walk + 20 * len(self.op.bases) + 60)

    @cached_property
    def cost(self) -> Cost:
        return replace(super().cost, code=round(BYTES_PER_INSTRUCTION * self.routine.count("\n")))

    def add_leaves(self, context: EmitContext, features: str) -> str:
        limits = context.constant("limits", np.concatenate(self.searched)) if self.searched else "0"
        leaves = context.constant("leaves", narrowest(self.op.leaves)) if self.form == "row" else "0"
        parameters = "const float *features, int32_t *sums, const int32_t *limits, const void *leaves"
        return f"{context.routine('trees', parameters, self.routine)}({features}, sums, {limits}, {leaves});"

    @cached_property
    def routine(self) -> str:
        start, held = len(self.op.bases), list(enumerate(ACCUMULATORS[: len(self.op.bases) * (self.form != "vote")]))
        lines = ["push {r4-r11, lr}", "mov r7, r1", "mov r8, r3", *_rank_features(self.limits, start)]
        lines += [f"addw {base}, r7, #{4 * start + 128 * at}" for at, base in enumerate(BASES) if 32 * at < self.words]
        lines += [f"ldr {register}, [r7, #{4 * column}]" for column, register in held]
        for tree, column in zip(self.op.trees, self.op.columns.tolist(), strict=True):
            lines += [*self._walk(tree), "1:", *self._add_leaf(column)]
        lines += [*(f"str {register}, [r7, #{4 * column}]" for column, register in held), "pop {r4-r11, pc}"]
        lines += ["0:", *self._add_row()] if self.form == "row" else []
        return "\n".join(line if line.endswith(":") else f"    {line}" for line in lines)

    def _walk(self, tree: range) -> Iterator[str]:
        """It ends at the label 1. What a node's only parent has loaded is not loaded again."""
        count, table = len(self.op.features), self.op.children[tree.start : tree.stop].tolist()
        parents = Counter(child for children in table for child in children)
        loaded: dict[int, tuple[int | None, int | None]] = {}
        for node, (below, above) in zip(tree, table, strict=True):
            (window, rank), is_unsigned = self.places[node], self.op.nan_is_above[node]
            in_r1, in_r2 = loaded.get(node, (None, None)) if parents[node] == 1 else (None, None)
            sides = [(below, "ls" if is_unsigned else "le"), (above, "hi" if is_unsigned else "gt")]
            (away, jumps), (onward, stays) = sorted(
                sides, key=lambda side: (side[0] == node + 1 < count, side[0] < count, self._leaf(side[0]) != in_r2)
            )
            if node in loaded and (parents[node] > 1 or node not in table[node - 1 - tree.start]):
                yield f"{node - tree.start + 1}:"
            if in_r1 != window:
                base = window // 32 if window < 32 * len(BASES) else 0
                yield f"ldr r1, [{BASES[base]}, #{4 * (window - 32 * base)}]"
            if away >= count and in_r2 != self._leaf(away):
                yield from _moves("r2", in_r2 := self._leaf(away))
            yield f"cmp r1, #{rank}"
            loaded |= dict.fromkeys((below, above), (window, in_r2))
            if onward >= count:
                moves = _moves("r2", self._leaf(onward), stays)
                yield from [f"i{'t' * len(moves)} {stays}", *moves, *["b 1f"] * (node != tree[-1])]
            else:
                yield f"b{jumps} {away - tree.start + 1 if away < count else 1}f"
                yield from [f"b {onward - tree.start + 1}f"] * (onward != node + 1)

    @cached_property
    def _leaf_codes(self) -> list[int]:
        """What r2 holds for each: its value, the offset of the sum that it votes for, or the number of its row."""
        leaves = self.op.leaves
        return {"value": leaves[:, 0], "vote": 4 * leaves.argmax(1), "row": np.arange(len(leaves))}[self.form].tolist()

    def _leaf(self, child: int) -> int:
        row = child - len(self.op.features)
        return self._leaf_codes[row] if row >= 0 else -1

    def _add_leaf(self, column: int) -> list[str]:
        if self.form == "vote":
            return ["ldr r1, [r7, r2]", "adds r1, #1", "str r1, [r7, r2]"]
        return _add(column, "r2") if self.form == "value" else ["bl 0f"]

    def _add_row(self) -> Iterator[str]:
        size, width = narrowest(self.op.leaves).itemsize, self.op.leaves.shape[1]
        yield from (f"movw r1, #{size * width}", "mla ip, r1, r2, r8")
        for column in range(width):
            yield from (f"{ {1: 'ldrb', 2: 'ldrh', 4: 'ldr'}[size] } r2, [ip, #{size * column}]", *_add(column, "r2"))
        yield "bx lr"


def _grid(limits: Array) -> range | None:
    """Keys at steps of a power of two that include these, if one window holds them."""
    bits = int(np.bitwise_or.reduce(limits))
    grid = range(limits[0], limits[-1] + 1, min(bits & -bits, 1 << 23) or 1)
    return grid if limits[0] >= grid.step and len(grid) <= WINDOW else None


def _rank_features(limits: dict[int, Array | range], start: int) -> Iterator[str]:
    """From the features at r0 and their sorted limits at r2, to words at r7 from `start` on."""
    yield "mov r6, #0xFF000000"  # infinity, without its sign
    held = None
    for feature, own in limits.items():
        if isinstance(own, range):
            yield from _moves("ip", first) if held != (first := own.start - own.step + 1) else ()
            yield from (f"ldr r1, [r0, #{4 * feature}]", *FIND_NAN, "bic r1, r1, r1, asr #31", "sub r1, ip")
            yield f"usat r3, #9, r1{f', asr #{own.step.bit_length() - 1}' * (own.step > 1)}"
            yield from ("orrs r3, r5", f"str r3, [r7, #{4 * start}]")
            held, start = first, start + 1
            continue
        bits = len(own).bit_length() - 1
        yield from (f"ldr r1, [r0, #{4 * feature}]", *_moves("r3", 4 * (len(own) - (1 << bits))), f"bl {bits + 1}f")
        yield f"str r3, [r7, #{4 * start}]"
        for window in range(start + 1, start := start + _windows(own)):
            yield from (f"sub r3, #{WINDOW}", "bic r4, r3, r3, asr #31", "orrs r4, r5", f"str r4, [r7, #{4 * window}]")
        yield from [f"add r2, #{own.nbytes}"] if own.nbytes < 4096 else [*_moves("r4", own.nbytes), "add r2, r4"]
    yield "b 0f"
    for bits in sorted({len(own).bit_length() - 1 for own in limits.values() if not isinstance(own, range)}):
        yield from (f"{bits + 1}:", *_search(bits))
    yield "0:"


def _search(bits: int) -> Iterator[str]:
    """Count in r3 the limits below the float in r1. A first step, at the offset in r3, leaves 2^bits - 1 of them."""
    yield from FIND_NAN
    yield from ("cmp r1, #0", "it lt", "rsblt r1, r1, #0x80000000")  # its key
    yield from ("ldr r4, [r2, r3]", "add r3, r2", "cmp r1, r4", "ite gt", "addgt r3, #4", "movle r3, r2")
    for size in (4 << bit for bit in reversed(range(bits))):
        yield from [f"ldr r4, [r3, #{size - 4}]"] if size <= 4096 else [f"add r4, r3, #{size}", "ldr r4, [r4, #-4]"]
        yield from ("cmp r1, r4", "it gt", f"addgt r3, #{size}")
    yield from ("subs r3, r2", "orr r3, r5, r3, lsr #2", "bx lr")


def _windows(limits: Array | range) -> int:
    return -(-len(limits) // WINDOW)


def _moves(to: str, value: int, condition: str = "") -> list[str]:
    if value < 256:
        return [f"mov{condition or 's'} {to}, #{value}"]
    return [f"movw{condition} {to}, #{value & 0xFFFF}", *[f"movt{condition} {to}, #{value >> 16}"] * (value > 0xFFFF)]


def _add(column: int, value: str) -> list[str]:
    if column < len(ACCUMULATORS):
        return [f"add {ACCUMULATORS[column]}, {value}"]
    return [f"ldr r1, [r7, #{4 * column}]", f"add r1, {value}", f"str r1, [r7, #{4 * column}]"]
